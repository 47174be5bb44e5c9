//! What the API server will say to an eviction, for the pod's native PodDisruptionBudgets. It asks
//! them after the webhooks, so an eviction that one is sure to refuse must not be reserved first.

use std::fmt;

use k8s_openapi::jiff::Timestamp;

use super::{
    advice::{Advice, EditTarget, Fix, Manager},
    bad_rollout::BadRollout,
    cause::{Cause, Waiting},
    no_room::FOR_A_ROLE,
    shell::ShellCommand,
    shortage::trouble,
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
    workload: WorkloadState,
}

/// What the pods of the held pod's workload tell.
#[derive(Debug, Default)]
struct WorkloadState {
    /// The PodDisruptionBudget leaves out some of them, as one for a database's primary does.
    is_partly_covered: bool,
    /// The covered pods that are not on their way to being Ready, each with why.
    broken: Vec<String>,
    bad_rollout: Option<BadRollout>,
    /// The held pod itself is not Ready.
    holds_unready: bool,
}

impl WorkloadState {
    fn of(namespace: &Namespace, pdb: &Pdb, held: &Pod, now: Timestamp) -> Self {
        let mut state = Self { holds_unready: held.state == State::NotReady, ..Self::default() };
        for pod in namespace.index().workload_pods(held).filter(|pod| pod.is_active()) {
            if !pdb.covers(pod) {
                state.is_partly_covered = true;
            } else if let Some(why) = pod.why_unavailable().and_then(|why| trouble(pod, why, now.as_second()))
            {
                if state.bad_rollout.is_none() && state.broken.len() < NAMED {
                    state.bad_rollout = BadRollout::behind(pod, &namespace.name, namespace.index());
                }
                state.broken.push(format!("{} ({why})", pod.name));
            }
        }
        state
    }
}

/// The most broken pods that a message names.
const NAMED: usize = 3;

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

impl PdbProblem {
    /// `None` if the PodDisruptionBudget allows a disruption.
    pub fn of(pdb: &Pdb) -> Option<Self> {
        let name = pdb.name.clone();
        match (&pdb.failure, pdb.status) {
            (Some(cause), _) => Some(Self::Failed { name, cause: cause.clone() }),
            (None, None) => Some(Self::Uncounted(name)),
            (None, Some(status)) if status.disruptions_allowed <= 0 => Some(Self::Spent { name, status }),
            (None, Some(_)) => None,
        }
    }

    /// Why Kubernetes would not evict the pod.
    pub fn holding(index: &Index, pod: &Pod) -> Option<Self> {
        if !pod.is_active() || pod.state == State::Pending {
            return None;
        }
        let covering = Vec::from_iter(index.pdbs.covering(pod));
        match covering[..] {
            [pdb] if pdb.charges_for(pod) => Self::of(pdb),
            [] | [_] => None,
            _ => Some(Self::Several(covering.iter().map(|pdb| pdb.name.clone()).collect())),
        }
    }

    /// Whether it would last even if every pod were Ready.
    pub fn is_hopeless(&self) -> bool {
        match self {
            Self::Uncounted(_) => false,
            Self::Spent { status, .. } => status.expected_pods <= status.desired_healthy,
            Self::Several(_) | Self::Failed { .. } => true,
        }
    }
}

pub fn check(namespace: &Namespace, pod: &Pod, now: Timestamp) -> Option<HeldByPdb> {
    match PdbProblem::holding(namespace.index(), pod)? {
        PdbProblem::Several(names) => Some(HeldByPdb::several(&namespace.name, names)),
        _ => HeldByPdb::one(namespace, namespace.index().pdbs.covering(pod).next()?, pod, now),
    }
}

impl HeldByPdb {
    /// `None` if the PodDisruptionBudget, which covers `pod`, allows a disruption.
    pub fn one(namespace: &Namespace, pdb: &Pdb, pod: &Pod, now: Timestamp) -> Option<Self> {
        let pdbs = EditTarget {
            namespace: namespace.name.clone(),
            objects: vec![format!("pdb/{}", pdb.name)],
            manager: pdb.manager.clone().map(Manager::Owner),
        };
        Some(Self {
            problem: PdbProblem::of(pdb)?,
            never_allows: pdb.limit.never_allows(),
            pdbs,
            workload: WorkloadState::of(namespace, pdb, pod, now),
        })
    }

    /// `names` are those of the PodDisruptionBudgets that all cover one pod.
    pub fn several(namespace: &str, names: Vec<String>) -> Self {
        let objects = names.iter().map(|name| format!("pdb/{name}")).collect();
        let pdbs = EditTarget { namespace: namespace.to_owned(), objects, manager: None };
        Self {
            problem: PdbProblem::Several(names),
            never_allows: false,
            pdbs,
            workload: WorkloadState::default(),
        }
    }

    /// Some of the pods that have to be mended.
    pub fn broken_pods(&self) -> String {
        let broken = &self.workload.broken;
        let mut named = Vec::from_iter(broken.iter().take(NAMED).cloned());
        if broken.len() > NAMED {
            named.push(format!("{} more", broken.len() - NAMED));
        }
        named.join(", ")
    }

    fn advice_for_broken_pods(&self) -> Advice {
        let summary = format!("Waiting alone will not help: it needs {}", self.broken_pods());
        if let Some(rollout) = &self.workload.bad_rollout {
            return Advice { summary: Some(summary), notes: vec![rollout.sentence()], fix: rollout.fix() };
        }
        if !self.workload.holds_unready {
            return Advice::new(summary, format!("Mend {}", self.broken_pods()));
        }
        let change = "Set unhealthyPodEvictionPolicy: AlwaysAllow, so that pods which are not Ready may go";
        if self.pdbs.manager.is_some() {
            return self.pdbs.advise(summary, change);
        }
        let (objects, patch) =
            (self.objects().join(" "), r#"{"spec":{"unhealthyPodEvictionPolicy":"AlwaysAllow"}}"#);
        let command =
            ShellCommand::new(["kubectl", "patch", "-n", &self.pdbs.namespace, &objects, "-p", patch]);
        Advice::new(summary, Fix::with_command(change, command))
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
            problem if problem.is_hopeless() => Waiting::Hopeless,
            PdbProblem::Spent { status, .. }
                if status.expected_pods.saturating_sub_unsigned(self.workload.broken.len() as u32)
                    <= status.desired_healthy =>
            {
                Waiting::NeedsRepair
            }
            _ => Waiting::CanHelp,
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
            _ if self.waiting() == Waiting::NeedsRepair => return self.advice_for_broken_pods(),
            PdbProblem::Several(_) => "Leave the pod under one PodDisruptionBudget only",
            _ if self.never_allows => "Loosen the PodDisruptionBudget, which has no room at any size",
            PdbProblem::Spent { .. } if self.workload.is_partly_covered => FOR_A_ROLE,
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
pub fn room_kept_for<'a>(index: &'a Index, pod: &'a Pod) -> Option<&'a Pod> {
    if pod.detached().is_some() || index.pods.detached().next().is_none() {
        return None;
    }
    let pdb = index.pdbs.covering(pod).find(|pdb| pdb.charges_for(pod))?;
    let allowed = usize::try_from(pdb.status?.disruptions_allowed).ok()?;
    let mut moving = index
        .pods
        .detached()
        .filter(|other| other.name != pod.name && other.is_available() && pdb.covers(other));
    // No room is left if as many pods are being moved as the PodDisruptionBudget allows.
    moving.nth(allowed.checked_sub(1)?)
}
