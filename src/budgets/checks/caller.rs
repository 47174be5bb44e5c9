//! Who asks for a disruption, and which callers a budget counts without ever holding them.

use super::{binding, disruption::Disruption, returning};
use crate::budgets::{
    api::{Operation, settings::Rollouts},
    count::{budget::Budget, namespace::Namespace},
    index::{
        kinds::{CONTROLLERS, DAEMON_SETS, REPLICA_SETS, STATEFUL_SETS},
        pod::Pod,
    },
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub name: Box<str>,
    /// The caller is an autoscaler that deletes the pod from a node which is being drained.
    pub is_removing_node: bool,
    /// The caller deletes the pod from a node which is being drained, and may patch that node.
    pub is_forcing_drain: bool,
}

/// How a budget treats a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Held,
    /// The budget holds it only for pods that are on their way back.
    Careful,
    /// The budget never holds it. It still reserves for it, so that others wait.
    Exempt,
}

impl Caller {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Whether the caller is the part of kube-controller-manager that runs the pod's owner.
    pub fn controls(&self, pod: &Pod) -> bool {
        let account = match pod.owner.as_ref().and_then(|owner| owner.name.watched_kind()) {
            Some(REPLICA_SETS) => "replicaset-controller",
            Some(STATEFUL_SETS) => "statefulset-controller",
            Some(DAEMON_SETS) => "daemon-set-controller",
            Some(CONTROLLERS) => "replication-controller",
            _ => return false,
        };
        // Without --use-service-account-credentials, all its controllers have the second name.
        self.name.strip_prefix("system:serviceaccount:kube-system:") == Some(account)
            || &*self.name == "system:kube-controller-manager"
    }
}

impl Disruption {
    pub fn is_by_own_controller(&self) -> bool {
        self.operation == Operation::Delete && self.caller.controls(&self.pod)
    }

    pub fn standing_in(&self, budget: &Budget, namespace: &Namespace) -> Standing {
        let Self { caller, pod, .. } = self;
        if caller.is_removing_node
            || budget.settings.exempt_users.iter().any(|user| **user == *caller.name)
            || (caller.is_forcing_drain && binding::admits_forced_drains(budget, namespace, pod))
        {
            return Standing::Exempt;
        }
        if !self.is_by_own_controller() {
            return Standing::Held;
        }
        // A StatefulSet that recreates starts no pod until all the old ones are gone.
        let owner = pod.owner.as_deref().and_then(|owner| namespace.index().owners.link(owner).found());
        match budget.settings.rollouts {
            _ if owner.is_some_and(|owner| owner.recreates) => Standing::Exempt,
            Rollouts::Paced => Standing::Held,
            Rollouts::Careful if returning::applies(budget, namespace.index(), pod) => Standing::Careful,
            Rollouts::Careful | Rollouts::Free => Standing::Exempt,
        }
    }
}
