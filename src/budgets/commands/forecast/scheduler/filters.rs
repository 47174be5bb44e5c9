//! kube-scheduler's filters, prepared for one pod.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::TopologySpreadConstraint;

use super::{Access, Host, NoReplacement, Scheduler, Tenant};
use crate::runtime::meta::Key;

pub struct Filters<'s> {
    scheduler: &'s Scheduler<'s>,
    tenant: Tenant<'s>,
    tolerates_cordon: bool,
    /// By topology key, the domains that some anti-affinity keeps the pod out of.
    shunned: BTreeMap<&'s str, BTreeSet<&'s str>>,
    /// For each of its volumes that not every node can reach, those that can.
    volumes: Vec<&'s Vec<usize>>,
    /// For each spread constraint, its key and the domains that it leaves open.
    spread: Vec<(&'s str, BTreeSet<&'s str>)>,
}

impl<'s> Filters<'s> {
    pub fn new(scheduler: &'s Scheduler<'s>, tenant: &Tenant<'s>) -> Self {
        let mut shunned = BTreeMap::<&str, BTreeSet<&str>>::new();
        for (key, nodes) in scheduler.neighbours.rivals(tenant) {
            let occupied = nodes.iter().filter(|(_, pods)| **pods > 0);
            let domains = occupied.filter_map(|(number, _)| scheduler.hosts[*number].node.label(key));
            shunned.entry(key).or_default().extend(domains);
        }
        let claims = tenant.needs.claims.iter().map(|claim| Key::new(tenant.namespace, claim));
        let mut filters = Self {
            scheduler,
            tenant: *tenant,
            tolerates_cordon: tenant.needs.tolerates_cordon(),
            shunned,
            volumes: claims.filter_map(|claim| scheduler.volume_hosts.get(&claim)).collect(),
            spread: Vec::new(),
        };
        for constraint in &tenant.needs.spread {
            filters.spread.push((&constraint.topology_key, filters.open_domains(constraint)));
        }
        filters
    }

    pub fn pass(&self, number: usize) -> bool {
        // The cheapest filter rules out the most.
        self.reaches_volumes(number) && self.first_in_the_way(number).is_none()
    }

    /// The filter that stops the node which comes closest.
    pub fn last_in_the_way(&self) -> NoReplacement {
        let failures = (0..self.scheduler.hosts.len()).filter_map(|number| self.first_in_the_way(number));
        failures.max().unwrap_or(NoReplacement::NoNode)
    }

    fn first_in_the_way(&self, number: usize) -> Option<NoReplacement> {
        let (host, needs) = (&self.scheduler.hosts[number], self.tenant.needs);
        let is_in = |key: &str, domains: &BTreeSet<&str>| {
            host.node.label(key).is_some_and(|own| domains.contains(own))
        };
        let is_allowed = host.node.is_ready
            && host.access != Access::Away
            && self.tolerates(host)
            && needs.selects(host.node)
            && !self.shunned.iter().any(|(key, domains)| is_in(key, domains));
        if !is_allowed {
            Some(NoReplacement::NoNode)
        } else if !self.reaches_volumes(number) {
            Some(NoReplacement::Volume)
        } else if !self.spread.iter().all(|(key, domains)| is_in(key, domains)) {
            Some(NoReplacement::Spread)
        } else if self.scheduler.knows_loads && !self.fits(host) {
            Some(NoReplacement::Resources)
        } else {
            None
        }
    }

    fn tolerates(&self, host: &Host<'_>) -> bool {
        (host.access == Access::Open || self.tolerates_cordon) && self.tenant.needs.tolerates(host.node)
    }

    fn reaches_volumes(&self, number: usize) -> bool {
        self.volumes.iter().all(|hosts| hosts.binary_search(&number).is_ok())
    }

    fn fits(&self, host: &Host<'_>) -> bool {
        self.tenant.needs.requests.0.iter().all(|(resource, amount)| {
            *amount == 0
                || *amount <= host.node.allocatable.of(resource).saturating_sub(host.requested.of(resource))
        })
    }

    /// The domains in which one more pod keeps the skew within bounds. By default a cordoned node's
    /// domain counts too, so a drained zone holds all others to the skew above zero.
    fn open_domains(&self, constraint: &TopologySpreadConstraint) -> BTreeSet<&'s str> {
        let needs = self.tenant.needs;
        let (counted, counts_itself) = self.scheduler.neighbours.spread(constraint, &self.tenant);
        let mut pods_by_domain = BTreeMap::<&str, i32>::new();
        for (number, host) in self.scheduler.hosts.iter().enumerate() {
            let is_eligible = needs.spread.iter().all(|other| host.node.label(&other.topology_key).is_some())
                && (constraint.node_affinity_policy.as_deref() == Some("Ignore") || needs.selects(host.node))
                && (constraint.node_taints_policy.as_deref() != Some("Honor") || self.tolerates(host));
            if is_eligible && let Some(domain) = host.node.label(&constraint.topology_key) {
                *pods_by_domain.entry(domain).or_default() +=
                    counted.and_then(|pods| pods.get(&number)).unwrap_or(&0);
            }
        }
        // With fewer domains than `minDomains`, the scheduler counts the missing ones as empty.
        let has_enough = usize::try_from(constraint.min_domains.unwrap_or(1))
            .is_ok_and(|least| pods_by_domain.len() >= least);
        let fewest = if has_enough { pods_by_domain.values().copied().min().unwrap_or(0) } else { 0 };
        pods_by_domain.retain(|_, pods| *pods + i32::from(counts_itself) - fewest <= constraint.max_skew);
        pods_by_domain.into_keys().collect()
    }
}
