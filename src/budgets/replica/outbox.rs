//! What the parts of a replica ask for during a step: effects, timers, and messages to each other.

use std::{collections::VecDeque, time::Duration};

use super::{
    calls::Calls,
    io::{Call, CallId, Effect, RequestId},
    lapses::LapseRead,
    lookups::OwnerRead,
    requests::{EvictionRead, Reserved},
    routing::RouteChange,
    throttle::{Place, Throttle},
    timers::Timers,
    writer::{Release, Write},
};
use crate::{
    budgets::{api::RefusalTally, checks::gate::GateAnswer, count::view::Now},
    runtime::meta::Key,
};

/// Changes to a budget's pods are gathered for this long before it is counted again.
pub const RECOUNT_DELAY: Duration = Duration::from_millis(15);

pub struct Outbox {
    /// The time of the current step.
    pub now: Now,
    pub timers: Timers<Timer>,
    pub random: fastrand::Rng,
    calls: Calls<Purpose>,
    effects: Vec<Effect>,
    messages: VecDeque<Message>,
}

/// What one part tells another. All messages are delivered, in order, before the step ends.
pub enum Message {
    /// The requests that wait for a change in this namespace, or in any, may try again.
    Unblock(Option<String>),
    /// A list of some kind has begun.
    Listing,
    /// The watch has delivered this version of a pod, and the cache has taken it in.
    PodSeen(Key, u64),
    /// The watch has delivered a new version of a budget, or its deletion.
    BudgetSeen(Key),
    RouteChanged(RouteChange),
    BudgetsListed,
    /// The watch of budgets has been proven to have missed nothing.
    BudgetsProven,
    /// A request needs a reservation in this budget.
    Reserve(Key, RequestId),
    Reserved(RequestId, Box<Reserved>),
    Release(Release),
    /// A refusal to add to the summary in this budget's status.
    Tally(Key, RefusalTally),
    /// This budget's writer may have something to write.
    Flush(Key),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Request(RequestId),
    EvictionReads,
    Warnings(RequestId),
    /// A budget is due to be counted again.
    Budget(Key),
    /// More of the budgets are due that all have to be counted again.
    Backlog,
    Lookups(String),
    RoutesLoaded,
    RoutesStale,
    /// The first announcement has waited long enough for the policies.
    Policies,
    Kruise,
    /// A throttle may have a free place.
    Place,
}

/// What a call was made for.
pub enum Purpose {
    /// The request's own state tells what it has asked for.
    Request(RequestId),
    Eviction(EvictionRead),
    Gate(RequestId, GateAnswer),
    Write(Write),
    Lapse(LapseRead, Place),
    Lookup(OwnerRead),
    Warnings(RequestId),
    Kruise,
}

impl Outbox {
    pub fn new(seed: u64) -> Self {
        Self {
            now: Now::default(),
            timers: Timers::default(),
            random: fastrand::Rng::with_seed(seed),
            calls: Calls::default(),
            effects: Vec::new(),
            messages: VecDeque::new(),
        }
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn send(&mut self, message: Message) {
        self.messages.push_back(message);
    }

    pub fn call(&mut self, call: Call, purpose: Purpose) {
        let id = self.calls.begin(purpose);
        self.emit(Effect::Call(id, call));
    }

    /// Has these budgets counted again soon, and lets the requests that wait for them try again.
    pub fn recount(&mut self, namespace: &str, budgets: Vec<String>) {
        if budgets.is_empty() {
            return;
        }
        for name in budgets {
            self.timers.by(Timer::Budget(Key::new(namespace, name)), self.now.steady + RECOUNT_DELAY);
        }
        self.send(Message::Unblock(Some(namespace.to_owned())));
    }

    /// Asks for another step once `throttle` may have a place for work that waits.
    pub fn wake_for<T>(&mut self, throttle: &Throttle<T>) {
        if let Some(time) = throttle.due(self.now.steady) {
            self.timers.by(Timer::Place, time);
        }
    }

    pub fn end_call(&mut self, call: CallId) -> Option<Purpose> {
        self.calls.end(call)
    }

    pub fn next_message(&mut self) -> Option<Message> {
        self.messages.pop_front()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }
}
