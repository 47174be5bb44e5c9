//! One request to disrupt a pod, and what has to happen to it next.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;

use super::{Recheck, Reserved, evictions::Eviction, forced_drains};
use crate::{
    budgets::{
        api::{BUDGETS, Operation, Owner},
        checks::{
            assessment::{Assessment, Judgement, assess},
            caller::Caller,
            disruption::Disruption,
            gate::{GateAnswer, Gated},
            refusal::Refusal,
        },
        count::{budget::Budget, view::Now},
        index::{
            owners::{Link, Owners},
            pod::Pod,
        },
        replica::{
            Config,
            cache::Cache,
            io::{Admitted, Call, Credentials, GateCall, Outcome, Reply, Review, Subject},
            writer::Hold,
        },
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
    /// Set while the pod of an eviction is not confirmed.
    eviction: Option<Eviction>,
    pub state: State,
    pub dry_run: bool,
    pub fails_closed: bool,
    pub deadline: Duration,
    /// When the request's patience ends, once it has begun to wait.
    pub patience: Option<Duration>,
    /// The node that has yet to be read, because an autoscaler deletes the pod from it.
    unread_node: Option<Box<str>>,
    /// Set until levee has looked whether the request is part of a forced drain.
    credentials: Option<Box<Credentials>>,
    /// The ID of the reservations that the request makes.
    reservation: u64,
    /// The digests of the budgets that cover its pod.
    consulted: BTreeSet<u32>,
    /// The UIDs of the budgets that need not be asked again.
    agreed: Vec<String>,
    pub holds: Vec<Hold>,
    /// What has to be unavailable still, now that the request is reserved.
    rechecks: Vec<Recheck>,
    /// What budgets in audit mode would have refused.
    audited: Vec<Refusal>,
}

pub enum State {
    /// The request waits for the read of an eviction's pod, if for anything.
    Open,
    /// The request waits for a change in its namespace.
    Blocked,
    /// The request is with the writer of the budget that has this UID.
    Reserving {
        uid: String,
        audit: bool,
    },
    ReadingNode,
    /// The pod's node is being read, and once the credentials have been sent off, the caller's rights.
    CheckingDrain(Option<Box<Credentials>>),
    /// Live reads are confirming that the pod is meant to go. `reading` is `None` for the namespace.
    ConfirmingTeardown {
        owners: Owners,
        reading: Option<Owner>,
    },
    Rechecking(Recheck),
    AskingGate,
}

pub enum Step {
    Answer(Outcome),
    /// Wait for a change, and refuse like this if none comes.
    Block(Refusal),
    /// Wait until the pod of the eviction is confirmed.
    ConfirmPod,
    Reserve {
        budget: Key,
        uid: String,
        audit: bool,
    },
    AskGate(Box<GateCall>, GateAnswer),
    /// Make this call, and wait for it in this state.
    Read(Call, State),
    /// What the request waited for has happened.
    Reassess,
}

/// What a request wants a budget's writer to store.
pub struct Claim<'a> {
    pub disruption: &'a Disruption,
    pub reservation: u64,
    /// The digests of all the budgets that cover the pod.
    pub consulted: &'a BTreeSet<u32>,
    /// The budget does not hold the request: it only reports, or exempts the caller.
    pub audit: bool,
}

pub fn out_of_time() -> Refusal {
    Refusal::trouble("it ran out of time")
}

fn new_reservation_id(random: &mut Rng) -> u64 {
    random.u64(1..1 << 48)
}

impl Request {
    pub fn new(review: Review, config: &Config, random: &mut Rng) -> Self {
        let Review { namespace, subject, caller, credentials, dry_run, fails_closed, deadline } = review;
        let is_autoscaler = config.autoscalers.iter().any(|name| **name == *caller);
        let (disruption, eviction) = match subject {
            Subject::Change(disruption) => (Some(disruption.by(Caller::named(&caller))), None),
            Subject::Eviction { pod, preconditions } => {
                (None, Some(Eviction::new(pod, preconditions, Caller::named(&caller))))
            }
        };
        let unread_node = match &disruption {
            Some(Disruption { operation: Operation::Delete, pod, .. })
                if is_autoscaler && !pod.node.is_empty() =>
            {
                Some(pod.node.clone())
            }
            _ => None,
        };
        Self {
            namespace,
            disruption,
            eviction,
            state: State::Open,
            dry_run,
            fails_closed,
            deadline,
            patience: None,
            unread_node,
            credentials,
            reservation: new_reservation_id(random),
            consulted: BTreeSet::new(),
            agreed: Vec::new(),
            holds: Vec::new(),
            rechecks: Vec::new(),
            audited: Vec::new(),
        }
    }

    /// Starts the request's patience unless it has begun, and returns when it ends.
    pub fn patient_until(&mut self, now: Now) -> Duration {
        *self.patience.get_or_insert(now.steady + PATIENCE)
    }

    pub fn renew_patience(&mut self, now: Now) -> Duration {
        *self.patience.insert(now.steady + PATIENCE)
    }

    pub fn claim(&self, budget_uid: &str) -> Option<Claim<'_>> {
        match &self.state {
            State::Reserving { uid, audit } if uid == budget_uid => Some(Claim {
                disruption: self.disruption.as_ref()?,
                reservation: self.reservation,
                consulted: &self.consulted,
                audit: *audit,
            }),
            _ => None,
        }
    }

    /// The pod to read for an eviction, unless that read has been asked for already.
    pub fn begin_pod_read(&mut self) -> Option<Key> {
        Some(Key::new(&self.namespace, self.eviction.as_mut()?.begin_read()?))
    }

    pub fn awaits_pod_read(&self) -> bool {
        self.eviction.as_ref().is_some_and(Eviction::is_reading)
    }

    pub fn end_pod_read(&mut self, pod: Result<Option<Pod>, String>) {
        if let Some(eviction) = &mut self.eviction {
            eviction.end_read(pod);
        }
    }

    pub fn next_step(&mut self, cache: &mut Cache, now: Now, random: &mut Rng) -> Step {
        if now.steady >= self.deadline {
            return Step::Answer(Err(out_of_time()));
        }
        if !cache.watches.is_listed(BUDGETS) {
            return Step::Block(Refusal::behind("it is listing the budgets"));
        }
        // The entry shows that some budget enforces here. A replica that is cut off may never have
        // seen it, or know it only in audit mode or with another selector.
        let may_miss_a_budget = self.fails_closed && cache.watches.view(&self.namespace, now).stale;
        let has_budgets = cache.namespaces.get(&self.namespace).is_some_and(|found| found.has_budgets());
        if !has_budgets && !may_miss_a_budget {
            return Step::Answer(Ok(Admitted::Unguarded));
        }
        if let Some(node) = self.unread_node.take() {
            return Step::Read(Call::ReadNode(node), State::ReadingNode);
        }
        if let Some(outcome) = self.find_evicted_pod(cache, random) {
            return Step::Answer(outcome);
        }
        self.join_line(cache, now);
        if let Some(owner) = self.renew_expired_owners(cache, now) {
            return Step::Block(Refusal::behind(format!("it is reading {}", owner.name)));
        }
        let assessment = self.assess(cache, now);
        if may_miss_a_budget && self.could_be_held() && assessment != Assessment::TornDown {
            return Step::Answer(Err(refusal_of(&assessment).unwrap_or_else(Refusal::cut_off)));
        }
        self.act_on(assessment, cache, now)
    }

    /// `step`, unless that would refuse a delete which may be part of a forced drain.
    pub fn unless_forced(&mut self, step: Step, cache: &Cache, now: Now) -> Step {
        if matches!(step, Step::Answer(Err(_)) | Step::Block(_))
            && now.steady < self.deadline
            && let Some(disruption) = &self.disruption
            && let Some(credentials) = self
                .credentials
                .take_if(|_| forced_drains::could_pass(disruption, &self.namespace, cache, now))
        {
            return forced_drains::read_node(disruption, credentials);
        }
        step
    }

    fn act_on(&mut self, assessment: Assessment, cache: &mut Cache, now: Now) -> Step {
        let is_confirmed = self.eviction.is_none() || !Safeguard::ConfirmedPod.holds();
        if let Assessment::Judged(judgement) = &assessment
            && let Some(budget) = judgement.unasked_gate()
        {
            let gate = if is_confirmed { self.ask_gate(budget, cache) } else { None };
            return gate.unwrap_or(Step::ConfirmPod);
        }
        let refusal = refusal_of(&assessment);
        match (assessment, refusal) {
            // A refusal needs no confirmation: it is always safe, and a stuck drain asks often.
            (_, Some(refusal)) if !refusal.is_behind() => Step::Answer(Err(refusal)),
            (Assessment::Judged(judgement), None) => match self.reserve(&judgement, cache) {
                Some(step) => step,
                None if is_confirmed => self.admit(&judgement, cache, now),
                None => Step::ConfirmPod,
            },
            _ if !is_confirmed => Step::ConfirmPod,
            (_, Some(refusal)) => Step::Block(refusal),
            (Assessment::Unguarded, None) => Step::Answer(Ok(Admitted::Unguarded)),
            (Assessment::LookUp(owner), None) => {
                let refusal = Refusal::behind(format!("it is reading {}", owner.name));
                cache.resolver.read_now(&self.namespace, owner);
                Step::Block(refusal)
            }
            (Assessment::TornDown, None) => self.confirm_teardown(Owners::default()),
        }
    }

    /// An eviction shows that the drain of its node goes on.
    fn join_line(&mut self, cache: &mut Cache, now: Now) {
        if self.dry_run {
            return;
        }
        let Some(disruption) = &mut self.disruption else { return };
        disruption.is_real = true;
        if disruption.operation == Operation::Evict {
            let drain = cache.watches.view(&self.namespace, now).drain_of(&disruption.pod);
            cache.watches.line.on_ask(&disruption.pod.node, drain, now.wall);
        }
    }

    /// Whether any budget at all could hold the request.
    fn could_be_held(&self) -> bool {
        self.disruption.as_ref().is_some_and(|Disruption { pod, caller, .. }| {
            pod.is_active() && !pod.no_protect && !caller.is_removing_node
        })
    }

    /// Gives an eviction the best pod that is known for it. Returns the outcome if there is nothing to judge.
    fn find_evicted_pod(&mut self, cache: &Cache, random: &mut Rng) -> Option<Outcome> {
        let eviction = self.eviction.as_ref()?;
        let confirmed = match eviction.confirmed() {
            Some(Ok(confirmed)) => confirmed,
            Some(Err(error)) => {
                return Some(Err(Refusal::trouble(format!("it cannot read the pod ({error})"))));
            }
            None => {
                if !eviction.is_reading() {
                    let index = cache.namespaces.get(&self.namespace).map(|found| found.index());
                    self.disruption = index.and_then(|index| eviction.guess(index));
                }
                return None;
            }
        };
        let identity = |disruption: &Disruption| (disruption.pod.uid.clone(), disruption.pod.version);
        // What the budgets have said of a wrong guess does not count.
        if self.disruption.as_ref().map(identity) != confirmed.as_ref().map(identity) {
            self.disruption = confirmed;
            self.reservation = new_reservation_id(random);
            self.agreed.clear();
            self.audited.clear();
        }
        self.eviction = None;
        // If the pod is missing or is another, the API server has its own answer: 404 or 409.
        if self.disruption.is_none() { Some(Ok(Admitted::Unguarded)) } else { None }
    }

    /// Has the expired owners read that the verdict depends on, and returns one of them.
    fn renew_expired_owners(&self, cache: &mut Cache, now: Now) -> Option<Owner> {
        let Cache { namespaces, resolver, .. } = cache;
        let disruption = self.disruption.as_ref()?;
        if !resolver.knows(&self.namespace) || !disruption.pod.is_active() || disruption.pod.no_protect {
            return None;
        }
        let namespace = namespaces.get(&self.namespace)?;
        let owners = &namespace.index().owners;
        let budgets = namespace.budgets_over(disruption.versions());
        let links = disruption.versions().flat_map(|pod| owners.chain(pod.owner.as_deref()).links);
        // A link that only a policy has had read matters only to a pod that some budget covers.
        let links = links.map(|(owner, _)| owner);
        let links =
            Vec::from_iter(links.filter(|link| !budgets.is_empty() || resolver.polls(&self.namespace, link)));
        let mut expired = None;
        for owner in links.into_iter().chain(budgets.into_iter().flat_map(Budget::consulted)) {
            // A watch may have taken over from the reads.
            if resolver.has_expired(&self.namespace, owner, now.steady) && owners.needs_lookup(owner) {
                resolver.read_now(&self.namespace, owner.clone());
                expired = Some(owner.clone());
            }
        }
        expired
    }

    fn assess(&self, cache: &mut Cache, now: Now) -> Assessment {
        let (Some(disruption), Some((namespace, view))) =
            (&self.disruption, cache.lend(&self.namespace, now))
        else {
            return Assessment::Unguarded;
        };
        assess(namespace, disruption, view, |budget| self.agreed.contains(&budget.metadata.uid))
    }

    fn ask_gate(&self, budget: &str, cache: &Cache) -> Option<Step> {
        let budget = cache.namespaces.get(&self.namespace)?.budget(budget)?;
        let Disruption { pod, operation, caller, .. } = self.disruption.as_ref()?;
        let call = GateCall {
            pod: Key::new(&self.namespace, &*pod.name),
            uid: pod.uid.clone(),
            gate: budget.settings.gate.as_deref()?.clone(),
            operation: *operation,
            caller: caller.name.clone(),
        };
        let budget_uid = budget.metadata.uid.clone();
        let answer = GateAnswer { budget: budget_uid, epoch: budget.ledger.epoch, state: Err(Gated::Busy) };
        Some(Step::AskGate(Box::new(call), answer))
    }

    /// Picks the next budget to reserve in. Those that enforce come first and each kind in name
    /// order, so that of two requests which race for the same budgets one gets them all.
    fn reserve(&mut self, judgement: &Judgement, cache: &Cache) -> Option<Step> {
        if self.dry_run {
            return None;
        }
        let willing = judgement.verdicts.iter().filter(|verdict| verdict.refusal.is_none());
        let verdict = willing.min_by_key(|verdict| verdict.audit)?;
        let budget = Key::new(&self.namespace, &verdict.budget);
        let uid = cache.budget(&budget)?.metadata.uid.clone();
        self.consulted.clone_from(&judgement.consulted);
        Some(Step::Reserve { budget, uid, audit: verdict.audit })
    }

    /// Takes the request back from a budget's writer. `None` if it has stopped waiting for that one.
    pub fn on_reserved(&mut self, Reserved { budget_uid, result }: Reserved) -> Option<Step> {
        let refusal = match result {
            Ok(mut hold) => {
                if let Some(recheck) = hold.recheck.take()
                    && !self.rechecks.contains(&recheck)
                {
                    self.rechecks.push(recheck);
                }
                self.holds.push(hold);
                None
            }
            Err(refusal) => Some(refusal),
        };
        let audit = self.claim(&budget_uid)?.audit;
        match refusal {
            None => self.agreed.push(budget_uid),
            Some(refusal) if audit => {
                self.agreed.push(budget_uid);
                if !refusal.is_passing() {
                    self.audited.push(refusal);
                }
            }
            // The next assessment finds the same, or that the wait is over.
            Some(refusal) if refusal.is_behind() || refusal.awaits_gate() => {}
            Some(refusal) => return Some(Step::Answer(Err(refusal))),
        }
        Some(Step::Reassess)
    }

    /// Admits a request to which every budget has agreed, if what they agreed on is still true.
    fn admit(&mut self, judgement: &Judgement, cache: &Cache, now: Now) -> Step {
        let Some(Disruption { pod, operation, .. }) = &self.disruption else { return Step::ConfirmPod };
        if let Some(recheck) = self.rechecks.pop()
            && Safeguard::StillUnready.holds()
        {
            let call = recheck.call(Key::new(&self.namespace, &*pod.name));
            return Step::Read(call, State::Rechecking(recheck));
        }
        let usable_for = cache.watches.config.lapses.usable_for(operation.removes());
        let is_late = |hold: &Hold| hold.sent.is_some_and(|sent| now.steady >= sent + usable_for);
        if self.holds.iter().any(is_late) && Safeguard::TimeToLand.holds() {
            return Step::Answer(Err(Refusal::trouble(
                "the reservation would lapse before the request lands",
            )));
        }
        let audited = self.audited.iter().chain(judgement.audited());
        Step::Answer(Ok(Admitted::Guarded(audited.cloned().collect())))
    }

    /// Reads the pod's workload live, one link at a time, and then its namespace. `owners` has the
    /// links that have been read so far.
    fn confirm_teardown(&self, owners: Owners) -> Step {
        let first = self.disruption.as_ref().and_then(|disruption| disruption.pod.owner.as_deref());
        let chain = owners.chain(first);
        if chain.is_torn_down() || !Safeguard::ConfirmedTeardown.holds() {
            return Step::Answer(Ok(Admitted::TornDown));
        }
        let namespace = self.namespace.clone();
        let (call, reading) = match chain.workload() {
            Some((owner, Link::Unread)) => (Call::ReadOwner(namespace, owner.clone()), Some(owner.clone())),
            _ => (Call::ReadNamespace(namespace), None),
        };
        Step::Read(call, State::ConfirmingTeardown { owners, reading })
    }

    /// Takes in the reply to a [`Step::Read`].
    pub fn on_reply(&mut self, reply: Reply, cache: &Cache) -> Step {
        match (std::mem::replace(&mut self.state, State::Open), reply) {
            // Autoscalers and managed upgrades delete the pods that are left when their own deadline has
            // passed. The node goes then in any case, so a refusal would only take away the pod's grace
            // period. If the node cannot be read, the request is judged like any other.
            (State::ReadingNode, Reply::Node(node)) => {
                if let Some(Disruption { caller, .. }) = &mut self.disruption {
                    caller.is_removing_node =
                        node.is_ok_and(|node| node.is_none_or(|node| node.drain.is_on()));
                }
                Step::Reassess
            }
            (State::CheckingDrain(credentials), reply) => match &mut self.disruption {
                Some(disruption) => forced_drains::on_reply(disruption, credentials, reply),
                None => Step::Reassess,
            },
            (State::ConfirmingTeardown { mut owners, reading: Some(owner) }, Reply::Owner(lookup)) => {
                owners.set_lookup(&owner, Some(lookup));
                self.confirm_teardown(owners)
            }
            (State::ConfirmingTeardown { .. }, Reply::Terminating(terminating)) => {
                Step::Answer(match terminating {
                    Ok(true) => Ok(Admitted::TornDown),
                    Ok(false) => {
                        Err(Refusal::trouble("it cannot confirm that the pod's workload is going away"))
                    }
                    Err(error) => {
                        Err(Refusal::trouble(format!("it cannot read the pod's namespace ({error})")))
                    }
                })
            }
            (State::Rechecking(recheck), reply) => {
                let index = cache.namespaces.get(&self.namespace).map(|found| found.index());
                match recheck.judge(reply, index) {
                    Ok(()) => Step::Reassess,
                    Err(refusal) => {
                        // A refused delete is judged again if it may be part of a forced drain.
                        self.rechecks.push(recheck);
                        Step::Answer(Err(refusal))
                    }
                }
            }
            _ => Step::Answer(Err(Refusal::trouble("it got a reply of the wrong kind"))),
        }
    }
}

fn refusal_of(assessment: &Assessment) -> Option<Refusal> {
    match assessment {
        Assessment::Judged(judgement) => judgement.refusal().cloned(),
        _ => None,
    }
}
