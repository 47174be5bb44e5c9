//! Nodes, and which of them suit a pod as far as labels and taints tell.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde::Deserialize;

use super::demands::Amounts;
use crate::{
    budgets::index::{
        pod::{
            Pod,
            scheduling::{Needs, NodeTerm, NodeTerms, Taint},
        },
        workload::Condition,
    },
    runtime::{meta::Meta, selector::Selector},
};

/// The nodes, by name.
pub type Hosts = BTreeMap<String, Host>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Host {
    pub metadata: Meta,
    spec: HostSpec,
    status: HostStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct HostSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct HostStatus {
    conditions: Vec<Condition>,
    allocatable: Amounts,
}

impl Host {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|c| c.r#type == "Ready" && c.status == "True")
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }

    pub fn allocatable(&self, resource: &str) -> i128 {
        self.status.allocatable.of(resource)
    }
}

impl Needs<'_> {
    /// `neighbours` are the active pods of the same namespace.
    pub fn suitable<'a>(
        &self,
        hosts: &'a Hosts,
        drained: &BTreeSet<String>,
        neighbours: &[&Pod],
    ) -> Vec<&'a Host> {
        let mut taken = BTreeSet::new();
        let terms = self.affinity.pod_anti_affinity.required.iter().flatten();
        for term in terms.filter(|term| term.namespaces.is_empty() && term.namespace_selector.is_none()) {
            let Some(Ok(selector)) = term.label_selector.as_ref().map(Selector::try_from) else { continue };
            let rivals = neighbours.iter().filter(|pod| selector.matches(&pod.labels));
            let homes = rivals.filter_map(|pod| hosts.get(&*pod.node));
            taken.extend(homes.filter_map(|host| host.metadata.labels.get_key_value(&term.topology_key)));
        }
        let is_free = |host: &&Host| !host.metadata.labels.iter().any(|label| taken.contains(&label));
        let accepts = |host: &&Host| host.is_ready() && self.tolerates(host, drained) && self.selects(host);
        hosts.values().filter(is_free).filter(accepts).collect()
    }

    /// The nodes that are `drained` count as cordoned.
    pub fn tolerates(&self, host: &Host, drained: &BTreeSet<String>) -> bool {
        let cordon = (host.spec.unschedulable || drained.contains(&host.metadata.name)).then(|| Taint {
            key: "node.kubernetes.io/unschedulable".into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        });
        let is_tolerated = |taint: &Taint| {
            taint.effect == "PreferNoSchedule" || self.tolerations.iter().any(|own| own.tolerates(taint))
        };
        host.spec.taints.iter().chain(&cordon).all(is_tolerated)
    }

    pub fn selects(&self, host: &Host) -> bool {
        self.node_selector.iter().all(|(key, value)| host.label(key) == Some(value))
            && self.affinity.node_affinity.required.as_ref().is_none_or(|terms| terms.matches(host))
    }
}

impl NodeTerms {
    pub fn matches(&self, host: &Host) -> bool {
        self.node_selector_terms.iter().any(|term| term.matches(host))
    }
}

impl Taint {
    fn tolerates(&self, taint: &Self) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

impl NodeTerm {
    fn matches(&self, host: &Host) -> bool {
        // `Gt` and `Lt` are not label selector operators, and get the benefit of the doubt.
        let holds = |term: &LabelSelectorRequirement, labels: &BTreeMap<String, String>| {
            let wire = LabelSelector { match_expressions: Some(vec![term.clone()]), match_labels: None };
            Selector::try_from(&wire).ok().is_none_or(|selector| selector.matches(labels))
        };
        let fields = [("metadata.name".to_owned(), host.metadata.name.clone())].into();
        self.match_expressions.iter().all(|term| holds(term, &host.metadata.labels))
            && self.match_fields.iter().all(|term| holds(term, &fields))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::budgets::index::pod::PodObject;

    /// Where a pod with `spec` lands, while a pod labelled `app=web` runs on `d`.
    fn landing(spec: Value) -> Option<String> {
        let host = |name: &str, zone: &str, ready: &str, spec: Value| {
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            let metadata = json!({"name": name, "labels": {"zone": zone}});
            (
                name.to_owned(),
                from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap(),
            )
        };
        let hosts = Hosts::from([
            host("a", "west", "Unknown", json!({})),
            host("b", "west", "True", json!({"unschedulable": true})),
            host(
                "c",
                "west",
                "True",
                json!({"taints": [{"key": "gpu", "value": "1", "effect": "NoSchedule"}]}),
            ),
            host("d", "east", "True", json!({"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]})),
            host("e", "east", "True", json!({})),
            host("f", "north", "True", json!({})),
        ]);
        let rival = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": "d"}});
        let rival = from_value::<PodObject>(rival).unwrap().reduce();
        from_value::<PodObject>(json!({"spec": spec}))
            .unwrap()
            .needs()
            .suitable(&hosts, &BTreeSet::new(), &[&rival])
            .first()
            .map(|host| host.metadata.name.clone())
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
            (apart_from("web"), Some("f")),
            (apart_from("db"), Some("d")),
        ] {
            assert_eq!(landing(spec.clone()).as_deref(), expected, "{spec}");
        }
    }
}
