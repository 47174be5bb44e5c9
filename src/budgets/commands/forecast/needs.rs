//! What a pod asks of a node, and which nodes suit it as far as labels and taints tell.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{
    NodeSelector, PodAffinityTerm, PodSpec, Taint, Toleration, TopologySpreadConstraint,
};

use super::{
    nodes::{NodeInfo, NodeInfos},
    resources::Amounts,
};
use crate::{budgets::index::pod::Pod, runtime::selector::Selector};

/// The rules that the scheduler must keep. What a pod only prefers is left out.
#[derive(Debug, Default)]
pub struct Needs {
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Toleration>,
    node_affinity: Option<NodeSelector>,
    anti_affinity: Vec<PodAffinityTerm>,
    pub spread: Vec<TopologySpreadConstraint>,
    pub requests: Amounts,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
}

impl From<PodSpec> for Needs {
    fn from(spec: PodSpec) -> Self {
        let requests = Amounts::requested_by(&spec);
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
        }
    }
}

impl Needs {
    /// The Ready nodes that the pod's selector, affinities and tolerations allow. `neighbours` are the other
    /// active pods of its namespace.
    pub fn suitable<'a>(
        &self,
        nodes: &'a NodeInfos,
        drained: &BTreeSet<String>,
        neighbours: &[&Pod],
    ) -> Vec<&'a NodeInfo> {
        let shunned = self.shunned_domains(nodes, neighbours);
        let suits = |node: &&NodeInfo| {
            node.is_ready
                && self.tolerates(node, drained)
                && self.selects(node)
                && !node.labels.iter().any(|label| shunned.contains(&label))
        };
        nodes.values().filter(suits).collect()
    }

    /// The node labels, as key and value, of the domains that the pod's anti-affinity keeps it out of.
    fn shunned_domains<'a>(
        &self,
        nodes: &'a NodeInfos,
        neighbours: &[&Pod],
    ) -> BTreeSet<(&'a String, &'a String)> {
        let mut domains = BTreeSet::new();
        for term in &self.anti_affinity {
            // Only the pods of its own namespace are known here.
            if term.namespaces.iter().flatten().next().is_some() || term.namespace_selector.is_some() {
                continue;
            }
            let Some(Ok(selector)) = term.label_selector.as_ref().map(Selector::try_from) else { continue };
            for rival in neighbours.iter().filter(|pod| selector.matches(&pod.labels)) {
                let node = nodes.get(&*rival.node);
                if let Some(domain) = node.and_then(|node| node.labels.get_key_value(&term.topology_key)) {
                    domains.insert(domain);
                }
            }
        }
        domains
    }

    /// Whether the pod tolerates the node's taints. The nodes that are `drained` count as cordoned.
    pub fn tolerates(&self, node: &NodeInfo, drained: &BTreeSet<String>) -> bool {
        let is_tolerated = |taint: &Taint| {
            taint.effect == "PreferNoSchedule"
                || self.tolerations.iter().any(|toleration| covers(toleration, taint))
        };
        let is_cordoned = node.is_cordoned || drained.contains(&node.name);
        node.taints.iter().all(is_tolerated) && (!is_cordoned || is_tolerated(&cordon()))
    }

    /// Whether the node satisfies the pod's node selector and node affinity.
    pub fn selects(&self, node: &NodeInfo) -> bool {
        self.node_selector.iter().all(|(key, value)| node.label(key) == Some(value))
            && self.node_affinity.as_ref().is_none_or(|selector| node.matches(selector))
    }
}

/// The taint that stands for a cordon.
fn cordon() -> Taint {
    Taint { key: "node.kubernetes.io/unschedulable".into(), effect: "NoSchedule".into(), ..Taint::default() }
}

fn covers(toleration: &Toleration, taint: &Taint) -> bool {
    let [effect, key, operator, value, taint_value] =
        [&toleration.effect, &toleration.key, &toleration.operator, &toleration.value, &taint.value]
            .map(|field| field.as_deref().unwrap_or_default());
    (effect.is_empty() || effect == taint.effect)
        && (key.is_empty() || key == taint.key)
        && (operator == "Exists" || value == taint_value)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Where a pod with `spec` lands, while a pod labelled `app=web` runs on `d`.
    fn landing(spec: Value) -> Option<String> {
        let node = |name: &str, zone: &str, ready: &str, spec: Value| {
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            let metadata = json!({"name": name, "labels": {"zone": zone, "letters": zone.len().to_string()}});
            let node: Node =
                from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap();
            (name.to_owned(), node.into())
        };
        let nodes = NodeInfos::from([
            node("a", "west", "Unknown", json!({})),
            node("b", "west", "True", json!({"unschedulable": true})),
            node(
                "c",
                "west",
                "True",
                json!({"taints": [{"key": "gpu", "value": "1", "effect": "NoSchedule"}]}),
            ),
            node("d", "east", "True", json!({"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]})),
            node("e", "east", "True", json!({})),
            node("f", "north", "True", json!({})),
        ]);
        let rival: Pod =
            from_value(json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": "d"}})).unwrap();
        let needs = Needs::from(from_value::<PodSpec>(spec).unwrap());
        needs.suitable(&nodes, &BTreeSet::new(), &[&rival]).first().map(|node| node.name.clone())
    }

    fn required(kind: &str, terms: Value) -> Value {
        json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}})
    }

    #[test]
    fn a_replacement_lands_only_where_its_spec_lets_it() {
        let on_nodes = |term| required("nodeAffinity", json!({"nodeSelectorTerms": [term]}));
        let apart_from = |app| {
            let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "zone"});
            required("podAntiAffinity", json!([term]))
        };
        let term = |key, operator, value| json!([{"key": key, "operator": operator, "values": [value]}]);
        for (spec, expected) in [
            (json!({}), Some("d")),
            (json!({"nodeSelector": {"zone": "west"}}), None),
            (json!({"tolerations": [{"key": "gpu", "value": "1"}]}), Some("c")),
            (json!({"tolerations": [{"key": "gpu", "value": "2"}]}), Some("d")),
            (json!({"tolerations": [{"operator": "Exists"}]}), Some("b")),
            (on_nodes(json!({"matchExpressions": term("zone", "NotIn", "east")})), Some("f")),
            (on_nodes(json!({"matchFields": term("metadata.name", "In", "b")})), None),
            (on_nodes(json!({"matchExpressions": term("letters", "Gt", "4")})), Some("f")),
            (on_nodes(json!({"matchExpressions": term("letters", "Lt", "4")})), None),
            (apart_from("web"), Some("f")),
            (apart_from("db"), Some("d")),
        ] {
            assert_eq!(landing(spec.clone()).as_deref(), expected, "{spec}");
        }
    }
}
