//! The call that applies each remedy, and what people are told of it.

use kube::ResourceExt;

use super::{
    io::{Call, CallError, ErrorKind},
    look::{Candidate, Remedy},
    obstacles::Surroundings,
};
use crate::{
    budgets::{
        api::surge::{DO_NOT_DISRUPT, Ended, SurgePatch},
        index::{node::Autoscaler, wedge::Wedge},
    },
    runtime::text::clip,
};

/// `None` for a rehearsal, which is the replica's to make.
pub fn call(remedy: &Remedy) -> Option<Call> {
    Some(match remedy.clone() {
        Remedy::Mark { pod, condition } => Call::Mark { pod, condition },
        Remedy::Unblock(Wedge::AbandonedSet { set, wanted, available }) => {
            Call::Scale { set, from: wanted, to: available }
        }
        Remedy::Unblock(Wedge::BrokenPod(pod)) | Remedy::FinishSurge(pod) => Call::Evict(pod),
        Remedy::ConsiderSurge(candidate) => Call::ReadSurroundings(candidate.pod),
        Remedy::Detach(candidate) => {
            let Candidate { pod, version, deployment, state, .. } = *candidate;
            Call::Patch { pod, patch: SurgePatch::detach(version, &deployment, &state) }
        }
        Remedy::Decline(candidate, why) => {
            let Candidate { pod, version, state, .. } = *candidate;
            Call::Patch { pod, patch: SurgePatch::end(version, Ended::new(state.since, why)) }
        }
        Remedy::DeclineInRecord(candidate, why) => {
            let Candidate { pod, mut record, .. } = *candidate;
            record.notes.no_surge = Some(why.into());
            Call::Mark { pod, condition: Box::new(record.condition("levee starts no replacement first")) }
        }
        Remedy::Reattach { pod, patch, .. } => Call::Patch { pod, patch },
        Remedy::Rehearse(..) => return None,
    })
}

/// What a [`Remedy::ConsiderSurge`] becomes, once the pod's surroundings have been read.
pub fn detach_or_decline(
    remedy: &Remedy,
    read: Result<Box<Surroundings>, CallError>,
) -> Result<Remedy, CallError> {
    let Remedy::ConsiderSurge(mut candidate) = remedy.clone() else {
        return Err(CallError { kind: ErrorKind::Failed, message: "the reply is of the wrong kind".into() });
    };
    let surroundings = match read {
        Ok(surroundings) => surroundings,
        Err(CallError { kind: ErrorKind::Forbidden, .. }) => {
            let why = "it may not read Services, NetworkPolicies and claims";
            return Ok(Remedy::Decline(candidate, why.to_owned()));
        }
        Err(error) => return Err(error),
    };
    if let Some(why) = surroundings.obstacle(candidate.state.replicas, candidate.drain.is_on()) {
        return Ok(Remedy::Decline(candidate, why));
    }
    // Karpenter would buy a node for the detached pod as well as for its replacement.
    candidate.state.marked = candidate.drain.autoscaler == Some(Autoscaler::Karpenter)
        && !surroundings.pod.annotations().contains_key(DO_NOT_DISRUPT);
    Ok(Remedy::Detach(candidate))
}

/// What to do in place of a remedy that has failed, if trying it again would fail too.
pub fn fall_back(remedy: &Remedy, error: &CallError) -> Option<Remedy> {
    if !matches!(error.kind, ErrorKind::Forbidden | ErrorKind::Rejected) {
        return None;
    }
    match remedy.clone() {
        Remedy::Detach(candidate) => Some(Remedy::Decline(
            candidate,
            format!("the pod cannot be detached: {}", clip(&error.message, 350)),
        )),
        Remedy::Decline(candidate, why) => Some(Remedy::DeclineInRecord(candidate, why)),
        _ => None,
    }
}

/// The label `remedy` of the metric.
pub fn label(remedy: &Remedy) -> &'static str {
    match remedy {
        Remedy::Mark { condition, .. } if condition.status == "True" => "record",
        Remedy::Mark { .. } => "wake",
        Remedy::Unblock(Wedge::AbandonedSet { .. }) => "scale_down",
        Remedy::Unblock(Wedge::BrokenPod(_)) | Remedy::FinishSurge(_) => "evict",
        Remedy::Rehearse(..) => "ask_gate",
        Remedy::ConsiderSurge(_) | Remedy::Detach(_) | Remedy::Decline(..) | Remedy::DeclineInRecord(..) => {
            "detach"
        }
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
        Remedy::Detach(candidate) => {
            let set = &candidate.state.replica_set.name;
            ("SurgeStarted", format!("levee took this pod from {set}, which now starts its replacement"))
        }
        Remedy::Decline(_, why) | Remedy::DeclineInRecord(_, why) => {
            ("SurgeDeclined", format!("levee starts no replacement first: {why}"))
        }
        Remedy::Reattach { why, .. } => ("SurgeEnded", format!("levee put this pod back: {why}")),
        Remedy::FinishSurge(_) => {
            let note = "levee evicted this pod, since an autoscaler wants it moved or its ReplicaSet is gone";
            ("SurgeFinished", note.to_owned())
        }
        Remedy::Mark { .. } | Remedy::ConsiderSurge(_) | Remedy::Rehearse(..) => return None,
    })
}
