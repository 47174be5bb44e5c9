//! The state of a surge, which is all on the pod, and the patches that change it.
//!
//! A detached pod has lost the label by which its ReplicaSet selects it, and belongs to the Deployment
//! itself. The ReplicaSet is then one short and starts a replacement, while Services still select both.

use std::collections::BTreeMap;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::OwnerReference, jiff::Timestamp};
use serde::{Deserialize, Serialize};

use super::Owner;

/// The pod's annotation that holds a [`SurgeState`] as JSON.
pub const SURGE_STATE: &str = "levee.dev/surge-state";
pub const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum SurgeState {
    Detached(Detached),
    /// The pod is its ReplicaSet's, and is not tried again for a while.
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
}

impl Ended {
    pub fn new(at: Timestamp, why: impl Into<String>) -> Self {
        Self { at, why: why.into(), timed_out: false }
    }
}

/// What it takes to put the pod back.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase")]
pub struct Detached {
    pub replica_set: Owner,
    pub hash: String,
    pub since: Timestamp,
    /// Whether the pod's node was cordoned then.
    pub cordoned: bool,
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
    annotations: BTreeMap<&'static str, String>,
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
        Self::new(version, &SurgeState::Detached(detached.clone()))
            .hash(None)
            .owner(&detached.replica_set, deployment)
    }

    /// `owner` is the pod's controller now. A pod that has been orphaned gets only its label back.
    pub fn reattach(version: u64, owner: Option<&Owner>, detached: &Detached, ended: Ended) -> Self {
        let patch = Self::end(version, ended).hash(Some(detached.hash.clone()));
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
        let annotations = [(SURGE_STATE, serde_json::to_string(state).unwrap_or_default())].into();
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
