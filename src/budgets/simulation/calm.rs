//! The end of a run. The faults are over, and now everything has to come right and stay right.

use super::{
    model::{
        Action, Budget, Caller, Choice, Cluster, Drain, Drainer, Grouping, Namespace, Pod, Role, Rules,
        SECOND, Shape, Time,
    },
    oracle,
    peers::SURGE_TIMEOUT,
    world::{Flaw, REPLICAS, World},
};

/// Enough for a restart that never shows to be given up, twice if it is inherited, and for a remembered size to fall.
const CALM: Time = 720 * SECOND;
/// Enough for a deadline to pass, and for a node's pods to go one by one through their gates.
const LAST_DRAIN: Time = 240 * SECOND;

/// A budget's total, how many of those it requires, and how many are available, as its status states them.
/// `None` while one of its gangs or shards lacks a pod.
fn true_counts(namespace: &Namespace, rules: &Rules) -> Option<[usize; 3]> {
    let total = oracle::total(namespace, rules.choice);
    let available = namespace.pods.values().filter(|pod| rules.choice.covers(pod) && pod.serves()).count();
    let Some(grouping) = rules.grouping else { return Some([total, rules.limit.required(total), available]) };
    let sizes = oracle::group_sizes(namespace, rules.choice, grouping.key());
    let counts = match grouping {
        Grouping::Gangs(_) => [sizes.len(), rules.limit.required(sizes.len()), sizes.len()],
        Grouping::Shards(_) => [total, sizes.iter().map(|size| rules.limit.required(*size)).sum(), total],
    };
    (available == total).then_some(counts)
}

fn check_status(namespace: &Namespace, budget: &Budget) -> Result<(), String> {
    let status = budget.status.as_deref().ok_or("has no status")?;
    let stated = [status.total_replicas, status.desired_available, status.current_available];
    let is_clear = status.disrupted_pods.is_empty()
        && status.unavailable_pods.is_empty()
        && status.disrupted_domain.is_none();
    let counts = true_counts(namespace, &budget.rules);
    if counts != Some(stated.map(|count| count as usize)) || !is_clear {
        return Err(format!("has the counts {counts:?}, and says {status:?}"));
    }
    Ok(())
}

/// How many more pods a budget can spare. It is negative below the limit.
fn room(namespace: &Namespace, rules: &Rules) -> isize {
    true_counts(namespace, rules)
        .map_or(-1, |[_, required, available]| available as isize - required as isize)
}

fn enforcing<'a>(namespace: &'a Namespace, pod: &'a Pod) -> impl Iterator<Item = &'a Rules> {
    namespace.rules_over(pod).filter(|rules| rules.enforces(Action::Evict))
}

/// Whether levee should start a replacement for the pod where that is needed.
fn can_surge(namespace: &Namespace, pod: &Pod) -> bool {
    namespace.apps[pod.app].shape == Shape::Deployment
        && enforcing(namespace, pod).any(|rules| rules.surge)
        && namespace.rules_over(pod).all(|rules| rules.grouping.is_none())
}

/// Whether the pod is all that a Deployment has, and so has to wait for its replacement.
fn is_last_to_surge(namespace: &Namespace, pod: &Pod) -> bool {
    namespace.apps[pod.app].size == 1 && can_surge(namespace, pod)
}

/// Whether the pod has waited for replacements for so long that it may go without one. levee's count of that
/// time begins a little before the pod is detached.
fn has_waited_in_vain(pod: &Pod) -> bool {
    pod.detached_for >= SURGE_TIMEOUT / 2
}

/// Whether levee has to admit the pod's eviction at once. `None` if either answer is right.
fn must_admit(namespace: &Namespace, pod: &Pod, has_remedies: bool) -> Option<bool> {
    let is_guarded = enforcing(namespace, pod).next().is_some();
    let has_room = enforcing(namespace, pod).all(|rules| room(namespace, rules) > 0);
    if is_guarded && (!has_room || namespace.pdb_refuses(pod)) {
        return Some(false);
    }
    // A replica that has been refused nothing cannot know that it lacks its role.
    if is_last_to_surge(namespace, pod) {
        return (has_remedies && !has_waited_in_vain(pod)).then_some(false);
    }
    Some(true)
}

/// Whether a drain has to get the pod off its node: by room, by a surge or by a deadline.
fn must_move(cluster: &Cluster, pod: &Pod) -> bool {
    let namespace = &cluster[pod.namespace];
    let is_bound = oracle::policies::binding_deadline(cluster, pod.namespace, pod.app).is_some();
    let can_surge = can_surge(namespace, pod);
    let lets_go = |rules: &Rules| {
        // A replacement that becomes the primary makes no room among the replicas.
        let surge_helps = can_surge && !matches!(rules.choice, Choice::Replicas(_));
        room(namespace, rules) + isize::from(surge_helps) > 0 || rules.deadline.is_some() || is_bound
    };
    enforcing(namespace, pod).all(lets_go) && (can_surge || !namespace.pdb_refuses(pod))
}

/// Every schedule is open by now, so only a budget that never has room is a reason for a mark.
fn check_marks(namespace: &Namespace, pod: &Pod) -> Result<(), String> {
    let is_shut = |rules: &Rules| room(namespace, rules) <= 0 && rules.deadline.is_none();
    let may_be_marked = enforcing(namespace, pod).any(is_shut);
    let has_way_out =
        can_surge(namespace, pod) || namespace.rules_over(pod).any(|rules| rules.deadline.is_some());
    let must_be_marked = may_be_marked && !has_way_out && namespace.apps[pod.app].pdb.is_none();
    let is_right = if pod.marks.is_empty() { !must_be_marked } else { may_be_marked };
    if !is_right {
        return Err(format!("{} has the marks {:?}", pod.name, pod.marks));
    }
    Ok(())
}

impl World {
    pub fn check_calm(&mut self) -> Result<(), Flaw> {
        for namespace in self.namespaces() {
            self.clear_up(namespace);
            self.collect_garbage(namespace);
        }
        let began = self.now;
        while let Some(flaw) = self.look()? {
            if self.now > began + CALM {
                return Err(Flaw::Stuck(flaw));
            }
            if self.now > began + CALM / 2 {
                for namespace in self.namespaces() {
                    self.release_last_of_role(namespace);
                }
            }
        }
        if self.setup.features.drains && !self.setup.is_of_upgrades() {
            self.check_last_drain()
        } else {
            Ok(())
        }
    }

    /// Takes about a minute, and returns what is still wrong.
    fn look(&mut self) -> Result<Option<String>, Flaw> {
        if self.may_need_recount {
            self.ask_for_recounts();
        }
        self.run_until(self.now + 15 * SECOND)?;
        let writes = self.totals.writes;
        self.stuck = self.namespaces().find_map(|namespace| {
            let flaw = self.check_namespace(namespace).err()?;
            Some(format!("in ns{namespace}, {flaw}"))
        });
        if self.stuck.is_none() {
            self.stuck = oracle::policies::check_statuses(&self.cluster).err();
        }
        if self.stuck.is_none() {
            self.probe_every_replica();
            self.run_until(self.now + 35 * SECOND)?;
        }
        if self.stuck.is_none() && self.totals.writes != writes {
            self.stuck = Some("levee goes on writing".into());
        }
        self.trace(|world| format!("still wrong: {:?}", world.stuck));
        Ok(self.stuck.take())
    }

    fn ask_for_recounts(&mut self) {
        for namespace in self.namespaces() {
            for (name, budget) in self.cluster[namespace].budgets.clone() {
                self.oracles[namespace].recounted(budget.uid, self.now);
                self.annotate_for_recount(namespace, &name);
            }
        }
    }

    fn check_namespace(&self, number: usize) -> Result<(), String> {
        let namespace = &self.cluster[number];
        oracle::policies::check_generated(&self.cluster, number)?;
        // A ceiling has no limit, and leaves pods without an owner out of its total.
        for (name, budget) in namespace.budgets.iter().filter(|(_, it)| it.rules.role != Some(Role::Ceiling))
        {
            check_status(namespace, budget).map_err(|flaw| format!("{name} {flaw}"))?;
        }
        for pod in namespace.pods.values() {
            let is_waiting =
                pod.pending.as_ref().is_some_and(|pending| pending.contains(r#""status":"True""#));
            if pod.detached || pod.is_marked {
                return Err(format!("{} is detached or marked", pod.name));
            }
            if self.setup.features.remedies {
                check_marks(namespace, pod)?;
            }
            let may_return = |drain: &Drain| {
                drain.is_by_autoscaler()
                    && drain.zone == pod.zone()
                    && drain.until + oracle::LONGEST_LAG >= pod.created
            };
            // A deadline's clock is kept for an autoscaler that has given up. No run lasts until that ends.
            if self.drains.iter().any(may_return) {
                continue;
            }
            if is_waiting && must_admit(namespace, pod, true) == Some(true) && !namespace.pdb_refuses(pod) {
                return Err(format!("{} waits though there is room", pod.name));
            }
        }
        for (index, app) in namespace.apps.iter().enumerate() {
            let serving = namespace.active_pods(index).filter(|pod| pod.serves()).count();
            if serving != app.size || namespace.active_pods(index).count() != app.size {
                return Err(format!("app{index} has {serving} pods that serve, and wants {}", app.size));
            }
            // Without its role levee cannot free a wedged rollout.
            if app.sets.len() > 1 && self.setup.features.remedies {
                return Err(format!("the rollout of app{index} stands still at {:?}", app.sets));
            }
        }
        Ok(())
    }

    /// Every replica must admit any pod whose budgets all have room, and no other.
    fn probe_every_replica(&mut self) {
        for namespace in self.cluster.namespaces.clone() {
            for (turn, pod) in (0..).zip(namespace.pods.values().cloned()) {
                let Some(expected) = must_admit(&namespace, &pod, self.setup.features.remedies) else {
                    continue;
                };
                // Only a few gates are asked at a time.
                self.at(self.now + turn * 400, move |world| {
                    for peer in 0..REPLICAS {
                        world.evict_through(peer, pod.clone(), Some(expected));
                    }
                });
            }
        }
    }

    /// A node is drained, while another webhook denies levee's remedies in one namespace. In all the others
    /// the drain has to finish wherever it can, and no Deployment may lose its only pod to it.
    fn check_last_drain(&mut self) -> Result<(), Flaw> {
        let enforces =
            |namespace: &usize| self.cluster[*namespace].budgets.values().any(|budget| !budget.rules.audit);
        let enforcing = Vec::from_iter(self.namespaces().filter(enforces));
        let Some(denied) = self.dice.choice(enforcing) else { return Ok(()) };
        self.trace(|_| format!("the last drain, with ns{denied} denied"));
        // Every application has a pod in the first zone.
        let mut pods = self.pods_in(0);
        pods.retain(|pod| pod.namespace != denied && must_move(&self.cluster, pod));
        let mut only_pods = pods.clone();
        only_pods
            .retain(|pod| is_last_to_surge(&self.cluster[pod.namespace], pod) && !has_waited_in_vain(pod));
        self.denied_until[denied] = Time::MAX;
        for _ in 0..10 {
            self.make_requests_in(denied);
            self.run_until(self.now + 500)?;
        }
        self.begin_drain(Drain::new(0, self.now, Drainer::Person));
        let began = self.now;
        while let Some(left) = pods.first() {
            if self.now > began + LAST_DRAIN {
                return Err(Flaw::Stuck(format!(
                    "ns{}/{} holds up the last drain",
                    left.namespace, left.name
                )));
            }
            for pod in &pods {
                self.ask(pod.namespace, &pod.name, Action::Evict, Caller::Person);
            }
            for _ in 0..10 {
                self.make_requests_in(denied);
                self.run_until(self.now + 500)?;
                self.check_no_outage(&only_pods, self.now - began)?;
            }
            pods.retain(|pod| self.is_still_active(pod));
        }
        Ok(())
    }

    /// Only a deadline lets one of these pods go before its replacement serves.
    fn check_no_outage(&self, only_pods: &[Pod], drained_for: Time) -> Result<(), Flaw> {
        for pod in only_pods {
            let namespace = &self.cluster[pod.namespace];
            let is_overdue = enforcing(namespace, pod)
                .any(|rules| rules.deadline.is_some_and(|deadline| deadline <= drained_for));
            if !is_overdue && !namespace.active_pods(pod.app).any(Pod::serves) {
                return Err(Flaw::Unsafe(format!(
                    "ns{}/{} was evicted with no replacement",
                    pod.namespace, pod.name
                )));
            }
        }
        Ok(())
    }
}
