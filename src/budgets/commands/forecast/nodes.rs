//! Nodes, as far as scheduling looks at them.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, NodeSelector, NodeSelectorRequirement, Taint};
use kube::Client;
use serde_json::value::RawValue;

use super::{needs::CORDON, resources::Amounts};
use crate::{
    budgets::commands::{Warnings, decode},
    runtime::{client::ApiError, discovery::NODES},
};

/// The nodes, by name.
pub type NodeInfos = BTreeMap<String, NodeInfo>;

#[derive(Debug)]
pub struct NodeInfo {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub is_ready: bool,
    pub is_cordoned: bool,
    /// Without that of a cordon.
    pub taints: Vec<Taint>,
    pub allocatable: Amounts,
}

/// An empty `selector` matches every node.
pub async fn list(client: &Client, selector: &str, warnings: &mut Warnings) -> Result<NodeInfos, ApiError> {
    let mut nodes = NodeInfos::new();
    let visit = |object: Box<RawValue>| {
        if let Some(node) = decode::leniently::<Node>(NODES, &object, warnings) {
            let node = NodeInfo::from(node);
            nodes.insert(node.name.clone(), node);
        }
    };
    NODES.preferred().api(client, "").each(selector, visit).await?;
    Ok(nodes)
}

impl From<Node> for NodeInfo {
    fn from(Node { metadata, spec, status }: Node) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let mut conditions = status.conditions.iter().flatten();
        Self {
            name: metadata.name.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            is_ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            is_cordoned: spec.unschedulable.unwrap_or(false),
            taints: spec.taints.into_iter().flatten().filter(|taint| taint.key != CORDON).collect(),
            allocatable: Amounts::parse(status.allocatable.as_ref()),
        }
    }
}

impl NodeInfo {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// Whether the node satisfies a pod's or a volume's node affinity.
    pub fn matches(&self, selector: &NodeSelector) -> bool {
        let field = |key: &str| (key == "metadata.name").then_some(self.name.as_str());
        selector.node_selector_terms.iter().any(|term| {
            term.match_expressions.iter().flatten().all(|rule| holds(rule, self.label(&rule.key)))
                && term.match_fields.iter().flatten().all(|rule| holds(rule, field(&rule.key)))
        })
    }
}

/// Whether a node that has `value` under the rule's key satisfies the rule.
fn holds(rule: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let is_listed = rule.values.iter().flatten().any(|listed| Some(listed.as_str()) == value);
    let order = || {
        let bound: i64 = rule.values.as_ref()?.first()?.parse().ok()?;
        Some(value?.parse::<i64>().ok()?.cmp(&bound))
    };
    match rule.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        // An operator of a later Kubernetes gets the benefit of the doubt.
        _ => true,
    }
}
