//! Plays a drain through in one namespace: evict what may go, let the controllers replace it, and
//! go round again until nothing moves.
//!
//! A real drain evicts in no fixed order. The rehearsal takes the worst, in which the pods that
//! will not come back go first.

use super::{
    drain::{Fate, Outlook},
    hosts::Hosts,
    outage::{self, UNJUDGED},
    snapshot::{Cluster, Snapshot},
};
use crate::budgets::{
    api::Operation,
    checks::{
        disruption::Disruption,
        pdb::PdbCause,
        refusal::{Cause, Refusal},
    },
    count::{Count, ledger::Ledger, members::Membership},
    index::pod::{Pod, State},
};

pub struct Rehearsal<'a> {
    snapshot: &'a mut Snapshot,
    cluster: &'a Cluster,
    /// `None` if every replacement is taken to find a node.
    hosts: Option<&'a Hosts>,
    /// Evicted pods that nothing healthy replaces, each with the reason.
    lost: Vec<(Pod, &'static str)>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(snapshot: &'a mut Snapshot, cluster: &'a Cluster, hosts: Option<&'a Hosts>) -> Self {
        Self { snapshot, cluster, hosts, lost: Vec::new() }
    }

    /// Leaves the snapshot as the drain would.
    pub fn run(mut self, mut pods: Vec<Pod>) -> Vec<(Pod, Outlook)> {
        if self.snapshot.namespace.index().terminating {
            return pods
                .into_iter()
                .map(|pod| (pod, Fate::Now.because("its namespace is being deleted")))
                .collect();
        }
        if pods.iter().any(|pod| self.snapshot.fails(pod, Operation::Evict, self.cluster)) {
            let failure = outage::failure(Operation::Evict, &self.snapshot.namespace.name);
            return pods.into_iter().map(|pod| (pod, Fate::Stuck.because(&failure))).collect();
        }
        pods.sort_by_cached_key(|pod| self.landing(pod).is_ok());
        let mut held: Vec<(Pod, Vec<Refusal>)> = pods.into_iter().map(|pod| (pod, Vec::new())).collect();
        let mut outlooks = Vec::new();
        for round in 1.. {
            let mut evicted = Vec::new();
            for (pod, earlier) in std::mem::take(&mut held) {
                let ruling = self.snapshot.rule(&pod, Operation::Evict, self.cluster);
                if !ruling.refusals.is_empty() {
                    held.push((pod, ruling.refusals));
                    continue;
                }
                let outlook = match (round, ruling.audited.first()) {
                    (1, Some(refusal)) => Fate::Now.because(format!("audit mode, or else {refusal}")),
                    (1, None) if ruling.exemption == Some(UNJUDGED) => Fate::Now.because(UNJUDGED),
                    (1, None) => Outlook { fate: Fate::Now, by: Vec::new(), reason: None },
                    _ => Outlook {
                        by: names(&earlier),
                        ..Fate::Waits.because(format!("it goes in round {round}"))
                    },
                };
                evicted.push((pod.clone(), self.would_start(&pod)));
                self.evict(&pod);
                outlooks.push((pod, outlook));
            }
            // What was under way before the drain has ended after the first round.
            if held.is_empty() || (round > 1 && evicted.is_empty()) {
                break;
            }
            evicted.into_iter().for_each(|(pod, starts)| self.replace(pod, starts));
            self.settle();
        }
        outlooks.extend(held.into_iter().map(|(pod, refusals)| (pod, self.impasse(&refusals))));
        outlooks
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
    fn landing(&self, pod: &Pod) -> Result<&'a str, &'static str> {
        let (index, details) = (self.snapshot.namespace.index(), &self.snapshot.details);
        if pod.owner.is_none() || index.owners.chain(pod.owner.as_deref()).is_torn_down() {
            return Err("no controller will replace it");
        }
        let (Some(hosts), Some(details)) = (self.hosts, details.get(&pod.name)) else { return Ok("") };
        let neighbours: Vec<_> =
            index.pods.iter().filter(|other| other.is_active() && other.name != pod.name).collect();
        details.needs().find_host(hosts, &neighbours).ok_or("no node that is left can take its replacement")
    }

    /// If no pod of an owner is Ready, the fault is likely to be in what they share.
    fn would_start(&self, pod: &Pod) -> bool {
        is_healthy(pod)
            || self
                .snapshot
                .namespace
                .index()
                .pods
                .iter()
                .any(|other| other.owner == pod.owner && is_healthy(other))
    }

    fn replace(&mut self, mut pod: Pod, starts: bool) {
        // A StatefulSet waits for a pod to be gone. Other controllers have replaced it already.
        let is_awaited = pod.owner.as_ref().is_some_and(|owner| &*owner.name.kind == "StatefulSet");
        if !(pod.is_active() || (pod.state == State::Terminating && is_awaited)) {
            return;
        }
        match self.landing(&pod) {
            Ok(node) => {
                pod.state = if starts { State::Ready } else { State::NotReady };
                (pod.node, pod.withdrawn) = (node.into(), false);
                self.snapshot.namespace.set_pod(&pod.name.clone(), Some(pod));
            }
            Err(reason) => self.lost.push((pod, reason)),
        }
    }

    /// Does what levee and the disruption controller do while a drain waits.
    fn settle(&mut self) {
        for name in self.snapshot.budget_names() {
            if let Some(budget) = self.snapshot.namespace.budget_mut(&name) {
                budget.ledger = Ledger::default();
            }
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

    /// Stores the disrupted domains, which are all of a status that later verdicts depend on.
    fn restate(&mut self, evicted: Option<&Pod>) {
        let (namespace, view) = (&mut self.snapshot.namespace, self.cluster.view());
        let zoned = namespace.budgets().filter(|budget| {
            budget.settings.topology_key.is_some()
                && evicted.is_none_or(|pod| budget.covers(pod, namespace.index()) == Membership::In)
        });
        for name in zoned.map(|budget| budget.name().to_owned()).collect::<Vec<_>>() {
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
                !refusal.cause.is_hopeless() && self.snapshot.namespace.index().pods.iter().any(is_ailing);
            match lost.iter().find(|(pod, _)| pod.is_available()) {
                Some((pod, reason)) if !may_recover => {
                    Fate::Never.because(format!("no room is left once {} has gone, and {reason}", pod.name))
                }
                _ if refusal.cause.is_hopeless() || !(may_recover || lost.is_empty()) => {
                    Fate::Never.because(refusal.to_string())
                }
                _ => Fate::Stuck.because(refusal.to_string()),
            }
        });
        let worst = outlooks.max_by_key(|outlook| outlook.fate);
        Outlook { by: names(refusals), ..worst.unwrap_or_else(|| Fate::Stuck.because("it is held")) }
    }

    /// Whether `pod` is one of those that `refusal` is short of.
    fn counts(&self, refusal: &Refusal, pod: &Pod) -> bool {
        let (namespace, index) = (&self.snapshot.namespace, self.snapshot.namespace.index());
        match refusal {
            Refusal { budget: Some(name), .. } => {
                namespace.budget(name).is_some_and(|budget| budget.covers(pod, index) == Membership::In)
            }
            Refusal { cause: Cause::Pdb(PdbCause::Spent { name, .. }), .. } => {
                index.pdbs.get(name).is_some_and(|pdb| pdb.covers(pod))
            }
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
