//! The webhook configuration: which requests the API server sends to levee, and through which entry.
//!
//! Only a replica that believes it leads stores its entries, and it does so late.

use super::{
    model::{Action, SECOND, Time},
    oracle::{LONGEST_LAG, Path},
    wire,
    world::World,
};
use crate::budgets::{
    api::{Operation, route::Routes},
    machines::Input,
    replica::io::Announcement,
};

/// The entries that the API server follows.
#[derive(Default)]
pub struct Entries {
    routes: Routes,
    /// Whoever stored them had been told of every change to a budget before this time.
    pub as_of: Time,
}

impl Entries {
    pub fn path(&self, namespace: usize, action: Action) -> Path {
        let operation = match action {
            Action::Evict => Operation::Evict,
            Action::Delete => Operation::Delete,
            Action::SetImage(_) | Action::Relabel => Operation::Update,
        };
        match self.routes.get(wire::NAMESPACES[namespace]) {
            Some(route) if route.closed.contains(&operation) => Path::Closed,
            Some(route) if route.guarded.contains(&operation) => Path::Open,
            _ => Path::Unrouted,
        }
    }
}

/// What one replica has to store.
#[derive(Default)]
pub struct Registrar {
    pub wanted: Option<Announcement>,
    is_writing: bool,
    /// The replica is frozen, or has yet to take in all that has waited for it meanwhile.
    pub is_paused: bool,
}

impl World {
    /// Stores a leader's entries, one write at a time. It is also called regularly, which puts right what
    /// an earlier leader has written late.
    pub fn register(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let may_write = peer.leads && !peer.registrar.is_paused && !peer.registrar.is_writing;
        let Some(Announcement { serial, routes, .. }) = peer.registrar.wanted.clone().filter(|_| may_write)
        else {
            return;
        };
        peer.registrar.is_writing = true;
        let (as_of, era) = (peer.budgets_as_of(self.now), self.era);
        if as_of + LONGEST_LAG < self.now {
            self.found_unsafe(
                0,
                format!("replica {index} replaces the entries by its view of the budgets as of {as_of}"),
            );
        }
        let delay = if self.one_in(8) { SECOND..4 * SECOND } else { self.latency(index) };
        self.later_in_peer(index, delay, move |world| {
            world.peers[index].registrar.is_writing = false;
            if world.era != era || world.call_fails(index) {
                return world.later_in_peer(index, SECOND..2 * SECOND, move |world| world.register(index));
            }
            if world.entries.routes != routes {
                world.trace(|_| format!("replica {index} stores {routes:?} as of {as_of}"));
            }
            world.entries = Entries { routes, as_of };
            world.feed(index, Input::Routed(serial));
            if world.peers[index].registrar.wanted.as_ref().is_some_and(|latest| latest.serial != serial) {
                world.register(index);
            }
        });
    }
}

#[test]
fn a_leader_that_thaws_does_not_store_entries_from_halfway_through_its_backlog() {
    let mut world = World::focused(0, &[super::setup::Focus::Changes]);
    world.start();
    world.run_until(15 * SECOND).unwrap();
    world.freeze(0, SECOND);
    for audit in [true, false] {
        for name in world.written_budgets(0) {
            world.set_audit(0, &name, audit);
        }
    }
    let before = world.entries.routes.clone();
    while world.now < 25 * SECOND {
        world.run_until(world.now + 1).unwrap();
        assert_eq!(world.entries.routes, before);
    }
    assert!(world.entries.as_of > 15 * SECOND);
}
