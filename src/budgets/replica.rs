//! The machine that gives verdicts. It has no I/O and no clock: watch events, reviews, replies and
//! the time go in, and reads, writes and answers come out.
//!
//! Each part owns its state. A part reads the [`Cache`], and asks for everything else through the
//! [`Outbox`]: effects for the driver, and [`Message`]s for the other parts. This file only hands
//! each input and message to the part that it is for.

mod cache;
pub mod calls;
pub mod io;
mod lapses;
pub mod lookups;
mod outbox;
mod requests;
mod routing;
pub mod throttle;
pub mod timers;
mod warnings;
mod watches;
mod writer;

use std::{collections::BTreeMap, time::Duration};

pub use self::routing::binds;
use self::{
    cache::Cache,
    io::{CallId, Effect, Input, Reply},
    lapses::LapseReads,
    lookups::Lookups,
    outbox::{Message, Outbox, Purpose, Timer},
    requests::Requests,
    routing::Routing,
    warnings::Warnings,
    writer::{Neighbours, Writers},
};
use super::{
    api::BUDGETS,
    count::{
        ledger::Lapses,
        namespace::Namespace,
        view::{Now, View},
    },
};
use crate::runtime::{discovery::Kind, meta::Key};

/// The most timers, or budgets to count again, that one step takes on. The rest wait for the next
/// step, so that reviews get their turn in between.
const DUE_PER_STEP: usize = 32;

#[derive(Clone, Debug)]
pub struct Config {
    pub lapses: Lapses,
    pub stale_after: Duration,
    /// The users who may always delete a pod from a node that is being drained.
    pub autoscalers: Vec<String>,
    /// The most objects that one step goes through, where work covers a whole namespace.
    pub slice: usize,
    /// Differs between replicas. It gives reservations their IDs, and pauses their jitter.
    pub seed: u64,
}

pub struct Replica {
    cache: Cache,
    routing: Routing,
    requests: Requests,
    writers: Writers,
    lapses: LapseReads,
    lookups: Lookups,
    warnings: Warnings,
    outbox: Outbox,
}

impl Replica {
    pub fn new(config: Config) -> Self {
        Self {
            routing: Routing::default(),
            requests: Requests::default(),
            writers: Writers::new(),
            lapses: LapseReads::new(),
            lookups: Lookups::default(),
            warnings: Warnings::default(),
            outbox: Outbox::new(config.seed),
            cache: Cache::new(config),
        }
    }

    pub fn step(&mut self, input: Input, now: Now) -> Vec<Effect> {
        self.outbox.now = now;
        self.on_input(input);
        self.deliver_messages();
        // Calls that wait for a place begin here, since any input may have freed one.
        let (writers, mut neighbours) = self.writers_with_neighbours();
        writers.resume_upkeep(&mut neighbours);
        self.deliver_messages();
        self.lapses.start_reads(&mut self.outbox);
        lookups::start_reads(&mut self.cache, &mut self.outbox);
        self.outbox.take_effects()
    }

    /// When [`Input::Timer`] is wanted next.
    pub fn due(&self) -> Option<Duration> {
        self.outbox.timers.due()
    }

    pub fn namespaces(&self) -> &BTreeMap<String, Namespace> {
        &self.cache.namespaces
    }

    pub fn view(&self, namespace: &str, now: Now) -> View<'_> {
        self.cache.watches.view(namespace, now)
    }

    /// Lends a namespace to another machine, which may refresh its budgets in order to count them.
    pub fn lend(&mut self, namespace: &str, now: Now) -> Option<(&mut Namespace, View<'_>)> {
        self.cache.lend(namespace, now)
    }

    /// Whether `kind` has been listed, and no list of it is under way.
    pub fn is_listed(&self, kind: Kind) -> bool {
        self.cache.watches.is_listed(kind)
    }

    fn on_input(&mut self, input: Input) {
        let Self { cache, routing, requests, warnings, outbox: out, .. } = self;
        match input {
            Input::Start => {
                cache.watches.start(BUDGETS, out);
                routing.start(out);
            }
            Input::Watch(kind, event) => cache.on_watch(kind, event, out),
            Input::Leader(leader) => {
                cache.watches.leader = leader;
                cache.recount_everything(out);
            }
            Input::Keeps(keeps) => routing.on_keeps(Some(keeps), cache, out),
            Input::Routed(serial) => routing.on_stored(serial, out),
            Input::MayWritePods(namespace, may) => cache.set_may_write_pods(&namespace, may, out),
            Input::Review(id, review) => requests.on_review(id, *review, cache, out),
            Input::ReviewBudget(id, review) => warnings.on_review(id, *review, cache, out),
            Input::Abandoned(id) => {
                requests.abandon(id, out);
                warnings.abandon(id, out);
            }
            Input::ReadOwners(namespace, owners) => {
                for owner in owners {
                    cache.resolver.read_once(&namespace, owner);
                }
            }
            Input::Reply(call, reply) => self.on_reply(call, reply),
            Input::Timer => {
                for timer in out.timers.take_due(out.now.steady, DUE_PER_STEP) {
                    self.on_timer(timer);
                    self.deliver_messages();
                }
            }
        }
    }

    fn on_reply(&mut self, call: CallId, reply: Reply) {
        let Self { cache, routing, requests, writers, lapses, warnings, outbox: out, .. } = self;
        match (out.end_call(call), reply) {
            (Some(Purpose::Request(id)), reply) => requests.on_reply(id, reply, cache, out),
            (Some(Purpose::Eviction(read)), Reply::Pod(pod)) => {
                requests.on_eviction_read(read, pod, cache, out)
            }
            (Some(Purpose::Gate(id, answer)), Reply::Gate(said)) => {
                requests.on_gate(id, answer, said, cache, out)
            }
            (Some(Purpose::Write(write)), Reply::Written(result)) => {
                writers.on_written(write, result, cache, out)
            }
            (Some(Purpose::Lapse(read, place)), Reply::Pod(pod)) => {
                lapses.on_read(read, &place, pod, cache, out)
            }
            (Some(Purpose::Lookup(read)), Reply::Owner(lookup)) => lookups::on_read(read, lookup, cache, out),
            (Some(Purpose::Warnings(id)), reply) => warnings.on_reply(id, reply, cache, out),
            (Some(Purpose::Kruise), Reply::Exists(found)) => routing.on_kruise(found, cache, out),
            // Each call has one reply, of its own kind.
            _ => {}
        }
    }

    fn on_timer(&mut self, timer: Timer) {
        let Self { cache, routing, requests, lookups, warnings, outbox: out, .. } = self;
        match timer {
            Timer::Request(id) => requests.on_timer(id, cache, out),
            Timer::EvictionReads => requests.start_eviction_reads(out),
            Timer::Warnings(id) => warnings.on_timer(id, cache, out),
            Timer::Budget(key) => self.recount(&key),
            Timer::Backlog => {
                for key in cache.take_backlog(DUE_PER_STEP, out) {
                    self.recount(&key);
                }
            }
            Timer::Lookups(namespace) => lookups.poll(&namespace, cache, out),
            Timer::RoutesLoaded => routing.on_loaded(out),
            Timer::RoutesStale => routing.check_freshness(cache, out),
            Timer::Policies => routing.on_keeps(None, cache, out),
            Timer::Kruise => routing.look_for_kruise(out),
            // Every step ends by starting the calls that have a place.
            Timer::Place => {}
        }
    }

    fn deliver_messages(&mut self) {
        while let Some(message) = self.outbox.next_message() {
            let Self { cache, routing, requests, writers, outbox: out, .. } = self;
            match message {
                Message::Unblock(namespace) => requests.unblock(namespace.as_deref(), cache, out),
                Message::Listing => requests.forget_evidence(),
                Message::PodSeen(key, version) => requests.on_pod_event(&key, version, cache, out),
                Message::BudgetSeen(key) => writers.on_version(&key, cache, out),
                Message::RouteChanged(change) => routing.on_change(change, cache, out),
                Message::BudgetsListed => routing.announce(cache, out),
                Message::BudgetsProven => routing.check_freshness(cache, out),
                Message::Reserve(key, id) => writers.enqueue(&key, id, requests, cache, out),
                Message::Reserved(id, reserved) => requests.on_reserved(id, *reserved, cache, out),
                Message::Release(release) => writers.release(&release, cache, out),
                Message::Tally(key, tally) => writers.count_refusal(&key, tally, out),
                Message::Flush(key) => {
                    let (writers, mut neighbours) = self.writers_with_neighbours();
                    writers.flush(&key, &mut neighbours);
                }
            }
        }
    }

    /// Does what is due for one budget: the reads for its old reservations, and its next write.
    fn recount(&mut self, key: &Key) {
        if let Some((namespace, view)) = self.cache.lend(&key.namespace, self.outbox.now) {
            namespace.refresh(&key.name, &view);
        }
        self.cache.update_wait(key, self.outbox.now);
        self.lapses.read_due_entries(key, &mut self.cache, &mut self.outbox);
        let (writers, mut neighbours) = self.writers_with_neighbours();
        writers.flush(key, &mut neighbours);
        // A deleted budget's last entry may have been all that was left of its namespace.
        self.cache.after_change(&key.namespace, &mut self.outbox);
    }

    fn writers_with_neighbours(&mut self) -> (&mut Writers, Neighbours<'_>) {
        let Self { writers, cache, requests, routing, outbox, .. } = self;
        (writers, Neighbours { cache, requests, routing, out: outbox })
    }
}
