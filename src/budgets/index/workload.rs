//! An owner of pods, reduced to what gives a budget its members and its total.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::core::v1::PersistentVolumeClaimVolumeSource,
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use serde::Deserialize;

use super::kinds::{CONTROLLERS, DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, STATEFUL_SETS};
use crate::{
    budgets::api::{
        Owner, digest,
        keep::{self, KEEP},
        settings::PREFIX,
    },
    runtime::{
        discovery::Kind,
        meta::{Meta, MetaOnly},
        selector::{PackedLabels, is_label_key, is_label_value},
        text::clip,
    },
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    pub uid: Box<str>,
    /// Its controller.
    pub owner: Option<Owner>,
    /// It has an owner of any kind.
    pub is_owned: bool,
    /// In Unix seconds. Zero if that is not known.
    pub created: i64,
    /// Why the object itself cannot be read, which hides its owner.
    pub hidden: Option<Failure>,
    pub size: Size,
    /// Kept for custom kinds only.
    pub generation: i64,
    pub deleting: bool,
    /// It stops all old pods before it starts a new one.
    pub recreates: bool,
    pub rollout: Rollout,
    /// Why a ReplicaSet cannot create a pod, in its own words.
    pub create_failure: Option<Box<str>>,
    pub template: Option<PackedLabels>,
    /// Labels without which its controller lets a pod go and makes another.
    pub selector: PackedLabels,
    /// Its `levee.dev/` annotations, which change the budget that a policy makes for it.
    pub overrides: Option<Arc<BTreeMap<String, String>>>,
    /// `None` if its pods have none, and for any kind but a Deployment and a StatefulSet.
    pub claims: Option<Box<Claims>>,
}

/// The PersistentVolumeClaims that a workload's templates name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    /// The claims in its pod template.
    pub shared: Vec<String>,
    /// A StatefulSet's claim templates. Each pod's claim is named after one of them and the pod.
    pub templates: Vec<String>,
}

/// How a built-in workload replaces its pods when its template changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rollout {
    /// Its strategy is a rolling update, and it is not paused.
    pub rolls: bool,
    /// How many new pods it may start before it stops an old one.
    pub max_surge: u32,
    /// How many of a StatefulSet's pods it may replace at once.
    pub max_unavailable: u32,
    /// A ReplicaSet's revision number, or a digest of the revision that a StatefulSet rolls to. Zero
    /// if it is not known.
    pub revision: u32,
    /// The ordinal of a StatefulSet's first pod.
    pub first_ordinal: u32,
    /// How many of a StatefulSet's first pods it leaves as they are.
    pub partition: u32,
    /// A StatefulSet does not wait for one pod before it acts on the next.
    pub is_parallel: bool,
    /// How long a new pod is Ready before it is taken to work.
    pub min_ready_seconds: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Size {
    /// It has no `/scale`, or the field behind that is not set.
    #[default]
    None,
    /// A built-in workload wants this many pods.
    Pods(u32),
    /// A custom kind's `/scale`, which may count pods, shards, groups or anything else.
    Scale(u32),
    Unreadable(Failure),
}

impl Size {
    pub fn number(&self) -> Option<u32> {
        match self {
            Self::Pods(number) | Self::Scale(number) => Some(*number),
            Self::None | Self::Unreadable(_) => None,
        }
    }
}

/// Why something about an owner cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Holds the resource, such as `shards.example.com`.
    #[error("levee may not get {0}; grant that in a ClusterRole labelled levee.dev/aggregate-to-owners=true")]
    Forbidden(Box<str>),
    #[error("the API server does not serve its kind")]
    NotServed,
    #[error("{0}")]
    Error(Box<str>),
    /// What a running levee has written in a status, as a command reads it.
    #[error("{0}")]
    Reported(Box<str>),
}

impl Failure {
    /// Whether the same read may well succeed in a moment, as after a restart of the API server.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::NotServed | Self::Error(_))
    }
}

impl Workload {
    /// An owner of which only the metadata is known.
    pub fn of(meta: &Meta) -> Self {
        Self {
            uid: meta.uid.as_str().into(),
            owner: meta.controller().map(Owner::from),
            is_owned: !meta.owner_references.is_empty(),
            created: meta.creation_timestamp.map_or(0, |time| time.as_second()),
            deleting: meta.is_terminating(),
            overrides: overrides(meta),
            ..Self::default()
        }
    }

    /// For a StatefulSet, whether the ordinal that ends a pod's name lies outside its range.
    pub fn has_no_place_for(&self, pod: &str) -> bool {
        let ordinal = pod.rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse::<u32>().ok());
        let Some(ordinal) = ordinal else { return false };
        let place = ordinal.checked_sub(self.rollout.first_ordinal);
        place.is_none_or(|place| place >= self.size.number().unwrap_or(0))
    }

    /// What its `levee.dev/keep` says.
    pub fn keep(&self) -> Option<bool> {
        keep::read(self.overrides.as_ref()?.get(KEEP).map(String::as_str))
    }

    pub fn wants_pods(&self) -> bool {
        !self.deleting && self.size.number() != Some(0)
    }
}

fn overrides(meta: &Meta) -> Option<Arc<BTreeMap<String, String>>> {
    let mut overrides = BTreeMap::new();
    for (key, value) in &meta.annotations {
        // Kubernetes accepts any letter case in the key of an annotation.
        if key.get(..PREFIX.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(PREFIX)) {
            overrides.insert(key.clone(), value.clone());
        }
    }
    if overrides.is_empty() { None } else { Some(Arc::new(overrides)) }
}

/// The fields of all watched kinds, and of a `Scale`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct WorkloadObject {
    pub metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<u32>,
    selector: Option<LabelSelector>,
    template: Option<Template>,
    volume_claim_templates: Vec<MetaOnly>,
    #[serde(alias = "updateStrategy")]
    strategy: Strategy,
    paused: bool,
    pod_management_policy: String,
    min_ready_seconds: u32,
    ordinals: Ordinals,
    parallelism: Option<u32>,
    completions: Option<u32>,
    suspend: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Meta,
    spec: PodSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    volumes: Vec<Volume>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    r#type: String,
    rolling_update: RollingUpdate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
    partition: u32,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    desired_number_scheduled: u32,
    succeeded: u32,
    observed_generation: i64,
    update_revision: String,
    /// A `Scale` has this, as in `app=web,tier in (a,b)`.
    selector: String,
    conditions: Vec<Condition>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    reason: String,
    message: String,
}

impl WorkloadObject {
    pub fn reduce(&self, kind: Kind) -> Workload {
        let size = match kind {
            DAEMON_SETS => self.status.desired_number_scheduled,
            JOBS => self.job_size(),
            _ => self.spec.replicas.unwrap_or(1),
        };
        let template = self.spec.template.as_ref().map(|template| &template.metadata.labels);
        let selector = match kind {
            // Its selector has another shape, and by default is the template's labels.
            CONTROLLERS => template,
            _ => self.spec.selector.as_ref().and_then(|selector| selector.match_labels.as_ref()),
        };
        let mut common = Workload::of(&self.metadata);
        // A Deployment copies its annotations to each of its ReplicaSets.
        if kind == REPLICA_SETS && common.owner.is_some() {
            common.overrides = None;
        }
        Workload {
            size: Size::Pods(size),
            recreates: self.spec.strategy.r#type == "Recreate",
            rollout: self.rollout(kind),
            create_failure: self.create_failure(),
            template: template.map(Into::into),
            selector: selector.map(Into::into).unwrap_or_default(),
            claims: self.claims().filter(|_| matches!(kind, DEPLOYMENTS | STATEFUL_SETS)),
            ..common
        }
    }

    fn claims(&self) -> Option<Box<Claims>> {
        let volumes = self.spec.template.iter().flat_map(|template| &template.spec.volumes);
        let shared =
            volumes.filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.clone()));
        let templates =
            self.spec.volume_claim_templates.iter().map(|template| template.metadata.name.clone());
        let claims = Claims { shared: shared.collect(), templates: templates.collect() };
        (claims != Claims::default()).then(|| Box::new(claims))
    }

    /// The same condition also reports a delete that was refused, which is no sign that a surge would fail.
    fn create_failure(&self) -> Option<Box<str>> {
        let failure = self.status.conditions.iter().find(|condition| {
            condition.r#type == "ReplicaFailure"
                && condition.status == "True"
                && condition.reason == "FailedCreate"
        })?;
        Some(clip(&failure.message, 250).into())
    }

    fn rollout(&self, kind: Kind) -> Rollout {
        let Self { metadata, spec: Spec { strategy, paused, ordinals, .. }, status } = self;
        let revision = match kind {
            STATEFUL_SETS if status.observed_generation >= metadata.generation => {
                digest([&*status.update_revision])
            }
            STATEFUL_SETS | DEPLOYMENTS => 0,
            _ => metadata
                .annotation("deployment.kubernetes.io/revision")
                .and_then(|n| n.parse().ok())
                .unwrap_or(0),
        };
        let pods = |amount: &Option<IntOrString>| match amount {
            Some(IntOrString::Int(pods)) => (*pods).try_into().unwrap_or(0),
            Some(IntOrString::String(percent)) => {
                let percent: u32 = percent.trim_end_matches('%').parse().unwrap_or(0);
                percent.saturating_mul(self.spec.replicas.unwrap_or(1).max(1)).div_ceil(100)
            }
            None => 0,
        };
        let rolls = strategy.r#type == "RollingUpdate" && !paused;
        Rollout {
            rolls,
            max_surge: pods(&strategy.rolling_update.max_surge),
            max_unavailable: pods(&strategy.rolling_update.max_unavailable).max(1),
            revision,
            first_ordinal: ordinals.start,
            partition: strategy.rolling_update.partition,
            is_parallel: self.spec.pod_management_policy == "Parallel",
            min_ready_seconds: self.spec.min_ready_seconds,
        }
    }

    /// What the `Scale` of a custom kind tells.
    pub fn reduce_scale(&self) -> Workload {
        let terms = self.status.selector.split(',').filter_map(|term| term.split_once('='));
        let equalities = terms.filter(|(key, value)| is_label_key(key) && is_label_value(value));
        let selector: BTreeMap<_, _> = equalities.map(|(key, value)| (key.into(), value.into())).collect();
        Workload {
            size: Size::Scale(self.spec.replicas.unwrap_or(0)),
            selector: (&selector).into(),
            ..Workload::of(&self.metadata)
        }
    }

    fn job_size(&self) -> u32 {
        const ENDED: [&str; 4] = ["Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"];
        let ended =
            self.status.conditions.iter().any(|c| c.status == "True" && ENDED.contains(&c.r#type.as_str()));
        let missing =
            self.spec.completions.map_or(u32::MAX, |wanted| wanted.saturating_sub(self.status.succeeded));
        if ended || self.spec.suspend { 0 } else { self.spec.parallelism.unwrap_or(1).min(missing) }
    }
}
