//! What goes into the policies, and what comes out.

use std::time::Duration;

use super::{
    Complaint, Job, Step, StoredPolicy,
    plan::{Handover, Plan},
};
use crate::budgets::{
    api::{Owner, PodUnavailableBudget, policy::PolicyStatus},
    index::owners::Lookup,
    replica::io::{CallId, Event, RequestId, WriteError},
};

pub enum Input {
    /// An event of the watch of BudgetPolicies.
    Watch(Event<Box<StoredPolicy>>),
    Leader(bool),
    /// An object has changed in this namespace, or perhaps in every one.
    Changed(Option<String>),
    OwnerRead(String, Owner, Lookup),
    Review(RequestId, Box<BudgetChange>),
    /// The caller has hung up, and will not hear the answer.
    Abandoned(RequestId),
    Reply(CallId, Reply),
    /// The time of [`Policies::due`](super::Policies::due) has come.
    Timer,
}

/// An edit or a deletion of a budget, which waits for its review. Its answer is an [`Effect::Warnings`].
pub struct BudgetChange {
    pub namespace: String,
    pub old: PodUnavailableBudget,
    /// `None` for a deletion.
    pub new: Option<PodUnavailableBudget>,
    pub dry_run: bool,
    pub deadline: Duration,
}

pub enum Effect {
    /// A call must get exactly one [`Input::Reply`], within a bounded time.
    Call(CallId, Call),
    Warnings(RequestId, Vec<String>),
    Report(Report),
    /// About a workload in this namespace. Each is made once in a term.
    Complaint(String, Complaint),
    /// For the replica: read these owners in this namespace. Each must yield an [`Input::OwnerRead`].
    ReadOwners(String, Vec<Owner>),
}

pub enum Call {
    /// Run this job. It does no I/O, but takes too long to run within a step.
    Plan(Box<Job>),
    /// Write a budget in this namespace.
    Write(String, Step),
    /// List the UIDs of all policies, bypassing every cache.
    ListPolicies,
    /// The write is conditional on `version`.
    WriteStatus { name: String, version: String, status: Box<PolicyStatus> },
}

pub enum Reply {
    Planned(Box<Planned>),
    /// The budget as it was stored. `None` after a deletion.
    Written(Result<Option<Box<PodUnavailableBudget>>, WriteError>),
    Policies(Result<Vec<String>, String>),
    StatusWritten(Result<(), WriteError>),
}

/// What a [`Job`] yields.
pub enum Planned {
    Plan(Plan),
    Handover(Handover),
    /// These owners have to be read first. The job comes back unchanged.
    NeedsOwners(Box<Job>, Vec<Owner>),
    /// The job has panicked.
    Failed,
}

/// The end of one piece of the leader's work, for the log and the metric of passes.
pub struct Report {
    /// The label `controller`.
    pub lane: &'static str,
    /// What the work was about.
    pub subject: String,
    pub result: Result<(), WriteError>,
}
