//! What is known of the kinds that own pods, without reading any object.

use crate::{
    budgets::api::OwnerName,
    runtime::discovery::{Kind, PODS},
};

const fn kind(group: &'static str, kind: &'static str, plural: &'static str) -> Kind {
    Kind { group, versions: &["v1"], kind, plural }
}

pub const DEPLOYMENTS: Kind = kind("apps", "Deployment", "deployments");
pub const REPLICA_SETS: Kind = kind("apps", "ReplicaSet", "replicasets");
pub const STATEFUL_SETS: Kind = kind("apps", "StatefulSet", "statefulsets");
pub const DAEMON_SETS: Kind = kind("apps", "DaemonSet", "daemonsets");
pub const JOBS: Kind = kind("batch", "Job", "jobs");
pub const CONTROLLERS: Kind = kind("", "ReplicationController", "replicationcontrollers");

/// The kinds that are watched. Any other owner is looked up when a budget needs it.
pub const WATCHED: [Kind; 6] = [DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS, JOBS, CONTROLLERS];

impl OwnerName {
    pub fn watched_kind(&self) -> Option<Kind> {
        WATCHED.into_iter().find(|kind| self.is_a(*kind))
    }

    /// A ReplicaSet or a ReplicationController, which may be one of several that share a size.
    pub fn is_set(&self) -> bool {
        self.is_a(REPLICA_SETS) || self.is_a(CONTROLLERS)
    }

    /// Custom kinds whose scale is known to count pods.
    pub fn scales_by_pods(&self) -> bool {
        matches!(
            (&*self.group, &*self.kind),
            ("apps.kruise.io", "CloneSet" | "StatefulSet")
                | ("argoproj.io", "Rollout")
                | ("apps.openshift.io", "DeploymentConfig")
        )
    }

    /// Built-in owners that have no size, and that are not worth a read.
    pub(super) fn ends_a_chain(&self) -> bool {
        matches!((&*self.group, &*self.kind), ("batch", "CronJob") | ("", "Node"))
    }

    /// Whether it is no built-in kind that makes pods.
    pub fn is_custom(&self) -> bool {
        self.watched_kind().is_none() && !self.ends_a_chain()
    }

    /// As `kubectl get` would take it. A custom kind needs its group, since it may share its name with a built-in one.
    pub fn for_kubectl(&self) -> String {
        let kind = self.kind.to_lowercase();
        if self.watched_kind().is_some() || self.group.is_empty() {
            format!("{kind}/{}", self.name)
        } else {
            format!("{kind}.{}/{}", self.group, self.name)
        }
    }

    /// Whether it is a custom kind of which levee does not know what it owns.
    pub fn can_own_anything(&self) -> bool {
        self.can_be_above(&Self::default())
    }

    /// Whether an object of this kind can stand above one of `lower`'s kind in a chain of owners.
    /// A custom kind can stand above anything, unless it is known to own only pods or sets.
    pub fn can_be_above(&self, lower: &Self) -> bool {
        match (&*self.group, &*self.kind) {
            ("apps", "Deployment")
            | ("argoproj.io", "Rollout")
            | ("apps.openshift.io", "DeploymentConfig") => lower.is_set(),
            ("batch", "CronJob") => lower.is_a(JOBS),
            // A LeaderWorkerSet's leaders are a StatefulSet's pods, and each owns a StatefulSet.
            ("apps" | "apps.kruise.io", "StatefulSet") => lower.is_a(STATEFUL_SETS) || lower.is_a(PODS),
            ("apps.kruise.io", "CloneSet" | "DaemonSet") | ("", "Node") => false,
            _ => self.watched_kind().is_none(),
        }
    }
}
