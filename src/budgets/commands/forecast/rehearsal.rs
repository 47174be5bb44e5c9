//! Plays a drain through: evict what may go, let the controllers replace it, and go round again
//! until nothing moves.
//!
//! A real drain evicts in no fixed order. The rehearsal takes the worst: pods that will not come back
//! go first, and replacements that nobody waits for are the first to get a node.

mod remedies;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Fate, Prediction, roughly,
    scheduler::{NoReplacement, Scheduler},
    stage::{guard_of, is_replaced_once_gone},
};
use crate::{
    budgets::{
        api::Operation,
        checks::{closed::Closed, pdb::HeldByPdb, refusal::Refusal, settling::Settling},
        commands::{
            details::PodDetails,
            outage::{self, UNJUDGED},
            snapshot::{Cluster, Ruling, Snapshot},
        },
        index::pod::{Pod, State},
    },
    runtime::time::between,
};

/// The drain within one namespace.
pub struct Rehearsal<'a> {
    /// An excerpt of the namespace, which ends as the drain would leave it.
    snapshot: Snapshot,
    /// Its clock stands still, except while the drain waits for an opening.
    cluster: Cow<'a, Cluster>,
    began: Timestamp,
    /// The pods whose opening has been waited for since the last eviction.
    awaited_openings: BTreeSet<Arc<str>>,
    /// The pods that have yet to go.
    held: Vec<Leaver>,
    /// The pods evicted in this round that have yet to be replaced.
    evicted: Vec<Leaver>,
    /// The pods that a surge has detached in this round, as they were before.
    detached: Vec<Leaver>,
    /// By budget or PodDisruptionBudget, the evicted pods that nothing healthy replaces, and those for which a surge
    /// has found no node.
    lost: BTreeMap<String, Vec<(Pod, NoReplacement)>>,
    predictions: BTreeMap<Arc<str>, (Pod, Prediction)>,
}

/// A pod that the drain evicts.
#[derive(Clone)]
struct Leaver {
    pod: Pod,
    details: Arc<PodDetails>,
    /// Its replacement would turn Ready.
    restarts: bool,
    /// The latest ones.
    refusals: Vec<Refusal>,
    /// How long it has waited for new pods to have been Ready for long enough.
    settled_for: Duration,
}

/// Namespaces share the nodes, so they take each round together.
pub fn play(rehearsals: &mut [Rehearsal<'_>], scheduler: &mut Scheduler<'_>) {
    let mut moving = Vec::from_iter(rehearsals);
    for rehearsal in &mut moving {
        let mut held = std::mem::take(&mut rehearsal.held);
        held.sort_by_cached_key(|leaver| rehearsal.would_come_back(leaver, scheduler));
        rehearsal.held = held;
    }
    for round in 1.. {
        for rehearsal in &mut moving {
            rehearsal.evict_what_may_go(round, scheduler);
        }
        // What was under way before the drain has ended after the first round.
        moving.retain(|rehearsal| {
            round == 1 || !(rehearsal.evicted.is_empty() && rehearsal.detached.is_empty())
        });
        for awaited in [false, true] {
            for rehearsal in &mut moving {
                rehearsal.replace_evicted(awaited, scheduler);
            }
        }
        for rehearsal in &mut moving {
            rehearsal.replace_detached(scheduler);
        }
        moving.retain(|rehearsal| !rehearsal.held.is_empty());
        if moving.is_empty() {
            return;
        }
        for rehearsal in &mut moving {
            rehearsal.pass_time(round);
        }
    }
}

impl<'a> Rehearsal<'a> {
    pub fn new(snapshot: &Snapshot, cluster: &'a Cluster, pods: Vec<Pod>) -> Self {
        let mut rehearsal = Self {
            snapshot: snapshot.excerpt(&pods),
            cluster: Cow::Borrowed(cluster),
            began: cluster.now.wall,
            awaited_openings: BTreeSet::new(),
            held: Vec::new(),
            evicted: Vec::new(),
            detached: Vec::new(),
            lost: BTreeMap::new(),
            predictions: BTreeMap::new(),
        };
        for pod in pods {
            if snapshot.namespace.index().terminating {
                rehearsal.predict(pod, Fate::Now.because("its namespace is being deleted"));
            } else if snapshot.fails(&pod, Operation::Evict, cluster) {
                let failure = outage::failure(Operation::Evict, &snapshot.namespace.name);
                rehearsal.predict(pod, Fate::Stuck.because(failure).with_fix(outage::revive()));
            } else {
                rehearsal.held.push(Leaver {
                    details: snapshot.details.get(&pod.name).cloned().unwrap_or_default(),
                    restarts: snapshot.would_start(&pod),
                    refusals: Vec::new(),
                    settled_for: Duration::ZERO,
                    pod,
                });
            }
        }
        rehearsal
    }

    /// What has become of each pod, once the drain has been played.
    pub fn into_predictions(mut self) -> impl Iterator<Item = (Pod, Prediction)> {
        for Leaver { pod, refusals, .. } in std::mem::take(&mut self.held) {
            let prediction = self.predict_held(&refusals);
            self.predict(pod, prediction);
        }
        self.predictions.into_values()
    }

    fn predict(&mut self, pod: Pod, prediction: Prediction) {
        self.predictions.insert(pod.name.clone(), (pod, prediction));
    }

    /// Whether the pod's replacement would find a node if the pod were the first to go.
    fn would_come_back(
        &mut self,
        Leaver { pod, details, .. }: &Leaver,
        scheduler: &mut Scheduler<'_>,
    ) -> bool {
        self.snapshot.place_instead(pod, &details.needs, scheduler).is_ok()
    }

    fn evict_what_may_go(&mut self, round: u32, scheduler: &mut Scheduler<'_>) {
        for mut leaver in std::mem::take(&mut self.held) {
            let ruling = self.snapshot.rule(&leaver.pod, Operation::Evict, &self.cluster);
            if ruling.refusals.is_empty() {
                let prediction = self.predict_leaving(&leaver, &ruling, round);
                self.let_go(leaver, prediction, scheduler);
            } else {
                leaver.refusals = ruling.refusals;
                self.detach_if_due(&mut leaver, scheduler);
                self.held.push(leaver);
            }
        }
        if round > 1 && self.evicted.is_empty() && self.detached.is_empty() {
            if self.wait_for_an_opening() {
                self.evict_what_may_go(round, scheduler);
            } else {
                self.pass_a_deadline(scheduler);
            }
        }
    }

    fn predict_leaving(&self, leaver: &Leaver, ruling: &Ruling, round: u32) -> Prediction {
        let (earlier, waited) =
            (&leaver.refusals, between(self.began, self.cluster.now.wall) + leaver.settled_for);
        let when =
            if waited.is_zero() { format!("in round {round}") } else { format!("after {}", roughly(waited)) };
        let waits = |on: &[Refusal], how: &str| Prediction {
            by: names(on),
            wait_seconds: (!waited.is_zero()).then_some(waited.as_secs()),
            ..Fate::Waits.because(format!("it goes {when}{how}"))
        };
        match (round, ruling.audited.first()) {
            _ if !ruling.gates.is_empty() => waits(&ruling.gates, ", if its gate says yes"),
            (1, Some(refusal)) => Fate::Now.because(format!("audit mode, or else {refusal}")),
            (1, None) if ruling.exemption == Some(UNJUDGED) => Fate::Now.because(UNJUDGED),
            (1, None) => Fate::Now.into(),
            _ if leaver.pod.detached().is_some() => waits(earlier, ", once a surge has replaced it"),
            _ if earlier.first().and_then(Refusal::cause::<Settling>).is_some() => {
                waits(earlier, ", once others have settled")
            }
            _ if earlier.iter().any(|refusal| refusal.cause::<Closed>().is_some()) => {
                waits(earlier, ", once evictions are open")
            }
            _ => waits(earlier, ""),
        }
    }

    fn let_go(&mut self, leaver: Leaver, mut prediction: Prediction, scheduler: &mut Scheduler<'_>) {
        let (pod, snapshot) = (&leaver.pod, &mut self.snapshot);
        snapshot.store_statuses(pod, Some(&[]), self.cluster.view());
        snapshot.change_pod(&pod.name, None, &leaver.details.needs, scheduler);
        if let Some(workload) = snapshot.served_by(pod)
            && pod.is_available()
            && !snapshot.namespace.index().workload_pods(pod).any(Pod::is_available)
        {
            prediction
                .warnings
                .push(format!("{} has no available pod until a replacement is Ready", workload.name));
            prediction.outage = Some(workload.name.for_kubectl());
        }
        self.awaited_openings.clear();
        self.predict(pod.clone(), prediction);
        self.evicted.push(leaver);
    }

    /// Replaces the evicted pods that some held pod waits for, or else the others.
    fn replace_evicted(&mut self, awaited: bool, scheduler: &mut Scheduler<'_>) {
        let short =
            BTreeSet::from_iter(self.held.iter().flat_map(|leaver| &leaver.refusals).filter_map(guard_of));
        for leaver in std::mem::take(&mut self.evicted) {
            if self.snapshot.guards_over(&leaver.pod).iter().any(|guard| short.contains(guard)) == awaited {
                self.replace(leaver, scheduler);
            } else {
                self.evicted.push(leaver);
            }
        }
    }

    fn replace(&mut self, Leaver { pod, details, restarts, .. }: Leaver, scheduler: &mut Scheduler<'_>) {
        let is_due = pod.is_active() || (pod.state == State::Terminating && is_replaced_once_gone(&pod));
        if !is_due || pod.detached().is_some() {
            return;
        }
        match self.snapshot.place(&pod, &details.needs, scheduler) {
            Ok(mut new) => {
                (new.state, new.state_since) = (if restarts { State::Ready } else { State::NotReady }, 0);
                self.snapshot.change_pod(&pod.name, Some(new), &details.needs, scheduler);
                self.snapshot.store_statuses(&pod, None, self.cluster.view());
            }
            Err(why) => {
                if !self.snapshot.is_torn_down(&pod)
                    && let Some((_, prediction)) = self.predictions.get_mut(&pod.name)
                {
                    prediction.warnings.push(format!("it would not come back: {why}"));
                }
                self.lose(&pod, &why);
            }
        }
    }

    fn lose(&mut self, pod: &Pod, why: &NoReplacement) {
        for guard in self.snapshot.guards_over(pod) {
            self.lost.entry(guard).or_default().push((pod.clone(), why.clone()));
        }
    }

    /// Does what time does while a drain waits: what was under way ends, and new pods settle.
    fn pass_time(&mut self, round: u32) {
        for leaver in &mut self.held {
            if leaver
                .refusals
                .iter()
                .any(|refusal| refusal.budget.is_some() && refusal.cause::<Closed>().is_none())
            {
                leaver.settled_for += self.snapshot.warm_up(&leaver.pod);
            }
        }
        if round > 1 {
            return;
        }
        self.snapshot.end_disruptions();
        let settling = self
            .snapshot
            .active_pods()
            .filter(|pod| pod.is_available() && !self.snapshot.warm_up(pod).is_zero());
        for mut pod in Vec::from_iter(settling.cloned()) {
            pod.state_since = 0;
            self.snapshot.namespace.set_pod(&pod.name.clone(), Some(pod));
        }
        for leaver in &self.held {
            self.snapshot.store_statuses(&leaver.pod, None, self.cluster.view());
        }
    }

    /// The prediction for a pod that is still held when nothing moves any more.
    fn predict_held(&self, refusals: &[Refusal]) -> Prediction {
        let predictions = refusals.iter().rev().map(|refusal| {
            let lost =
                guard_of(refusal).and_then(|guard| self.lost.get(&guard)).map_or(&[][..], Vec::as_slice);
            let may_recover = !refusal.is_hopeless() && self.has_unavailable_pod(refusal);
            let fate = match lost.iter().find(|(pod, _)| pod.is_available()) {
                Some((pod, why)) if !may_recover => {
                    let reason = match self.snapshot.namespace.index().pods.get(&pod.name) {
                        Some(_) => format!("a surge makes no room: {why}"),
                        None => format!("no room is left once {} has gone, and {why}", pod.name),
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

    /// Whether any of the pods that `refusal` is short of exists.
    fn has_unavailable_pod(&self, refusal: &Refusal) -> bool {
        if let Some(budget) = refusal.budget.as_deref().and_then(|name| self.snapshot.namespace.budget(name))
        {
            return !budget.members.unavailable.is_empty();
        }
        let pdb = guard_of(refusal).filter(|_| refusal.cause::<HeldByPdb>().is_some());
        pdb.is_some_and(|pdb| {
            self.snapshot.pods_under_pdb(pdb.trim_start_matches("pdb/")).any(|pod| !pod.is_available())
        })
    }
}

fn names(refusals: &[Refusal]) -> Vec<String> {
    refusals.iter().flat_map(Refusal::names).collect()
}
