//! References to the owners of pods, as a `targetRef`, an owner reference or a status gives them.

use std::sync::Arc;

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

    pub fn matches_uid(&self, uid: &str) -> bool {
        self.uid.is_empty() || *self.uid == *uid
    }
}

impl From<&OwnerReference> for Owner {
    fn from(owner: &OwnerReference) -> Self {
        Self::new(&owner.api_version, &owner.kind, &owner.name, &owner.uid)
    }
}
