//! What the API server will say to an eviction, for the pod's native PodDisruptionBudgets. It asks
//! them after the webhooks, so an eviction that one is sure to refuse must not be reserved first.

use std::fmt;

use super::{
    advice::{Advice, EditTarget, Manager},
    cause::{Cause, Waiting},
};
use crate::budgets::{
    count::namespace::Namespace,
    index::{
        Index,
        pdb::{Pdb, Status},
        pod::{Pod, State},
    },
};

/// A pod's PodDisruptionBudgets do not let it be evicted.
#[derive(Debug)]
pub struct HeldByPdb {
    pub problem: PdbProblem,
    /// The limit of the one PodDisruptionBudget leaves no room at any size.
    never_allows: bool,
    pdbs: EditTarget,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PdbProblem {
    /// The eviction API answers 500 for a pod under more than one.
    Several(Vec<String>),
    /// Kubernetes cannot count it, for this reason.
    Failed { name: String, cause: String },
    /// Its status is behind its spec.
    Uncounted(String),
    /// It allows no disruption.
    Spent { name: String, status: Status },
}

pub fn check(namespace: &Namespace, pod: &Pod) -> Option<HeldByPdb> {
    if !pod.is_active() || pod.state == State::Pending {
        return None;
    }
    let covering: Vec<&Pdb> = namespace.index().pdbs.values().filter(|pdb| pdb.covers(pod)).collect();
    match covering[..] {
        [] => None,
        [pdb] if pdb.charges_for(pod) => HeldByPdb::one(&namespace.name, pdb),
        [_] => None,
        _ => Some(HeldByPdb::several(&namespace.name, covering.iter().map(|pdb| pdb.name.clone()).collect())),
    }
}

impl HeldByPdb {
    /// `None` if the PodDisruptionBudget allows a disruption.
    pub fn one(namespace: &str, pdb: &Pdb) -> Option<Self> {
        let name = pdb.name.clone();
        let problem = match (&pdb.failure, pdb.status) {
            (Some(cause), _) => PdbProblem::Failed { name, cause: cause.clone() },
            (None, None) => PdbProblem::Uncounted(name),
            (None, Some(status)) if status.disruptions_allowed <= 0 => PdbProblem::Spent { name, status },
            (None, Some(_)) => return None,
        };
        let pdbs = EditTarget {
            namespace: namespace.to_owned(),
            objects: vec![format!("pdb/{}", pdb.name)],
            manager: pdb.manager.clone().map(Manager::Owner),
        };
        Some(Self { problem, never_allows: pdb.limit.never_allows(), pdbs })
    }

    /// `names` are those of the PodDisruptionBudgets that all cover one pod.
    pub fn several(namespace: &str, names: Vec<String>) -> Self {
        let objects = names.iter().map(|name| format!("pdb/{name}")).collect();
        let pdbs = EditTarget { namespace: namespace.to_owned(), objects, manager: None };
        Self { problem: PdbProblem::Several(names), never_allows: false, pdbs }
    }

    /// The PodDisruptionBudgets, as `kubectl get` would take them.
    pub fn objects(&self) -> &[String] {
        &self.pdbs.objects
    }
}

impl Cause for HeldByPdb {
    fn label(&self) -> &'static str {
        "pdb"
    }

    fn sentence(&self, _: &str) -> String {
        format!("a native disruption budget is in the way: {}", self.problem)
    }

    fn waiting(&self) -> Waiting {
        match &self.problem {
            PdbProblem::Uncounted(_) => Waiting::CanHelp,
            PdbProblem::Spent { status, .. } if status.expected_pods > status.desired_healthy => {
                Waiting::CanHelp
            }
            _ => Waiting::Hopeless,
        }
    }

    fn advice(&self) -> Advice {
        let change = match &self.problem {
            PdbProblem::Uncounted(_) => {
                let fix = "Try again in a few seconds; if it lasts, check kube-controller-manager";
                return Advice::new("Waiting can help", fix);
            }
            _ if self.waiting() == Waiting::CanHelp => {
                let fix = format!("Wait for, or mend, the pods of {}", self.objects().join(" "));
                return Advice::new("Waiting can help", fix);
            }
            PdbProblem::Several(_) => "Leave the pod under one PodDisruptionBudget only",
            _ if self.never_allows => "Loosen the PodDisruptionBudget, which has no room at any size",
            PdbProblem::Spent { status, .. } if status.expected_pods > 0 => {
                "Scale up, or loosen the PodDisruptionBudget"
            }
            _ => "Use a whole number in minAvailable, which needs no workload's size",
        };
        self.pdbs.advise("Waiting will not help", change)
    }

    fn surge_would_help(&self) -> bool {
        match &self.problem {
            PdbProblem::Spent { status, .. } => {
                status.expected_pods > 0 && status.expected_pods >= status.desired_healthy
            }
            _ => false,
        }
    }
}

impl fmt::Display for PdbProblem {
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
    if pod.detached().is_some() || index.pods.detached().next().is_none() {
        return None;
    }
    let pdb = index.pdbs.values().find(|pdb| pdb.covers(pod) && pdb.charges_for(pod))?;
    let allowed = usize::try_from(pdb.status?.disruptions_allowed).ok()?;
    let mut moving = index
        .pods
        .detached()
        .filter(|other| other.name != pod.name && other.is_available() && pdb.covers(other));
    // No room is left if as many pods are being moved as the PodDisruptionBudget allows.
    moving.nth(allowed.checked_sub(1)?)
}
