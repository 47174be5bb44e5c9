//! The call that applies each remedy, and what people are told of it.

use super::{
    io::{Call, CallError, ErrorKind},
    look::Remedy,
    obstacles::Surroundings,
};
use crate::budgets::{
    api::surge::{Ended, SurgePatch},
    index::wedge::Wedge,
};

/// `None` for a rehearsal, which is the replica's to make.
pub fn call(remedy: &Remedy) -> Option<Call> {
    Some(match remedy.clone() {
        Remedy::Mark { pod, condition } => Call::Mark { pod, condition },
        Remedy::Unblock(Wedge::AbandonedSet { set, wanted, available }) => {
            Call::Scale { set, from: wanted, to: available }
        }
        Remedy::Unblock(Wedge::BrokenPod(pod)) | Remedy::FinishSurge(pod) => Call::Evict(pod),
        Remedy::ConsiderSurge { pod, .. } => Call::ReadSurroundings(pod),
        Remedy::Detach { pod, patch, .. }
        | Remedy::Decline { pod, patch, .. }
        | Remedy::Reattach { pod, patch, .. } => Call::Patch { pod, patch },
        Remedy::Rehearse(..) => return None,
    })
}

/// What a [`Remedy::ConsiderSurge`] becomes, once the pod's surroundings have been read.
pub fn detach_or_decline(
    remedy: &Remedy,
    read: Result<Box<Surroundings>, CallError>,
) -> Result<Remedy, CallError> {
    let Remedy::ConsiderSurge { pod, version, deployment, state } = remedy.clone() else {
        return Err(CallError { kind: ErrorKind::Failed, message: "the reply is of the wrong kind".into() });
    };
    let obstacle = match read {
        Ok(surroundings) => surroundings.obstacle(),
        Err(CallError { kind: ErrorKind::Forbidden, .. }) => {
            Some("it may not read Services, NetworkPolicies and claims".to_owned())
        }
        Err(error) => return Err(error),
    };
    Ok(match obstacle {
        Some(why) => {
            Remedy::Decline { pod, patch: SurgePatch::end(version, Ended::new(state.since, &why)), why }
        }
        None => {
            let patch = SurgePatch::detach(version, &deployment, &state);
            Remedy::Detach { pod, patch, replica_set: state.replica_set }
        }
    })
}

/// The label `remedy` of the metric.
pub fn label(remedy: &Remedy) -> &'static str {
    match remedy {
        Remedy::Mark { condition, .. } if condition.status == "True" => "record",
        Remedy::Mark { .. } => "wake",
        Remedy::Unblock(Wedge::AbandonedSet { .. }) => "scale_down",
        Remedy::Unblock(Wedge::BrokenPod(_)) | Remedy::FinishSurge(_) => "evict",
        Remedy::Rehearse(..) => "ask_gate",
        Remedy::ConsiderSurge { .. } | Remedy::Detach { .. } | Remedy::Decline { .. } => "detach",
        Remedy::Reattach { .. } => "reattach",
    }
}

/// The reason and the note of the Event about a remedy that has been applied.
pub fn event(remedy: &Remedy) -> Option<(&'static str, String)> {
    let unblocked = |step: &str| {
        let note =
            format!("levee {step}: its controller would have, had a budget not refused an earlier delete");
        ("RolloutUnblocked", note)
    };
    Some(match remedy {
        Remedy::Unblock(Wedge::AbandonedSet { wanted, available, .. }) => {
            unblocked(&format!("scaled this abandoned ReplicaSet from {wanted} to {available}"))
        }
        Remedy::Unblock(Wedge::BrokenPod(_)) => unblocked("evicted this outdated pod, which was not Ready"),
        Remedy::Detach { replica_set, .. } => {
            let note =
                format!("levee took this pod from {}, which now starts its replacement", replica_set.name);
            ("SurgeStarted", note)
        }
        Remedy::Decline { why, .. } => ("SurgeDeclined", format!("levee starts no replacement first: {why}")),
        Remedy::Reattach { why, .. } => ("SurgeEnded", format!("levee put this pod back: {why}")),
        Remedy::FinishSurge(_) => {
            let note = "levee evicted this pod, since it has been replaced and nobody asked again";
            ("SurgeFinished", note.to_owned())
        }
        Remedy::Mark { .. } | Remedy::ConsiderSurge { .. } | Remedy::Rehearse(..) => return None,
    })
}
