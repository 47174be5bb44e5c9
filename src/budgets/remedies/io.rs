//! What goes into the remedies, and what comes out.

use k8s_openapi::api::core::v1::PodCondition;

use super::obstacles::Surroundings;
use crate::budgets::{
    api::{Owner, marks::MarksPatch, surge::SurgePatch},
    checks::{disruption::Disruption, refusal::Refusal},
    replica::io::CallId,
};

pub enum Input {
    /// A request in this namespace that was no dry run has been refused.
    Refused(String, Box<(Disruption, Refusal)>),
    /// A verdict may have changed in this namespace.
    Changed(String),
    /// An object has changed in this namespace, or perhaps in every one.
    ObjectChanged(Option<String>),
    /// A node's drain has begun or ended.
    NodeChanged,
    /// The dry run of an [`Effect::Rehearse`] for this pod has been admitted.
    Rehearsed(String, Owner),
    Reply(CallId, Reply),
    /// The time of [`Remedies::due`](super::Remedies::due) has come.
    Timer,
}

pub enum Effect {
    /// A call in a namespace. It must get exactly one [`Input::Reply`], within a bounded time.
    Call(CallId, String, Call),
    Report(Box<Report>),
    /// For the replica: try a waiting request for this pod as a dry run, which asks the pod's gate.
    Rehearse(String, Owner, Box<Disruption>),
    /// For the replica: whether levee may write to the pods of this namespace.
    MayWritePods(String, bool),
}

/// Each write names a UID or a version, so that it never reaches a namesake.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// Set one condition in a pod's status.
    Mark {
        pod: Owner,
        condition: Box<PodCondition>,
    },
    Patch {
        pod: Owner,
        patch: SurgePatch,
    },
    SetMarks {
        pod: Owner,
        patch: MarksPatch,
    },
    Evict(Owner),
    /// Scale a ReplicaSet, provided that it still wants `from` pods.
    Scale {
        set: Owner,
        from: u32,
        to: u32,
    },
    ReadSurroundings(Owner),
}

pub enum Reply {
    /// The version of the object that was written.
    Written(Result<u64, CallError>),
    Surroundings(Result<Box<Surroundings>, CallError>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallError {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The object is gone or has changed.
    Declined,
    /// The call is invalid, or an admission policy says that it is.
    Rejected,
    /// levee lacks the right, or another webhook forbids the call.
    Forbidden,
    /// The failure may pass. A write may have happened all the same.
    Failed,
}

/// What became of one remedy, for the log, the metrics and Events.
pub struct Report {
    pub namespace: String,
    pub object: Owner,
    /// The kind of remedy, in one word.
    pub remedy: &'static str,
    /// With the reason and the note of an Event, if one is due.
    pub result: Result<Option<(&'static str, String)>, CallError>,
    /// The failure is nothing new, or nothing unusual.
    pub is_expected: bool,
}
