//! Takes a review from its arrival to its answer.
//!
//! A request is assessed again whenever what it waits for has happened. Each time it is answered,
//! or is handed to the next budget that has to store it, or waits for something else.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Purpose, Replica, budget_at,
    evictions::Eviction,
    io::{Admitted, Call, Effect, Notice, RequestId, Review, Subject},
    rechecks::Recheck,
    timers::Timer,
};
use crate::{
    budgets::{
        api::{BUDGETS, Owner},
        checks::{
            assessment::{Assessment, Judgement, assess},
            disruption::Disruption,
            refusal::Refusal,
        },
        index::owners::{Link, Lookup, Owners},
        safeguard::Safeguard,
    },
    runtime::meta::Key,
};

/// How long a request waits for this replica or the leader to catch up, or for a budget that does
/// not hold it.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Request {
    pub namespace: String,
    /// Until its pod is confirmed, an eviction has here at most a guess from the cache.
    pub disruption: Option<Disruption>,
    pub eviction: Option<Eviction>,
    pub state: State,
    /// The ID of the reservations that it makes.
    pub reservation: u64,
    /// The digests of the budgets that cover its pod.
    pub consulted: BTreeSet<u32>,
    /// The UIDs of the budgets that need not be asked again.
    pub agreed: Vec<String>,
    pub holds: Vec<Hold>,
    /// What has to be unavailable still once it is reserved.
    pub rechecks: Vec<Recheck>,
    /// What budgets in audit mode would have refused.
    pub audited: Vec<Refusal>,
    /// The names of the budgets in which it is reserved beyond the limit.
    pub forced: BTreeSet<String>,
    dry_run: bool,
    deadline: Duration,
    patient_until: Option<Duration>,
}

/// A stored entry that a request would rely on.
pub struct Hold {
    pub budget: String,
    pub entry: u64,
    /// When its write was sent. `None` in a budget that does not hold the request.
    pub sent: Option<Duration>,
}

pub enum State {
    /// It waits for the read of its pod, if for anything.
    Open,
    /// It waits for a change in its namespace.
    Blocked,
    /// It is with the writer of the budget that has this UID.
    Reserving { uid: String, audit: bool },
    /// Live reads are confirming that its pod is meant to go. These are the owners so far.
    TearingDown(Owners),
    /// A live read is confirming that its pod or its gang has not turned Ready.
    Rechecking,
    /// Its pod's gate is being asked.
    Asking,
}

enum Step {
    Answer(Result<Admitted, Refusal>),
    /// Wait for a change, and refuse like this if none comes.
    Block(Refusal),
    Wait,
}

impl Replica {
    pub(super) fn on_review(
        &mut self,
        id: RequestId,
        Review { namespace, subject, caller, dry_run, deadline }: Review,
    ) {
        let (disruption, eviction) = match subject {
            Subject::Change(disruption) => (Some(disruption.by(caller)), None),
            Subject::Eviction { pod, preconditions } => {
                (None, Some(Eviction::new(pod, preconditions, caller)))
            }
        };
        let (consulted, agreed, holds, audited, forced) = Default::default();
        let request = Request {
            namespace,
            disruption,
            eviction,
            state: State::Open,
            reservation: self.reservation_id(),
            consulted,
            agreed,
            holds,
            audited,
            forced,
            rechecks: Vec::new(),
            dry_run,
            deadline,
            patient_until: None,
        };
        self.requests.insert(id, request);
        self.eviction_reads.arrived(id);
        self.timers.by(Timer::Request(id), deadline);
        self.advance(id);
    }

    pub(super) fn reservation_id(&mut self) -> u64 {
        self.random.u64(1..1 << 48)
    }

    /// Takes a request as far as it can go now, unless it waits for a write or a confirming read.
    pub(super) fn advance(&mut self, id: RequestId) {
        let Some(request) = self.requests.get_mut(&id) else { return };
        if !matches!(request.state, State::Open | State::Blocked) {
            return;
        }
        request.state = State::Open;
        self.blocked.remove(&id);
        if self.now.steady >= request.deadline {
            return self.answer(id, Err(Refusal::trouble("it ran out of time")));
        }
        match self.next_step(id) {
            Step::Answer(outcome) => self.answer(id, outcome),
            Step::Block(refusal) if !self.is_patient(id) => self.answer(id, Err(refusal)),
            Step::Block(_) => {
                self.requests.entry(id).and_modify(|request| request.state = State::Blocked);
                self.blocked.insert(id);
            }
            Step::Wait => {}
        }
    }

    /// Starts the request's patience if it has not begun, and tells whether any is left.
    fn is_patient(&mut self, id: RequestId) -> bool {
        let Some(request) = self.requests.get_mut(&id) else { return false };
        let until = *request.patient_until.get_or_insert(self.now.steady + PATIENCE);
        self.timers.by(Timer::Request(id), until);
        self.now.steady < until
    }

    fn next_step(&mut self, id: RequestId) -> Step {
        let behind = |cause: String| Step::Block(Refusal::behind(cause));
        if !self.watches.is_whole(BUDGETS) {
            return behind("it is listing the budgets".into());
        }
        let has_budgets =
            |request: &Request| self.namespaces.get(&request.namespace).is_some_and(|n| n.has_budgets());
        if !self.requests.get(&id).is_some_and(has_budgets) {
            return Step::Answer(Ok(Admitted::Unguarded));
        }
        let is_confirmed = match self.resolve_eviction(id) {
            Ok(is_confirmed) => is_confirmed || !Safeguard::ConfirmedPod.holds(),
            Err(outcome) => return Step::Answer(outcome),
        };
        if let Some(owner) = self.renew_lookups(id) {
            return behind(format!("it is reading {}", owner.name));
        }
        let assessment = self.assess(id);
        if let Assessment::Judged(judgement) = &assessment
            && let Some(budget) = judgement.unasked_gate()
        {
            match is_confirmed {
                true => self.ask_gate(id, budget),
                false => self.confirm_eviction(id),
            }
            return Step::Wait;
        }
        let refusal = match &assessment {
            Assessment::Judged(judgement) => judgement.refusal().cloned(),
            _ => None,
        };
        match (assessment, refusal) {
            // A refusal needs no confirmation: it is always safe, and a stuck drain asks often.
            (_, Some(refusal)) if !refusal.is_behind() => Step::Answer(Err(refusal)),
            (Assessment::Judged(judgement), None) => {
                self.confirm_eviction(id);
                self.reserve(id, judgement, is_confirmed)
            }
            _ if !is_confirmed => {
                self.confirm_eviction(id);
                Step::Wait
            }
            (_, Some(refusal)) => Step::Block(refusal),
            (Assessment::Unguarded, None) => Step::Answer(Ok(Admitted::Unguarded)),
            (Assessment::LookUp(owner), None) => {
                let namespace = self.requests.get(&id).map(|request| request.namespace.clone());
                self.look_up_now(namespace.unwrap_or_default(), owner.clone());
                behind(format!("it is reading {}", owner.name))
            }
            (Assessment::TornDown, None) => self.confirm_teardown(id, Owners::default()),
        }
    }

    fn assess(&mut self, id: RequestId) -> Assessment {
        let Some(Request { namespace, disruption: Some(disruption), agreed, .. }) = self.requests.get(&id)
        else {
            return Assessment::Unguarded;
        };
        let Some(namespace) = self.namespaces.get_mut(namespace) else { return Assessment::Unguarded };
        assess(namespace, disruption, self.watches.view(self.now), |budget| {
            agreed.contains(&budget.metadata.uid)
        })
    }

    /// Reserves in one budget after another, those that enforce first and each kind in name order,
    /// so that of two requests which race for the same budgets one gets them all.
    fn reserve(&mut self, id: RequestId, judgement: Judgement, is_confirmed: bool) -> Step {
        let Some(request) = self.requests.get_mut(&id) else { return Step::Wait };
        let willing =
            judgement.verdicts.iter().filter(|verdict| verdict.refusal.is_none() && !request.dry_run);
        let next = willing.min_by_key(|verdict| verdict.audit).and_then(|verdict| {
            let budget = self.namespaces.get(&request.namespace)?.budget(&verdict.budget)?;
            Some((Key::new(&request.namespace, budget.name()), budget.metadata.uid.clone(), verdict.audit))
        });
        let Some((key, uid, audit)) = next else {
            return if is_confirmed { self.conclude(id, &judgement) } else { Step::Wait };
        };
        (request.consulted, request.state) = (judgement.consulted, State::Reserving { uid, audit });
        if audit {
            request.patient_until = None;
            self.is_patient(id);
        }
        self.enqueue(key, id);
        Step::Wait
    }

    /// Admits a request to which every budget has agreed, if what they agreed on is still true.
    fn conclude(&mut self, id: RequestId, judgement: &Judgement) -> Step {
        let Some(request) = self.requests.get_mut(&id) else { return Step::Wait };
        let Some(Disruption { pod, operation, .. }) = &request.disruption else { return Step::Wait };
        if let Some(recheck) = request.rechecks.pop()
            && Safeguard::StillUnready.holds()
        {
            let pod = Key::new(&request.namespace, &*pod.name);
            request.state = State::Rechecking;
            self.recheck(id, pod, recheck);
            return Step::Wait;
        }
        let usable_for = self.watches.config.lapses.usable_for(operation.removes());
        let is_late = request
            .holds
            .iter()
            .filter_map(|hold| hold.sent)
            .any(|sent| self.now.steady >= sent + usable_for);
        Step::Answer(match is_late && Safeguard::TimeToLand.holds() {
            true => Err(Refusal::trouble("the reservation would lapse before the request lands")),
            false => {
                Ok(Admitted::Guarded(request.audited.iter().chain(judgement.audited()).cloned().collect()))
            }
        })
    }

    /// Takes a request back from the writer of the budget with `uid`, with what that made of it.
    pub(super) fn on_reserved(&mut self, id: RequestId, uid: &str, result: Result<(), Refusal>) {
        let Some(request) = self.requests.get_mut(&id) else { return };
        let audit = match &request.state {
            State::Reserving { uid: awaited, audit } if awaited == uid => *audit,
            _ => return,
        };
        request.state = State::Open;
        match result {
            Ok(()) => request.agreed.push(uid.to_owned()),
            Err(refusal) if audit => {
                request.agreed.push(uid.to_owned());
                request.audited.extend((!refusal.is_passing()).then_some(refusal));
            }
            // The next assessment finds the same, or that the wait is over.
            Err(refusal) if refusal.is_behind() || refusal.awaits_gate() => {}
            Err(refusal) => return self.answer(id, Err(refusal)),
        }
        self.advance(id);
    }

    /// Reads the pod's workload live, one link at a time, and then its namespace.
    fn confirm_teardown(&mut self, id: RequestId, owners: Owners) -> Step {
        let Some(request) = self.requests.get_mut(&id) else { return Step::Wait };
        let first = request.disruption.as_ref().and_then(|disruption| disruption.pod.owner.as_deref());
        let (chain, namespace) = (owners.chain(first), request.namespace.clone());
        let (call, purpose) = match chain.workload() {
            _ if chain.is_torn_down() || !Safeguard::ConfirmedTeardown.holds() => {
                return Step::Answer(Ok(Admitted::TornDown));
            }
            Some((owner, Link::Unread)) => {
                (Call::ReadOwner(namespace, owner.clone()), Purpose::TeardownOwner(id, owner.clone()))
            }
            _ => (Call::ReadNamespace(namespace), Purpose::TeardownNamespace(id)),
        };
        request.state = State::TearingDown(owners);
        self.call(call, purpose);
        Step::Wait
    }

    pub(super) fn on_teardown_owner(&mut self, id: RequestId, owner: &Owner, lookup: Lookup) {
        let Some(Request { state: State::TearingDown(owners), .. }) = self.requests.get_mut(&id) else {
            return;
        };
        owners.set_lookup(owner, Some(lookup));
        let owners = std::mem::take(owners);
        if let Step::Answer(outcome) = self.confirm_teardown(id, owners) {
            self.answer(id, outcome);
        }
    }

    pub(super) fn on_teardown_namespace(&mut self, id: RequestId, terminating: Result<bool, String>) {
        let outcome = match terminating {
            Ok(true) => Ok(Admitted::TornDown),
            Ok(false) => Err(Refusal::trouble("it cannot confirm that the pod's workload is going away")),
            Err(error) => Err(Refusal::trouble(format!("it cannot read the pod's namespace ({error})"))),
        };
        self.answer(id, outcome);
    }

    /// Lets the blocked requests of one namespace, or of all, try again.
    pub(super) fn unblock(&mut self, namespace: Option<&str>) {
        let is_there = |id: &RequestId| {
            namespace
                .is_none_or(|name| self.requests.get(id).is_some_and(|request| request.namespace == name))
        };
        Vec::from_iter(self.blocked.iter().copied().filter(is_there))
            .into_iter()
            .for_each(|id| self.advance(id));
    }

    pub(super) fn on_request_timer(&mut self, id: RequestId) {
        let Some(request) = self.requests.get(&id) else { return };
        let out_of_time = Refusal::trouble("it ran out of time");
        if self.now.steady >= request.deadline {
            return self.answer(id, Err(out_of_time));
        }
        self.timers.by(Timer::Request(id), request.deadline);
        match (&request.state, request.patient_until) {
            (_, Some(until)) if self.now.steady < until => self.timers.by(Timer::Request(id), until),
            (State::Reserving { uid, audit: true }, _) => {
                self.on_reserved(id, &uid.clone(), Err(out_of_time))
            }
            _ => self.advance(id),
        }
    }

    pub(super) fn answer(&mut self, id: RequestId, mut outcome: Result<Admitted, Refusal>) {
        let Some(request) = self.requests.get(&id) else { return };
        // levee's own trouble holds nothing up where every budget only reports.
        if matches!(&outcome, Err(refusal) if refusal.budget.is_none() && refusal.is_passing())
            && self.watches.was_listed(BUDGETS)
            && !self.routing.enforces(&request.namespace)
        {
            outcome = Ok(Admitted::Unguarded);
        }
        let may_land = outcome.is_ok() && request.disruption.is_some();
        self.record(id, &outcome);
        self.effects.push(Effect::Answer(id, outcome));
        self.end_request(id, may_land);
    }

    /// Passes on what a request that is no dry run was refused, would have been, or was let through by force.
    fn record(&mut self, id: RequestId, outcome: &Result<Admitted, Refusal>) {
        let Some(Request { namespace, disruption: Some(disruption), dry_run: false, forced, .. }) =
            self.requests.get(&id)
        else {
            return;
        };
        for key in forced.iter().filter(|_| outcome.is_ok()).map(|name| Key::new(namespace, name)) {
            let uid = budget_at(&self.namespaces, &key).map(|budget| budget.metadata.uid.clone());
            self.effects
                .extend(uid.map(|uid| Effect::Notice(key, uid, Notice::Forced(disruption.pod.name.clone()))));
        }
        let refusals = match outcome {
            Ok(Admitted::Guarded(audited)) => audited,
            Ok(_) => return,
            Err(refusal) => {
                self.effects.push(Effect::Refused(
                    namespace.clone(),
                    Box::new((disruption.clone(), refusal.clone())),
                ));
                std::slice::from_ref(refusal)
            }
        };
        let lasting = refusals.iter().filter(|refusal| !refusal.is_passing());
        for key in lasting.filter_map(|refusal| Some(Key::new(namespace, refusal.budget.as_ref()?))) {
            if let Some(writer) = self.writers.get_mut(&key) {
                writer.tallies.count(disruption, outcome.is_ok(), self.now);
                self.timers.by(Timer::Budget(key), self.now.steady + super::RECOUNT_DELAY);
            }
        }
    }

    pub(super) fn abandon(&mut self, id: RequestId) {
        self.end_request(id, false);
    }

    fn end_request(&mut self, id: RequestId, may_land: bool) {
        let Some(Request { namespace, holds, .. }) = self.requests.remove(&id) else { return };
        self.timers.cancel(Timer::Request(id));
        self.blocked.remove(&id);
        for Hold { budget, entry, .. } in holds {
            self.let_go(&Key::new(&namespace, budget), entry, may_land);
        }
    }
}
