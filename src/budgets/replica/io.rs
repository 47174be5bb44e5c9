//! What goes into a replica, and what comes out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Deserialize;

use crate::{
    budgets::{
        api::{
            Metadata, Operation, Owner, PodUnavailableBudget, Status, gate::Gate, route::Routes,
            settings::BudgetSettings,
        },
        checks::{disruption::Disruption, refusal::Refusal},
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

/// Whoever sends a review chooses its ID, and never uses one twice.
pub type RequestId = u64;
pub type CallId = u64;

#[expect(clippy::large_enum_variant, reason = "the large variant is the common one, and is never stored")]
pub enum Input {
    Start,
    Watch(Kind, Event),
    Leader(bool),
    /// The webhook entries for the [`Announcement`] with this number, or for a later one, are stored.
    Routed(u64),
    /// Whether any policy has `keepAfter`.
    Keeps(bool),
    /// Whether levee may write to the pods of this namespace, as its last attempt there showed.
    MayWritePods(String, bool),
    Review(RequestId, Box<Review>),
    ReviewBudget(RequestId, Box<BudgetReview>),
    /// The caller has hung up, and will not hear the answer.
    Abandoned(RequestId),
    /// Read these owners, though no budget may depend on them. Each yields an [`Effect::OwnerRead`].
    ReadOwners(String, Vec<Owner>),
    Reply(CallId, Reply),
    /// The time of [`Replica::due`](super::Replica::due) has come.
    Timer,
}

pub enum Event<T = Object> {
    /// A list begins. Changes may have been missed since the last event.
    Listing,
    /// An object at a `resourceVersion`. `None` if it is gone or cannot be read, neither of which
    /// makes a pod available.
    Set(Key, u64, Option<T>),
    /// The list is complete as of this `resourceVersion`: what it did not name is gone.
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

/// A request to disrupt a pod.
pub struct Review {
    pub namespace: String,
    pub subject: Subject,
    /// The name of the user who asks.
    pub caller: Box<str>,
    /// For a delete, the rest of who asks.
    pub credentials: Option<Box<Credentials>>,
    pub dry_run: bool,
    /// It came through a webhook entry that fails closed. So the leader knows of a budget in the
    /// namespace that enforces, whether or not this replica does.
    pub fails_closed: bool,
    /// When to answer at the latest.
    pub deadline: Duration,
}

/// What the API server authorizes a caller by, besides the name.
#[derive(Default)]
pub struct Credentials {
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

pub enum Subject {
    /// An eviction names its pod and says nothing more of it.
    Eviction {
        pod: String,
        preconditions: Preconditions,
    },
    Change(Box<Disruption>),
}

impl Subject {
    pub fn pod_name(&self) -> &str {
        match self {
            Self::Eviction { pod, .. } => pod,
            Self::Change(change) => &change.pod.name,
        }
    }

    pub fn operation(&self) -> Operation {
        match self {
            Self::Eviction { .. } => Operation::Evict,
            Self::Change(change) => change.operation,
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preconditions {
    pub uid: Option<String>,
    pub resource_version: Option<String>,
}

/// A valid budget that somebody is writing. Its answer is an [`Effect::Warnings`].
pub struct BudgetReview {
    pub namespace: String,
    pub settings: BudgetSettings,
    /// Its annotations, if the budget is new to its pods.
    pub newcomer: Option<Arc<BTreeMap<String, String>>>,
    /// The warnings that have been found already.
    pub warnings: Vec<String>,
    pub deadline: Duration,
}

pub enum Effect {
    /// List and watch this kind. If that is being done already, list it again.
    Watch(Kind),
    /// A call must get exactly one [`Input::Reply`], within a bounded time.
    Call(CallId, Call),
    Answer(RequestId, Answer),
    Warnings(RequestId, Vec<String>),
    /// Reviews can be answered from now on.
    Ready,
    /// `None` while the replica cannot know the routes. The stored entries must then stay as they are.
    Routes(Option<Announcement>),
    /// Something to tell people about the budget or the pod with this key and UID.
    Notice(Key, String, Notice),
    /// For the remedies: a request in this namespace that was no dry run has been refused.
    Refused(String, Box<(Disruption, Refusal)>),
    /// For the remedies: a verdict may have changed in this namespace, where a pod waits or is detached.
    Waiting(String),
    /// For the remedies: a node's labels or its drain have changed.
    NodeChanged,
    /// For the remedies and the policies: an object has changed in this namespace, or perhaps in every one.
    Changed(Option<String>),
    /// For the keeper: a pod with this direct owner has ceased to be available in this namespace.
    Unserved(String, Arc<Owner>),
    /// For the policies: an owner in this namespace has been read.
    OwnerRead(String, Owner, Lookup),
}

/// The requests that levee needs to see.
#[derive(Clone, Debug)]
pub struct Announcement {
    /// Rises with each announcement.
    pub serial: u64,
    pub routes: Routes,
    /// Whether OpenKruise may be installed. It begins an update in place with a change of a pod's status.
    pub has_kruise: bool,
    /// Whether any policy has `keepAfter`.
    pub keeps: bool,
}

/// Reads bypass every cache.
pub enum Call {
    ReadPod(Key),
    ReadOwner(String, Owner),
    ReadNamespace(String),
    ReadNode(Box<str>),
    MayPatchNode {
        node: Box<str>,
        caller: Box<str>,
        credentials: Box<Credentials>,
    },
    /// The pods in a namespace that a label selector matches.
    ListPods(String, String),
    /// Whether any node has a label with this key.
    FindNodeLabel(String),
    /// Whether the API server serves this kind.
    Discover(Kind),
    AskGate(Box<GateCall>),
    /// The write is conditional on the version in `metadata`.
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
    Pod(Result<Option<Box<PodObject>>, String>),
    Owner(Lookup),
    /// Whether the namespace is being deleted, or is gone.
    Terminating(Result<bool, String>),
    Node(Result<Option<Node>, String>),
    Allowed(Result<bool, String>),
    Pods(Result<Vec<Pod>, String>),
    /// The reply to [`Call::FindNodeLabel`] and to [`Call::Discover`].
    Exists(Result<bool, String>),
    /// The error ends the sentence "the pod's gate ...".
    Gate(Result<(), String>),
    Written(Result<Box<PodUnavailableBudget>, WriteError>),
}

#[derive(Clone, Debug)]
pub enum WriteError {
    /// The object has changed, or is gone.
    Conflict,
    /// The write has failed, and may have happened all the same.
    Unknown(String),
}

pub type Outcome = Result<Admitted, Refusal>;

pub struct Answer {
    pub outcome: Outcome,
    /// By name, the UIDs of the budgets that refuse or would have. Events are attached to these.
    pub budget_uids: BTreeMap<String, String>,
    /// Set if a disruption that some budget guards has been admitted, and is no dry run.
    pub trail: Option<Trail>,
}

/// What the log and the audit log say of an admitted disruption, besides who asked for what.
pub struct Trail {
    pub node: Box<str>,
    /// By the name of each budget that has reserved for it, the room that is left.
    pub budgets: BTreeMap<String, u32>,
    /// What let it pass beyond a limit, in one word.
    pub forced_by: Option<&'static str>,
}

impl Trail {
    /// Such as `web=1,all=4`.
    pub fn room_left(&self) -> String {
        Vec::from_iter(self.budgets.iter().map(|(budget, room)| format!("{budget}={room}"))).join(",")
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admitted {
    Unguarded,
    TornDown,
    /// Holds what budgets in audit mode would have refused.
    Guarded(Vec<Refusal>),
}

/// The refusals in an outcome: the one that was given, or those that audit mode only reports.
pub fn refusals(outcome: &Outcome) -> &[Refusal] {
    match outcome {
        Ok(Admitted::Guarded(audited)) => audited,
        Ok(Admitted::Unguarded | Admitted::TornDown) => &[],
        Err(refusal) => std::slice::from_ref(refusal),
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    /// The budget is not `Ready`, for this reason and with this message.
    Problem(&'static str, String),
    /// This field manager writes the budget's status too.
    OtherWriter(String),
    /// The budget admitted the removal of this pod, which has not happened in this time.
    Lapsed(Arc<str>, Duration),
    /// The budget admitted the removal of this pod beyond the limit, because its deadline had passed. Holds the caller too.
    Forced(Arc<str>, Box<str>),
    /// Half of the pod's deadline has passed. Holds the whole deadline, and the refusal as text.
    DeadlineNear(Duration, String),
    /// The pod's delete was admitted, because this caller is removing its node.
    NodeRemoved(Box<str>),
    /// The pod's delete was admitted, because this caller may patch its node, which is being drained.
    DrainForced(Box<str>),
}
