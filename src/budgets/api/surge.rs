//! The state of a surge, which is all on the pod, and the patches that change it.
//!
//! A detached pod has lost the label by which its ReplicaSet selects it, and belongs to the Deployment
//! itself. The ReplicaSet is then one short and starts a replacement, while Services still select both.

use std::collections::BTreeMap;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::OwnerReference, jiff::Timestamp};
use serde::{Deserialize, Serialize};

use super::{Owner, is_default};

/// The pod's annotation that holds a [`SurgeState`] as JSON.
pub const SURGE_STATE: &str = "levee.dev/surge-state";
pub const TEMPLATE_HASH: &str = "pod-template-hash";
/// Karpenter buys no node for a pod with this annotation, and does not evict it.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum SurgeState {
    Detached(Detached),
    /// The pod is its ReplicaSet's.
    Ended(Ended),
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase")]
pub struct Ended {
    pub at: Timestamp,
    pub why: String,
    /// No replacement came. One for another pod of its ReplicaSet would fare no better.
    #[serde(default)]
    pub timed_out: bool,
    /// Nothing has failed, so another surge may begin at once. Otherwise there is a pause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_retry: bool,
    /// For how many seconds the pod has waited in vain for a replacement, over all its surges.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wasted_seconds: u64,
    /// For a pod that has been put back, how many available pods its ReplicaSet had without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub others: Option<u32>,
}

impl Ended {
    pub fn new(at: Timestamp, why: impl Into<String>) -> Self {
        Self { at, why: why.into(), timed_out: false, may_retry: false, wasted_seconds: 0, others: None }
    }
}

/// What it takes to end the surge.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase")]
pub struct Detached {
    pub replica_set: Owner,
    pub hash: String,
    pub since: Timestamp,
    /// Whether the pod's node was cordoned then.
    pub cordoned: bool,
    /// Whether it had an autoscaler's taint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub autoscaler: bool,
    /// Whether levee has set [`DO_NOT_DISRUPT`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub marked: bool,
    /// How many pods the ReplicaSet wanted then. Zero if that is not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: u32,
    /// What the pod's earlier surges have wasted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wasted_seconds: u64,
}

impl Detached {
    pub fn new(replica_set: Owner, hash: &str, since: Timestamp) -> Self {
        Self {
            replica_set,
            hash: hash.to_owned(),
            since,
            cordoned: false,
            autoscaler: false,
            marked: false,
            replicas: 0,
            wasted_seconds: 0,
        }
    }
}

/// A strategic merge patch, conditional on the pod's version.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SurgePatch {
    metadata: Metadata,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
    annotations: BTreeMap<&'static str, Option<String>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<&'static str, Option<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    owner_references: Vec<OwnerChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
enum OwnerChange {
    Add(OwnerReference),
    Remove {
        #[serde(rename = "$patch")]
        directive: &'static str,
        uid: Box<str>,
    },
}

impl SurgePatch {
    pub fn detach(version: u64, deployment: &Owner, detached: &Detached) -> Self {
        let mut patch = Self::new(version, &SurgeState::Detached(detached.clone()));
        if detached.marked {
            patch.metadata.annotations.insert(DO_NOT_DISRUPT, Some("true".to_owned()));
        }
        patch.hash(None).owner(&detached.replica_set, deployment)
    }

    /// `owner` is the pod's controller now. A pod that has been orphaned gets only its label back.
    pub fn reattach(version: u64, owner: Option<&Owner>, detached: &Detached, ended: Ended) -> Self {
        let mut patch = Self::end(version, ended).hash(Some(detached.hash.clone()));
        if detached.marked {
            patch.metadata.annotations.insert(DO_NOT_DISRUPT, None);
        }
        match owner.filter(|owner| &*owner.name.kind == "Deployment") {
            Some(deployment) => patch.owner(deployment, &detached.replica_set),
            None => patch,
        }
    }

    /// Only notes why there is no surge.
    pub fn end(version: u64, ended: Ended) -> Self {
        Self::new(version, &SurgeState::Ended(ended))
    }

    fn new(version: u64, state: &SurgeState) -> Self {
        let annotations = [(SURGE_STATE, serde_json::to_string(state).ok())].into();
        let (labels, owner_references) = Default::default();
        Self {
            metadata: Metadata {
                resource_version: version.to_string(),
                annotations,
                labels,
                owner_references,
            },
        }
    }

    fn hash(mut self, hash: Option<String>) -> Self {
        self.metadata.labels.insert(TEMPLATE_HASH, hash);
        self
    }

    fn owner(mut self, old: &Owner, new: &Owner) -> Self {
        let new = OwnerReference {
            api_version: "apps/v1".into(),
            kind: new.name.kind.to_string(),
            name: new.name.name.to_string(),
            uid: new.uid.to_string(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        };
        self.metadata.owner_references =
            vec![OwnerChange::Remove { directive: "delete", uid: old.uid.clone() }, OwnerChange::Add(new)];
        self
    }
}
