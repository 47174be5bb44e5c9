//! What the API server will say to an eviction, for the pod's native PodDisruptionBudgets. It asks
//! them after the webhooks, so an eviction that one is sure to refuse must not be reserved first.

use std::fmt;

use crate::budgets::index::{
    Index,
    pdb::Status,
    pod::{Pod, State},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PdbCause {
    /// The eviction API answers 500 for a pod under more than one.
    Several(Vec<String>),
    Failed {
        name: String,
        cause: String,
    },
    /// Its status is behind its spec.
    Uncounted(String),
    Spent {
        name: String,
        status: Status,
    },
}

pub fn check(index: &Index, pod: &Pod) -> Option<PdbCause> {
    if !pod.is_active() || pod.state == State::Pending {
        return None;
    }
    let pdb = match index.pdbs.values().filter(|pdb| pdb.covers(pod)).collect::<Vec<_>>()[..] {
        [] => return None,
        [pdb] => pdb,
        ref several => return Some(PdbCause::Several(several.iter().map(|pdb| pdb.name.clone()).collect())),
    };
    let name = pdb.name.clone();
    match (&pdb.failure, pdb.status) {
        _ if !pdb.charges_for(pod) => None,
        (Some(cause), _) => Some(PdbCause::Failed { name, cause: cause.clone() }),
        (None, None) => Some(PdbCause::Uncounted(name)),
        (None, Some(status)) => pdb.blocks(pod).then_some(PdbCause::Spent { name, status }),
    }
}

impl PdbCause {
    pub fn names(&self) -> &[String] {
        match self {
            Self::Several(names) => names,
            Self::Failed { name, .. } | Self::Uncounted(name) | Self::Spent { name, .. } => {
                std::slice::from_ref(name)
            }
        }
    }

    pub fn is_hopeless(&self) -> bool {
        match self {
            Self::Several(_) | Self::Failed { .. } => true,
            Self::Uncounted(_) => false,
            Self::Spent { status, .. } => status.expected_pods <= status.desired_healthy,
        }
    }
}

impl fmt::Display for PdbCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Several(names) => write!(
                f,
                "Kubernetes evicts no pod that is under several PodDisruptionBudgets, here {}",
                names.join(" and ")
            ),
            Self::Failed { name, cause } => {
                write!(f, "Kubernetes cannot count PodDisruptionBudget \"{name}\": {cause}")
            }
            Self::Uncounted(name) => write!(f, "Kubernetes has yet to count PodDisruptionBudget \"{name}\""),
            Self::Spent { name, status } if status.expected_pods == 0 => {
                write!(f, "PodDisruptionBudget \"{name}\" has no room, because it finds no workload to size")
            }
            Self::Spent { name, status } => write!(
                f,
                "PodDisruptionBudget \"{name}\" has no room: {} of {} pods healthy, {} required",
                status.current_healthy, status.expected_pods, status.desired_healthy
            ),
        }
    }
}

/// A pod that a surge is moving, and for which the room in `pod`'s PodDisruptionBudget is kept.
pub fn room_kept_for<'a>(index: &'a Index, pod: &Pod) -> Option<&'a Pod> {
    index.pods.detached().next().filter(|_| pod.detached().is_none())?;
    let pdb = index.pdbs.values().find(|pdb| pdb.covers(pod) && pdb.charges_for(pod))?;
    let mut moving = index
        .pods
        .detached()
        .filter(|other| other.name != pod.name && other.is_available() && pdb.covers(other));
    moving.nth(usize::try_from(pdb.status?.disruptions_allowed).ok()?.checked_sub(1)?)
}
