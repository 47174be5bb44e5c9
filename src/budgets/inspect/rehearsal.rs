//! Plays a drain through: evict what may go, let the controllers replace it, and go round again
//! until nothing moves.
//!
//! A real drain evicts in no fixed order. The rehearsal takes the worst: pods that will not come back
//! go first, and replacements that nobody waits for are the first to get a node.

mod relief;

use super::{
    drain::{Fate, Outlook},
    outage::{self, UNJUDGED},
    room::{Loss, Room, Seeker},
    snapshot::{Cluster, Snapshot},
};
use crate::{
    budgets::{
        api::Operation,
        checks::{
            disruption::Disruption,
            pdb::{HeldByPdb, PdbProblem},
            refusal::Refusal,
            settling::Settling,
        },
        count::{Count, ledger::Ledger, members::Membership},
        index::{
            kinds::JOBS,
            pod::{Pod, State},
        },
    },
    runtime::meta::Key,
};

/// The drain within one namespace.
pub struct Rehearsal<'a> {
    /// A copy, which ends as the drain would leave it.
    snapshot: Snapshot,
    cluster: &'a Cluster,
    /// The pods that have yet to go, each with its latest refusals.
    held: Vec<(Pod, Vec<Refusal>)>,
    /// Those of this round that have yet to be replaced, each with whether its replacement would start.
    evicted: Vec<(Pod, bool)>,
    /// The pods that a surge has detached in this round.
    detached: Vec<Pod>,
    /// Evicted pods that nothing healthy replaces, and those for which a surge has found no node.
    lost: Vec<(Pod, Loss)>,
    outlooks: Vec<(Pod, Outlook)>,
}

/// Namespaces share the nodes, so they take each round together. Without a `room`, every replacement
/// is taken to find a node.
pub fn play(rehearsals: &mut [Rehearsal<'_>], mut room: Option<Room<'_>>) {
    let mut moving = Vec::from_iter(rehearsals);
    for rehearsal in &mut moving {
        let mut held = std::mem::take(&mut rehearsal.held);
        held.sort_by_cached_key(|(pod, _)| rehearsal.landing(pod, room.as_ref()).is_ok());
        rehearsal.held = held;
    }
    for round in 1.. {
        moving.iter_mut().for_each(|rehearsal| rehearsal.evict_what_may_go(round, room.as_mut()));
        // What was under way before the drain has ended after the first round.
        moving.retain(|rehearsal| {
            round == 1 || !(rehearsal.evicted.is_empty() && rehearsal.detached.is_empty())
        });
        for awaited in [false, true] {
            moving.iter_mut().for_each(|rehearsal| rehearsal.replace_evicted(awaited, room.as_mut()));
        }
        moving.iter_mut().for_each(|rehearsal| rehearsal.replace_detached(room.as_mut()));
        moving.retain(|rehearsal| !rehearsal.held.is_empty());
        if moving.is_empty() {
            return;
        }
        moving.iter_mut().for_each(|rehearsal| rehearsal.settle());
    }
}

impl<'a> Rehearsal<'a> {
    pub fn new(snapshot: Snapshot, cluster: &'a Cluster, pods: Vec<Pod>) -> Self {
        let (mut held, mut outlooks) = (Vec::new(), Vec::new());
        for pod in pods {
            if snapshot.namespace.index().terminating {
                outlooks.push((pod, Fate::Now.because("its namespace is being deleted")));
            } else if snapshot.fails(&pod, Operation::Evict, cluster) {
                let failure = outage::failure(Operation::Evict, &snapshot.namespace.name);
                outlooks.push((pod, Fate::Stuck.because(failure).remedied_by(outage::revive())));
            } else {
                held.push((pod, Vec::new()));
            }
        }
        Self {
            snapshot,
            cluster,
            held,
            evicted: Vec::new(),
            detached: Vec::new(),
            lost: Vec::new(),
            outlooks,
        }
    }

    /// What has become of each pod, once the drain has been played.
    pub fn into_outlooks(mut self) -> Vec<(Pod, Outlook)> {
        let held = self.held.iter().map(|(pod, refusals)| (pod.clone(), self.impasse(refusals)));
        let held: Vec<_> = held.collect();
        self.outlooks.extend(held);
        self.outlooks
    }

    fn evict_what_may_go(&mut self, round: u32, mut room: Option<&mut Room<'_>>) {
        for (mut pod, earlier) in std::mem::take(&mut self.held) {
            let ruling = self.snapshot.rule(&pod, Operation::Evict, self.cluster);
            if !ruling.refusals.is_empty() {
                self.detach_if_due(&mut pod, &ruling.refusals);
                self.held.push((pod, ruling.refusals));
                continue;
            }
            let waits = |on: &[Refusal], how: &str| Outlook {
                by: names(on),
                ..Fate::Waits.because(format!("it goes in round {round}{how}"))
            };
            let outlook = match (round, ruling.audited.first()) {
                _ if !ruling.gates.is_empty() => waits(&ruling.gates, ", if its gate says yes"),
                (1, Some(refusal)) => Fate::Now.because(format!("audit mode, or else {refusal}")),
                (1, None) if ruling.exemption == Some(UNJUDGED) => Fate::Now.because(UNJUDGED),
                (1, None) => Fate::Now.into(),
                _ if pod.detached().is_some() => waits(&earlier, ", once a surge has replaced it"),
                _ if earlier.first().and_then(Refusal::cause::<Settling>).is_some() => {
                    waits(&earlier, ", once others have settled")
                }
                _ => waits(&earlier, ""),
            };
            self.let_go(pod, outlook, room.as_deref_mut());
        }
        if round > 1 && self.evicted.is_empty() && self.detached.is_empty() {
            self.pass_a_deadline(room);
        }
    }

    fn let_go(&mut self, pod: Pod, mut outlook: Outlook, room: Option<&mut Room<'_>>) {
        self.evicted.push((pod.clone(), self.would_start(&pod)));
        self.evict(&pod);
        if let Some(room) = room.filter(|_| pod.state != State::Finished) {
            room.change_load(&self.key(&pod), &pod.node, i128::saturating_sub);
        }
        outlook.warnings.extend(self.outage_without(&pod));
        self.outlooks.push((pod, outlook));
    }

    fn key(&self, pod: &Pod) -> Key {
        Key::new(&self.snapshot.namespace.name, &*pod.name)
    }

    /// Says so if an evicted pod was the last one that served for its workload.
    fn outage_without(&self, pod: &Pod) -> Option<String> {
        let index = self.snapshot.namespace.index();
        let chain = index.owners.chain(pod.owner.as_deref());
        let (workload, _) = chain.workload().filter(|_| pod.is_available() && !chain.is_torn_down())?;
        let serves = |other: &Pod| {
            other.is_available()
                && (other.owner == pod.owner
                    || index.owners.chain(other.owner.as_deref()).names(&workload.name))
        };
        let is_outage = !workload.name.is_a(JOBS) && !index.pods.iter().any(serves);
        is_outage.then(|| format!("{} has no available pod until a replacement is Ready", workload.name))
    }

    fn evict(&mut self, pod: &Pod) {
        self.restate(Some(pod));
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
    fn landing<'r>(&self, pod: &Pod, room: Option<&Room<'r>>) -> Result<&'r str, Loss> {
        if pod.owner.is_none() || self.is_torn_down(pod) {
            return Err(Loss::NoController);
        }
        let (Some(room), Some(details)) = (room, self.snapshot.details.get(&pod.name)) else { return Ok("") };
        // A detached pod is still there while its replacement starts.
        let neighbours = self
            .snapshot
            .active_pods()
            .filter(|other| other.name != pod.name || pod.detached().is_some())
            .collect();
        room.find(&Seeker { key: self.key(pod), pod, needs: details.needs(), neighbours })
    }

    fn is_torn_down(&self, pod: &Pod) -> bool {
        self.snapshot.namespace.index().owners.chain(pod.owner.as_deref()).is_torn_down()
    }

    /// If no pod of an owner is Ready, the fault is likely to be in what they share. Those that this
    /// round has evicted tell as much as the others.
    fn would_start(&self, pod: &Pod) -> bool {
        let mut others = self.snapshot.active_pods().chain(self.evicted.iter().map(|(pod, _)| pod));
        is_healthy(pod) || others.any(|other| other.owner == pod.owner && is_healthy(other))
    }

    /// Replaces the evicted pods that some held pod waits for, or else the others.
    fn replace_evicted(&mut self, awaited: bool, mut room: Option<&mut Room<'_>>) {
        for (pod, starts) in std::mem::take(&mut self.evicted) {
            let mut refusals = self.held.iter().flat_map(|(_, refusals)| refusals);
            match refusals.any(|refusal| self.counts(refusal, &pod)) == awaited {
                true => self.replace(pod, starts, room.as_deref_mut()),
                false => self.evicted.push((pod, starts)),
            }
        }
    }

    fn replace(&mut self, mut pod: Pod, starts: bool, room: Option<&mut Room<'_>>) {
        // A StatefulSet waits for a pod to be gone. Other controllers have replaced it already.
        let is_awaited = pod.owner.as_ref().is_some_and(|owner| &*owner.name.kind == "StatefulSet");
        if !(pod.is_active() || (pod.state == State::Terminating && is_awaited)) || pod.detached().is_some() {
            return;
        }
        match self.landing(&pod, room.as_deref()) {
            Ok(node) => {
                if let Some(room) = room {
                    room.change_load(&self.key(&pod), node, i128::saturating_add);
                }
                pod.state = if starts { State::Ready } else { State::NotReady };
                (pod.node, pod.withdrawn) = (node.into(), false);
                self.snapshot.namespace.set_pod(&pod.name.clone(), Some(pod));
            }
            Err(loss) => {
                let warning =
                    (!self.is_torn_down(&pod)).then(|| format!("it would not come back: {}", loss.reason()));
                let evicted = self.outlooks.iter_mut().rfind(|(evicted, _)| evicted.name == pod.name);
                evicted.into_iter().for_each(|(_, outlook)| outlook.warnings.extend(warning.clone()));
                self.lost.push((pod, loss));
            }
        }
    }

    /// Does what time, levee and the disruption controller do while a drain waits.
    fn settle(&mut self) {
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
        self.restate(None);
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
    fn restate(&mut self, evicted: Option<&Pod>) {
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
            match budget.counted().is_some().then_some(&mut budget.stored) {
                Some(Some(stored)) => {
                    stored.disrupted_domain = status.disrupted_domain;
                    stored.disrupted_domain_pods = status.disrupted_domain_pods;
                    stored.groups = status.groups;
                }
                _ => budget.stored = Some(status),
            }
        }
    }

    /// The outlook of a pod that is still held when nothing moves any more.
    fn impasse(&self, refusals: &[Refusal]) -> Outlook {
        let outlooks = refusals.iter().rev().map(|refusal| {
            let lost: Vec<_> = self.lost.iter().filter(|(pod, _)| self.counts(refusal, pod)).collect();
            let is_ailing = |pod: &Pod| pod.is_active() && !pod.is_available() && self.counts(refusal, pod);
            let may_recover =
                !refusal.is_hopeless() && self.snapshot.namespace.index().pods.iter().any(is_ailing);
            let fate = match lost.iter().find(|(pod, _)| pod.is_available()) {
                Some((pod, loss)) if !may_recover => {
                    let reason = match self.snapshot.namespace.index().pods.get(&pod.name) {
                        Some(_) => format!("a surge makes no room: {}", loss.reason()),
                        None => format!("no room is left once {} has gone, and {}", pod.name, loss.reason()),
                    };
                    return Fate::Never.because(reason).remedied_by(loss.remedy());
                }
                _ if refusal.is_hopeless() || !(may_recover || lost.is_empty()) => Fate::Never,
                _ => Fate::Stuck,
            };
            fate.because(refusal.to_string()).remedied_by(refusal.advice().fix)
        });
        let worst = outlooks.max_by_key(|outlook| outlook.fate);
        Outlook { by: names(refusals), ..worst.unwrap_or_else(|| Fate::Stuck.because("it is held")) }
    }

    /// Whether `pod` is one of those that `refusal` is short of.
    fn counts(&self, refusal: &Refusal, pod: &Pod) -> bool {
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

/// As Kubernetes sees it, which knows nothing of labels that declare a pod unavailable.
fn is_healthy(pod: &Pod) -> bool {
    matches!(pod.state, State::Ready | State::Updating)
}

fn names(refusals: &[Refusal]) -> Vec<String> {
    refusals.iter().flat_map(Refusal::names).collect()
}
