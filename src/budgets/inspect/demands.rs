//! What pods ask of a node beyond its labels: resources, volumes and spread. Only a drain's forecast
//! needs these, so it reads them apart from the index.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaimVolumeSource, TopologySpreadConstraint};
use kube::Client;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    budgets::index::pod::scheduling::NodeTerms,
    runtime::{
        discovery::{Kind, PODS},
        meta::{Key, Meta},
        quantity::Quantity,
    },
};

const CLAIMS: Kind = Kind { kind: "PersistentVolumeClaim", plural: "persistentvolumeclaims", ..PODS };
const VOLUMES: Kind = Kind { kind: "PersistentVolume", plural: "persistentvolumes", ..PODS };

/// Thousandths of each resource.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Amounts(pub BTreeMap<String, i128>);

impl From<BTreeMap<String, String>> for Amounts {
    fn from(written: BTreeMap<String, String>) -> Self {
        let read = |(name, amount): (_, String)| Some((name, amount.parse::<Quantity>().ok()?.thousandths()));
        Self(written.into_iter().filter_map(read).collect())
    }
}

impl Amounts {
    pub fn of(&self, resource: &str) -> i128 {
        self.0.get(resource).copied().unwrap_or(0)
    }

    /// Combines each amount of `other` with this one's, which is zero if it has none.
    pub fn merge(&mut self, other: &Self, combine: fn(i128, i128) -> i128) {
        for (resource, amount) in &other.0 {
            self.0.insert(resource.clone(), combine(self.of(resource), *amount));
        }
    }
}

#[derive(Debug, Default)]
pub struct Demands {
    pub requests: Amounts,
    /// Those that the scheduler must keep.
    pub spread: Vec<TopologySpreadConstraint>,
    /// Where each of its bound volumes can be reached from.
    pub volumes: Vec<NodeTerms>,
    claims: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Census {
    /// Of the pods on the nodes in question.
    pub demands: BTreeMap<Key, Demands>,
    /// What the pods of each node request. `None` if the user may not see them all.
    pub loads: Option<BTreeMap<String, Amounts>>,
    /// Some of those pods have volumes that the user may not read.
    pub lacks_volumes: bool,
}

#[derive(Deserialize)]
struct Object<Spec> {
    metadata: Meta,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: Amounts,
    volumes: Vec<Volume>,
    topology_spread_constraints: Vec<TopologySpreadConstraint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Amounts,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    volume_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    node_affinity: VolumeAffinity,
}

#[derive(Default, Deserialize)]
struct VolumeAffinity {
    required: Option<NodeTerms>,
}

impl From<PodSpec> for Demands {
    fn from(spec: PodSpec) -> Self {
        // An init container runs alone, but for the sidecars that have started before it.
        let (mut requests, mut peak) = (Amounts::default(), Amounts::default());
        for init in &spec.init_containers {
            let mut during = requests.clone();
            during.merge(&init.resources.requests, i128::saturating_add);
            peak.merge(&during, i128::max);
            if init.restart_policy == "Always" {
                requests = during;
            }
        }
        spec.containers
            .iter()
            .for_each(|each| requests.merge(&each.resources.requests, i128::saturating_add));
        requests.merge(&peak, i128::max);
        requests.merge(&spec.resources.requests, |_, for_the_pod| for_the_pod);
        requests.merge(&spec.overhead, i128::saturating_add);
        requests.0.insert("pods".into(), 1000);

        let mut spread = spec.topology_spread_constraints;
        spread.retain(|constraint| constraint.when_unsatisfiable == "DoNotSchedule");
        let claims =
            spec.volumes.into_iter().filter_map(|volume| Some(volume.persistent_volume_claim?.claim_name));
        Self { requests, spread, volumes: Vec::new(), claims: claims.collect() }
    }
}

impl Census {
    /// An empty `namespace` means all.
    pub async fn read(client: &Client, namespace: &str, nodes: &BTreeSet<String>) -> Result<Self> {
        let (mut census, mut loads) = (Self::default(), BTreeMap::<String, Amounts>::new());
        let mut note = |Object { metadata, spec, status }: Object<PodSpec>| {
            let (node, demands) = (spec.node_name.clone(), Demands::from(spec));
            if !matches!(&*status.phase, "Succeeded" | "Failed") {
                loads.entry(node.clone()).or_default().merge(&demands.requests, i128::saturating_add);
            }
            if nodes.contains(&node) && ["", &metadata.namespace].contains(&namespace) {
                census.demands.insert(Key::new(metadata.namespace, metadata.name), demands);
            }
        };
        let sees_all = list(client, PODS, "", &mut note).await?;
        if !sees_all {
            list(client, PODS, namespace, &mut note).await?;
        }
        census.loads = sees_all.then_some(loads);
        if census.demands.values().any(|demands| !demands.claims.is_empty()) {
            census.read_volumes(client, namespace).await?;
        }
        Ok(census)
    }

    async fn read_volumes(&mut self, client: &Client, namespace: &str) -> Result<()> {
        let (mut bound, mut reach) = (BTreeMap::new(), BTreeMap::new());
        let claim = |Object { metadata, spec, .. }: Object<ClaimSpec>| {
            bound.insert(Key::new(metadata.namespace, metadata.name), spec.volume_name);
        };
        let volume = |Object { metadata, spec, .. }: Object<VolumeSpec>| {
            reach.extend(spec.node_affinity.required.map(|terms| (metadata.name, terms)));
        };
        self.lacks_volumes =
            !(list(client, CLAIMS, namespace, claim).await? && list(client, VOLUMES, "", volume).await?);
        for (pod, demands) in &mut self.demands {
            let volumes =
                demands.claims.iter().filter_map(|claim| bound.get(&Key::new(&pod.namespace, claim)));
            demands.volumes = volumes.filter_map(|volume| reach.get(volume).cloned()).collect();
        }
        Ok(())
    }
}

/// Returns false if the user may not.
async fn list<T: DeserializeOwned>(
    client: &Client,
    kind: Kind,
    namespace: &str,
    visit: impl FnMut(T),
) -> Result<bool> {
    match kind.preferred().api(client, namespace).each("", visit).await {
        Ok(()) => Ok(true),
        Err(error) if error.is_forbidden() => Ok(false),
        Err(error) => Err(error.advice(&kind.listing(namespace))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_pod_requests_the_most_that_runs_at_once() {
        let cpu = |spec: Value| Demands::from(from_value::<PodSpec>(spec).unwrap()).requests.of("cpu");
        let asks = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
        let sidecar = json!({"resources": {"requests": {"cpu": "1"}}, "restartPolicy": "Always"});
        assert_eq!(cpu(json!({"containers": [asks("250m"), asks("1.5"), {}]})), 1750);
        assert_eq!(cpu(json!({"containers": [asks("1")], "initContainers": [asks("3"), sidecar]})), 3000);
        assert_eq!(cpu(json!({"containers": [asks("1")], "initContainers": [sidecar, asks("3")]})), 4000);
        assert_eq!(cpu(json!({"containers": [asks("4")], "initContainers": [sidecar, asks("3")]})), 5000);
        let whole = json!({"containers": [asks("1")], "resources": asks("2")["resources"], "overhead": {"cpu": "10m"}});
        assert_eq!(cpu(whole), 2010);
    }
}
