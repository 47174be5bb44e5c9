//! Where the replacements of drained pods go, and what they leave for the next.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::TopologySpreadConstraint;

use super::{
    demands::{Amounts, Census, Demands},
    hosts::{Host, Hosts},
};
use crate::{
    budgets::index::pod::{Pod, scheduling::Needs},
    runtime::{
        meta::Key,
        selector::{Labels, Selector},
    },
};

/// Why nothing takes an evicted pod's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    NoController,
    NoNode,
    Volume,
    Spread,
    Resources,
}

impl Loss {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoController => "no controller will replace it",
            Self::NoNode => "no node that is left can take its replacement",
            Self::Volume => "no node that is left can reach its volumes",
            Self::Spread => "its spread constraints rule out every node that is left",
            Self::Resources => "no node that is left has the resources for its replacement",
        }
    }

    pub fn remedy(self) -> &'static str {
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

pub struct Room<'a> {
    hosts: &'a Hosts,
    drained: &'a BTreeSet<String>,
    census: &'a Census,
    /// `None` if resources are not considered.
    loads: Option<BTreeMap<String, Amounts>>,
}

/// A pod that looks for a node.
pub struct Seeker<'a> {
    pub key: Key,
    pub pod: &'a Pod,
    pub needs: Needs<'a>,
    /// The other active pods of its namespace.
    pub neighbours: Vec<&'a Pod>,
}

impl<'a> Room<'a> {
    pub fn new(hosts: &'a Hosts, drained: &'a BTreeSet<String>, census: &'a Census) -> Self {
        Self { hosts, drained, census, loads: census.loads.clone() }
    }

    /// The least loaded node that passes the scheduler's filters, or the filter that none passes.
    pub fn find(&self, seeker: &Seeker<'_>) -> Result<&'a str, Loss> {
        let none = Demands::default();
        let Demands { requests, spread, volumes, .. } = self.census.demands.get(&seeker.key).unwrap_or(&none);
        let mut hosts = seeker.needs.suitable(self.hosts, self.drained, &seeker.neighbours);
        let mut keep = |loss, passes: &dyn Fn(&Host) -> bool| {
            hosts.retain(|host| passes(host));
            if hosts.is_empty() { Err(loss) } else { Ok(()) }
        };
        keep(Loss::NoNode, &|_| true)?;
        keep(Loss::Volume, &|host| volumes.iter().all(|terms| terms.matches(host)))?;
        for constraint in spread {
            let domains = self.open_domains(constraint, spread, seeker);
            keep(Loss::Spread, &|host| {
                host.label(&constraint.topology_key).is_some_and(|d| domains.contains(d))
            })?;
        }
        keep(Loss::Resources, &|host| {
            let fits = |(resource, amount): (&String, &i128)| {
                *amount == 0 || self.free(host, resource).is_none_or(|free| *amount <= free)
            };
            requests.0.iter().all(fits)
        })?;
        let least = hosts.into_iter().min_by_key(|host| self.fullness(host));
        least.map(|host| &*host.metadata.name).ok_or(Loss::NoNode)
    }

    /// Takes a pod's requests off a node, or adds them.
    pub fn change_load(&mut self, pod: &Key, node: &str, change: fn(i128, i128) -> i128) {
        if let Some((loads, demands)) = self.loads.as_mut().zip(self.census.demands.get(pod)) {
            loads.entry(node.to_owned()).or_default().merge(&demands.requests, change);
        }
    }

    fn free(&self, host: &Host, resource: &str) -> Option<i128> {
        let load = self.loads.as_ref()?.get(&host.metadata.name).map_or(0, |load| load.of(resource));
        Some(host.allocatable(resource).saturating_sub(load))
    }

    /// The sum of the percentages of its CPU and its memory that are requested.
    fn fullness(&self, host: &Host) -> i128 {
        let percent = |resource| {
            let free =
                self.free(host, resource)?.saturating_mul(100).checked_div(host.allocatable(resource))?;
            Some(100_i128.saturating_sub(free))
        };
        ["cpu", "memory"].into_iter().filter_map(percent).fold(0, i128::saturating_add)
    }

    /// The domains in which one more pod keeps the skew within bounds. By default a cordoned node's
    /// domain counts too, so a drained zone holds all others to the skew above zero.
    fn open_domains(
        &self,
        constraint: &TopologySpreadConstraint,
        all: &[TopologySpreadConstraint],
        Seeker { pod, needs, neighbours, .. }: &Seeker<'_>,
    ) -> BTreeSet<&'a str> {
        let domain_of = |host: &'a Host| {
            let counts = all.iter().all(|other| host.label(&other.topology_key).is_some())
                && (constraint.node_affinity_policy.as_deref() == Some("Ignore") || needs.selects(host))
                && (constraint.node_taints_policy.as_deref() != Some("Honor")
                    || needs.tolerates(host, self.drained));
            host.label(&constraint.topology_key).filter(|_| counts)
        };
        let selector = constraint.label_selector.as_ref().and_then(|wire| Selector::try_from(wire).ok());
        let is_counted = |other: &Pod| {
            let is_shared =
                |key: &String| pod.labels.label(key).is_none_or(|own| other.labels.label(key) == Some(own));
            selector.as_ref().is_some_and(|selector| selector.matches(&other.labels))
                && constraint.match_label_keys.iter().flatten().all(is_shared)
        };
        let mut pods: BTreeMap<&str, i32> =
            self.hosts.values().filter_map(domain_of).map(|d| (d, 0)).collect();
        for other in neighbours.iter().filter(|other| is_counted(other)) {
            if let Some(domain) = self.hosts.get(&*other.node).and_then(domain_of) {
                *pods.entry(domain).or_default() += 1;
            }
        }
        let has_enough =
            usize::try_from(constraint.min_domains.unwrap_or(1)).is_ok_and(|least| pods.len() >= least);
        let least = pods.values().copied().min().filter(|_| has_enough).unwrap_or(0);
        pods.retain(|_, count| *count + i32::from(is_counted(pod)) - least <= constraint.max_skew);
        pods.into_keys().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::budgets::{index::pod::PodObject, inspect::demands::PodSpec};

    /// Places up to four pods with `spec`, one after another, while `a` is drained and a like pod runs on `b`.
    fn landings(spec: Value) -> (String, Option<Loss>) {
        let host = |(name, cpu): (&str, &str)| {
            let ready = json!([{"type": "Ready", "status": "True"}]);
            let status = json!({"conditions": ready, "allocatable": {"cpu": cpu, "pods": "9"}});
            let host = json!({"metadata": {"name": name, "labels": {"zone": name}}, "status": status});
            (name.to_owned(), from_value(host).unwrap())
        };
        let (hosts, drained) =
            (Hosts::from([("a", "8"), ("b", "2"), ("c", "1")].map(host)), ["a".into()].into());
        let object: PodObject =
            from_value(json!({"metadata": {"labels": {"app": "web"}}, "spec": spec})).unwrap();
        let demands = [(Key::default(), from_value::<PodSpec>(spec).unwrap().into())].into();
        let census = Census { demands, loads: Some(BTreeMap::new()), lacks_volumes: false };
        let (mut room, pod) = (Room::new(&hosts, &drained, &census), object.reduce());
        let on = |node: &str| {
            let mut placed = pod.clone();
            placed.node = node.into();
            placed
        };
        let (mut placed, mut nodes) = (vec![on("b")], String::new());
        for _ in 0..4 {
            let seeker = Seeker {
                key: Key::default(),
                pod: &pod,
                needs: object.needs(),
                neighbours: placed.iter().collect(),
            };
            match room.find(&seeker) {
                Ok(node) => {
                    room.change_load(&Key::default(), node, i128::saturating_add);
                    placed.push(on(node));
                    nodes += node;
                }
                Err(loss) => return (nodes, Some(loss)),
            }
        }
        (nodes, None)
    }

    #[test]
    fn replacements_use_up_what_is_free() {
        let asking = |requests| landings(json!({"containers": [{"resources": {"requests": requests}}]}));
        assert_eq!(asking(json!({"cpu": "1"})), ("bcb".into(), Some(Loss::Resources)));
        assert_eq!(asking(json!({"example.com/gpu": "1"})), (String::new(), Some(Loss::Resources)));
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
        assert_eq!(spread(json!({})), ("c".into(), Some(Loss::Spread)));
        assert_eq!(spread(json!({"maxSkew": 2})), ("bcc".into(), Some(Loss::Spread)));
        assert_eq!(spread(json!({"nodeTaintsPolicy": "Honor"})), ("cbcb".into(), None));
        assert_eq!(
            spread(json!({"nodeTaintsPolicy": "Honor", "minDomains": 3})),
            ("c".into(), Some(Loss::Spread))
        );
        assert_eq!(spread(json!({"whenUnsatisfiable": "ScheduleAnyway"})).1, None);
        assert_eq!(spread(json!({"topologyKey": "rack"})), (String::new(), Some(Loss::Spread)));
    }
}
