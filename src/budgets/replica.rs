//! One replica as a state machine, with no I/O and no clock: watch events, reviews, replies and
//! timers go in, and reads, writes, answers and timers come out.
//!
//! The binary runs it under tokio, and the simulation runs the same code against a model.

mod evictions;
mod gates;
pub mod io;
mod lookups;
mod rechecks;
mod requests;
mod routing;
mod settling;
mod throttle;
mod timers;
mod turns;
mod watches;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::{
    evictions::EvictionReads,
    io::{Call, CallId, Effect, Input, Reply, RequestId},
    lookups::Lookups,
    requests::Request,
    routing::Routing,
    settling::Settle,
    throttle::Throttle,
    timers::{Timer, Timers},
    watches::Watches,
    writer::{Write, Writer},
};
use super::{
    api::Owner,
    checks::{
        assessment::{Assessment, assess},
        disruption::Disruption,
        gang::GangCheck,
        gate::GateAnswer,
    },
    count::{
        budget::Budget,
        ledger::Lapses,
        namespace::Namespace,
        view::{Now, View},
    },
};
use crate::runtime::meta::Key;

/// Changes to a budget's pods are gathered for this long before it is counted again.
const RECOUNT_DELAY: Duration = Duration::from_millis(15);
/// Status writes in flight that no request waits for.
const UPKEEP_WRITES: usize = 8;
const SETTLING_READS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub lapses: Lapses,
    pub stale_after: Duration,
    /// Differs between replicas. It gives reservations their IDs, and pauses their jitter.
    pub seed: u64,
}

pub struct Replica {
    watches: Watches,
    namespaces: BTreeMap<String, Namespace>,
    routing: Routing,
    requests: BTreeMap<RequestId, Request>,
    /// The requests that wait for a change in their namespace.
    blocked: BTreeSet<RequestId>,
    writers: BTreeMap<Key, Box<Writer>>,
    upkeep: Throttle<Key>,
    settling: Throttle<Settle>,
    eviction_reads: EvictionReads,
    lookups: Lookups,
    calls: BTreeMap<CallId, Purpose>,
    next_call: CallId,
    timers: Timers,
    random: fastrand::Rng,
    /// The time of the current step, and what it has asked for so far.
    now: Now,
    effects: Vec<Effect>,
}

/// What a call was made for.
enum Purpose {
    Eviction { request: RequestId, pod: Key, covers: RequestId },
    Settle(Settle),
    Lookup(String, Owner),
    TeardownOwner(RequestId, Owner),
    TeardownNamespace(RequestId),
    Recheck(RequestId),
    RecheckGang(RequestId, GangCheck),
    Gate(RequestId, Key, GateAnswer),
    Write(Write),
}

/// Takes the map and not the replica, so that the replica's other fields can change meanwhile.
fn budget_at<'a>(namespaces: &'a BTreeMap<String, Namespace>, key: &Key) -> Option<&'a Budget> {
    namespaces.get(&key.namespace)?.budget(&key.name)
}

impl Replica {
    pub fn new(config: Config) -> Self {
        Self {
            watches: Watches::new(config),
            namespaces: BTreeMap::new(),
            routing: Routing::default(),
            requests: BTreeMap::new(),
            blocked: BTreeSet::new(),
            writers: BTreeMap::new(),
            upkeep: Throttle::new(UPKEEP_WRITES),
            settling: Throttle::new(SETTLING_READS),
            eviction_reads: EvictionReads::default(),
            lookups: Lookups::new(),
            calls: BTreeMap::new(),
            next_call: 0,
            timers: Timers::default(),
            random: fastrand::Rng::with_seed(config.seed),
            now: Now::default(),
            effects: Vec::new(),
        }
    }

    pub fn step(&mut self, input: Input, now: Now) -> Vec<Effect> {
        self.now = now;
        match input {
            Input::Start => self.start(),
            Input::Watch(source, event) => self.on_watch(source, event),
            Input::Leader(leader) => {
                self.watches.leader = leader;
                self.touch_everything();
            }
            Input::Routed(serial) => self.on_routed(serial),
            Input::HasRemedies(has) => self.watches.has_remedies = has,
            Input::Review(id, review) => self.on_review(id, *review),
            Input::Abandoned(id) => self.abandon(id),
            Input::Reply(call, reply) => self.on_reply(call, reply),
            Input::Timer => self.on_timers(),
        }
        self.effects.extend(self.timers.rearm().map(Effect::Timer));
        std::mem::take(&mut self.effects)
    }

    pub fn namespaces(&self) -> &BTreeMap<String, Namespace> {
        &self.namespaces
    }

    pub fn view(&self, now: Now) -> View<'_> {
        self.watches.view(now)
    }

    /// What a request would meet now, if nothing had to be read or reserved for it.
    pub fn rehearse(&mut self, namespace: &str, disruption: &Disruption, now: Now) -> Assessment {
        let Some(namespace) = self.namespaces.get_mut(namespace) else { return Assessment::Unguarded };
        assess(namespace, disruption, self.watches.view(now), |_| false)
    }

    fn call(&mut self, call: Call, purpose: Purpose) {
        self.next_call += 1;
        self.calls.insert(self.next_call, purpose);
        self.effects.push(Effect::Call(self.next_call, call));
    }

    fn on_reply(&mut self, call: CallId, reply: Reply) {
        match (self.calls.remove(&call), reply) {
            (Some(Purpose::Eviction { request, pod, covers }), Reply::Pod(read)) => {
                self.on_eviction_read(request, pod, covers, read);
            }
            (Some(Purpose::Settle(settle)), Reply::Pod(read)) => self.on_settling_read(settle, read),
            (Some(Purpose::Lookup(namespace, owner)), Reply::Owner(lookup)) => {
                self.on_lookup(namespace, owner, lookup);
            }
            (Some(Purpose::TeardownOwner(id, owner)), Reply::Owner(lookup)) => {
                self.on_teardown_owner(id, &owner, lookup);
            }
            (Some(Purpose::TeardownNamespace(id)), Reply::Terminating(read)) => {
                self.on_teardown_namespace(id, read)
            }
            (Some(Purpose::Recheck(id)), Reply::Pod(read)) => self.on_recheck(id, read),
            (Some(Purpose::RecheckGang(id, gang)), Reply::Pods(read)) => {
                self.on_gang_recheck(id, &gang, read)
            }
            (Some(Purpose::Gate(id, budget, answer)), Reply::Gate(said)) => {
                self.on_gate(id, &budget, answer, said)
            }
            (Some(Purpose::Write(write)), Reply::Written(result)) => self.on_written(write, result),
            // Each call has one reply, of its own kind.
            _ => {}
        }
    }

    fn on_timers(&mut self) {
        for timer in self.timers.take_due(self.now.steady) {
            match timer {
                Timer::Request(id) => self.on_request_timer(id),
                Timer::Budget(key) => self.reconcile(&key),
                Timer::Lookups(namespace) => self.review_lookups(&namespace),
                Timer::EvictionReads => self.start_eviction_reads(),
            }
        }
    }

    /// Applies a change to a namespace, and returns the budgets that it touched.
    fn change(&mut self, name: &str, change: impl FnOnce(&mut Namespace) -> Vec<String>) -> Vec<String> {
        let namespace = match self.namespaces.get_mut(name) {
            Some(namespace) => namespace,
            None => self.namespaces.entry(name.to_owned()).or_insert_with(|| Namespace::new(name)),
        };
        let touched = change(namespace);
        self.effects.extend(namespace.index().pods.need_remedies().then(|| Effect::Waiting(name.to_owned())));
        if namespace.is_empty() {
            self.namespaces.remove(name);
        }
        touched
    }

    /// Has these budgets counted again soon, and lets the requests that wait for them try again.
    fn touch(&mut self, namespace: &str, budgets: Vec<String>) {
        if budgets.is_empty() {
            return;
        }
        for name in budgets {
            self.timers.by(Timer::Budget(Key::new(namespace, name)), self.now.steady + RECOUNT_DELAY);
        }
        self.unblock(Some(namespace));
    }

    /// Every status may be out of date when a term begins, a list ends or the watches come back.
    fn touch_everything(&mut self) {
        self.touch_chosen(|_| true);
    }

    /// Has the chosen budgets counted again, and everything that waits looked at again.
    fn touch_chosen(&mut self, is_chosen: fn(&Budget) -> bool) {
        for (name, namespace) in &mut self.namespaces {
            self.effects
                .extend(namespace.index().pods.need_remedies().then(|| Effect::Waiting(name.clone())));
            for budget in namespace.touch_all(is_chosen) {
                self.timers.by(Timer::Budget(Key::new(name, budget)), self.now.steady + RECOUNT_DELAY);
            }
        }
        self.unblock(None);
    }
}
