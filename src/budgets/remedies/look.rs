//! What one look at a namespace finds to do.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::PodCondition;

use crate::budgets::{
    api::{
        Operation, Owner,
        pending::Pending,
        surge::{Detached, SurgePatch},
    },
    checks::{caller::Caller, disruption::Disruption},
    index::{node::Drain, pod::Pod, wedge::Wedge},
};

/// The most remedies that one look yields. Others would rest on a look that is out of date by then.
const MAX_REMEDIES: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    /// Sets `levee.dev/DisruptionPending`. Any change to a pod makes its controller try again at once.
    Mark {
        pod: Owner,
        condition: Box<PodCondition>,
    },
    Unblock(Wedge),
    /// Reads what may stand in the way of a surge, and then becomes one of the next two.
    ConsiderSurge(Box<Candidate>),
    Detach(Box<Candidate>),
    /// Notes on the pod why it gets no surge.
    Decline(Box<Candidate>, String),
    /// Notes that in the record of its wait, since its annotations may not be changed.
    DeclineInRecord(Box<Candidate>, String),
    Reattach {
        pod: Owner,
        patch: SurgePatch,
        why: String,
    },
    /// Evicts a detached pod for an autoscaler, or because its ReplicaSet is gone.
    FinishSurge(Owner),
    /// Tries a waiting request as a dry run, which asks its pod's gate.
    Rehearse(Owner, Box<Disruption>),
}

/// A pod whose surge is about to begin.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub pod: Owner,
    pub version: u64,
    pub deployment: Owner,
    pub drain: Drain,
    /// The record that calls for the surge.
    pub record: Pending,
    pub state: Detached,
}

impl Remedy {
    pub fn object(&self) -> &Owner {
        match self {
            Self::Mark { pod, .. }
            | Self::Reattach { pod, .. }
            | Self::FinishSurge(pod)
            | Self::Rehearse(pod, _) => pod,
            Self::ConsiderSurge(candidate)
            | Self::Detach(candidate)
            | Self::Decline(candidate, _)
            | Self::DeclineInRecord(candidate, _) => &candidate.pod,
            Self::Unblock(wedge) => wedge.object(),
        }
    }
}

/// How pressing a remedy is, or the wait that a pod's one record is about. The most pressing comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The pod's own controller sleeps until it is woken, and its rollout with it. Surges and wedges
    /// rank here too.
    OwnController,
    /// Surges and deadlines go by the record of an eviction.
    Eviction,
    Other,
    /// Asking a gate again.
    Rehearsal,
}

impl Urgency {
    pub fn of(Pending { operation, caller, .. }: &Pending, pod: &Pod) -> Self {
        match operation {
            Operation::Evict => Self::Eviction,
            Operation::Delete if Caller::named(caller).controls(pod) => Self::OwnController,
            _ => Self::Other,
        }
    }
}

#[derive(Default)]
pub struct Look {
    /// The names of the detached pods that are still to be judged, and of the waiting ones.
    pub detached: VecDeque<Arc<str>>,
    pub waiting: VecDeque<Arc<str>>,
    /// The UIDs of the pods whose gate had said yes when the look began.
    pub gate_said_yes: BTreeSet<Box<str>>,
    /// The owners whose controller is woken already.
    pub woken: BTreeSet<Option<Arc<Owner>>>,
    /// The most pressing remedies so far, in that order.
    pub remedies: Vec<(Urgency, Remedy)>,
    /// When something is due though nothing changes.
    pub again: Option<Duration>,
    pub pods_seen: u32,
}

impl Look {
    pub fn again_at(&mut self, time: Duration) {
        self.again = Some(self.again.map_or(time, |again| again.min(time)));
    }

    /// Whether a remedy of this urgency would be among those that the look yields.
    pub fn has_room_for(&self, urgency: Urgency) -> bool {
        self.position_for(urgency) < MAX_REMEDIES
    }

    fn position_for(&self, urgency: Urgency) -> usize {
        self.remedies.partition_point(|(other, _)| *other <= urgency)
    }

    pub fn add(&mut self, urgency: Urgency, remedy: Remedy) {
        self.remedies.insert(self.position_for(urgency), (urgency, remedy));
        self.remedies.truncate(MAX_REMEDIES);
    }

    pub fn mark(&mut self, urgency: Urgency, pod: &Pod, condition: PodCondition) {
        self.add(urgency, Remedy::Mark { pod: pod.reference(), condition: Box::new(condition) });
    }

    /// Whether some remedy is about this object already.
    pub fn touches(&self, uid: &str) -> bool {
        self.remedies.iter().any(|(_, remedy)| *remedy.object().uid == *uid)
    }
}
