//! The machines as one: verdicts ([`replica`]), waits ([`remedies`]), budgets that should exist ([`policies`])
//! and slips ([`keep`]). This file passes on what they tell each other, and decides nothing.
//!
//! The binary runs [`Machines::step`] under tokio, and the simulation runs it against a model.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    api::{
        Owner,
        policy::{POLICIES, PolicyStatus},
    },
    count::view::Now,
    keep::{
        self, Keeper,
        io::{Ruling, Slip},
    },
    policies::{self, Policies, StoredPolicy, io::BudgetChange},
    remedies::{self, Remedies},
    replica::{
        self, Config, Replica,
        io::{Announcement, Answer, BudgetReview, CallId, Event, Notice, RequestId, Review, Subject},
    },
};
use crate::runtime::{discovery::Kind, meta::Key};

/// How long the dry run may take by which the remedies ask a pod's gate.
const REHEARSAL_LIMIT: Duration = Duration::from_secs(8);

#[expect(clippy::large_enum_variant, reason = "the large variant is the common one, and is never stored")]
pub enum Input {
    Start,
    Watch(Kind, Event),
    WatchPolicies(Event<Box<StoredPolicy>>),
    Leader(bool),
    /// The webhook entries for the [`Announcement`] with this number, or for a later one, are stored.
    Routed(u64),
    /// A disruption of a pod, which gets an [`Effect::Answer`].
    Review(RequestId, Box<Review>),
    /// A valid budget that is being written, which gets [`Effect::Warnings`].
    ReviewBudget(RequestId, Box<BudgetReview>),
    /// An edit or a deletion of a budget, which gets [`Effect::Warnings`] once it may happen.
    ReviewChange(RequestId, Box<BudgetChange>),
    /// A request that could remove an application, which gets an [`Effect::Ruling`].
    ReviewSlip(RequestId, Box<Slip>),
    /// The caller has hung up, and will not hear the answer.
    Abandoned(RequestId),
    Reply(CallId, Reply),
    /// The time of the last [`Effect::Timer`] has come.
    Timer,
}

pub enum Effect {
    /// List and watch this kind. If that is being done already, list it again.
    Watch(Kind),
    /// A call must get exactly one [`Input::Reply`] of the same machine, within a bounded time.
    Call(CallId, Call),
    Answer(RequestId, Answer),
    Warnings(RequestId, Vec<String>),
    Ruling(RequestId, Ruling),
    /// Send [`Input::Timer`] at this time, in place of any earlier request. It may have passed.
    Timer(Duration),
    /// Reviews can be answered from now on.
    Ready,
    /// The webhook entries to store. With `None`, those that are stored must stay as they are.
    Routes(Option<Announcement>),
    Report(Report),
}

pub enum Call {
    Replica(replica::io::Call),
    /// With the namespace that it is made in.
    Remedy(String, remedies::io::Call),
    Policy(policies::io::Call),
    Keep(keep::io::Call),
}

pub enum Reply {
    Replica(replica::io::Reply),
    Remedy(remedies::io::Reply),
    Policy(policies::io::Reply),
    Keep(keep::io::Reply),
}

/// Something for the log, the metrics or an Event.
pub enum Report {
    /// About the budget or the pod with this key and UID.
    Notice(Key, String, Notice),
    Remedy(Box<remedies::io::Report>),
    Policy(policies::io::Report),
    /// About a workload in this namespace.
    Complaint(String, policies::Complaint),
}

pub struct Machines {
    replica: Replica,
    remedies: Remedies,
    policies: Policies,
    keeper: Keeper,
    /// The dry runs that the remedies have asked for, each with its namespace and its pod.
    rehearsals: BTreeMap<RequestId, (String, Owner)>,
    /// Rehearsals count down from the highest ID, so that none has the ID of a caller's review.
    next_rehearsal: RequestId,
    /// The time for which the driver's timer is set.
    armed: Option<Duration>,
    /// The time of the current step, and what it has asked for so far.
    now: Now,
    effects: Vec<Effect>,
}

impl Machines {
    /// levee does not guard the `skipped` namespaces.
    pub fn new(config: Config, skipped: BTreeSet<String>) -> Self {
        Self {
            keeper: Keeper::new(skipped.clone()),
            policies: Policies::new(&config, skipped),
            replica: Replica::new(config),
            remedies: Remedies::new(),
            rehearsals: BTreeMap::new(),
            next_rehearsal: RequestId::MAX,
            armed: None,
            now: Now::default(),
            effects: Vec::new(),
        }
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// The stored status of each policy, by its name.
    pub fn policy_statuses(&self) -> impl Iterator<Item = (&String, &PolicyStatus)> {
        self.policies.statuses()
    }

    /// No step takes more than a few milliseconds. Longer work goes on in the next, by a timer.
    pub fn step(&mut self, input: Input, now: Now) -> Vec<Effect> {
        use policies::io::Input as ToPolicies;
        use replica::io::Input as ToReplica;
        self.now = now;
        match input {
            Input::Start => {
                self.step_replica(ToReplica::Start);
                self.effects.push(Effect::Watch(POLICIES));
            }
            Input::Watch(kind, event) => self.step_replica(ToReplica::Watch(kind, event)),
            Input::WatchPolicies(event) => {
                self.step_policies(ToPolicies::Watch(event));
                if let Some(keeps) = self.policies.any_keeps() {
                    self.step_replica(ToReplica::Keeps(keeps));
                }
            }
            Input::Leader(leads) => {
                self.step_replica(ToReplica::Leader(leads));
                self.step_policies(ToPolicies::Leader(leads));
                self.step_remedies(remedies::io::Input::ObjectChanged(None));
            }
            Input::Routed(serial) => self.step_replica(ToReplica::Routed(serial)),
            Input::Review(id, review) => self.step_replica(ToReplica::Review(id, review)),
            Input::ReviewBudget(id, mut review) => {
                review.warnings.extend(self.policies.warning_about(&review, &self.replica));
                self.step_replica(ToReplica::ReviewBudget(id, review));
            }
            Input::ReviewChange(id, change) => self.step_policies(ToPolicies::Review(id, change)),
            Input::ReviewSlip(id, slip) => self.step_keeper(keep::io::Input::Review(id, slip)),
            Input::Abandoned(id) => {
                self.step_keeper(keep::io::Input::Abandoned(id));
                self.step_replica(ToReplica::Abandoned(id));
                self.step_policies(ToPolicies::Abandoned(id));
            }
            Input::Reply(id, Reply::Replica(reply)) => self.step_replica(ToReplica::Reply(id, reply)),
            Input::Reply(id, Reply::Remedy(reply)) => {
                self.step_remedies(remedies::io::Input::Reply(id, reply))
            }
            Input::Reply(id, Reply::Policy(reply)) => self.step_policies(ToPolicies::Reply(id, reply)),
            Input::Reply(id, Reply::Keep(reply)) => self.step_keeper(keep::io::Input::Reply(id, reply)),
            Input::Timer => self.on_timer(),
        }
        self.arm_timer();
        std::mem::take(&mut self.effects)
    }

    /// Has the replica believe that levee may not write to the pods of a namespace.
    #[cfg(test)]
    pub fn deny_writes_in(&mut self, namespace: &str, now: Now) {
        self.now = now;
        self.step_replica(replica::io::Input::MayWritePods(namespace.to_owned(), false));
    }

    fn on_timer(&mut self) {
        self.armed = None;
        let now = self.now.steady;
        let is_due = |time: Option<Duration>| time.is_some_and(|time| time <= now);
        if is_due(self.replica.due()) {
            self.step_replica(replica::io::Input::Timer);
        }
        if is_due(self.remedies.due()) {
            self.step_remedies(remedies::io::Input::Timer);
        }
        if is_due(self.policies.due()) {
            self.step_policies(policies::io::Input::Timer);
        }
    }

    /// Sets the driver's timer, if it would fire too late for some machine.
    fn arm_timer(&mut self) {
        let due = [self.replica.due(), self.remedies.due(), self.policies.due()].into_iter().flatten().min();
        if let Some(due) = due
            && self.armed.is_none_or(|armed| due < armed)
        {
            self.armed = Some(due);
            self.effects.push(Effect::Timer(due));
        }
    }

    fn step_replica(&mut self, input: replica::io::Input) {
        use replica::io::Effect as Asked;
        for effect in self.replica.step(input, self.now) {
            match effect {
                Asked::Watch(kind) => self.effects.push(Effect::Watch(kind)),
                Asked::Call(id, call) => self.effects.push(Effect::Call(id, Call::Replica(call))),
                Asked::Answer(id, answer) => match self.rehearsals.remove(&id) {
                    None => self.effects.push(Effect::Answer(id, answer)),
                    Some((namespace, pod)) if answer.outcome.is_ok() => {
                        self.step_remedies(remedies::io::Input::Rehearsed(namespace, pod));
                    }
                    Some(_) => {}
                },
                Asked::Warnings(id, warnings) => self.effects.push(Effect::Warnings(id, warnings)),
                Asked::Ready => self.effects.push(Effect::Ready),
                Asked::Routes(routes) => self.effects.push(Effect::Routes(routes)),
                Asked::Notice(key, uid, notice) => {
                    self.effects.push(Effect::Report(Report::Notice(key, uid, notice)))
                }
                Asked::Refused(namespace, refused) => {
                    self.step_remedies(remedies::io::Input::Refused(namespace, refused))
                }
                Asked::Waiting(namespace) => self.step_remedies(remedies::io::Input::Changed(namespace)),
                Asked::Changed(namespace) => {
                    self.step_remedies(remedies::io::Input::ObjectChanged(namespace.clone()));
                    self.step_policies(policies::io::Input::Changed(namespace));
                }
                Asked::Unserved(namespace, owner) => {
                    self.step_keeper(keep::io::Input::Unserved(namespace, owner))
                }
                Asked::NodeChanged => self.step_remedies(remedies::io::Input::NodeChanged),
                Asked::OwnerRead(namespace, owner, lookup) => {
                    self.step_policies(policies::io::Input::OwnerRead(namespace, owner, lookup));
                }
            }
        }
    }

    fn step_remedies(&mut self, input: remedies::io::Input) {
        use remedies::io::Effect as Asked;
        for effect in self.remedies.step(input, &mut self.replica, self.now) {
            match effect {
                Asked::Call(id, namespace, call) => {
                    self.effects.push(Effect::Call(id, Call::Remedy(namespace, call)))
                }
                Asked::Report(report) => self.effects.push(Effect::Report(Report::Remedy(report))),
                Asked::MayWritePods(namespace, may) => {
                    self.step_replica(replica::io::Input::MayWritePods(namespace, may));
                }
                Asked::Rehearse(namespace, pod, disruption) => {
                    let id = self.next_rehearsal;
                    self.next_rehearsal -= 1;
                    self.rehearsals.insert(id, (namespace.clone(), pod));
                    let review = Review {
                        namespace,
                        caller: disruption.caller.name.clone(),
                        credentials: None,
                        subject: Subject::Change(disruption),
                        dry_run: true,
                        fails_closed: true,
                        deadline: self.now.steady + REHEARSAL_LIMIT,
                    };
                    self.step_replica(replica::io::Input::Review(id, Box::new(review)));
                }
            }
        }
    }

    fn step_keeper(&mut self, input: keep::io::Input) {
        match self.keeper.step(input, &self.replica, self.policies.all(), self.now) {
            Some(keep::io::Effect::Call(id, call)) => self.effects.push(Effect::Call(id, Call::Keep(call))),
            Some(keep::io::Effect::Answer(id, ruling)) => self.effects.push(Effect::Ruling(id, ruling)),
            None => {}
        }
    }

    fn step_policies(&mut self, input: policies::io::Input) {
        use policies::io::Effect as Asked;
        for effect in self.policies.step(input, &mut self.replica, self.now) {
            match effect {
                Asked::Call(id, call) => self.effects.push(Effect::Call(id, Call::Policy(call))),
                Asked::Warnings(id, warnings) => self.effects.push(Effect::Warnings(id, warnings)),
                Asked::Report(report) => self.effects.push(Effect::Report(Report::Policy(report))),
                Asked::Complaint(namespace, complaint) => {
                    self.effects.push(Effect::Report(Report::Complaint(namespace, complaint)));
                }
                Asked::ReadOwners(namespace, owners) => {
                    self.step_replica(replica::io::Input::ReadOwners(namespace, owners));
                }
            }
        }
    }
}
