//! The nodes that a budget's missing pods have left. A pod with a local volume, or one that has no other node
//! to go to, returns only when its node does. It no longer says where it was, so the status remembers that.

use std::{collections::BTreeSet, sync::Arc};

use super::{Count, budget::Budget, members::Membership, view::View};
use crate::budgets::index::{Index, pod::Pod};

/// The most nodes that a status names.
const MAX_VACATED: usize = 64;

/// A budget that may have room again only once a node is back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    /// One of its pods that has no node.
    pub unscheduled: Arc<str>,
    /// The nodes that its pods have left, and that are still being drained.
    pub awaited: BTreeSet<String>,
    /// The nodes being drained on which it holds a pod meanwhile.
    pub held: BTreeSet<String>,
}

impl Wait {
    /// `None` unless the budget has a pod that finds no node, after a drain has evicted one.
    pub fn of(budget: &Budget, index: &Index, view: &View<'_>) -> Option<Self> {
        if !budget.settings.enforces() {
            return None;
        }
        let status = budget.stored.as_ref()?;
        let vacated = status.vacated_nodes.iter().filter(|node| view.drain_at(node).is_on());
        let awaited = BTreeSet::from_iter(vacated.cloned());
        if awaited.is_empty() {
            return None;
        }
        let mut unavailable = budget.members.unavailable.iter().filter_map(|name| index.pods.get(name));
        let unscheduled = unavailable.find(|pod| pod.node.is_empty())?.name.clone();
        let mut held = BTreeSet::new();
        // With zones or shards, room in one part says nothing of another.
        let has_parts = budget.settings.topology_key.is_some() || !budget.settings.shard_key.is_empty();
        if status.unavailable_allowed == 0 || has_parts {
            for pod in index.pods.waiting() {
                let is_asked_for = pod.waiting_eviction().is_some() && view.drain_of(pod).is_on();
                if is_asked_for && budget.covers(pod, index) == Membership::In {
                    held.insert(pod.node.to_string());
                }
            }
        }
        Some(Self { unscheduled, awaited, held })
    }
}

impl Count<'_> {
    pub(super) fn find_vacated_nodes(&mut self) {
        let Some(stored) = &self.budget.stored else { return };
        let is_whole = self.held.is_empty()
            && self.active >= self.pods.size
            && self.budget.members.unavailable.is_empty();
        if is_whole {
            return;
        }
        // A node can be cordoned again before the scheduler has put its pods back.
        let lacks_a_node = || self.unready_or_reserved().any(|(pod, _)| pod.node.is_empty());
        let keeps_all = !stored.vacated_nodes.is_empty() && (self.view.drains.is_none() || lacks_a_node());
        for node in &stored.vacated_nodes {
            if keeps_all || self.view.drain_at(node).is_on() {
                self.vacated_nodes.insert(node.clone());
            }
        }
    }

    /// Notes that `pod` is about to be removed.
    pub(super) fn vacate(&mut self, pod: &Pod) {
        if self.view.drain_of(pod).is_on() && self.vacated_nodes.len() < MAX_VACATED {
            self.vacated_nodes.insert(pod.node.to_string());
        }
    }
}
