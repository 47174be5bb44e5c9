//! Which domains of `levee.dev/topology-key` are disrupted.
//!
//! A pod that is gone no longer says where it was, so the status remembers each disrupted domain,
//! with how many pods it had, until those are back.

use std::collections::{BTreeMap, BTreeSet};

use super::{Count, budget::Budget, fault::Fault};
use crate::{
    budgets::{
        api::Status,
        index::{Index, Nodes, pod::Pod},
        safeguard::Safeguard,
    },
    runtime::selector::Labels,
};

/// No label value looks like this, and it is never the same domain as another.
pub const UNKNOWN: &str = "(unknown)";

/// How many of a budget's pods each domain has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodsByDomain {
    active: BTreeMap<String, u32>,
    settling: BTreeMap<String, u32>,
}

#[derive(Clone, Debug)]
pub struct Topology<'a> {
    pub key: &'a str,
    nodes: &'a Nodes,
    budget: &'a Budget,
    index: &'a Index,
    /// The domains that the status names, and those of the pods that have been admitted since. Each has the
    /// number of pods that it should have, if the status says.
    recorded: BTreeMap<&'a str, Option<u32>>,
    /// Where pods are unavailable now.
    observed: BTreeSet<&'a str>,
}

impl<'a> Count<'a> {
    pub(super) fn find_domains(&mut self) {
        let budget = self.budget;
        let Some(key) = &budget.settings.topology_key else { return };
        if budget.counted().is_some_and(Status::is_pruned) {
            self.fault.get_or_insert(Fault::DomainNotStored);
        }
        let Some(nodes) = self.view.nodes else { return };
        let (index, recorded) = (self.index(), recorded_domains(budget.stored.as_ref()));
        let mut topology = Topology { key, nodes, budget, index, recorded, observed: BTreeSet::new() };

        let mut located = topology.observe_settling_pods();
        for (pod, _) in self.unready_or_reserved() {
            if !pod.node.is_empty() && !budget.settling().contains(&pod.name) {
                topology.observed.insert(topology.domain_of(pod));
                located += 1;
            }
        }
        let shortfall = self.shortfall();
        if shortfall.is_some_and(|pods| pods <= located) || !Safeguard::RememberedDomain.holds() {
            topology.recorded.retain(|domain, _| topology.observed.contains(domain));
        } else if topology.recorded.is_empty() {
            topology.observed.insert(UNKNOWN);
        }
        if shortfall.is_some() {
            topology.clear_recovered_domains();
        }
        self.topology = Some(topology);
    }

    /// How many pods the budget lacks in all. `None` if the cache has yet to show a reserved pod, which
    /// could be anywhere.
    fn shortfall(&self) -> Option<u32> {
        for held in &self.held {
            let pod = self.index().pods.get(&held.reservation.pod)?;
            if !held.reservation.is_for(pod, held.entry.made) {
                return None;
            }
        }
        let counts = if self.groups.is_some() { self.pods } else { self.agreed };
        Some(counts.total.saturating_sub(counts.available))
    }
}

fn recorded_domains(stored: Option<&Status>) -> BTreeMap<&str, Option<u32>> {
    let Some(stored) = stored else { return BTreeMap::new() };
    let domains = stored.disrupted_domain.iter().flat_map(|domains| domains.split(','));
    domains.map(|domain| (domain, stored.disrupted_domain_pods.get(domain).copied())).collect()
}

impl<'a> Topology<'a> {
    pub fn domain_of(&self, pod: &Pod) -> &'a str {
        self.nodes.get(&*pod.node).and_then(|labels| labels.label(self.key)).unwrap_or(UNKNOWN)
    }

    pub fn disrupted(&self) -> impl Iterator<Item = &'a str> {
        self.recorded.keys().chain(&self.observed).copied()
    }

    /// The budget keeps these counts until its pods or the nodes change.
    fn pods_by_domain(&self) -> Option<&'a PodsByDomain> {
        let count = || {
            let mut pods = PodsByDomain::default();
            for pod in self.budget.pods(self.index) {
                let domain = self.domain_of(pod);
                *pods.active.entry(domain.to_owned()).or_default() += 1;
                if !pod.node.is_empty() && self.budget.settling().contains(&pod.name) {
                    *pods.settling.entry(domain.to_owned()).or_default() += 1;
                }
            }
            pods
        };
        Some(self.budget.breakdown.as_ref()?.domains.get_or_init(count))
    }

    fn pods_in(&self, domain: &str) -> u32 {
        self.pods_by_domain().and_then(|pods| pods.active.get(domain)).copied().unwrap_or(0)
    }

    /// Returns how many there are.
    fn observe_settling_pods(&mut self) -> u32 {
        if self.budget.settling().names().next().is_none() {
            return 0;
        }
        let Some(pods) = self.pods_by_domain() else { return 0 };
        self.observed.extend(pods.settling.keys().map(String::as_str));
        pods.settling.values().sum()
    }

    /// Clears the domains that have all their pods again, as long as another is left to account for
    /// what is missing.
    fn clear_recovered_domains(&mut self) {
        if self.recorded.len() < 2 {
            return;
        }
        let mut short = self.recorded.clone();
        short.retain(|domain, pods| {
            self.observed.contains(domain) || pods.is_none_or(|pods| self.pods_in(domain) < pods)
        });
        if !short.is_empty() {
            self.recorded = short;
        }
    }

    pub(super) fn admit(&mut self, pod: &Pod) {
        if self.recorded.is_empty() && self.observed.contains(UNKNOWN) {
            // Otherwise the first domain to be recorded would take the blame for all that is missing.
            self.recorded.insert(UNKNOWN, None);
        }
        if !pod.node.is_empty() {
            self.recorded.entry(self.domain_of(pod)).or_default();
        }
    }

    /// Sets `disruptedDomain` and `disruptedDomainPods`. A domain's pods are counted when it is first recorded.
    pub(super) fn record_in(&self, status: &mut Status) {
        let mut domains = self.recorded.clone();
        if domains.is_empty() && self.observed.len() == 1 && !self.observed.contains(UNKNOWN) {
            domains.extend(self.observed.iter().map(|domain| (*domain, None)));
        }
        if domains.is_empty() {
            return;
        }
        status.disrupted_domain = Some(Vec::from_iter(domains.keys().copied()).join(","));
        let stored = recorded_domains(self.budget.stored.as_ref());
        for (domain, pods) in domains {
            let pods = match pods {
                Some(pods) => pods,
                None if domain != UNKNOWN && !stored.contains_key(domain) => self.pods_in(domain),
                None => continue,
            };
            status.disrupted_domain_pods.insert(domain.to_owned(), pods);
        }
    }
}
