//! Cluster API's objects, reduced to what the rules need and the same in `v1beta1` and `v1beta2`.

mod conditions;

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::ObjectReference, apimachinery::pkg::util::intstr::IntOrString, jiff::Timestamp,
};
use serde::{Deserialize, Serialize};

use self::conditions::Conditions;
pub use self::conditions::{MachineHealth, Trouble};
use super::record::Record;
use crate::runtime::{
    discovery::{Kind, Resource},
    meta::{Key, Meta, group_of},
};

const VERSIONS: &[&str] = &["v1beta2", "v1beta1"];
const CORE: &str = "cluster.x-k8s.io";

pub const CLUSTERS: Kind = Kind { group: CORE, versions: VERSIONS, kind: "Cluster", plural: "clusters" };
pub const MACHINES: Kind = Kind { group: CORE, versions: VERSIONS, kind: "Machine", plural: "machines" };
pub const CONTROL_PLANES: Kind = Kind {
    group: "controlplane.cluster.x-k8s.io",
    versions: VERSIONS,
    kind: "KubeadmControlPlane",
    plural: "kubeadmcontrolplanes",
};

pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";
const PAUSED: &str = "cluster.x-k8s.io/paused";
const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";

/// `off` on a Cluster or a KCP keeps levee away from it.
pub const POLICY: &str = "levee.dev/rollout-policy";
/// A new value on a KCP asks for one rollout.
pub const REQUEST: &str = "levee.dev/rollout-request";
/// The [`Record`] of a KCP's last rollout.
pub const STATE: &str = "levee.dev/rollout-state";

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub enum Version {
    #[serde(rename = "controlplane.cluster.x-k8s.io/v1beta1")]
    V1beta1,
    #[serde(rename = "controlplane.cluster.x-k8s.io/v1beta2")]
    V1beta2,
}

impl Version {
    pub fn named(name: &str) -> Option<Self> {
        [Self::V1beta1, Self::V1beta2].into_iter().find(|version| version.resource().version == name)
    }

    pub fn resource(self) -> Resource {
        let version = match self {
            Self::V1beta1 => "v1beta1",
            Self::V1beta2 => "v1beta2",
        };
        Resource { kind: CONTROL_PLANES, version }
    }
}

pub fn is_opted_out(annotations: &BTreeMap<String, String>) -> bool {
    annotations.get(POLICY).is_some_and(|policy| policy == "off")
}

fn is_off_limits(meta: &Meta) -> bool {
    meta.is_terminating() || is_opted_out(&meta.annotations) || meta.annotation(PAUSED).is_some()
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(from = "StoredCluster")]
pub struct Cluster {
    pub name: String,
    pub created: Option<Timestamp>,
    /// The name of its KCP, if its control plane is one.
    pub control_plane: Option<String>,
    /// Being deleted, paused or opted out.
    pub off_limits: bool,
    /// Whether the status describes the current spec.
    pub observed: bool,
    pub topology_version: Option<String>,
    /// Each listed failure domain, and whether it takes control planes.
    pub domains: BTreeMap<String, bool>,
}

impl Cluster {
    /// The domains that take control planes, sorted.
    pub fn eligible(&self) -> Vec<String> {
        self.domains.iter().filter(|(_, eligible)| **eligible).map(|(name, _)| name.clone()).collect()
    }
}

#[derive(Deserialize)]
struct StoredCluster {
    metadata: Meta,
    #[serde(default)]
    spec: ClusterSpec,
    #[serde(default)]
    status: ClusterStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterSpec {
    paused: bool,
    control_plane_ref: Reference,
    topology: Topology,
}

/// `v1beta2` has `apiGroup`; `v1beta1` has `apiVersion` and `namespace`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_group: Option<String>,
    api_version: String,
    kind: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
struct Topology {
    version: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterStatus {
    observed_generation: i64,
    failure_domains: Option<Domains>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "status.failureDomains is neither a list nor a map of failure domains")]
enum Domains {
    List(Vec<Domain>),
    Map(BTreeMap<String, Domain>),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Domain {
    name: String,
    control_plane: bool,
}

impl From<StoredCluster> for Cluster {
    fn from(StoredCluster { metadata, spec, status }: StoredCluster) -> Self {
        let to = spec.control_plane_ref;
        let is_kcp = to.api_group.as_deref().unwrap_or(group_of(&to.api_version)) == CONTROL_PLANES.group
            && to.kind == CONTROL_PLANES.kind
            && (to.namespace.is_empty() || to.namespace == metadata.namespace);
        let domains = match status.failure_domains {
            Some(Domains::List(list)) => list.into_iter().map(|d| (d.name, d.control_plane)).collect(),
            Some(Domains::Map(map)) => map.into_iter().map(|(name, d)| (name, d.control_plane)).collect(),
            None => BTreeMap::new(),
        };
        Self {
            control_plane: is_kcp.then_some(to.name),
            off_limits: spec.paused || is_off_limits(&metadata),
            observed: status.observed_generation >= metadata.generation,
            topology_version: spec.topology.version.filter(|version| !version.is_empty()),
            domains,
            created: metadata.creation_timestamp,
            name: metadata.name,
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(from = "StoredControlPlane")]
pub struct ControlPlane {
    pub api: Version,
    pub key: Key,
    pub uid: String,
    pub resource_version: String,
    /// Being deleted, paused or opted out.
    pub off_limits: bool,
    /// Opted out, and not being deleted.
    pub opted_out: bool,
    /// Whether the status describes the current spec.
    pub observed: bool,
    pub kubernetes_version: String,
    pub replicas: u32,
    /// The number of ready Machines according to the status.
    pub ready: u32,
    pub trouble: Trouble,
    /// Whether a rollout adds a Machine before it removes one.
    pub surges: bool,
    /// Whether the status reports Machines that Cluster API is going to replace.
    pub outdated: bool,
    /// Cluster API replaces the Machines that were created before this time, once it has passed.
    pub timestamp: Option<Timestamp>,
    pub record: Option<Record>,
}

impl ControlPlane {
    pub fn open_record(&self) -> Option<&Record> {
        self.record.as_ref().filter(|record| record.is_open())
    }

    pub fn reference(&self) -> ObjectReference {
        self.api.resource().reference(&self.key.namespace, &self.key.name, &self.uid)
    }

    /// A merge patch that stores `record`, and with an open one its timestamp. It applies only to
    /// this very version of the KCP.
    pub fn patch(&self, record: &Record) -> impl Serialize + use<> {
        let annotations = BTreeMap::from([(STATE, record.to_string())]);
        let spec = record.is_open().then_some(match self.api {
            Version::V1beta1 => SpecPatch::RolloutAfter(record.timestamp()),
            Version::V1beta2 => SpecPatch::Rollout { after: record.timestamp() },
        });
        Patch { metadata: MetaPatch { resource_version: self.resource_version.clone(), annotations }, spec }
    }
}

#[derive(Serialize)]
struct Patch {
    metadata: MetaPatch,
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<SpecPatch>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MetaPatch {
    resource_version: String,
    annotations: BTreeMap<&'static str, String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum SpecPatch {
    RolloutAfter(Timestamp),
    Rollout { after: Timestamp },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredControlPlane {
    api_version: Version,
    metadata: Meta,
    #[serde(default)]
    spec: ControlPlaneSpec,
    #[serde(default)]
    status: ControlPlaneStatus,
}

/// The fields of both versions.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ControlPlaneSpec {
    version: String,
    replicas: Option<u32>,
    pub rollout: Option<Rollout>,
    rollout_after: Option<Timestamp>,
    rollout_strategy: Strategy,
}

impl ControlPlaneSpec {
    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(1)
    }

    pub fn timestamp(&self, api: Version) -> Option<Timestamp> {
        match api {
            Version::V1beta1 => self.rollout_after,
            Version::V1beta2 => self.rollout.as_ref()?.after,
        }
    }

    fn surges(&self, api: Version) -> bool {
        let strategy = match api {
            Version::V1beta1 => Some(&self.rollout_strategy),
            Version::V1beta2 => self.rollout.as_ref().map(|rollout| &rollout.strategy),
        };
        match strategy.and_then(|strategy| strategy.rolling_update.max_surge.as_ref()) {
            Some(IntOrString::Int(surge)) => *surge != 0,
            Some(IntOrString::String(surge)) => surge != "0",
            None => true,
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Rollout {
    after: Option<Timestamp>,
    strategy: Strategy,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    rolling_update: RollingUpdate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: Option<IntOrString>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ControlPlaneStatus {
    observed_generation: i64,
    replicas: u32,
    ready_replicas: u32,
    up_to_date_replicas: u32,
    updated_replicas: u32,
    conditions: Conditions,
}

impl From<StoredControlPlane> for ControlPlane {
    fn from(StoredControlPlane { api_version: api, metadata, spec, status }: StoredControlPlane) -> Self {
        let (up_to_date, condition) = match api {
            Version::V1beta1 => (status.updated_replicas, "MachinesSpecUpToDate"),
            Version::V1beta2 => (status.up_to_date_replicas, "MachinesUpToDate"),
        };
        Self {
            api,
            off_limits: is_off_limits(&metadata),
            opted_out: is_opted_out(&metadata.annotations) && !metadata.is_terminating(),
            observed: status.observed_generation >= metadata.generation,
            replicas: spec.replicas(),
            ready: status.ready_replicas,
            trouble: status.conditions.of_control_plane(),
            surges: spec.surges(api),
            outdated: up_to_date < status.replicas || status.conditions.any_false(&[condition]),
            timestamp: spec.timestamp(api),
            record: metadata.annotation(STATE).and_then(Record::parse),
            kubernetes_version: spec.version,
            key: Key::new(metadata.namespace, metadata.name),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(from = "StoredMachine")]
pub struct Machine {
    pub name: String,
    pub cluster: Option<String>,
    /// The domain that Cluster API asked for. `None` for a Machine that may be anywhere.
    pub domain: Option<String>,
    /// Where its provider says that it is. Some name a place that is finer than any failure domain.
    pub reported_domain: Option<String>,
    pub created: Timestamp,
    pub deleting: bool,
    /// Annotated to be deleted before the others.
    pub marked: bool,
    pub health: MachineHealth,
}

#[derive(Deserialize)]
struct StoredMachine {
    metadata: Meta,
    #[serde(default)]
    spec: MachineSpec,
    #[serde(default)]
    status: MachineStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachineStatus {
    failure_domain: Option<String>,
    conditions: Conditions,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MachineSpec {
    failure_domain: Option<String>,
}

impl From<StoredMachine> for Machine {
    fn from(StoredMachine { mut metadata, spec, status }: StoredMachine) -> Self {
        Self {
            cluster: metadata.labels.remove(CLUSTER_LABEL),
            domain: spec.failure_domain.filter(|domain| !domain.is_empty()),
            reported_domain: status.failure_domain,
            created: metadata.creation_timestamp.unwrap_or_default(),
            deleting: metadata.is_terminating(),
            marked: metadata.annotation(DELETE_FIRST).is_some(),
            health: status.conditions.of_machine(),
            name: metadata.name,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_kubeadm_control_plane_in_the_same_namespace_is_referenced() {
        let referenced = |mut reference: Value| {
            reference["name"] = "cp".into();
            let cluster = json!({"metadata": {"namespace": "a"}, "spec": {"controlPlaneRef": reference}});
            serde_json::from_value::<Cluster>(cluster).unwrap().control_plane.is_some()
        };
        let (group, kind) = (CONTROL_PLANES.group, CONTROL_PLANES.kind);
        let version = format!("{group}/v1beta1");
        assert!(referenced(json!({"apiGroup": group, "kind": kind})));
        assert!(referenced(json!({"apiVersion": version, "kind": kind, "namespace": "a"})));
        assert!(!referenced(json!({"apiVersion": version, "kind": kind, "namespace": "b"})));
        assert!(!referenced(json!({"apiGroup": group, "kind": "RKE2ControlPlane"})));
        assert!(!referenced(json!({"apiGroup": "example.com", "kind": kind})));
    }

    #[test]
    fn a_machine_tells_the_domain_that_was_asked_for_from_the_one_that_is_reported() {
        let machine =
            json!({"metadata": {}, "spec": {"failureDomain": ""}, "status": {"failureDomain": "a"}});
        let machine: Machine = serde_json::from_value(machine).unwrap();
        assert_eq!((machine.domain, machine.reported_domain), (None, Some("a".into())));
    }

    #[test]
    fn a_bare_control_plane_has_one_replica_and_surges() {
        let bare = json!({"apiVersion": "controlplane.cluster.x-k8s.io/v1beta2", "metadata": {}});
        let kcp: ControlPlane = serde_json::from_value(bare).unwrap();
        assert_eq!((kcp.replicas, kcp.ready, kcp.surges), (1, 0, true));
    }
}
