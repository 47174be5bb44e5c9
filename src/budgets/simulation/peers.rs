//! Each replica, with what its driver would give it: a clock, a timer, a lease, and its effects carried out.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use fastrand::Rng;
use k8s_openapi::jiff::SignedDuration;

use super::{
    model::{Caller, SECOND, Time},
    oracle::{Knowledge, Path},
    routes::Registrar,
    sabotage::Sabotage,
    setup::Features,
    watches::{State, Watch},
    wire,
    world::World,
};
use crate::{
    budgets::{
        api::{BUDGETS, policy::POLICIES},
        count::{ledger::Lapses, view::Now},
        machines::{Effect, Input, Machines},
        replica::Config,
    },
    runtime::discovery::{Kind, PODS},
};

/// After a fault has ended, a replica gets this long to finish slow calls and to repeat failed ones.
const RECOVERY: Time = 15 * SECOND;

pub const SURGE_TIMEOUT: Time = 60 * SECOND;

pub struct Peer {
    pub machines: Machines,
    /// Tells what was meant for an earlier process.
    life: u32,
    started: Time,
    /// How far its steady clock has jumped.
    jumped: Time,
    /// Of its wall clock, in seconds.
    pub skew: i64,
    timer: Option<Time>,
    /// It believes that it holds the lease.
    pub leads: bool,
    pub watches: Vec<Watch>,
    pub registrar: Registrar,
    /// It is stopped, and these wait for it.
    pub frozen: Option<Vec<Input>>,
    /// Until these times its calls often fail, are slow, and all fail.
    pub failing_until: Time,
    pub slow_until: Time,
    pub cut_off_until: Time,
    /// The last time at which a fault touched it.
    troubled_until: Time,
}

fn skew(dice: &mut Rng, features: Features) -> i64 {
    if !dice.bool() || features.needs_true_clocks() {
        return 0;
    }
    dice.i64(-60..60)
}

impl Peer {
    pub fn new(dice: &mut Rng, features: Features, now: Time) -> Self {
        let config = Config {
            lapses: Lapses { surge: Duration::from_millis(SURGE_TIMEOUT), ..Lapses::default() },
            stale_after: Duration::from_secs(30),
            autoscalers: vec![wire::user(Caller::Autoscaler).into()],
            // Work on a whole namespace then takes several steps, between which the namespace can change.
            slice: dice.usize(2..12),
            seed: dice.u64(..),
        };
        Self {
            machines: Machines::new(config, BTreeSet::new()),
            life: dice.u32(..),
            started: now,
            jumped: 0,
            skew: skew(dice, features),
            timer: None,
            leads: false,
            watches: Vec::new(),
            registrar: Registrar::default(),
            frozen: None,
            failing_until: 0,
            slow_until: 0,
            cut_off_until: 0,
            troubled_until: now,
        }
    }

    pub fn steady(&self, time: Time) -> Duration {
        Duration::from_millis((time + self.jumped).saturating_sub(self.started))
    }

    pub fn now(&self, time: Time) -> Now {
        Now { steady: self.steady(time), wall: wire::wall(time) + SignedDuration::from_secs(self.skew) }
    }

    fn watch(&self, kind: Kind) -> Option<&Watch> {
        self.watches.iter().find(|watch| watch.kind.plural == kind.plural)
    }

    /// Whether no fault has touched it for a while.
    pub fn is_untroubled(&self, now: Time) -> bool {
        let is_current = |watch: &Watch| watch.state == State::Following && watch.lag == 0;
        now > self.troubled_until + RECOVERY && self.watches.iter().all(is_current)
    }

    pub fn budgets_as_of(&self, now: Time) -> Time {
        self.watch(BUDGETS).map_or(0, |watch| watch.whole_as_of(now))
    }

    pub fn unnoticed_restore(&self) -> Option<Time> {
        self.watches.iter().filter_map(|watch| watch.unnoticed_restore).max()
    }

    pub fn listed_budgets(&self) -> Time {
        self.watch(BUDGETS).map_or(0, |watch| watch.listed)
    }
}

impl World {
    /// What a replica has been told by the time that a request reaches it by `path`.
    pub fn knowledge(&self, peer: usize, path: Path) -> Knowledge {
        let (peer, now) = (&self.peers[peer], self.now);
        let of = |kind: Kind| peer.watch(kind).map_or(now, |watch| watch.as_of(now));
        let others = peer
            .watches
            .iter()
            .filter(|watch| ![PODS.plural, BUDGETS.plural, POLICIES.plural].contains(&watch.kind.plural));
        Knowledge {
            arrived: now,
            path,
            pods: of(PODS),
            budgets: of(BUDGETS),
            workloads: others.map(|watch| watch.as_of(now)).min().unwrap_or(now),
            routes: self.entries.as_of,
            listed_budgets: peer.listed_budgets(),
            unnoticed_restore: peer.unnoticed_restore(),
            is_untroubled: peer.is_untroubled(now),
        }
    }

    /// Whether just one replica leads, and nothing has kept it from its work for a while.
    pub fn has_steady_leader(&self) -> bool {
        let leaders = || self.peers.iter().filter(|peer| peer.leads);
        leaders().count() == 1 && leaders().all(|leader| leader.is_untroubled(self.now))
    }

    /// Notes that a fault touches a replica until then.
    pub fn trouble(&mut self, peer: usize, until: Time) {
        self.peers[peer].troubled_until = self.peers[peer].troubled_until.max(until);
    }

    /// Also stands for a crash and a restart.
    pub fn start_peer(&mut self, peer: usize) {
        self.peers[peer] = Peer::new(&mut self.dice, self.setup.features, self.now);
        self.trouble(peer, self.forbidden_until);
        self.feed(peer, Input::Start);
        self.tend(peer);
    }

    /// What the driver does every ten seconds.
    fn tend(&mut self, peer: usize) {
        if self.sabotage == Some(Sabotage::SteadyClockJumps) {
            self.peers[peer].jumped += 19 * SECOND;
            self.feed(peer, Input::Timer);
        }
        self.prove_watches(peer);
        self.register(peer);
        self.later_in_peer(peer, 10 * SECOND..10 * SECOND + 1, move |world| world.tend(peer));
    }

    pub fn set_leader(&mut self, peer: usize, leads: bool) {
        if self.peers[peer].leads != leads {
            self.trace(|_| format!("replica {peer} leads: {leads}"));
            self.peers[peer].leads = leads;
            for other in 0..self.peers.len() {
                self.trouble(other, self.now);
            }
            self.feed(peer, Input::Leader(leads));
            self.register(peer);
        }
    }

    /// Runs a task later, unless the replica has crashed by then.
    pub fn later_in_peer(&mut self, peer: usize, delay: Range<Time>, task: impl FnOnce(&mut Self) + 'static) {
        let life = self.peers[peer].life;
        self.after(delay, move |world| {
            if world.peers[peer].life == life {
                task(world)
            }
        });
    }

    pub fn feed(&mut self, index: usize, input: Input) {
        let peer = &mut self.peers[index];
        if let Some(waiting) = &mut peer.frozen {
            return waiting.push(input);
        }
        self.totals.steps += 1;
        let now = peer.now(self.now);
        for effect in peer.machines.step(input, now) {
            match effect {
                Effect::Watch(kind) => self.later_in_peer(index, 1..20, move |world| world.list(index, kind)),
                Effect::Call(id, call) => self.call(index, id, call),
                Effect::Answer(id, answer) => self.on_answer(id, answer.outcome.err()),
                Effect::Warnings(id, warnings) => self.on_warnings(id, &warnings),
                Effect::Timer(steady) => self.set_timer(index, steady),
                Effect::Routes(announcement) => {
                    self.peers[index].registrar.wanted = announcement;
                    self.register(index);
                }
                Effect::Ready | Effect::Report(_) => {}
                Effect::Ruling(_, ruling) => self.last_ruling = Some(ruling),
            }
        }
    }

    fn set_timer(&mut self, index: usize, steady: Duration) {
        let peer = &mut self.peers[index];
        let time = (peer.started + steady.as_nanos().div_ceil(1_000_000) as Time).saturating_sub(peer.jumped);
        let (time, life) = (time.max(self.now + 1), peer.life);
        peer.timer = Some(time);
        self.at(time, move |world| {
            let peer = &mut world.peers[index];
            if peer.life == life && peer.timer.take_if(|set| *set == time).is_some() {
                world.feed(index, Input::Timer);
            }
        });
    }
}
