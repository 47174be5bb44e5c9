//! Native PodDisruptionBudgets. The API server checks them after the webhooks, so an eviction that
//! one is sure to refuse must not take a reservation first.

use std::{collections::BTreeMap, ops::Deref};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::pod::{Pod, State};
use crate::{
    budgets::api::{
        self, Amount, Owner, OwnerName,
        settings::{BudgetSettings, Limit},
    },
    runtime::{
        discovery::Kind,
        meta::{Meta, null_as_default},
        selector::{Labels, PackedLabels, Selector, SelectorIndex},
    },
};

pub const PDBS: Kind =
    Kind { group: "policy", versions: &["v1"], kind: "PodDisruptionBudget", plural: "poddisruptionbudgets" };

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Hash)]
#[serde(from = "PdbObject")]
pub struct Pdb {
    pub name: String,
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    pub limit: Limit,
    pub always_evicts_unready: bool,
    /// A custom object owns it, so an operator keeps it.
    pub is_managed: bool,
    /// Its controller, which would undo an edit.
    pub manager: Option<OwnerName>,
    /// `None` while the status is behind the spec.
    pub status: Option<Status>,
    /// Why Kubernetes cannot count it.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub disruptions_allowed: i32,
    pub current_healthy: i32,
    pub desired_healthy: i32,
    pub expected_pods: i32,
}

/// The PodDisruptionBudgets of a namespace, by name.
#[derive(Clone, Debug, Default)]
pub struct Pdbs {
    by_name: BTreeMap<String, Pdb>,
    by_label: SelectorIndex<String>,
}

impl Deref for Pdbs {
    type Target = BTreeMap<String, Pdb>;

    fn deref(&self) -> &Self::Target {
        &self.by_name
    }
}

impl Pdbs {
    pub fn insert(&mut self, pdb: Pdb) {
        self.remove(&pdb.name);
        if let Some(selector) = &pdb.selector {
            self.by_label.insert(selector, &pdb.name);
        }
        self.by_name.insert(pdb.name.clone(), pdb);
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(Pdb { name, selector: Some(selector), .. }) = self.by_name.remove(name) {
            self.by_label.remove(&selector, &name);
        }
    }

    pub fn status_mut(&mut self, name: &str) -> Option<&mut Status> {
        self.by_name.get_mut(name)?.status.as_mut()
    }

    /// In name order.
    pub fn covering<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Pdb> {
        self.selecting(&pod.labels)
    }

    /// In name order.
    pub fn selecting<'a>(&'a self, labels: &'a PackedLabels) -> impl Iterator<Item = &'a Pdb> {
        let candidates =
            self.by_label.candidates(labels).into_iter().filter_map(|name| self.by_name.get(name));
        candidates.filter(|pdb| pdb.selects(labels))
    }
}

impl Pdb {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.selects(&pod.labels)
    }

    pub fn selects(&self, labels: &impl Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    pub fn mentions(&self, key: &str) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.mentions(key))
    }

    /// Whether evicting `pod`, which it covers, takes one of its allowed disruptions.
    pub fn charges_for(&self, pod: &Pod) -> bool {
        let is_met =
            |status: Status| status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
        match pod.state {
            State::Ready | State::Updating => true,
            State::NotReady => !self.always_evicts_unready && !self.status.is_some_and(is_met),
            State::Pending | State::Finished | State::Terminating => false,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PdbObject {
    metadata: Meta,
    spec: Spec,
    status: StatusObject,
}

/// The status as it is stored.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusObject {
    observed_generation: i64,
    #[serde(flatten)]
    pub counts: Status,
    #[serde(deserialize_with = "null_as_default")]
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    reason: Option<String>,
    message: Option<String>,
}

impl StatusObject {
    /// Why Kubernetes cannot count the PDB.
    pub fn failure(&self) -> Option<String> {
        let failed =
            self.conditions.iter().find(|condition| condition.reason.as_deref() == Some("SyncFailed"));
        failed.map(|condition| condition.message.clone().unwrap_or_default())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<LabelSelector>,
    max_unavailable: Option<Amount>,
    min_available: Option<Amount>,
    unhealthy_pod_eviction_policy: String,
}

impl From<PdbObject> for Pdb {
    fn from(PdbObject { metadata, spec, status }: PdbObject) -> Self {
        let Spec { max_unavailable, min_available, .. } = spec;
        let limit = api::Spec { max_unavailable, min_available, ..api::Spec::default() };
        let mut owners = metadata.owner_references.iter().map(Owner::from);
        Self {
            // Without either field it allows nothing, here as in Kubernetes.
            limit: BudgetSettings::new(&limit, &Default::default()).limit,
            is_managed: owners.any(|owner| owner.name.watched_kind().is_none()),
            manager: metadata.controller().map(|owner| Owner::from(owner).name),
            selector: spec.selector.and_then(|wire| Selector::try_from(&wire).ok()),
            always_evicts_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            status: (status.observed_generation >= metadata.generation).then_some(status.counts),
            failure: status.failure(),
            name: metadata.name,
        }
    }
}
