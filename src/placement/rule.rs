//! A PlacementRule, interpreted once when it is read.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{
    api::PlacementRule,
    cluster::{Cluster, Resource},
    identity::Principals,
    policy::{self, Unresolved},
};
use crate::runtime::{
    meta::Key,
    selector::{InvalidSelector, Selector, is_label_value},
};

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(from = "PlacementRule")]
pub struct Rule {
    pub key: Key,
    pub uid: String,
    pub resource_version: String,
    pub terminating: bool,
    /// Another scheduler owns the status.
    pub foreign: bool,
    pub candidates: Result<Candidates, InvalidCandidates>,
    /// The wanted status of each type.
    pub conditions: BTreeMap<String, String>,
    pub author: Option<Principals>,
    pub policies: BTreeSet<Result<Key, Unresolved>>,
    pub replicas: Option<i32>,
    pub hint: Option<Hint>,
    /// The stored list. Its members are the incumbents.
    pub decisions: Vec<String>,
    /// Whether every stored entry gives its cluster's name as the namespace.
    namespaces_match: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Candidates {
    Listed(BTreeSet<String>),
    Selected(Selector),
}

impl Candidates {
    /// Each name is compared with a label. Upstream's controller keeps the decisions if one cannot be a
    /// label's value, so deciding from the other names would remove clusters at a takeover.
    fn listed(names: BTreeSet<String>) -> Result<Self, InvalidCandidates> {
        match names.iter().find(|name| !is_label_value(name)) {
            Some(name) => Err(InvalidCandidates::Name(name.clone())),
            None => Ok(Self::Listed(names)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidCandidates {
    #[error("spec.clusterSelector: {0}")]
    Selector(InvalidSelector),
    #[error("spec.clusters: {0:?} is not a valid label value")]
    Name(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hint {
    /// With none, all clusters rank alike.
    pub resource: Option<Resource>,
    pub smallest_first: bool,
}

impl Rule {
    /// Such a rule depends on no other object, and the rest of its spec need not be valid.
    pub fn wants_none(&self) -> bool {
        self.replicas == Some(0)
    }

    pub fn selects(&self, cluster: &Cluster) -> bool {
        match &self.candidates {
            Ok(Candidates::Listed(names)) => names.contains(cluster.listed_as()),
            Ok(Candidates::Selected(selector)) => selector.matches(&cluster.labels),
            Err(_) => false,
        }
    }

    pub fn stores(&self, clusters: &[String]) -> bool {
        self.namespaces_match && self.decisions == clusters
    }
}

impl From<PlacementRule> for Rule {
    fn from(PlacementRule { metadata, spec, status }: PlacementRule) -> Self {
        let candidates = if spec.clusters.is_empty() {
            let selector = Selector::try_from(&spec.cluster_selector);
            selector.map(Candidates::Selected).map_err(InvalidCandidates::Selector)
        } else {
            Candidates::listed(spec.clusters.into_iter().map(|entry| entry.name).collect())
        };
        let hint = spec.resource_hint.map(|hint| Hint {
            resource: Resource::ALL.into_iter().find(|resource| resource.name() == hint.r#type),
            smallest_first: hint.order == "asc",
        });
        let decisions = status.decisions.unwrap_or_default();
        Self {
            terminating: metadata.is_terminating(),
            foreign: !matches!(spec.scheduler_name.as_str(), "" | "default" | "mcm"),
            candidates,
            // The last entry of a type wins.
            conditions: spec
                .cluster_conditions
                .into_iter()
                .map(|entry| (entry.r#type, entry.status))
                .collect(),
            author: Principals::claimed_by(&metadata),
            policies: spec
                .policies
                .into_iter()
                .map(|entry| policy::locate(entry, &metadata.namespace))
                .collect(),
            replicas: spec.cluster_replicas,
            hint,
            namespaces_match: decisions.iter().all(|entry| entry.cluster_name == entry.cluster_namespace),
            decisions: decisions.into_iter().map(|entry| entry.cluster_name).collect(),
            key: Key::new(metadata.namespace, metadata.name),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
        }
    }
}
