//! Where the replacements of drained pods go, and what they leave for the next.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::TopologySpreadConstraint;

use super::{
    inventory::Inventory,
    needs::Needs,
    nodes::{NodeInfo, NodeInfos},
    resources::Amounts,
};
use crate::{
    budgets::index::pod::Pod,
    runtime::{
        meta::Key,
        selector::{Labels, Selector},
    },
};

/// Why nothing takes an evicted pod's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoReplacement {
    NoController,
    NoNode,
    Volume,
    Spread,
    Resources,
}

impl NoReplacement {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoController => "no controller will replace it",
            Self::NoNode => "no node that is left can take its replacement",
            Self::Volume => "no node that is left can reach its volumes",
            Self::Spread => "its spread constraints rule out every node that is left",
            Self::Resources => "no node that is left has the resources for its replacement",
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::NoController => "Make such a pod again by hand once it has gone, or give it a controller",
            Self::NoNode => "Add a node that suits the pod's selector, affinity and tolerations",
            Self::Volume => "Add a node that can reach the volumes, or drain fewer nodes at a time",
            Self::Spread => {
                "Add a node in the drained domain, or set nodeTaintsPolicy: Honor in the constraint"
            }
            Self::Resources => "Add a node first, or pass --assume-room if an autoscaler will",
        }
    }
}

/// A model of kube-scheduler's filters.
pub struct Scheduler<'a> {
    nodes: &'a NodeInfos,
    drained: &'a BTreeSet<String>,
    inventory: &'a Inventory,
    /// What the pods of each node request, as the drain goes on. `None` if resources are not considered.
    loads: Option<BTreeMap<String, Amounts>>,
}

/// The replacement of a pod, which needs a node.
pub struct Replacement<'a> {
    pub namespace: &'a str,
    /// The pod that it replaces.
    pub pod: &'a Pod,
    pub needs: &'a Needs,
    /// The other active pods of its namespace.
    pub neighbours: Vec<&'a Pod>,
}

impl<'a> Scheduler<'a> {
    pub fn new(nodes: &'a NodeInfos, drained: &'a BTreeSet<String>, inventory: &'a Inventory) -> Self {
        Self { nodes, drained, inventory, loads: inventory.loads.clone() }
    }

    /// The least loaded node that passes every filter, or the filter that none passes.
    pub fn find_node(&self, replacement: &Replacement<'_>) -> Result<&'a str, NoReplacement> {
        let needs = replacement.needs;
        let mut nodes = needs.suitable(self.nodes, self.drained, &replacement.neighbours);
        if nodes.is_empty() {
            return Err(NoReplacement::NoNode);
        }
        for claim in &needs.claims {
            if let Some(selector) = self.inventory.volume_nodes.get(&Key::new(replacement.namespace, claim)) {
                nodes.retain(|node| node.matches(selector));
            }
        }
        if nodes.is_empty() {
            return Err(NoReplacement::Volume);
        }
        for constraint in &needs.spread {
            let domains = self.open_domains(constraint, replacement);
            nodes.retain(|node| {
                node.label(&constraint.topology_key).is_some_and(|domain| domains.contains(domain))
            });
        }
        if nodes.is_empty() {
            return Err(NoReplacement::Spread);
        }
        nodes.retain(|node| self.fits(node, &needs.requests));
        let emptiest = nodes.into_iter().min_by_key(|node| self.fullness(node));
        emptiest.map(|node| node.name.as_str()).ok_or(NoReplacement::Resources)
    }

    /// Notes that a pod with these needs has come to a node.
    pub fn add_pod(&mut self, node: &str, needs: &Needs) {
        if let Some(loads) = &mut self.loads {
            loads.entry(node.to_owned()).or_default().add(&needs.requests);
        }
    }

    /// Notes that a pod with these needs has left a node.
    pub fn remove_pod(&mut self, node: &str, needs: &Needs) {
        if let Some(loads) = &mut self.loads {
            loads.entry(node.to_owned()).or_default().subtract(&needs.requests);
        }
    }

    fn fits(&self, node: &NodeInfo, requests: &Amounts) -> bool {
        requests.0.iter().all(|(resource, amount)| {
            *amount == 0 || self.free(node, resource).is_none_or(|free| *amount <= free)
        })
    }

    /// `None` if resources are not considered.
    fn free(&self, node: &NodeInfo, resource: &str) -> Option<i128> {
        let load = self.loads.as_ref()?.get(&node.name).map_or(0, |load| load.of(resource));
        Some(node.allocatable.of(resource).saturating_sub(load))
    }

    /// The sum of the percentages of a node's CPU and memory that are requested.
    fn fullness(&self, node: &NodeInfo) -> i128 {
        let percent = |resource| {
            let free =
                self.free(node, resource)?.saturating_mul(100).checked_div(node.allocatable.of(resource))?;
            Some(100_i128.saturating_sub(free))
        };
        ["cpu", "memory"].into_iter().filter_map(percent).fold(0, i128::saturating_add)
    }

    /// The domains in which one more pod keeps the skew within bounds. By default a cordoned node's
    /// domain counts too, so a drained zone holds all others to the skew above zero.
    fn open_domains(
        &self,
        constraint: &TopologySpreadConstraint,
        replacement: &Replacement<'_>,
    ) -> BTreeSet<&'a str> {
        let Replacement { pod, needs, neighbours, .. } = replacement;
        let domain_of = |node: &'a NodeInfo| {
            let is_eligible = needs.spread.iter().all(|other| node.label(&other.topology_key).is_some())
                && (constraint.node_affinity_policy.as_deref() == Some("Ignore") || needs.selects(node))
                && (constraint.node_taints_policy.as_deref() != Some("Honor")
                    || needs.tolerates(node, self.drained));
            if is_eligible { node.label(&constraint.topology_key) } else { None }
        };
        let selector = constraint.label_selector.as_ref().and_then(|wire| Selector::try_from(wire).ok());
        let is_counted = |other: &Pod| {
            let is_shared =
                |key: &String| pod.labels.label(key).is_none_or(|own| other.labels.label(key) == Some(own));
            selector.as_ref().is_some_and(|selector| selector.matches(&other.labels))
                && constraint.match_label_keys.iter().flatten().all(is_shared)
        };
        let mut pods_by_domain: BTreeMap<&str, i32> =
            self.nodes.values().filter_map(domain_of).map(|domain| (domain, 0)).collect();
        for other in neighbours.iter().filter(|other| is_counted(other)) {
            if let Some(domain) = self.nodes.get(&*other.node).and_then(domain_of) {
                *pods_by_domain.entry(domain).or_default() += 1;
            }
        }
        // With fewer domains than `minDomains`, the scheduler counts the missing ones as empty.
        let has_enough = usize::try_from(constraint.min_domains.unwrap_or(1))
            .is_ok_and(|least| pods_by_domain.len() >= least);
        let fewest = if has_enough { pods_by_domain.values().copied().min().unwrap_or(0) } else { 0 };
        pods_by_domain.retain(|_, pods| *pods + i32::from(is_counted(pod)) - fewest <= constraint.max_skew);
        pods_by_domain.into_keys().collect()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Node, PodSpec};
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Places up to four pods with `spec`, one after another, while `a` is drained and a like pod runs on `b`.
    fn landings(spec: Value) -> (String, Option<NoReplacement>) {
        let node = |(name, cpu): (&str, &str)| {
            let ready = json!([{"type": "Ready", "status": "True"}]);
            let status = json!({"conditions": ready, "allocatable": {"cpu": cpu, "pods": "9"}});
            let node = json!({"metadata": {"name": name, "labels": {"zone": name}}, "status": status});
            (name.to_owned(), from_value::<Node>(node).unwrap().into())
        };
        let (nodes, drained) =
            (NodeInfos::from([("a", "8"), ("b", "2"), ("c", "1")].map(node)), ["a".into()].into());
        let needs = Needs::from(from_value::<PodSpec>(spec).unwrap());
        let inventory = Inventory { loads: Some(BTreeMap::new()), ..Inventory::default() };
        let mut scheduler = Scheduler::new(&nodes, &drained, &inventory);
        let on = |node: &str| -> Pod {
            from_value(json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": node}})).unwrap()
        };
        let (pod, mut placed, mut names) = (on("a"), vec![on("b")], String::new());
        for _ in 0..4 {
            let replacement = Replacement {
                namespace: "shop",
                pod: &pod,
                needs: &needs,
                neighbours: placed.iter().collect(),
            };
            match scheduler.find_node(&replacement) {
                Ok(node) => {
                    scheduler.add_pod(node, &needs);
                    placed.push(on(node));
                    names += node;
                }
                Err(why) => return (names, Some(why)),
            }
        }
        (names, None)
    }

    #[test]
    fn replacements_use_up_what_is_free() {
        let asking = |requests| landings(json!({"containers": [{"resources": {"requests": requests}}]}));
        assert_eq!(asking(json!({"cpu": "1"})), ("bcb".into(), Some(NoReplacement::Resources)));
        assert_eq!(asking(json!({"example.com/gpu": "1"})), (String::new(), Some(NoReplacement::Resources)));
        assert_eq!(asking(json!({"example.com/gpu": "0"})).1, None);
    }

    #[test]
    fn a_drained_domain_limits_the_others_unless_taints_are_honoured() {
        let spread = |changes: Value| {
            let mut constraint = json!({
                "maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": {"matchLabels": {"app": "web"}},
            });
            json_patch::merge(&mut constraint, &changes);
            landings(json!({"topologySpreadConstraints": [constraint]}))
        };
        assert_eq!(spread(json!({})), ("c".into(), Some(NoReplacement::Spread)));
        assert_eq!(spread(json!({"maxSkew": 2})), ("bcc".into(), Some(NoReplacement::Spread)));
        assert_eq!(spread(json!({"nodeTaintsPolicy": "Honor"})), ("cbcb".into(), None));
        assert_eq!(
            spread(json!({"nodeTaintsPolicy": "Honor", "minDomains": 3})),
            ("c".into(), Some(NoReplacement::Spread))
        );
        assert_eq!(spread(json!({"whenUnsatisfiable": "ScheduleAnyway"})).1, None);
        assert_eq!(spread(json!({"topologyKey": "rack"})), (String::new(), Some(NoReplacement::Spread)));
    }
}
