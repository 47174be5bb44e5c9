//! Judges each admission by the model alone.
//!
//! A pod is *safe* if it serves and no admitted request is on its way to it. Admitting a safe pod must
//! leave enough other safe ones in each of its budgets. The documented exceptions to the promise are
//! allowed for, each only as far as the answering replica could not have known.

use std::collections::{BTreeMap, BTreeSet};

use super::model::{
    Action, App, Budget, Choice, Cluster, Cordon, Grouping, Limit, Pod, SECOND, Shape, Time, ZONES,
};

/// A replica refuses rather than trust a watch that is further behind than this.
const LONGEST_LAG: Time = 31 * SECOND;
/// A custom kind's size is noticed within this time.
const POLL: Time = 30 * SECOND;
/// Nothing older than this can excuse anything.
const MEMORY: Time = 80 * SECOND;

/// What a replica had been told when a request reached it. Each time is one before which it had
/// every change.
#[derive(Clone, Debug, Default)]
pub struct Knowledge {
    pub arrived: Time,
    pub pods: Time,
    pub budgets: Time,
    pub workloads: Time,
    /// When it last began to list the budgets.
    pub listed_budgets: Time,
    /// It has yet to notice a restore.
    pub from_the_future: bool,
}

#[derive(Default)]
pub struct Oracle {
    /// By UID.
    budgets: BTreeMap<u64, Record>,
    admissions: Vec<Admission>,
    /// When a pod of an application stopped serving or left a budget without anybody being asked.
    failures: Vec<(Time, usize)>,
    /// When an application was scaled to zero, with how many pods.
    teardowns: Vec<(Time, usize, usize)>,
    /// The slots whose pod was disrupted and is not back yet, with the budgets that had agreed.
    vacated: BTreeMap<(usize, usize), BTreeSet<u64>>,
    pub cordons: Vec<Cordon>,
    /// By the pod's UID.
    pub first_refusals: BTreeMap<u64, Time>,
    /// By the pod's UID, when its gate last said yes.
    pub yeses: BTreeMap<u64, Time>,
    /// How many admissions only a deadline has excused.
    pub forced: u64,
    /// By application, when one of its pods last began to serve or changed its labels or size.
    last_changes: BTreeMap<usize, Time>,
}

struct Record {
    created: Time,
    /// Each holds from its time on.
    history: Vec<(Time, Terms)>,
    /// levee has shown that it knows the sizes which no object states.
    knows_sizes: bool,
    last_admission: Option<Time>,
    last_forced: Option<Forced>,
    /// The same, but something else may have refused it afterwards.
    last_turn: Option<Forced>,
    /// When a pod last went on its gate's word.
    last_gated: Option<Time>,
}

#[derive(Clone, Copy, PartialEq)]
struct Terms {
    limit: Limit,
    /// Of its workloads.
    size: usize,
    /// Their pods that it leaves out.
    outside: usize,
}

#[derive(Clone, Copy)]
struct Forced {
    pod: u64,
    arrived: Time,
    /// The replica had every change from before this time.
    known: Time,
}

struct Admission {
    request: u64,
    pod: u64,
    /// An update lands only on this version of the pod.
    version: Option<u64>,
    app: usize,
    arrived: Time,
    answered: Time,
    /// The budgets that had to agree.
    bound: BTreeSet<u64>,
    /// A budget that had no say can learn of it from the status of one that had.
    is_inheritable: bool,
    /// It is a delete, and took a safe pod.
    deletes_safe_pod: bool,
    is_in_flight: bool,
    /// When the last of its effects showed in the pod's object.
    shown: Option<Time>,
}

/// An admitted request.
pub struct Case<'a> {
    pub request: u64,
    pub pod: &'a Pod,
    pub action: Action,
    pub knowledge: &'a Knowledge,
    pub as_teardown: bool,
    /// Nothing else is going to refuse it.
    pub lands: bool,
}

/// How many pods a budget should have. Without `all_sizes`, only those that an object states count.
pub fn total(cluster: &Cluster, budget: &Budget, all_sizes: bool) -> usize {
    let Terms { size, outside, .. } = terms(cluster, budget, all_sizes);
    size.saturating_sub(outside)
}

fn terms(cluster: &Cluster, budget: &Budget, all_sizes: bool) -> Terms {
    let apps = cluster.apps.iter().enumerate();
    let apps =
        apps.filter(|(index, app)| budget.choice.has_app(*index) && (all_sizes || app.shape.states_size()));
    let is_outside = |pod: &&Pod| {
        budget.choice == Choice::Replicas(pod.app) && pod.is_primary && !pod.terminating && !pod.relabelled
    };
    let outside = cluster.pods.values().filter(is_outside).count();
    Terms { limit: budget.limit, size: apps.map(|(_, app)| app.size).sum(), outside }
}

pub fn required(limit: Limit, total: usize) -> usize {
    match limit {
        Limit::MaxUnavailable(pods) => total.saturating_sub(pods),
        Limit::MaxUnavailablePercent(percent) => total - (total * percent).div_ceil(100),
        Limit::MinAvailable(pods) => pods,
        Limit::MinAvailablePercent(percent) => (total * percent).div_ceil(100),
    }
}

impl Oracle {
    /// Takes in any change to the cluster.
    pub fn observe(&mut self, cluster: &Cluster, now: Time) {
        for budget in cluster.budgets.values() {
            let new = || Record {
                created: now,
                history: Vec::new(),
                knows_sizes: false,
                last_admission: None,
                last_forced: None,
                last_turn: None,
                last_gated: None,
            };
            let record = self.budgets.entry(budget.uid).or_insert_with(new);
            let terms = terms(cluster, budget, record.knows_sizes);
            if record.history.last().is_none_or(|(_, last)| *last != terms) {
                record.history.push((now, terms));
            }
        }
        for pod in cluster.pods.values().filter(|_| !self.cordons.is_empty()) {
            let last = self.last_changes.entry(pod.app).or_default();
            *last = (*last)
                .max(pod.status.ready_since)
                .max(pod.labelled_at)
                .max(cluster.apps[pod.app].emptied_at.unwrap_or(0));
        }
        for admission in self.admissions.iter_mut().filter(|a| !a.is_in_flight && a.shown.is_none()) {
            let pod = cluster.pods.values().find(|pod| pod.uid == admission.pod);
            let is_settled = |pod: &Pod| pod.terminating || pod.runs_its_spec();
            admission.shown = pod.is_none_or(is_settled).then_some(now);
        }
        let vacated = cluster.pods.values().filter(|pod| self.vacated.contains_key(&(pod.app, pod.slot)));
        let whole: Vec<_> = vacated.filter(|pod| self.is_safe(cluster, pod)).collect();
        whole.into_iter().for_each(|pod| _ = self.vacated.remove(&(pod.app, pod.slot)));
        self.admissions.retain(|admission| admission.shown.is_none_or(|shown| now < shown + MEMORY));
    }

    /// A replica may count a new budget by sizes that are older than the budget.
    pub fn copied(&mut self, old: u64, new: u64, cluster: &Cluster, now: Time) {
        self.observe(cluster, now);
        let earlier = self.budgets[&old].history.clone();
        self.budgets.entry(new).and_modify(|record| _ = record.history.splice(..0, earlier));
    }

    /// There is no moment at which neither binds, however far a replica is behind.
    pub fn handed_over(&mut self, old: u64, new: u64) {
        let since = self.budgets[&old].created;
        self.budgets.entry(new).and_modify(|record| record.created = since);
    }

    pub fn failed(&mut self, app: usize, now: Time) {
        self.failures.push((now, app));
    }

    pub fn torn_down(&mut self, app: usize, pods: usize, now: Time) {
        self.teardowns.push((now, app, pods));
    }

    pub fn landed(&mut self, request: u64) {
        let admission = self.admissions.iter_mut().find(|admission| admission.request == request);
        admission.into_iter().for_each(|admission| admission.is_in_flight = false);
    }

    /// Once a status has stated the whole total, levee has to keep to it. An edit lets it start again.
    pub fn set_knows_sizes(&mut self, budget: u64, knows: bool) {
        self.budgets.entry(budget).and_modify(|record| record.knows_sizes = knows);
    }

    /// Nothing that was admitted before a restore binds anybody after it.
    pub fn restored(&mut self, cluster: &Cluster, now: Time) {
        self.vacated.clear();
        self.budgets.values_mut().for_each(|record| {
            (record.knows_sizes, record.last_forced, record.last_turn, record.last_gated) = Default::default()
        });
        let restarting = cluster.pods.values().filter(|pod| pod.status.ready && !pod.serves());
        let excused = |pod: &Pod| {
            let bound = BTreeSet::new();
            Admission {
                request: 0,
                pod: pod.uid,
                version: None,
                app: pod.app,
                arrived: now,
                answered: now,
                bound,
                is_inheritable: false,
                deletes_safe_pod: false,
                is_in_flight: false,
                shown: None,
            }
        };
        self.admissions = restarting.map(excused).collect();
    }

    fn is_safe(&self, cluster: &Cluster, pod: &Pod) -> bool {
        let is_coming = |other: &Admission| {
            other.pod == pod.uid
                && other.is_in_flight
                && other.version.is_none_or(|version| version == pod.version)
        };
        pod.serves() && cluster.apps[pod.app].size > 0 && !self.admissions.iter().any(is_coming)
    }

    /// Returns whether a safe pod was admitted, and if so whether that left a budget at its limit.
    pub fn admit(&mut self, cluster: &Cluster, case: &Case<'_>, now: Time) -> Result<Option<bool>, String> {
        let Case { pod, action, knowledge, .. } = *case;
        let was_empty = cluster.apps[pod.app].emptied_at.is_some_and(|time| time >= knowledge.arrived)
            || cluster.apps[pod.app].size == 0;
        if case.as_teardown && !was_empty && !knowledge.from_the_future {
            return Err(format!("{} was admitted as a teardown, but its workload wants it", pod.name));
        }
        let is_binding = |budget: &&Budget| {
            let leaves = action != Action::Relabel || !matches!(budget.choice, Choice::Target(_));
            budget.choice.covers(pod)
                && leaves
                && pod.labelled_at < knowledge.arrived
                && self.budgets[&budget.uid].created < knowledge.budgets
                && !(was_empty || knowledge.from_the_future)
        };
        let binding: Vec<_> = cluster.budgets.values().filter(is_binding).collect();
        let (is_safe, mut at_the_limit) = (self.is_safe(cluster, pod), false);
        for budget in binding.iter().filter(|_| is_safe) {
            let Some(since) = self.whole_since(cluster, budget, pod) else { continue };
            if budget.gate && since < knowledge.pods {
                self.check_gate(budget, case, now)?;
            }
            // A pod that has only just turned Ready needed no room, unless another has counted on it.
            let last_admission = self.budgets[&budget.uid].last_admission;
            if since < knowledge.arrived || last_admission.is_some_and(|time| time > since) {
                at_the_limit |= self
                    .check_count(cluster, budget, case, now)
                    .or_else(|flaw| self.check_deadline(budget, case, now, flaw))?;
                self.budgets.entry(budget.uid).and_modify(|record| record.last_admission = Some(now));
            }
            if budget.by_zone && since < knowledge.arrived {
                self.check_zones(budget, pod)?;
            }
        }
        if !case.lands {
            return Ok(None);
        }
        let bound: BTreeSet<_> = binding.iter().map(|budget| budget.uid).collect();
        if is_safe
            && pod.status.ready_since < knowledge.arrived
            && binding.iter().any(|budget| budget.by_zone)
        {
            self.vacated.insert((pod.app, pod.slot), bound.clone());
        }
        let (arrived, is_guarded) = (knowledge.arrived, !bound.is_empty());
        let version = action.is_update().then_some(pod.version);
        self.admissions.push(Admission {
            request: case.request,
            pod: pod.uid,
            version,
            app: pod.app,
            arrived,
            answered: now,
            bound,
            is_inheritable: is_guarded && action != Action::Relabel,
            deletes_safe_pod: is_safe && action == Action::Delete,
            is_in_flight: true,
            shown: None,
        });
        Ok((is_safe && is_guarded).then_some(at_the_limit))
    }

    fn check_count(
        &self,
        cluster: &Cluster,
        budget: &Budget,
        case: &Case<'_>,
        now: Time,
    ) -> Result<bool, String> {
        let (known, choice) = (case.knowledge, budget.choice);
        let oldest = known.arrived.saturating_sub(LONGEST_LAG);
        let pods_since = known.pods.max(oldest);
        let is_polled = |(index, app): (usize, &App)| {
            choice.has_app(index) && matches!(app.shape, Shape::Rollout | Shape::CloneSet)
        };
        let polled =
            cluster.apps.iter().enumerate().any(is_polled).then(|| known.arrived.saturating_sub(POLL));
        let sizes_since =
            known.pods.min(known.workloads).min(known.budgets).max(oldest).min(polled.unwrap_or(Time::MAX));

        // The lowest floor that the replica could still have believed.
        let history = &self.budgets[&budget.uid].history;
        let recent = &history[history.iter().rposition(|(time, _)| *time < sizes_since).unwrap_or(0)..];
        // Sizes and roles come by different watches, so it can pair an old one with a new one.
        let recent = || recent.iter().map(|(_, terms)| terms);
        let size = recent().map(|terms| terms.size).min().unwrap_or(0);
        let total = size.saturating_sub(recent().map(|terms| terms.outside).max().unwrap_or(0));
        let floor = recent().map(|terms| required(terms.limit, total)).min().unwrap_or(0);
        // A delete may go down to the total, so that a scale-down finishes. One that was answered while
        // this request waited may have been reserved after it.
        let overtaking = self.admissions.iter().filter(|other| {
            other.deletes_safe_pod && other.answered >= known.arrived && other.bound.contains(&budget.uid)
        });
        let floor = match case.action {
            Action::Delete => floor.min(total),
            _ => floor.min(total).max(floor.saturating_sub(overtaking.count())),
        };
        let failures = self.failures.iter().filter(|(time, app)| *time >= pods_since && choice.has_app(*app));
        let teardowns =
            self.teardowns.iter().filter(|(time, app, _)| *time >= sizes_since && choice.has_app(*app));
        // What the budget had no say in, and could not have inherited from one that had.
        let unasked = self.admissions.iter().filter(|other| {
            let is_inherited = other.is_inheritable
                && other.answered < known.budgets
                && known.listed_budgets < other.arrived;
            choice.has_app(other.app)
                && !(other.bound.contains(&budget.uid) || is_inherited)
                && other.shown.is_none_or(|shown| shown >= pods_since)
        });
        let excused = failures.count() + teardowns.map(|(_, _, pods)| pods).sum::<usize>() + unasked.count();

        let is_left = |pod: &&Pod| {
            let has_settled = pod.status.ready_since + budget.min_ready <= now;
            pod.uid != case.pod.uid && choice.covers(pod) && has_settled && self.is_safe(cluster, pod)
        };
        let left = || cluster.pods.values().filter(is_left);
        let (left, floor) = match budget.grouping {
            None => (left().count(), floor),
            Some(grouping) => {
                let size = |group| {
                    (0..cluster.apps[case.pod.app].size).filter(|slot| grouping.of(*slot) == group).count()
                };
                let left = |group| left().filter(|pod| grouping.of(pod.slot) == group).count();
                let (own, gangs) = (grouping.of(case.pod.slot), cluster.apps[case.pod.app].size.div_ceil(2));
                match grouping {
                    Grouping::Gangs => (
                        (0..gangs).filter(|gang| left(*gang) == size(*gang)).count(),
                        required(budget.limit, gangs),
                    ),
                    Grouping::Shards => (left(own), required(budget.limit, size(own))),
                }
            }
        };
        match left + excused < floor {
            true => Err(format!(
                "{:?} of {} leaves {left} of the {floor} pods that budget {} requires, with {excused} excused; {known:?}",
                case.action, case.pod.name, budget.uid
            )),
            false => Ok(left == floor),
        }
    }

    /// Since when a safe pod has been Ready, and with it all of its gang. `None` if the gang is down.
    fn whole_since(&self, cluster: &Cluster, budget: &Budget, pod: &Pod) -> Option<Time> {
        let gangs = budget.grouping.filter(|grouping| *grouping == Grouping::Gangs);
        let mut mates = (0..cluster.apps[pod.app].size)
            .filter(|slot| gangs.is_some_and(|gangs| gangs.of(*slot) == gangs.of(pod.slot)));
        mates.try_fold(pod.status.ready_since, |since, slot| {
            let mate = cluster.pods.values().find(|mate| (mate.app, mate.slot) == (pod.app, slot))?;
            (budget.choice.covers(mate) && self.is_safe(cluster, mate))
                .then(|| since.max(mate.status.ready_since))
        })
    }

    /// The pod has said yes to this request, well after the last pod went.
    fn check_gate(
        &mut self,
        budget: &Budget,
        Case { pod, knowledge, lands, .. }: &Case<'_>,
        now: Time,
    ) -> Result<(), String> {
        let earliest =
            self.budgets[&budget.uid].last_gated.map_or(0, |last| last + 5 * SECOND).max(knowledge.arrived);
        if self.yeses.get(&pod.uid).is_none_or(|yes| *yes < earliest) {
            return Err(format!("{} was admitted without a yes from its gate since {earliest}", pod.name));
        }
        self.budgets
            .entry(budget.uid)
            .and_modify(|record| record.last_gated = lands.then_some(now).or(record.last_gated));
        Ok(())
    }

    /// An eviction beyond the limit needs a deadline that has passed, and goes alone until it is replaced.
    fn check_deadline(
        &mut self,
        budget: &Budget,
        case: &Case<'_>,
        now: Time,
        flaw: String,
    ) -> Result<bool, String> {
        let (Case { pod, knowledge, .. }, Some(deadline), Action::Evict) =
            (case, budget.deadline, case.action)
        else {
            return Err(flaw);
        };
        let known =
            knowledge.pods.min(knowledge.workloads).max(knowledge.arrived.saturating_sub(LONGEST_LAG));
        let is_drained = |cordon: &Cordon| {
            cordon.zone == pod.zone() && cordon.from + deadline <= now && cordon.until >= known
        };
        let has_waited = self.first_refusals.get(&pod.uid).is_some_and(|first| first + deadline <= now);
        if !has_waited || !self.cordons.iter().any(is_drained) {
            return Err(format!("{flaw}; its deadline has not passed"));
        }
        let may_be_replaced = |last: Forced| {
            self.last_changes.iter().any(|(app, time)| budget.choice.has_app(*app) && *time >= last.known)
        };
        let last = self.budgets[&budget.uid].last_forced;
        if last.is_some_and(|last| {
            last.pod != pod.uid && now < last.arrived + deadline && !may_be_replaced(last)
        }) {
            return Err(format!("{flaw}; the last pod to go by its deadline has not been replaced"));
        }
        // The next deadline runs from the pod's first admission, since levee is not told whether one lands.
        let first = self.budgets[&budget.uid]
            .last_turn
            .filter(|turn| turn.pod == pod.uid && now < turn.arrived + MEMORY);
        let forced =
            Forced { pod: pod.uid, arrived: first.map_or(knowledge.arrived, |first| first.arrived), known };
        self.budgets.entry(budget.uid).and_modify(|record| record.last_turn = Some(forced));
        if case.lands && last.is_none_or(|last| last.pod != pod.uid) {
            self.budgets.entry(budget.uid).and_modify(|record| record.last_forced = Some(forced));
            self.forced += 1;
        }
        Ok(true)
    }

    fn check_zones(&self, budget: &Budget, pod: &Pod) -> Result<(), String> {
        let in_other_zone = |((app, slot), bound): &(&(usize, usize), &BTreeSet<u64>)| {
            *app == pod.app && slot % ZONES != pod.zone() && bound.contains(&budget.uid)
        };
        match self.vacated.iter().find(in_other_zone) {
            Some((slot, _)) => {
                Err(format!("{} was admitted while {slot:?} is out in another zone", pod.name))
            }
            None => Ok(()),
        }
    }
}
