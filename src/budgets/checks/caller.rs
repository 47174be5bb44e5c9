//! Who asks for a disruption, and which callers a budget counts without ever holding them.

use super::disruption::Disruption;
use crate::budgets::{
    api::Operation,
    count::budget::Budget,
    index::{
        Index,
        kinds::{CONTROLLERS, DAEMON_SETS, REPLICA_SETS, STATEFUL_SETS},
        pod::Pod,
    },
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub name: Box<str>,
    /// The caller is an autoscaler that deletes the pod from a node which is being drained.
    pub is_removing_node: bool,
}

impl Caller {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), is_removing_node: false }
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

    /// Whether `budget` never holds this request. It still reserves for it, so that others wait.
    pub fn is_exempt_from(&self, budget: &Budget, index: &Index) -> bool {
        // A StatefulSet that recreates starts no pod until all the old ones are gone.
        let recreates = || {
            let owner = self.pod.owner.as_deref().and_then(|owner| index.owners.link(owner).found());
            owner.is_some_and(|owner| owner.recreates)
        };
        self.caller.is_removing_node
            || budget.settings.exempt_users.iter().any(|user| **user == *self.caller.name)
            || (self.is_by_own_controller() && (budget.settings.frees_rollouts || recreates()))
    }
}
