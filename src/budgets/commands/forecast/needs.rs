//! What a pod asks of a node, and which nodes suit it as far as labels and taints tell.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    NodeSelector, PodAffinityTerm, PodSpec, Taint, Toleration, TopologySpreadConstraint,
};

use super::{nodes::NodeInfo, resources::Amounts};

/// The taint that stands for a cordon.
pub const CORDON: &str = "node.kubernetes.io/unschedulable";

/// The rules that the scheduler must keep. What a pod only prefers is left out.
#[derive(Debug, Default)]
pub struct Needs {
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Toleration>,
    node_affinity: Option<NodeSelector>,
    pub anti_affinity: Vec<PodAffinityTerm>,
    pub spread: Vec<TopologySpreadConstraint>,
    pub requests: Amounts,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    /// It has ResourceClaims, and only their drivers know which nodes can meet them.
    pub claims_devices: bool,
    /// These three matter to quotas.
    pub limits: Amounts,
    pub priority_class: Option<String>,
    pub has_active_deadline: bool,
}

impl From<PodSpec> for Needs {
    fn from(spec: PodSpec) -> Self {
        let (requests, limits) = (Amounts::requested_by(&spec), Amounts::limits_of(&spec));
        let affinity = spec.affinity.unwrap_or_default();
        let anti_affinity = affinity.pod_anti_affinity.unwrap_or_default();
        let mut spread = spec.topology_spread_constraints.unwrap_or_default();
        spread.retain(|constraint| constraint.when_unsatisfiable == "DoNotSchedule");
        let claims = spec.volumes.into_iter().flatten().filter_map(|volume| volume.persistent_volume_claim);
        Self {
            node_selector: spec.node_selector.unwrap_or_default(),
            tolerations: spec.tolerations.unwrap_or_default(),
            node_affinity: affinity
                .node_affinity
                .unwrap_or_default()
                .required_during_scheduling_ignored_during_execution,
            anti_affinity: anti_affinity
                .required_during_scheduling_ignored_during_execution
                .unwrap_or_default(),
            spread,
            requests,
            claims: claims.map(|claim| claim.claim_name).collect(),
            claims_devices: spec.resource_claims.is_some_and(|claims| !claims.is_empty()),
            limits,
            priority_class: spec.priority_class_name,
            has_active_deadline: spec.active_deadline_seconds.is_some(),
        }
    }
}

impl Needs {
    /// Whether the pod tolerates the node's taints, apart from a cordon.
    pub fn tolerates(&self, node: &NodeInfo) -> bool {
        node.taints.iter().all(|taint| {
            taint.effect == "PreferNoSchedule"
                || self.tolerations.iter().any(|toleration| covers(toleration, taint))
        })
    }

    pub fn tolerates_cordon(&self) -> bool {
        let cordon = Taint { key: CORDON.into(), effect: "NoSchedule".into(), ..Taint::default() };
        self.tolerations.iter().any(|toleration| covers(toleration, &cordon))
    }

    /// Whether the node satisfies the pod's node selector and node affinity.
    pub fn selects(&self, node: &NodeInfo) -> bool {
        self.node_selector.iter().all(|(key, value)| node.label(key) == Some(value))
            && self.node_affinity.as_ref().is_none_or(|selector| node.matches(selector))
    }
}

fn covers(toleration: &Toleration, taint: &Taint) -> bool {
    let [effect, key, operator, value, taint_value] =
        [&toleration.effect, &toleration.key, &toleration.operator, &toleration.value, &taint.value]
            .map(|field| field.as_deref().unwrap_or_default());
    (effect.is_empty() || effect == taint.effect)
        && (key.is_empty() || key == taint.key)
        && (operator == "Exists" || value == taint_value)
}
