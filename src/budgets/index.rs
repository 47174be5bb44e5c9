//! What the cluster holds: pods, their owners, PodDisruptionBudgets and nodes, each reduced to the
//! fields that a verdict needs. Nothing here knows a budget.

mod children;
pub mod kinds;
pub mod node;
pub mod owners;
pub mod pdb;
pub mod pod;
pub mod pods;
pub mod wedge;
pub mod workload;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use self::{
    owners::{Lookup, Owners},
    pdb::Pdbs,
    pod::Pod,
    pods::Pods,
    workload::Workload,
};
use super::api::{Owner, OwnerName};
use crate::runtime::selector::{Labels, PackedLabels};

/// The labels of each node.
pub type Nodes = BTreeMap<String, PackedLabels>;

/// The objects of one namespace.
#[derive(Clone, Debug, Default)]
pub struct Index {
    pub terminating: bool,
    /// The namespace's own. Empty until a watch has shown it.
    pub labels: PackedLabels,
    pub pods: Pods,
    /// Shared with every excerpt.
    pub owners: Arc<Owners>,
    pub pdbs: Pdbs,
    /// The owners that a pod or another owner refers to, and above which nothing is known. The setters
    /// below keep this current.
    broken_links: BTreeSet<OwnerName>,
}

impl Index {
    pub fn is_empty(&self) -> bool {
        !self.terminating
            && self.labels == PackedLabels::default()
            && self.pods.is_empty()
            && self.owners.is_empty()
            && self.pdbs.is_empty()
    }

    /// A copy with all the owners, and with no pod and no PodDisruptionBudget.
    pub fn with_owners_only(&self) -> Self {
        Self {
            terminating: self.terminating,
            labels: self.labels.clone(),
            owners: self.owners.clone(),
            ..Self::default()
        }
    }

    /// The pods of the pod's workload, of whatever revision, and also the pod itself.
    pub fn workload_pods<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Pod> {
        let workload = self.owners.chain(pod.owner.as_deref()).workload().map(|(owner, _)| &owner.name);
        let owners = self.owners.with_descendants(workload.into_iter());
        owners.into_iter().flat_map(|owner| self.pods.of_any_named(owner))
    }

    /// Stores a pod, or removes it. Returns the one that had the name before.
    pub fn set_pod(&mut self, name: &str, pod: Option<Pod>) -> Option<Box<Pod>> {
        let new_owner = pod.as_ref().and_then(|pod| pod.owner.clone());
        let old = self.pods.set(name, pod);
        let old_owner = old.as_ref().and_then(|pod| pod.owner.as_ref());
        if old_owner != new_owner.as_ref() {
            for owner in old_owner.into_iter().chain(&new_owner) {
                self.check_link(&owner.name);
            }
        }
        old
    }

    /// Stores what a watch shows of a workload, or removes it.
    pub fn set_watched(&mut self, name: &OwnerName, workload: Option<Workload>) {
        self.change_owner(name, |owners| owners.set_watched(name, workload));
    }

    /// Stores the result of a live read, or forgets it.
    pub fn set_lookup(&mut self, owner: &Owner, lookup: Option<Lookup>) {
        self.change_owner(&owner.name, |owners| owners.set_lookup(owner, lookup));
    }

    fn change_owner(&mut self, name: &OwnerName, change: impl FnOnce(&mut Owners)) {
        let old_parents = self.owners.parents_of(name);
        change(Arc::make_mut(&mut self.owners));
        self.check_link(name);
        let new_parents = self.owners.parents_of(name);
        for parent in old_parents.iter().chain(&new_parents) {
            self.check_link(parent);
        }
    }

    fn check_link(&mut self, name: &OwnerName) {
        if self.references_to(name).any(|owner| self.owners.link(owner).is_broken()) {
            self.broken_links.insert(name.clone());
        } else {
            self.broken_links.remove(name);
        }
    }

    /// The references that pods and owners have to an owner of that name.
    pub fn references_to(&self, name: &OwnerName) -> impl Iterator<Item = &Owner> {
        self.pods.owners_named(name).chain(self.owners.children_of(name).map(|(parent, _)| parent))
    }

    /// The owners at which some chain of owners breaks off, since they are unread or cannot be read.
    pub fn broken_links(&self) -> impl Iterator<Item = &OwnerName> {
        self.broken_links.iter()
    }

    /// Whether it is a StatefulSet's pod that a scale-down has left over.
    pub fn is_surplus(&self, pod: &Pod) -> bool {
        let set = pod.owner.as_deref().and_then(|owner| self.stateful_set(owner));
        set.is_some_and(|set| set.has_no_place_for(&pod.name))
    }

    /// The pods of `owner` that a scale-down has left over, if it is a StatefulSet.
    pub fn surplus_of(&self, owner: &Owner) -> impl Iterator<Item = &Pod> {
        let set = self.stateful_set(owner);
        let names =
            self.pods.names_of(owner).filter(move |name| set.is_some_and(|set| set.has_no_place_for(name)));
        names.filter_map(|name| self.pods.get(name))
    }

    fn stateful_set(&self, owner: &Owner) -> Option<&Workload> {
        if owner.name.is_a(kinds::STATEFUL_SETS) { self.owners.link(owner).found() } else { None }
    }

    /// Whether a label says what a pod does just now, such as `role=primary`, rather than what it
    /// is. A role is a label that is not in the pod's template. Where levee cannot see a template,
    /// it is one in which the owner's pods differ.
    pub fn is_role(&self, pod: &Pod, key: &str) -> bool {
        let Some(owner) = pod.owner.as_deref() else { return false };
        let Some(workload) = self.owners.link(owner).found() else { return false };
        match &workload.template {
            Some(template) => template.label(key).is_none(),
            None => {
                let mut kept =
                    self.pods.of(owner).filter(|other| workload.selector.is_subset_of(&other.labels));
                workload.selector.label(key).is_none()
                    && kept.any(|other| other.labels.label(key) != pod.labels.label(key))
            }
        }
    }
}
