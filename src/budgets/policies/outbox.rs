//! What the parts of the policies ask for during a step: effects and timers.

use std::time::Duration;

use super::{
    Step,
    io::{Call, Effect},
};
use crate::budgets::{
    count::view::Now,
    replica::{
        calls::Calls,
        io::{CallId, RequestId},
        timers::Timers,
    },
};
use crate::runtime::queue::{FIRST_RETRY, SLOWEST_RETRY, jittered};

pub struct Outbox {
    /// The time of the current step.
    pub now: Now,
    pub timers: Timers<Timer>,
    random: fastrand::Rng,
    calls: Calls<Purpose>,
    effects: Vec<Effect>,
    last_id: u64,
}

/// One making of a plan.
pub type RunId = u64;

/// One pass of the leader over a namespace. The number tells it from a pass of an earlier term.
#[derive(Clone, PartialEq, Eq)]
pub struct PassId {
    pub namespace: String,
    pub number: u64,
}

/// Who waits for a plan.
#[derive(Clone, PartialEq, Eq)]
pub enum Requester {
    Pass(PassId),
    Review(RequestId),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// The next slice of a snapshot is to be copied.
    Copy(RunId),
    Handover(RequestId),
    /// Every namespace needs a pass.
    Cluster,
    Namespace(String),
    /// The status of the policy with this name may be out of date.
    Status(String),
    /// A pass that waits may have a place.
    Place,
}

/// What a call was made for.
pub enum Purpose {
    Plan(RunId),
    HandoverWrite(RequestId, Step),
    PassWrite(PassId, Step),
    ListPolicies(PassId),
    Status(String),
}

impl Outbox {
    pub fn new(seed: u64) -> Self {
        Self {
            now: Now::default(),
            timers: Timers::default(),
            random: fastrand::Rng::with_seed(seed),
            calls: Calls::default(),
            effects: Vec::new(),
            last_id: 0,
        }
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn call(&mut self, call: Call, purpose: Purpose) {
        let id = self.calls.begin(purpose);
        self.emit(Effect::Call(id, call));
    }

    pub fn end_call(&mut self, call: CallId) -> Option<Purpose> {
        self.calls.end(call)
    }

    /// A number that has not been handed out before.
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn after(&mut self, delay: Duration, timer: Timer) {
        self.timers.by(timer, self.now.steady + delay);
    }

    /// Sets a timer for another attempt, after `failures` earlier failures in a row.
    pub fn retry(&mut self, failures: u32, timer: Timer) {
        let delay = jittered(failures, FIRST_RETRY, SLOWEST_RETRY, self.random.f64());
        self.after(delay, timer);
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }
}
