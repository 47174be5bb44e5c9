//! References to the owners of pods, as a `targetRef`, an owner reference or a status gives them.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::runtime::{
    discovery::Kind,
    meta::{OwnerReference, group_of},
    text::clip,
};

/// An owner in the budget's namespace.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnerName {
    /// The object's name.
    pub name: Arc<str>,
    /// Such as StatefulSet.
    pub kind: Arc<str>,
    /// Empty for the core group.
    pub group: Arc<str>,
}

impl OwnerName {
    pub fn of(kind: Kind, name: &str) -> Self {
        Self { name: name.into(), kind: kind.kind.into(), group: kind.group.into() }
    }

    pub fn is_a(&self, kind: Kind) -> bool {
        *self.kind == *kind.kind && *self.group == *kind.group
    }

    /// With the version `v1`, since an owner's own is not kept.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { "v1".to_owned() } else { format!("{}/v1", self.group) }
    }

    pub fn has_kind_of(&self, other: &Self) -> bool {
        self.kind == other.kind && self.group == other.group
    }
}

impl std::fmt::Display for OwnerName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", clip(&self.kind, 63), clip(&self.name, 253))
    }
}

/// One object that owns pods.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    #[serde(flatten)]
    pub name: OwnerName,
    /// Empty if any object of that name will do.
    pub uid: Box<str>,
}

impl Owner {
    pub fn new(api_version: &str, kind: &str, name: &str, uid: &str) -> Self {
        let name = OwnerName { name: name.into(), kind: kind.into(), group: group_of(api_version).into() };
        Self { name, uid: uid.into() }
    }

    /// Refers to whichever object has that name. It sorts before every other reference to it.
    pub fn named(name: &OwnerName) -> Self {
        Self { name: name.clone(), uid: Box::default() }
    }

    /// For an Event. Kubernetes finds an object's Events by its kind, name and UID, so the version is a guess.
    pub fn reference(&self, namespace: &str) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.name.api_version()),
            kind: Some(self.name.kind.to_string()),
            namespace: (!namespace.is_empty()).then(|| namespace.to_owned()),
            name: Some(self.name.name.to_string()),
            uid: Some(self.uid.to_string()),
            ..ObjectReference::default()
        }
    }

    pub fn matches_uid(&self, uid: &str) -> bool {
        self.uid.is_empty() || *self.uid == *uid
    }
}

impl From<&OwnerReference> for Owner {
    fn from(owner: &OwnerReference) -> Self {
        Self::new(&owner.api_version, &owner.kind, &owner.name, &owner.uid)
    }
}
