//! Takes each review of a disruption from its arrival to its answer.
//!
//! A request is assessed again whenever what it waits for has happened. [`Request::next_step`] says
//! what comes next, and this file does that: it answers, hands the request to the next budget that
//! has to store it, or starts a call.

mod evictions;
mod forced_drains;
mod gates;
mod rechecks;
mod report;
mod request;

use std::collections::{BTreeMap, BTreeSet};

pub use self::{evictions::EvictionRead, rechecks::Recheck, request::Claim};
use self::{
    evictions::EvictionReads,
    gates::Gates,
    request::{Request, State, Step},
};
use super::{
    cache::Cache,
    io::{Admitted, Call, Effect, GateCall, Outcome, Reply, RequestId, Review},
    outbox::{Message, Outbox, Purpose, Timer},
    writer::{Hold, Release},
};
use crate::{
    budgets::{
        api::BUDGETS,
        checks::{
            gate::{GateAnswer, Gated},
            refusal::Refusal,
        },
        index::pod::{Pod, PodObject},
    },
    runtime::{discovery::PODS, meta::Key},
};

#[derive(Default)]
pub struct Requests {
    by_id: BTreeMap<RequestId, Request>,
    /// The requests that wait for a change in their namespace.
    blocked: BTreeSet<RequestId>,
    evictions: EvictionReads,
    gates: Gates,
}

/// What a budget's writer has made of a request.
pub struct Reserved {
    pub budget_uid: String,
    pub result: Result<Hold, Refusal>,
}

impl Requests {
    pub fn on_review(&mut self, id: RequestId, review: Review, cache: &mut Cache, out: &mut Outbox) {
        out.timers.by(Timer::Request(id), review.deadline);
        self.by_id.insert(id, Request::new(review, &cache.watches.config, &mut out.random));
        self.advance(id, cache, out);
    }

    /// What a request wants stored, as long as it waits for the budget with this UID.
    pub fn claim(&self, id: RequestId, budget_uid: &str) -> Option<Claim<'_>> {
        self.by_id.get(&id)?.claim(budget_uid)
    }

    /// Takes a request as far as it can go now, unless it waits for a write or a call of its own.
    fn advance(&mut self, id: RequestId, cache: &mut Cache, out: &mut Outbox) {
        let Some(request) = self.by_id.get_mut(&id) else { return };
        if !matches!(request.state, State::Open | State::Blocked) {
            return;
        }
        request.state = State::Open;
        self.blocked.remove(&id);
        let step = request.next_step(cache, out.now, &mut out.random);
        self.take(id, step, cache, out);
    }

    fn take(&mut self, id: RequestId, step: Step, cache: &mut Cache, out: &mut Outbox) {
        let Some(request) = self.by_id.get_mut(&id) else { return };
        let step = request.unless_forced(step, cache, out.now);
        // An eviction's pod is read while its reservation is being stored.
        if matches!(step, Step::ConfirmPod | Step::Reserve { .. })
            && let Some(pod) = request.begin_pod_read()
        {
            self.evictions.ask(id, pod, out);
        }
        match step {
            Step::Answer(outcome) => self.answer(id, outcome, cache, out),
            Step::Block(refusal) => {
                let is_first_wait = request.patience.is_none();
                let until = request.patient_until(out.now);
                if out.now.steady >= until {
                    return self.answer(id, Err(refusal), cache, out);
                }
                request.state = State::Blocked;
                self.blocked.insert(id);
                out.timers.by(Timer::Request(id), until);
                if let (Some(left), Some(disruption)) = (refusal.ends_in(), &request.disruption) {
                    out.timers.by(Timer::Request(id), out.now.steady + left);
                    // The pod's record tells the other replicas that its node has joined the line.
                    if is_first_wait {
                        let refused = Box::new((disruption.clone(), refusal));
                        out.emit(Effect::Refused(request.namespace.clone(), refused));
                    }
                }
            }
            Step::ConfirmPod => {}
            Step::Reserve { budget, uid, audit } => {
                request.state = State::Reserving { uid, audit };
                // A budget that does not hold the request may keep it waiting only for so long.
                if audit {
                    out.timers.by(Timer::Request(id), request.renew_patience(out.now));
                }
                out.send(Message::Reserve(budget, id));
            }
            Step::AskGate(call, answer) => {
                request.state = State::AskingGate;
                self.ask_gate(id, call, answer, cache, out);
            }
            Step::Read(call, state) => {
                request.state = state;
                out.call(call, Purpose::Request(id));
            }
            Step::Reassess => {
                request.state = State::Open;
                self.advance(id, cache, out);
            }
        }
    }

    pub fn on_reply(&mut self, id: RequestId, reply: Reply, cache: &mut Cache, out: &mut Outbox) {
        if let Some(request) = self.by_id.get_mut(&id) {
            let step = request.on_reply(reply, cache);
            self.take(id, step, cache, out);
        }
    }

    pub fn on_reserved(&mut self, id: RequestId, reserved: Reserved, cache: &mut Cache, out: &mut Outbox) {
        let Some(request) = self.by_id.get_mut(&id) else {
            // The request may have been admitted without waiting, by a budget that does not hold it.
            if let Ok(Hold { budget, entry, .. }) = reserved.result {
                let relied_on = cache.budget(&budget).is_some_and(|found| !found.settings.holds_everyone());
                out.send(Message::Release(Release { budget, entry, relied_on }));
            }
            return;
        };
        if let Some(step) = request.on_reserved(reserved) {
            self.take(id, step, cache, out);
        }
    }

    /// Lets the blocked requests of one namespace, or of all, try again.
    pub fn unblock(&mut self, namespace: Option<&str>, cache: &mut Cache, out: &mut Outbox) {
        for id in self.blocked.clone() {
            let Some(request) = self.by_id.get(&id) else { continue };
            if namespace.is_none_or(|name| request.namespace == name) {
                self.advance(id, cache, out);
            }
        }
    }

    pub fn on_timer(&mut self, id: RequestId, cache: &mut Cache, out: &mut Outbox) {
        let Some(request) = self.by_id.get(&id) else { return };
        let now = out.now.steady;
        if now >= request.deadline {
            return self.answer(id, Err(request::out_of_time()), cache, out);
        }
        out.timers.by(Timer::Request(id), request.deadline);
        match (&request.state, request.patience) {
            (State::Blocked, _) => self.advance(id, cache, out),
            (_, Some(until)) if now < until => out.timers.by(Timer::Request(id), until),
            (State::Reserving { uid, audit: true }, _) => {
                let reserved = Reserved { budget_uid: uid.clone(), result: Err(request::out_of_time()) };
                self.on_reserved(id, reserved, cache, out);
            }
            _ => self.advance(id, cache, out),
        }
    }

    pub fn start_eviction_reads(&mut self, out: &mut Outbox) {
        self.evictions.start_reads(out);
    }

    /// Versions from before a list say nothing of those after it.
    pub fn forget_evidence(&mut self) {
        self.evictions.forget_evidence();
    }

    pub fn on_eviction_read(
        &mut self,
        read: EvictionRead,
        live: Result<Option<Box<PodObject>>, String>,
        cache: &mut Cache,
        out: &mut Outbox,
    ) {
        let live = live.map(|pod| pod.map(|pod| pod.reduce()));
        let version = match &live {
            Ok(Some(pod)) if cache.watches.is_listed(PODS) => Some(pod.version),
            _ => None,
        };
        let id = self.evictions.on_read(read, version, out);
        self.confirm_pod(id, live, cache, out);
    }

    /// The watch has delivered `version` of a pod, which may confirm the cached pods of other evictions.
    pub fn on_pod_event(&mut self, key: &Key, version: u64, cache: &mut Cache, out: &mut Outbox) {
        for (id, Key { namespace, name }) in self.evictions.confirmed_by(key, version) {
            let cached = cache.namespaces.get(&namespace).and_then(|found| found.index().pods.get(&name));
            self.confirm_pod(id, Ok(cached.cloned()), cache, out);
        }
    }

    fn confirm_pod(
        &mut self,
        id: RequestId,
        pod: Result<Option<Pod>, String>,
        cache: &mut Cache,
        out: &mut Outbox,
    ) {
        if let Some(request) = self.by_id.get_mut(&id) {
            request.end_pod_read(pod);
            self.advance(id, cache, out);
        }
    }

    /// `answer` says that the gates are busy, and stands unless the gate is really asked.
    fn ask_gate(
        &mut self,
        id: RequestId,
        call: Box<GateCall>,
        answer: GateAnswer,
        cache: &mut Cache,
        out: &mut Outbox,
    ) {
        if self.gates.begin_call(&answer.budget, out.now.steady) {
            out.call(Call::AskGate(call), Purpose::Gate(id, answer));
        } else {
            self.take_gate_answer(id, answer, cache, out);
        }
    }

    pub fn on_gate(
        &mut self,
        id: RequestId,
        answer: GateAnswer,
        said: Result<(), String>,
        cache: &mut Cache,
        out: &mut Outbox,
    ) {
        self.gates.end_call(&answer.budget);
        self.take_gate_answer(id, GateAnswer { state: said.map_err(Gated::Red), ..answer }, cache, out);
    }

    fn take_gate_answer(&mut self, id: RequestId, answer: GateAnswer, cache: &mut Cache, out: &mut Outbox) {
        if let Some(disruption) = self.by_id.get_mut(&id).and_then(|request| request.disruption.as_mut()) {
            disruption.gate_answers.push(answer);
            self.take(id, Step::Reassess, cache, out);
        }
    }

    fn answer(&mut self, id: RequestId, mut outcome: Outcome, cache: &Cache, out: &mut Outbox) {
        let Some(request) = self.remove(id, out) else { return };
        let is_own_trouble = outcome.as_ref().is_err_and(|why| why.budget.is_none() && why.is_passing());
        if is_own_trouble && is_only_audited(&request, cache) {
            outcome = Ok(Admitted::Unguarded);
        }
        let may_land = outcome.is_ok() && request.disruption.is_some();
        let answer = report::conclude(&request, outcome, cache, out);
        out.emit(Effect::Answer(id, answer));
        release_holds(request, may_land, out);
    }

    pub fn abandon(&mut self, id: RequestId, out: &mut Outbox) {
        if let Some(request) = self.remove(id, out) {
            release_holds(request, false, out);
        }
    }

    fn remove(&mut self, id: RequestId, out: &mut Outbox) -> Option<Request> {
        let request = self.by_id.remove(&id)?;
        out.timers.cancel(Timer::Request(id));
        self.blocked.remove(&id);
        if request.awaits_pod_read() {
            self.evictions.withdraw(id);
        }
        Some(request)
    }
}

/// Whether every budget in the request's namespace only reports, so that levee's own trouble must
/// hold nothing up there. An entry that fails closed says otherwise, whatever the cache shows.
fn is_only_audited(request: &Request, cache: &Cache) -> bool {
    let mut budgets = cache.namespaces.get(&request.namespace).into_iter().flat_map(|found| found.budgets());
    !request.fails_closed
        && cache.watches.was_listed(BUDGETS)
        && !budgets.any(|budget| budget.settings.enforces())
}

fn release_holds(request: Request, relied_on: bool, out: &mut Outbox) {
    for Hold { budget, entry, .. } in request.holds {
        out.send(Message::Release(Release { budget, entry, relied_on }));
    }
}
