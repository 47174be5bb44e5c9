//! What goes wrong for the replicas.

use super::{
    model::{SECOND, Time},
    watches::State,
    world::{REPLICAS, World},
};
use crate::{
    budgets::{
        api::{BUDGETS, policy::POLICIES},
        index::{
            kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
            pdb::PDBS,
        },
    },
    runtime::discovery::{Kind, NODES, PODS},
};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Lag,
    Relist,
    Silence,
    /// A replica cannot reach the API server, which can still call it.
    CutOff,
    FailingCalls,
    SlowCalls,
    Crash,
    Freeze,
    NewLeader,
    /// levee may not read custom owners.
    Forbidden,
    /// Another webhook refuses levee's writes to pods in one namespace.
    Denial,
    Restore,
}

impl Fault {
    /// Those that one run has. With only some of them, each happens more often and hides fewer others.
    pub fn some(dice: &mut fastrand::Rng) -> Vec<Self> {
        use Fault::*;
        let of_watches = [Lag, Lag, Relist, Relist, Silence, CutOff];
        let others = [FailingCalls, SlowCalls, Crash, Freeze, NewLeader, Forbidden, Denial, Restore];
        let odds = dice.u8(1..=4);
        of_watches.into_iter().chain(others).filter(|_| dice.u8(..odds) == 0).collect()
    }
}

impl World {
    pub fn inject_fault(&mut self) {
        let Some(fault) = self.dice.choice(&self.setup.faults).copied() else { return };
        self.totals.faults += 1;
        let (peer, until) = (self.dice.usize(..REPLICAS), self.now + self.dice.u64(SECOND..20 * SECOND));
        self.trace(|_| format!("fault {fault:?} for replica {peer} until {until}"));
        match fault {
            Fault::Lag | Fault::Relist | Fault::Silence => {
                for kind in self.some_kinds() {
                    match fault {
                        Fault::Lag => self.lag(peer, *kind),
                        Fault::Relist => self.cut(peer, *kind, 0..5 * SECOND),
                        _ => self.cut(peer, *kind, 20 * SECOND..90 * SECOND),
                    }
                }
            }
            Fault::CutOff => self.cut_off(peer, until + 3 * (until - self.now)),
            Fault::FailingCalls => {
                self.peers[peer].failing_until = until;
                self.trouble(peer, until);
            }
            Fault::SlowCalls => self.slow_down(peer, until),
            Fault::Crash => {
                self.start_peer(peer);
                self.move_lease(peer);
            }
            Fault::Freeze => {
                let length = self.dice.u64(100..12 * SECOND);
                self.freeze(peer, length);
            }
            Fault::NewLeader => self.move_lease(peer),
            Fault::Forbidden => {
                (self.forbidden_until, self.may_need_recount) = (until, true);
                for peer in 0..REPLICAS {
                    self.trouble(peer, until);
                }
            }
            Fault::Denial => {
                let namespace = self.any_namespace();
                self.denied_until[namespace] = self.denied_until[namespace].max(until);
            }
            Fault::Restore if self.backup.is_none() => self.backup = Some(self.cluster.clone()),
            Fault::Restore => self.restore(),
        }
    }

    fn some_kinds(&mut self) -> &'static [Kind] {
        match self.dice.u8(..13) {
            0..=3 => &[PODS],
            4 | 5 => &[BUDGETS],
            6 | 7 => &[DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS],
            8 => &[PDBS, NODES, POLICIES],
            _ => &[PODS, BUDGETS],
        }
    }

    fn lag(&mut self, peer: usize, kind: Kind) {
        let longest = if self.dice.bool() { SECOND } else { 15 * SECOND };
        let lag = self.dice.u64(..longest);
        self.set_lag(peer, kind, lag);
        self.later_in_peer(peer, SECOND..30 * SECOND, move |world| world.set_lag(peer, kind, 0));
    }

    pub fn slow_down(&mut self, peer: usize, until: Time) {
        self.peers[peer].slow_until = until;
        self.trouble(peer, until);
    }

    /// It also loses the lease. So that every outage ends, only a replica whose watches all work is cut off,
    /// and only one at a time.
    pub fn cut_off(&mut self, peer: usize, until: Time) {
        let is_following = self.peers[peer].watches.iter().all(|watch| watch.state == State::Following);
        if !is_following || self.peers.iter().any(|other| self.now < other.cut_off_until) {
            return;
        }
        self.peers[peer].cut_off_until = until;
        self.cut_all(peer, 0..1);
        self.trouble(peer, until);
        if self.lease_holder == peer {
            self.move_lease(peer);
        }
    }

    pub fn freeze(&mut self, peer: usize, length: Time) {
        self.peers[peer].registrar.is_paused = true;
        self.peers[peer].frozen.get_or_insert_default();
        self.trouble(peer, self.now + length);
        self.later_in_peer(peer, length..length + 1, move |world| {
            for input in world.peers[peer].frozen.take().unwrap_or_default() {
                world.feed(peer, input);
            }
            world.peers[peer].registrar.is_paused = false;
            world.register(peer);
        });
    }

    /// For a while there may be no leader, or two that believe they are. A replica that is cut off leaves
    /// the lease to the next.
    pub fn move_lease(&mut self, to: usize) {
        self.lease_holder = if self.now < self.peers[to].cut_off_until { (to + 1) % REPLICAS } else { to };
        for peer in 0..REPLICAS {
            self.after(0..3 * SECOND, move |world| world.set_leader(peer, peer == world.lease_holder));
        }
    }

    /// etcd goes back to the backup. Each watch notices within a few seconds.
    fn restore(&mut self) {
        let Some(backup) = self.backup.take() else { return };
        self.trace(|_| format!("restore {backup:?}"));
        (self.cluster, self.era, self.may_need_recount) = (backup, self.era + 1, true);
        self.totals.restores += 1;
        self.requests.clear();
        self.budget_reviews.clear();
        for namespace in self.namespaces() {
            self.oracles[namespace].restored(&self.cluster[namespace], self.now);
            for name in Vec::from_iter(self.cluster[namespace].pods.keys().cloned()) {
                self.attend_to(namespace, &name);
            }
        }
        for peer in 0..REPLICAS {
            self.cut_all(peer, 100..10 * SECOND);
            for watch in &mut self.peers[peer].watches {
                watch.unnoticed_restore = Some(self.now);
            }
        }
    }
}
