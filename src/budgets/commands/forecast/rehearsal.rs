//! Plays a drain through: evict what may go, let the controllers replace it, and go round again
//! until nothing moves.
//!
//! A real drain evicts in no fixed order. The rehearsal takes the worst: pods that will not come back
//! go first, and replacements that nobody waits for are the first to get a node.

mod remedies;

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    Fate, Prediction,
    needs::Needs,
    roughly,
    scheduler::{NoReplacement, Replacement, Scheduler},
};
use crate::budgets::{
    api::Operation,
    checks::{
        closed::Closed,
        disruption::Disruption,
        pdb::{HeldByPdb, PdbProblem},
        refusal::Refusal,
        settling::Settling,
    },
    commands::{
        outage::{self, UNJUDGED},
        snapshot::{Cluster, Snapshot},
    },
    count::{Count, ledger::Ledger, members::Membership},
    index::{
        kinds::JOBS,
        pod::{Pod, State},
    },
};
use crate::runtime::time::between;

/// The drain within one namespace.
pub struct Rehearsal<'a> {
    /// A copy of the namespace, which ends as the drain would leave it.
    snapshot: Snapshot,
    /// Its clock stands still, except while the drain waits for an opening.
    cluster: Cow<'a, Cluster>,
    began: Timestamp,
    /// The pods whose opening has been waited for since the last eviction.
    awaited_openings: BTreeSet<Arc<str>>,
    /// The pods that have yet to go, each with its latest refusals.
    held: Vec<(Pod, Vec<Refusal>)>,
    /// The pods evicted in this round that have yet to be replaced, each with whether its replacement would start.
    evicted: Vec<(Pod, bool)>,
    /// The pods that a surge has detached in this round.
    detached: Vec<Pod>,
    /// Evicted pods that nothing healthy replaces, and those for which a surge has found no node.
    lost: Vec<(Pod, NoReplacement)>,
    predictions: Vec<(Pod, Prediction)>,
}

/// Namespaces share the nodes, so they take each round together. Without a `scheduler`, every replacement
/// is taken to find a node.
pub fn play(rehearsals: &mut [Rehearsal<'_>], mut scheduler: Option<Scheduler<'_>>) {
    let mut moving = Vec::from_iter(rehearsals);
    for rehearsal in &mut moving {
        let mut held = std::mem::take(&mut rehearsal.held);
        held.sort_by_cached_key(|(pod, _)| rehearsal.node_for_replacement(pod, scheduler.as_ref()).is_ok());
        rehearsal.held = held;
    }
    for round in 1.. {
        for rehearsal in &mut moving {
            rehearsal.evict_what_may_go(round, scheduler.as_mut());
        }
        // What was under way before the drain has ended after the first round.
        moving.retain(|rehearsal| {
            round == 1 || !(rehearsal.evicted.is_empty() && rehearsal.detached.is_empty())
        });
        for awaited in [false, true] {
            for rehearsal in &mut moving {
                rehearsal.replace_evicted(awaited, scheduler.as_mut());
            }
        }
        for rehearsal in &mut moving {
            rehearsal.replace_detached(scheduler.as_mut());
        }
        moving.retain(|rehearsal| !rehearsal.held.is_empty());
        if moving.is_empty() {
            return;
        }
        for rehearsal in &mut moving {
            rehearsal.pass_time();
        }
    }
}

impl<'a> Rehearsal<'a> {
    pub fn new(snapshot: Snapshot, cluster: &'a Cluster, pods: Vec<Pod>) -> Self {
        let (mut held, mut predictions) = (Vec::new(), Vec::new());
        for pod in pods {
            if snapshot.namespace.index().terminating {
                predictions.push((pod, Fate::Now.because("its namespace is being deleted")));
            } else if snapshot.fails(&pod, Operation::Evict, cluster) {
                let failure = outage::failure(Operation::Evict, &snapshot.namespace.name);
                predictions.push((pod, Fate::Stuck.because(failure).with_fix(outage::revive())));
            } else {
                held.push((pod, Vec::new()));
            }
        }
        Self {
            snapshot,
            cluster: Cow::Borrowed(cluster),
            began: cluster.now.wall,
            awaited_openings: BTreeSet::new(),
            held,
            evicted: Vec::new(),
            detached: Vec::new(),
            lost: Vec::new(),
            predictions,
        }
    }

    /// What has become of each pod, once the drain has been played.
    pub fn into_predictions(mut self) -> Vec<(Pod, Prediction)> {
        let held = self.held.iter().map(|(pod, refusals)| (pod.clone(), self.predict_held(refusals)));
        let held: Vec<_> = held.collect();
        self.predictions.extend(held);
        self.predictions
    }

    fn evict_what_may_go(&mut self, round: u32, mut scheduler: Option<&mut Scheduler<'_>>) {
        for (mut pod, earlier) in std::mem::take(&mut self.held) {
            let ruling = self.snapshot.rule(&pod, Operation::Evict, &self.cluster);
            if !ruling.refusals.is_empty() {
                self.detach_if_due(&mut pod, &ruling.refusals);
                self.held.push((pod, ruling.refusals));
                continue;
            }
            let waited = between(self.began, self.cluster.now.wall);
            let when = if waited.is_zero() {
                format!("in round {round}")
            } else {
                format!("after {}", roughly(waited))
            };
            let waits = |on: &[Refusal], how: &str| Prediction {
                by: names(on),
                ..Fate::Waits.because(format!("it goes {when}{how}"))
            };
            let prediction = match (round, ruling.audited.first()) {
                _ if !ruling.gates.is_empty() => waits(&ruling.gates, ", if its gate says yes"),
                (1, Some(refusal)) => Fate::Now.because(format!("audit mode, or else {refusal}")),
                (1, None) if ruling.exemption == Some(UNJUDGED) => Fate::Now.because(UNJUDGED),
                (1, None) => Fate::Now.into(),
                _ if pod.detached().is_some() => waits(&earlier, ", once a surge has replaced it"),
                _ if earlier.first().and_then(Refusal::cause::<Settling>).is_some() => {
                    waits(&earlier, ", once others have settled")
                }
                _ if earlier.iter().any(|refusal| refusal.cause::<Closed>().is_some()) => {
                    waits(&earlier, ", once evictions are open")
                }
                _ => waits(&earlier, ""),
            };
            self.let_go(pod, prediction, scheduler.as_deref_mut());
        }
        if round > 1 && self.evicted.is_empty() && self.detached.is_empty() {
            if self.wait_for_an_opening() {
                self.evict_what_may_go(round, scheduler);
            } else {
                self.pass_a_deadline(scheduler);
            }
        }
    }

    fn let_go(&mut self, pod: Pod, mut prediction: Prediction, scheduler: Option<&mut Scheduler<'_>>) {
        self.evicted.push((pod.clone(), self.would_start(&pod)));
        self.awaited_openings.clear();
        self.evict(&pod);
        if let (Some(scheduler), Some(needs)) = (scheduler, self.needs_of(&pod))
            && pod.state != State::Finished
        {
            scheduler.remove_pod(&pod.node, needs);
        }
        prediction.warnings.extend(self.outage_without(&pod));
        self.predictions.push((pod, prediction));
    }

    fn needs_of(&self, pod: &Pod) -> Option<&Needs> {
        Some(&self.snapshot.details.get(&pod.name)?.needs)
    }

    /// Says so if an evicted pod was the last one that served for its workload.
    fn outage_without(&self, pod: &Pod) -> Option<String> {
        let index = self.snapshot.namespace.index();
        let chain = index.owners.chain(pod.owner.as_deref());
        if !pod.is_available() || chain.is_torn_down() {
            return None;
        }
        let (workload, _) = chain.workload()?;
        let serves = |other: &Pod| {
            other.is_available()
                && (other.owner == pod.owner
                    || index.owners.chain(other.owner.as_deref()).names(&workload.name))
        };
        let is_outage = !workload.name.is_a(JOBS) && !index.pods.iter().any(serves);
        is_outage.then(|| format!("{} has no available pod until a replacement is Ready", workload.name))
    }

    fn evict(&mut self, pod: &Pod) {
        self.update_statuses(Some(pod));
        for pdb in self
            .snapshot
            .namespace
            .pdbs_mut()
            .values_mut()
            .filter(|pdb| pdb.covers(pod) && pdb.charges_for(pod))
        {
            if let Some(status) = &mut pdb.status {
                status.disruptions_allowed -= 1;
                status.current_healthy -= i32::from(is_healthy(pod));
            }
        }
        self.snapshot.namespace.set_pod(&pod.name, None);
    }

    /// The node of the pod's replacement, or why there will be none.
    fn node_for_replacement<'r>(
        &self,
        pod: &Pod,
        scheduler: Option<&Scheduler<'r>>,
    ) -> Result<&'r str, NoReplacement> {
        if pod.owner.is_none() || self.is_torn_down(pod) {
            return Err(NoReplacement::NoController);
        }
        let (Some(scheduler), Some(needs)) = (scheduler, self.needs_of(pod)) else { return Ok("") };
        // A detached pod is still there while its replacement starts.
        let neighbours = self
            .snapshot
            .active_pods()
            .filter(|other| other.name != pod.name || pod.detached().is_some())
            .collect();
        scheduler.find_node(&Replacement { namespace: &self.snapshot.namespace.name, pod, needs, neighbours })
    }

    fn is_torn_down(&self, pod: &Pod) -> bool {
        self.snapshot.namespace.index().owners.chain(pod.owner.as_deref()).is_torn_down()
    }

    /// Whether the pod's replacement would turn Ready. If no pod of its owner is Ready, the fault is likely to
    /// be in what they share. The pods that this round has evicted tell as much as the others.
    fn would_start(&self, pod: &Pod) -> bool {
        let mut others = self.snapshot.active_pods().chain(self.evicted.iter().map(|(pod, _)| pod));
        is_healthy(pod) || others.any(|other| other.owner == pod.owner && is_healthy(other))
    }

    /// Replaces the evicted pods that some held pod waits for, or else the others.
    fn replace_evicted(&mut self, awaited: bool, mut scheduler: Option<&mut Scheduler<'_>>) {
        for (pod, starts) in std::mem::take(&mut self.evicted) {
            let mut refusals = self.held.iter().flat_map(|(_, refusals)| refusals);
            if refusals.any(|refusal| self.is_short_of(refusal, &pod)) == awaited {
                self.replace(pod, starts, scheduler.as_deref_mut());
            } else {
                self.evicted.push((pod, starts));
            }
        }
    }

    fn replace(&mut self, mut pod: Pod, starts: bool, scheduler: Option<&mut Scheduler<'_>>) {
        // A StatefulSet waits for a pod to be gone. Other controllers have replaced it already.
        let is_awaited = pod.owner.as_ref().is_some_and(|owner| &*owner.name.kind == "StatefulSet");
        if !(pod.is_active() || (pod.state == State::Terminating && is_awaited)) || pod.detached().is_some() {
            return;
        }
        match self.node_for_replacement(&pod, scheduler.as_deref()) {
            Ok(node) => {
                if let (Some(scheduler), Some(needs)) = (scheduler, self.needs_of(&pod)) {
                    scheduler.add_pod(node, needs);
                }
                pod.state = if starts { State::Ready } else { State::NotReady };
                (pod.node, pod.withdrawn) = (node.into(), false);
                self.snapshot.namespace.set_pod(&pod.name.clone(), Some(pod));
            }
            Err(why) => {
                if !self.is_torn_down(&pod)
                    && let Some((_, prediction)) =
                        self.predictions.iter_mut().rfind(|(evicted, _)| evicted.name == pod.name)
                {
                    prediction.warnings.push(format!("it would not come back: {}", why.reason()));
                }
                self.lost.push((pod, why));
            }
        }
    }

    /// Does what time, levee and the disruption controller do while a drain waits.
    fn pass_time(&mut self) {
        for name in self.snapshot.budget_names() {
            if let Some(budget) = self.snapshot.namespace.budget_mut(&name) {
                budget.ledger = Ledger::default();
            }
        }
        let is_settling = |pod: &&Pod| pod.is_available() && pod.state_since != 0;
        let has_min_ready =
            self.snapshot.namespace.budgets().any(|budget| !budget.settings.min_ready.is_zero());
        for mut pod in Vec::from_iter(
            self.snapshot.active_pods().filter(|pod| has_min_ready && is_settling(pod)).cloned(),
        ) {
            pod.state_since = 0;
            self.snapshot.namespace.set_pod(&pod.name.clone(), Some(pod));
        }
        self.update_statuses(None);
        let namespace = &mut self.snapshot.namespace;
        let mut pdbs = std::mem::take(namespace.pdbs_mut());
        for pdb in pdbs.values_mut() {
            let healthy =
                namespace.index().pods.iter().filter(|pod| is_healthy(pod) && pdb.covers(pod)).count() as i32;
            if let Some(status) = pdb.status.as_mut().filter(|status| status.expected_pods > 0) {
                status.current_healthy = healthy;
                status.disruptions_allowed = (healthy - status.desired_healthy).max(0);
            }
        }
        *namespace.pdbs_mut() = pdbs;
    }

    /// Stores the disrupted domains and the sizes of groups, which are all of a status that later verdicts depend on.
    fn update_statuses(&mut self, evicted: Option<&Pod>) {
        let (namespace, view) = (&mut self.snapshot.namespace, self.cluster.view());
        let stateful = namespace.budgets().filter(|budget| {
            (budget.settings.topology_key.is_some() || budget.settings.has_groups())
                && evicted.is_none_or(|pod| budget.covers(pod, namespace.index()) == Membership::In)
        });
        for name in stateful.map(|budget| budget.name().to_owned()).collect::<Vec<_>>() {
            namespace.refresh(&name, &view);
            let Some(mut count) = namespace.budget(&name).map(|budget| Count::new(namespace, budget, view))
            else {
                continue;
            };
            if let Some(pod) = evicted.filter(|pod| pod.is_active()) {
                count.reserve(pod, Disruption::new(Operation::Evict, pod.clone()).reservation(0, [].into()));
            }
            let Some((status, budget)) = count.status().zip(namespace.budget_mut(&name)) else { continue };
            let is_counted = budget.counted().is_some();
            match &mut budget.stored {
                Some(stored) if is_counted => {
                    stored.disrupted_domain = status.disrupted_domain;
                    stored.disrupted_domain_pods = status.disrupted_domain_pods;
                    stored.groups = status.groups;
                }
                _ => budget.stored = Some(status),
            }
        }
    }

    /// The prediction for a pod that is still held when nothing moves any more.
    fn predict_held(&self, refusals: &[Refusal]) -> Prediction {
        let predictions = refusals.iter().rev().map(|refusal| {
            let lost: Vec<_> = self.lost.iter().filter(|(pod, _)| self.is_short_of(refusal, pod)).collect();
            let is_unavailable =
                |pod: &Pod| pod.is_active() && !pod.is_available() && self.is_short_of(refusal, pod);
            let may_recover =
                !refusal.is_hopeless() && self.snapshot.namespace.index().pods.iter().any(is_unavailable);
            let fate = match lost.iter().find(|(pod, _)| pod.is_available()) {
                Some((pod, why)) if !may_recover => {
                    let reason = match self.snapshot.namespace.index().pods.get(&pod.name) {
                        Some(_) => format!("a surge makes no room: {}", why.reason()),
                        None => format!("no room is left once {} has gone, and {}", pod.name, why.reason()),
                    };
                    return Fate::Never.because(reason).with_fix(why.fix());
                }
                _ if refusal.is_hopeless() || !(may_recover || lost.is_empty()) => Fate::Never,
                _ => Fate::Stuck,
            };
            fate.because(refusal.to_string()).with_fix(refusal.advice().fix)
        });
        let worst = predictions.max_by_key(|prediction| prediction.fate);
        Prediction { by: names(refusals), ..worst.unwrap_or_else(|| Fate::Stuck.because("it is held")) }
    }

    /// Whether `pod` is one of those that `refusal` is short of.
    fn is_short_of(&self, refusal: &Refusal, pod: &Pod) -> bool {
        let (namespace, index) = (&self.snapshot.namespace, self.snapshot.namespace.index());
        if let Some(name) = &refusal.budget {
            return namespace.budget(name).is_some_and(|budget| budget.covers(pod, index) == Membership::In);
        }
        match refusal.cause::<HeldByPdb>().map(|held| &held.problem) {
            Some(PdbProblem::Spent { name, .. }) => index.pdbs.get(name).is_some_and(|pdb| pdb.covers(pod)),
            _ => false,
        }
    }
}

/// Whether a PodDisruptionBudget counts the pod as healthy. Kubernetes knows nothing of labels that declare a pod unavailable.
fn is_healthy(pod: &Pod) -> bool {
    matches!(pod.state, State::Ready | State::Updating)
}

fn names(refusals: &[Refusal]) -> Vec<String> {
    refusals.iter().flat_map(Refusal::names).collect()
}
