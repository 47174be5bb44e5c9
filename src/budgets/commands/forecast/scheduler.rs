//! Where the replacements of drained pods go, and what they leave for the next.

mod filters;
mod neighbours;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use self::{
    filters::Filters,
    neighbours::{Neighbours, Tally},
};
use super::{
    inventory::Inventory,
    needs::Needs,
    nodes::{NodeInfo, NodeInfos},
    resources::Amounts,
};
use crate::runtime::{meta::Key, selector::PackedLabels};

/// kube-scheduler too stops looking once it has found this many nodes that suit a pod.
const ENOUGH_NODES: usize = 100;
/// What kube-scheduler takes a pod to use if it requests none, in thousandths.
const USUAL_REQUESTS: [(&str, i128); 2] = [("cpu", 100), ("memory", 200 * 1024 * 1024 * 1000)];

/// Why nothing takes an evicted pod's place. The filters are in the order in which they are applied.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoReplacement {
    NoController,
    /// Holds which quota lacks what.
    Quota(String),
    NoNode,
    Volume,
    Spread,
    Resources,
}

impl fmt::Display for NoReplacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoController => "no controller will replace it",
            Self::Quota(lack) => return write!(f, "{lack} for its replacement"),
            Self::NoNode => "no node that is left can take its replacement",
            Self::Volume => "no node that is left can reach its volumes",
            Self::Spread => "its spread constraints rule out every node that is left",
            Self::Resources => "no node that is left has the resources for its replacement",
        })
    }
}

impl NoReplacement {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::NoController => "Make such a pod again by hand once it has gone, or give it a controller",
            Self::Quota(_) => "Raise the quota",
            Self::NoNode => "Add a node that suits the pod's selector, affinity and tolerations",
            Self::Volume => "Add a node that can reach the volumes, or drain fewer nodes at a time",
            Self::Spread => {
                "Add a node in the drained domain, or set nodeTaintsPolicy: Honor in the constraint"
            }
            Self::Resources => "Add a node first, or pass --assume-room if an autoscaler will",
        }
    }
}

/// A pod, as far as its placement goes.
#[derive(Clone, Copy)]
pub struct Tenant<'a> {
    pub namespace: &'a str,
    pub labels: &'a PackedLabels,
    /// The UID of its controller.
    pub owner: Option<&'a str>,
    pub needs: &'a Needs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    Cordoned,
    /// It takes no pod, whatever that tolerates.
    Away,
}

#[derive(Clone)]
struct Host<'a> {
    node: &'a NodeInfo,
    access: Access,
    requested: Amounts,
    /// The CPU and the memory that its pods are taken to use.
    used: [i128; 2],
    rank: Rank,
}

/// How full a node is, and what decides between equals. The least gets the next pod.
type Rank = (i128, u32);

/// What one pod takes up on one node.
#[derive(Clone)]
struct Footprint {
    host: usize,
    requests: Amounts,
    tallies: Vec<Tally>,
}

/// A model of kube-scheduler. The default one knows no node, and finds room for everything.
#[derive(Clone, Default)]
pub struct Scheduler<'a> {
    /// In name order.
    hosts: Vec<Host<'a>>,
    by_rank: BTreeSet<(Rank, usize)>,
    neighbours: Neighbours,
    /// For each claim whose volume not every node can reach, the numbers of those that can, in order.
    volume_hosts: Arc<BTreeMap<Key, Vec<usize>>>,
    knows_loads: bool,
    /// Decides between equal nodes. Without it, the first by name wins.
    dice: Option<fastrand::Rng>,
    /// What a trial has changed so far, each with the number of pods that came or went.
    journal: Option<Vec<(Footprint, i32)>>,
}

impl<'a> Scheduler<'a> {
    /// `residents` are the pods that are known to run, each with the name of its node.
    pub fn new(nodes: &'a NodeInfos, inventory: &Inventory, residents: &[(&str, Tenant<'_>)]) -> Self {
        let mut scheduler = Self {
            neighbours: Neighbours::new(residents.iter().map(|(_, tenant)| *tenant), &inventory.namespaces),
            knows_loads: inventory.residents.are_known(),
            ..Self::default()
        };
        for (number, node) in nodes.values().enumerate() {
            let access = if node.is_cordoned { Access::Cordoned } else { Access::Open };
            scheduler.hosts.push(Host {
                node,
                access,
                requested: Amounts::default(),
                used: [0; 2],
                rank: (0, 0),
            });
            scheduler.by_rank.insert(((0, 0), number));
        }
        let mut volume_hosts = BTreeMap::new();
        for (claim, selector) in &inventory.volume_nodes {
            let reaching = nodes.values().enumerate().filter(|(_, node)| node.matches(selector));
            volume_hosts.insert(claim.clone(), reaching.map(|(number, _)| number).collect());
        }
        scheduler.volume_hosts = Arc::new(volume_hosts);
        for (node, tenant) in residents {
            scheduler.count_pods(node, tenant, 1);
        }
        scheduler
    }

    /// A copy that chooses between equal nodes at random, as the real one does.
    pub fn with_dice(&self, seed: u64) -> Self {
        let mut copy = Self { dice: Some(fastrand::Rng::with_seed(seed)), ..self.clone() };
        for number in 0..copy.hosts.len() {
            copy.rank_again(number);
        }
        copy
    }

    /// Runs `trial` with these nodes cordoned, and then undoes all that it has changed.
    pub fn trial<'n, T>(
        &mut self,
        cordoned: impl IntoIterator<Item = &'n String>,
        trial: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before =
            Vec::from_iter(cordoned.into_iter().map(|node| (node, self.set_access(node, Access::Cordoned))));
        self.journal = Some(Vec::new());
        let result = trial(self);
        for (footprint, pods) in self.journal.take().unwrap_or_default() {
            self.apply(&footprint, -pods);
        }
        for (node, access) in before {
            self.set_access(node, access);
        }
        result
    }

    /// Returns the access that the node had.
    pub fn set_access(&mut self, node: &str, access: Access) -> Access {
        match self.number_of(node) {
            Some(number) => std::mem::replace(&mut self.hosts[number].access, access),
            None => access,
        }
    }

    /// Of the nodes that pass every filter and have the fewest pods of the same controller, the least loaded.
    /// `None` if this scheduler knows no node.
    pub fn find_node(&self, tenant: &Tenant<'_>) -> Result<Option<&'a str>, NoReplacement> {
        if self.hosts.is_empty() {
            return Ok(None);
        }
        let (filters, siblings) = (Filters::new(self, tenant), self.neighbours.siblings(tenant));
        let suitable = self.by_rank.iter().map(|(_, number)| *number).filter(|number| filters.pass(*number));
        let mut best = None;
        for number in suitable.take(ENOUGH_NODES) {
            let siblings = siblings.and_then(|by_node| by_node.get(&number)).copied().unwrap_or(0);
            if best.is_none_or(|(fewest, _)| siblings < fewest) {
                best = Some((siblings, number));
            }
            if siblings <= 0 {
                break;
            }
        }
        match best {
            Some((_, number)) => Ok(Some(&self.hosts[number].node.name)),
            None => Err(filters.last_in_the_way()),
        }
    }

    /// Whether the pod may find a node now that `node` has returned, though it found none before. Only a spread
    /// constraint lets that open another node.
    pub fn may_fit_since(&self, node: &str, tenant: &Tenant<'_>) -> bool {
        !tenant.needs.spread.is_empty()
            || self.number_of(node).is_none_or(|number| Filters::new(self, tenant).pass(number))
    }

    /// Notes that a node has `pods` more such pods. That may be negative.
    pub fn count_pods(&mut self, node: &str, tenant: &Tenant<'_>, pods: i32) {
        let Some(host) = self.number_of(node) else { return };
        let footprint = Footprint {
            host,
            requests: tenant.needs.requests.clone(),
            tallies: self.neighbours.tallies_of(tenant),
        };
        self.apply(&footprint, pods);
        if let Some(journal) = &mut self.journal {
            journal.push((footprint, pods));
        }
    }

    fn apply(&mut self, Footprint { host: number, requests, tallies }: &Footprint, pods: i32) {
        self.neighbours.count(tallies, *number, pods);
        let host = &mut self.hosts[*number];
        host.requested.add_times(requests, pods.into());
        for (used, (resource, usual)) in host.used.iter_mut().zip(USUAL_REQUESTS) {
            let amount = requests.0.get(resource).copied().unwrap_or(usual);
            *used = used.saturating_add(amount.saturating_mul(pods.into()));
        }
        self.rank_again(*number);
    }

    fn rank_again(&mut self, number: usize) {
        let host = &mut self.hosts[number];
        self.by_rank.remove(&(host.rank, number));
        let mut fullness = 0_i128;
        for (used, (resource, _)) in host.used.iter().zip(USUAL_REQUESTS) {
            let percent = used.saturating_mul(100).checked_div(host.node.allocatable.of(resource));
            fullness = fullness.saturating_add(percent.unwrap_or(0));
        }
        host.rank = (fullness, self.dice.as_mut().map_or(0, |dice| dice.u32(..)));
        self.by_rank.insert((host.rank, number));
    }

    fn number_of(&self, node: &str) -> Option<usize> {
        self.hosts.binary_search_by(|host| host.node.name.as_str().cmp(node)).ok()
    }
}
