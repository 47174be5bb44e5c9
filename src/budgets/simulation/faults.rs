//! What goes wrong for the replicas.

use std::rc::Rc;

use super::{
    model::{Action, SECOND},
    peers::State,
    world::World,
};
use crate::{
    budgets::{
        api::BUDGETS,
        index::kinds::{DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS},
    },
    runtime::discovery::{Kind, PODS},
};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Lag,
    Relist,
    Silence,
    FailingCalls,
    SlowCalls,
    Crash,
    Freeze,
    NewLeader,
    Forbidden,
    Restore,
}

impl Fault {
    /// Those that one run has. With only some of them, each happens more often and hides fewer others.
    pub fn some(dice: &mut fastrand::Rng) -> Vec<Self> {
        use Fault::*;
        let all = [
            Lag,
            Lag,
            Relist,
            Relist,
            Silence,
            FailingCalls,
            SlowCalls,
            Crash,
            Freeze,
            NewLeader,
            Forbidden,
            Restore,
        ];
        let odds = dice.u8(1..=4);
        all.into_iter().filter(|_| dice.u8(..odds) == 0).collect()
    }
}

impl World {
    pub fn inject_fault(&mut self) {
        self.totals.faults += 1;
        let peer = self.dice.usize(..self.peers.len());
        let kinds: &[Kind] = match self.dice.u8(..6) {
            0 | 1 => &[PODS],
            2 => &[BUDGETS],
            3 => &[DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS],
            _ => &[PODS, BUDGETS],
        };
        let until = self.now + self.dice.u64(SECOND..20 * SECOND);
        match self.dice.choice(&self.faults).copied() {
            Some(Fault::Lag) => kinds.iter().for_each(|kind| self.lag(peer, *kind)),
            Some(Fault::Relist) => kinds.iter().for_each(|kind| self.cut(peer, *kind, 0..5 * SECOND)),
            Some(Fault::Silence) => {
                kinds.iter().for_each(|kind| self.cut(peer, *kind, 20 * SECOND..90 * SECOND))
            }
            Some(Fault::FailingCalls) => self.peers[peer].failing_until = until,
            Some(Fault::SlowCalls) => self.peers[peer].slow_until = until,
            Some(Fault::Crash) => self.crash(peer),
            Some(Fault::Freeze) => self.freeze(peer),
            Some(Fault::NewLeader) => self.move_lease(peer),
            Some(Fault::Forbidden) => (self.forbidden_until, self.may_need_recount) = (until, true),
            Some(Fault::Restore) if self.backup.is_none() => self.backup = Some(self.cluster.clone()),
            Some(Fault::Restore) => self.restore(),
            None => self.totals.faults -= 1,
        }
    }

    fn lag(&mut self, peer: usize, kind: Kind) {
        let set = move |world: &mut Self, lag| {
            _ = world.peers[peer].watches.entry(kind.plural).and_modify(|watch| watch.lag = lag)
        };
        let longest = if self.dice.bool() { SECOND } else { 15 * SECOND };
        let lag = self.dice.u64(..longest);
        set(self, lag);
        self.later_in_peer(peer, SECOND..30 * SECOND, move |world| set(world, 0));
    }

    /// The watch goes silent, and after a while is listed again.
    fn cut(&mut self, peer: usize, kind: Kind, silence: std::ops::Range<u64>) {
        let now = self.now;
        self.peers[peer].watches.entry(kind.plural).and_modify(|watch| watch.cut(now));
        self.list_later(peer, kind, silence);
    }

    fn list_later(&mut self, peer: usize, kind: Kind, delay: std::ops::Range<u64>) {
        self.later_in_peer(peer, delay, move |world| {
            if world.peers[peer]
                .watches
                .get(kind.plural)
                .is_some_and(|watch| matches!(watch.state, State::Cut(_)))
            {
                world.list(peer, kind);
            }
        });
    }

    fn crash(&mut self, peer: usize) {
        self.trace(|_| format!("replica {peer} crashes"));
        self.start_peer(peer);
        self.move_lease(peer);
    }

    fn freeze(&mut self, peer: usize) {
        self.peers[peer].frozen.get_or_insert_default();
        self.later_in_peer(peer, 100..12 * SECOND, move |world| {
            let waiting = world.peers[peer].frozen.take().unwrap_or_default();
            waiting.into_iter().for_each(|input| world.feed(peer, input));
        });
    }

    /// For a while there may be no leader, or two that believe they are.
    fn move_lease(&mut self, to: usize) {
        for peer in 0..self.peers.len() {
            self.later_in_peer(peer, 0..3 * SECOND, move |world| world.set_leader(peer, peer == to));
        }
    }

    /// etcd goes back to the backup. Each watch notices within a few seconds.
    fn restore(&mut self) {
        let Some(backup) = self.backup.take() else { return };
        self.trace(|_| format!("restore {backup:?}"));
        (self.cluster, self.era, self.may_need_recount) = (backup, self.era + 1, true);
        self.totals.restores += 1;
        self.requests.clear();
        self.oracle.restored(&self.cluster, self.now);
        Vec::from_iter(self.cluster.pods.keys().cloned()).iter().for_each(|name| self.attend_to(name));
        for peer in 0..self.peers.len() {
            for kind in Vec::from_iter(self.peers[peer].watches.values().map(|watch| watch.kind)) {
                let now = self.now;
                self.peers[peer].watches.entry(kind.plural).and_modify(|watch| {
                    watch.cut(now);
                    watch.from_the_future = true;
                });
                self.list_later(peer, kind, 100..10 * SECOND);
            }
        }
    }
}

/// Faults that need so many things at once that chance would hardly bring them together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    /// In a quiet spell, the leader's pod watch goes silent and a pod fails.
    BlindLeader,
    /// A removal is repeated just before its entry is too old, and its calls are slow.
    LateRepeats,
    /// A status is restored from a cluster whose versions are far higher.
    ForeignStatus,
    /// Every node is drained while no pod can start.
    StuckDrains,
}

impl Script {
    pub fn of(seed: u64) -> Option<Self> {
        [Self::BlindLeader, Self::LateRepeats, Self::ForeignStatus, Self::StuckDrains]
            .get(11 - seed as usize % 12)
            .copied()
    }
}

impl World {
    pub fn blind_the_leader(&mut self) {
        self.quiet_until = self.now + 45 * SECOND;
        self.at(self.now + 5 * SECOND, |world| {
            world.move_lease(0);
            world.cut(0, PODS, 50 * SECOND..60 * SECOND);
            world.after(SECOND..2 * SECOND, |world| world.fail_pod(50 * SECOND));
        });
        self.at(self.now + 40 * SECOND, |world| {
            let serving = world.cluster.pods.values().filter(|pod| pod.serves()).map(|pod| pod.name.clone());
            Vec::from_iter(serving).iter().for_each(|name| world.ask(0, name, Action::Evict, None));
        });
    }

    pub fn restore_foreign_statuses(&mut self) {
        for name in Vec::from_iter(self.cluster.budgets.keys().cloned()) {
            let Some(status) = self.cluster.budgets.get_mut(&name).and_then(|budget| budget.status.as_mut())
            else {
                continue;
            };
            Rc::make_mut(status)
                .disrupted_pods
                .insert("gone/uid/99999999".into(), "2027-01-01T00:00:00Z".into());
            self.store_budget(&name);
        }
    }
}
