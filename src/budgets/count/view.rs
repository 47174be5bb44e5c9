//! What a count depends on besides its namespace: the time, and how far the watches have come.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{ledger::Lapses, line::Line};
use crate::budgets::index::{
    Nodes,
    node::{Drain, Drains},
    pod::Pod,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// The time since the process began. Every wait is measured by this, so that clocks which
    /// differ or jump cannot end a reservation early.
    pub steady: Duration,
    /// For the timestamps in a status.
    pub wall: Timestamp,
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub now: Now,
    /// The `resourceVersion` up to which the pod cache has every change.
    pub position: u64,
    /// What is being listed. Until that ends, the cache is a mix of two moments.
    pub listing: Option<&'static str>,
    /// For too long, nothing has proven that a watch has missed no event.
    pub stale: bool,
    /// Only the leader may raise the stored allowance. Others admit what both it and their own
    /// view allow, since the leader may have seen a failure that they have not.
    pub leader: bool,
    pub lapses: Lapses,
    /// `None` until nodes have been listed.
    pub nodes: Option<&'a Nodes>,
    pub drains: Option<&'a Drains>,
    /// `None` if drains are taken to have no order.
    pub line: Option<&'a Line>,
    /// As far as this replica knows, levee may write to pods.
    pub has_remedies: bool,
}

impl<'a> View<'a> {
    /// That of a leader whose watches have missed nothing.
    pub fn complete(now: Now, nodes: Option<&'a Nodes>) -> Self {
        let lapses = Lapses::default();
        Self {
            now,
            position: u64::MAX,
            listing: None,
            stale: false,
            leader: true,
            lapses,
            nodes,
            drains: None,
            line: None,
            has_remedies: true,
        }
    }

    pub fn drain_of(&self, pod: &Pod) -> Drain {
        self.drain_at(&pod.node)
    }

    pub fn drain_at(&self, node: &str) -> Drain {
        self.drains.and_then(|drains| drains.get(node)).copied().unwrap_or_default()
    }

    /// When the node joined the line of drains. `None` if it is not in it.
    pub fn place_of(&self, node: &str) -> Option<Timestamp> {
        self.line?.place_of(node, self.drain_at(node), self.now.wall)
    }
}
