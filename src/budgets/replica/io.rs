//! What goes into a replica, and what comes out.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;

use crate::{
    budgets::{
        api::{Metadata, Operation, Owner, PodUnavailableBudget, Status, gate::Gate, route::Routes},
        checks::{caller::Caller, disruption::Disruption, refusal::Refusal},
        index::{
            node::Node,
            owners::Lookup,
            pdb::Pdb,
            pod::{Pod, PodObject},
            workload::Workload,
        },
    },
    runtime::{discovery::Kind, meta::Key, selector::PackedLabels},
};

/// Chosen by the caller. It rises with each review.
pub type RequestId = u64;
pub type CallId = u64;

#[expect(clippy::large_enum_variant, reason = "the large variant is the common one, and is never stored")]
pub enum Input {
    Start,
    Watch(Kind, Event),
    Leader(bool),
    /// The API server follows the [`Effect::Routes`] with this number, or later ones.
    Routed(u64),
    /// Whether levee may write to pods, as the last attempt showed.
    HasRemedies(bool),
    Review(RequestId, Box<Review>),
    /// The caller has hung up, and will not hear the answer.
    Abandoned(RequestId),
    Reply(CallId, Reply),
    /// The time of the last [`Effect::Timer`] has come.
    Timer,
}

#[expect(clippy::large_enum_variant, reason = "the large variant is the common one, and is never stored")]
pub enum Event {
    /// A list begins. Changes may have been missed since the last event.
    Listing,
    /// An object at a `resourceVersion`. `None` if it is gone or cannot be read, neither of which
    /// makes a pod available.
    Set(Key, u64, Option<Object>),
    /// The list is whole as of this `resourceVersion`: what it did not name is gone.
    Listed(u64),
    /// The API is not installed, so there are no objects.
    Absent,
    /// Every change that was made before this time has been delivered.
    Proven(Duration),
}

#[derive(Clone)]
pub enum Object {
    Budget(Box<PodUnavailableBudget>),
    Pod(Pod),
    Workload(Workload),
    Pdb(Pdb),
    Namespace { terminating: bool, labels: PackedLabels },
    Node(Node),
}

pub struct Review {
    pub namespace: String,
    pub subject: Subject,
    pub caller: Caller,
    pub dry_run: bool,
    /// When to answer at the latest.
    pub deadline: Duration,
}

pub enum Subject {
    /// It names its pod and says nothing more of it.
    Eviction {
        pod: String,
        preconditions: Preconditions,
    },
    Change(Box<Disruption>),
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preconditions {
    pub uid: Option<String>,
    pub resource_version: Option<String>,
}

pub enum Effect {
    /// List and watch this kind. If that is being done already, list it again.
    Watch(Kind),
    /// It must get exactly one [`Input::Reply`], within a bounded time.
    Call(CallId, Call),
    Answer(RequestId, Result<Admitted, Refusal>),
    /// Send [`Input::Timer`] at this time, in place of any earlier request.
    Timer(Duration),
    /// Reviews can be answered from now on.
    Ready,
    /// The requests that levee needs to see, with a number that rises with each change.
    Routes(u64, Routes),
    /// A request in this namespace that was no dry run has been refused.
    Refused(String, Box<(Disruption, Refusal)>),
    /// Something has changed in this namespace, where a pod has a disruption pending or is detached.
    Waiting(String),
    /// Something to tell people about the budget with this key and UID.
    Notice(Key, String, Notice),
}

/// Reads bypass every cache.
pub enum Call {
    ReadPod(Key),
    ReadOwner(String, Owner),
    ReadNamespace(String),
    /// The pods in a namespace that a label selector matches.
    ListPods(String, String),
    AskGate(Box<GateCall>),
    /// Conditional on the version in `metadata`.
    WriteStatus {
        namespace: String,
        metadata: Arc<Metadata>,
        status: Box<Status>,
    },
}

pub struct GateCall {
    pub pod: Key,
    pub uid: Box<str>,
    pub gate: Gate,
    pub operation: Operation,
    pub caller: Box<str>,
}

pub enum Reply {
    Pods(Result<Vec<Pod>, String>),
    /// The error ends the sentence "the pod's gate ...".
    Gate(Result<(), String>),
    Pod(Result<Option<Box<PodObject>>, String>),
    Owner(Lookup),
    /// Whether the namespace is being deleted, or is gone.
    Terminating(Result<bool, String>),
    Written(Result<Box<PodUnavailableBudget>, WriteError>),
}

pub enum WriteError {
    /// The budget has changed, or is gone.
    Conflict,
    /// The write may or may not have happened.
    Unknown(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admitted {
    Unguarded,
    TornDown,
    /// With what budgets in audit mode would have refused.
    Guarded(Vec<Refusal>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    /// The budget is not `Ready`, for this reason and with this message.
    Problem(&'static str, String),
    /// This field manager writes the status too.
    OtherWriter(String),
    /// The removal of this pod was admitted and has not happened.
    Lapsed(Arc<str>),
    /// The eviction of this pod was admitted beyond the limit, because its deadline had passed.
    Forced(Arc<str>),
}
