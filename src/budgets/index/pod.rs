//! Pods: the fields that are read from the API server, and the few that are kept.
//!
//! [`PodObject`] is what watches and reviews decode a pod into, from JSON or from protobuf. Where a pod is
//! decoded rarely, k8s-openapi's type serves.

mod conditions;
mod protobuf;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use self::conditions::Condition;
pub use self::conditions::{ContainerFailure, IN_PLACE_GATE, INVOLUNTARY_REASONS};
use super::kinds::{DEPLOYMENTS, REPLICA_SETS};
use crate::{
    budgets::api::{
        Operation, Owner, OwnerName, digest,
        marks::Marks,
        pending::Pending,
        surge::{Detached, Ended, SURGE_STATE, SurgeState},
    },
    runtime::{
        discovery::PODS,
        meta::{Meta, null_as_default, saturating_time, version_number},
        selector::PackedLabels,
    },
};

pub const NO_PROTECT: &str = "pub.kruise.io/no-protect";
/// The values that OpenKruise takes for true, in lower case.
pub const NO_PROTECT_VALUES: [&str; 3] = ["true", "1", "t"];
pub const UNAVAILABLE_PREFIX: &str = "unavailable-pod.kruise.io/";
const GROUP_SIZE: &str = "leaderworkerset.sigs.k8s.io/size";
const UPDATE_GRACE: &str = "apps.kruise.io/inplace-update-grace";

/// A pod as the index keeps it.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Hash)]
#[serde(from = "PodObject")]
pub struct Pod {
    pub name: Arc<str>,
    pub uid: Box<str>,
    pub version: u64,
    /// In Unix seconds.
    pub created: i64,
    /// When the kubelet took it on, in Unix seconds. Zero until then.
    pub started: u32,
    pub labels: PackedLabels,
    pub owner: Option<Arc<Owner>>,
    /// Empty until it is scheduled.
    pub node: Box<str>,
    pub state: State,
    /// When it last turned Ready or ceased to be, or else was created. For a terminating pod, when its grace period
    /// ends. In Unix seconds; zero if unknown.
    pub state_since: i64,
    /// How many pods its LeaderWorkerSet group has. Zero if it is in none.
    pub gang_size: u16,
    pub container_failure: Option<ContainerFailure>,
    /// A disruption of it that was refused, and is waiting.
    pub pending: Option<Box<Pending>>,
    pub surge: Option<Box<SurgeState>>,
    /// Its annotations for autoscalers.
    pub marks: Option<Box<Marks>>,
    /// It has a label that declares it unavailable.
    pub withdrawn: bool,
    pub no_protect: bool,
    /// The kubelet has put a resize off, and may act on it at any time.
    pub resize_deferred: bool,
    /// The generation of the spec that the kubelet has begun to act on. Zero if it does not say.
    pub observed_generation: u32,
    runs: Box<[Run]>,
}

/// A container between one start or stop and the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Run {
    /// A digest of the container's name.
    container: u32,
    /// Changes whenever the container stops or starts. Zero until it has a status.
    pub digest: u32,
    pub running: bool,
    /// The `observedGeneration` of the first status in which the index saw this run.
    pub first_seen_at: u32,
    /// The `observedGeneration` of the status before that one, or zero. The run began from a spec
    /// of at least this generation.
    pub began_after: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    Pending,
    NotReady,
    /// Ready, but OpenKruise is about to update it in place.
    Updating,
    Ready,
    Finished,
    Terminating,
}

impl Pod {
    pub fn reference(&self) -> Owner {
        Owner { name: OwnerName::of(PODS, &self.name), uid: self.uid.clone() }
    }

    pub fn is_active(&self) -> bool {
        !matches!(self.state, State::Finished | State::Terminating)
    }

    /// As far as the pod itself shows. A reservation can still make it unavailable.
    pub fn is_available(&self) -> bool {
        self.state == State::Ready && !self.withdrawn
    }

    /// Whether it is not Ready, shows no failure, and has been so for less than `seconds`.
    pub fn is_starting(&self, seconds: i64, now: Timestamp) -> bool {
        matches!(self.state, State::Pending | State::NotReady)
            && self.container_failure.is_none()
            && (self.state_since == 0 || now.as_second().saturating_sub(self.state_since) < seconds)
    }

    /// The number that ends the name of a StatefulSet's pod.
    pub fn ordinal(&self) -> Option<u32> {
        self.name.rsplit_once('-')?.1.parse().ok()
    }

    /// A copy of the annotation on any other pod means nothing.
    pub fn detached(&self) -> Option<&Detached> {
        let SurgeState::Detached(detached) = self.surge.as_deref()? else { return None };
        let is_loose = self.owner.as_ref().is_none_or(|owner| owner.name.is_a(DEPLOYMENTS));
        (is_loose && detached.replica_set.name.is_a(REPLICA_SETS)).then_some(detached)
    }

    /// Whether it has a mark for autoscalers that levee has set, other than a surge's.
    pub fn is_marked(&self) -> bool {
        self.marks.as_ref().is_some_and(|marks| marks.has_own())
    }

    /// How its last surge has ended, or why none began.
    pub fn ended_surge(&self) -> Option<&Ended> {
        let SurgeState::Ended(ended) = self.surge.as_deref()? else { return None };
        Some(ended)
    }

    /// The record of its eviction, if one waits.
    pub fn waiting_eviction(&self) -> Option<&Pending> {
        self.pending.as_deref().filter(|record| record.operation == Operation::Evict)
    }

    /// Why the pod itself is not available, in a few words.
    pub fn why_unavailable(&self) -> Option<&'static str> {
        match self.state {
            State::Pending if self.node.is_empty() => Some("not scheduled"),
            State::Pending => Some("pending"),
            State::NotReady => Some("not Ready"),
            State::Updating => Some("updating in place"),
            State::Finished => Some("finished"),
            State::Terminating => Some("terminating"),
            State::Ready => self.withdrawn.then_some("labelled unavailable"),
        }
    }

    pub fn run_of(&self, container: &str) -> Run {
        let container = digest([container]);
        self.runs.iter().find(|run| run.container == container).copied().unwrap_or_default()
    }

    /// Carries over what only an earlier version of the pod tells: when each run began.
    pub(super) fn follow(&mut self, earlier: &Self) {
        // After a restore from a backup, the earlier version can be the later one.
        if self.uid != earlier.uid
            || self.version < earlier.version
            || self.observed_generation < earlier.observed_generation
        {
            return;
        }
        for run in &mut self.runs {
            match earlier.runs.iter().find(|old| (old.container, old.digest) == (run.container, run.digest)) {
                Some(same) => *run = *same,
                None => run.began_after = earlier.observed_generation,
            }
        }
    }
}

/// A pod as a review, a watch or a live read gives it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodObject {
    pub metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    #[serde(deserialize_with = "null_as_default")]
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    termination_grace_period_seconds: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    restart_policy: String,
    resources: Resources,
    resize_policy: Vec<ResizePolicy>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Resources {
    requests: BTreeMap<String, String>,
    limits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResizePolicy {
    resource_name: String,
    restart_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(deserialize_with = "saturating_time")]
    start_time: Option<Timestamp>,
    observed_generation: i64,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    /// Replaced by the `PodResizePending` condition in Kubernetes 1.33.
    resize: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    #[serde(rename = "containerID")]
    container_id: String,
    restart_count: i64,
    state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Option<Running>,
    waiting: Option<Waiting>,
    terminated: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    #[serde(deserialize_with = "saturating_time")]
    started_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
}

impl From<PodObject> for Pod {
    fn from(object: PodObject) -> Self {
        object.reduce()
    }
}

impl PodObject {
    /// The containers that run for as long as the pod does: the regular ones and the sidecars.
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        let sidecars = self.spec.init_containers.iter().filter(|init| init.restart_policy == "Always");
        self.spec.containers.iter().chain(sidecars)
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers().find(|container| container.name == name)
    }

    pub fn has_resources_of(&self, other: &Self) -> bool {
        self.spec.resources == other.spec.resources
            && self.containers().map(|c| &c.resources).eq(other.containers().map(|c| &c.resources))
    }

    /// A digest of those resources of `container` that cannot change without a restart. Where it
    /// has no limit of its own it inherits the pod's.
    pub fn restarting_resources(&self, container: &Container) -> u32 {
        let restarting =
            container.resize_policy.iter().filter(|policy| policy.restart_policy == "RestartContainer");
        digest(restarting.flat_map(|ResizePolicy { resource_name, .. }| {
            let Resources { requests, limits } = &container.resources;
            let limit = limits.get(resource_name).or(self.spec.resources.limits.get(resource_name));
            [requests.get(resource_name), limit].map(|amount| amount.map_or("", String::as_str))
        }))
    }

    pub fn is_resize_infeasible(&self) -> bool {
        self.pending_resize() == "Infeasible"
    }

    /// `Infeasible`, `Deferred` or something else.
    fn pending_resize(&self) -> &str {
        self.condition("PodResizePending").map_or(&self.status.resize, |pending| &pending.reason)
    }

    /// Zero on clusters that do not count a pod's generations.
    pub fn generation(&self) -> u32 {
        self.metadata.generation.try_into().unwrap_or(0)
    }

    /// How long a container may take to stop.
    pub fn grace_period(&self) -> Duration {
        Duration::from_secs(self.spec.termination_grace_period_seconds.try_into().unwrap_or(0))
    }

    fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.container_statuses.iter().chain(&self.status.init_container_statuses)
    }

    pub fn reduce(&self) -> Pod {
        let meta = &self.metadata;
        let state = match self.status.phase.as_str() {
            _ if meta.is_terminating() => State::Terminating,
            "Succeeded" | "Failed" => State::Finished,
            "Running" if self.condition("Ready").is_none() => State::NotReady,
            "Running" if meta.annotation(UPDATE_GRACE).is_some() || self.is_gate_closed() => State::Updating,
            "Running" => State::Ready,
            _ => State::Pending,
        };
        let observed_generation = self.status.observed_generation.try_into().unwrap_or(0);
        let run = |status: &ContainerStatus| {
            let running = status.state.running.is_some();
            let state = if running { "running" } else { "" };
            Run {
                container: digest([&*status.name]),
                digest: digest([&*status.container_id, &status.restart_count.to_string(), state]),
                running,
                first_seen_at: observed_generation,
                began_after: 0,
            }
        };
        Pod {
            name: meta.name.as_str().into(),
            uid: meta.uid.as_str().into(),
            version: version_number(&meta.resource_version),
            created: meta.creation_timestamp.map_or(0, Timestamp::as_second),
            started: self.status.start_time.and_then(|time| time.as_second().try_into().ok()).unwrap_or(0),
            labels: (&meta.labels).into(),
            owner: meta.controller().map(|owner| Arc::new(owner.into())),
            node: self.spec.node_name.as_str().into(),
            state,
            state_since: self.state_since().map_or(0, Timestamp::as_second),
            gang_size: meta.annotation(GROUP_SIZE).and_then(|size| size.parse().ok()).unwrap_or(0),
            container_failure: self.container_failure(),
            pending: self.pending().map(Box::new),
            surge: meta.annotation(SURGE_STATE).and_then(|state| serde_json::from_str(state).ok()),
            marks: Marks::of(meta).map(Box::new),
            withdrawn: meta.labels.keys().any(|key| key.starts_with(UNAVAILABLE_PREFIX)),
            no_protect: meta.annotation(NO_PROTECT).is_some_and(|value| {
                NO_PROTECT_VALUES.iter().any(|yes| value.trim().eq_ignore_ascii_case(yes))
            }),
            resize_deferred: self.pending_resize() == "Deferred",
            observed_generation,
            runs: self.statuses().map(run).collect(),
        }
    }
}
