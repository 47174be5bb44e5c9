//! What the cluster holds: pods, their owners, PodDisruptionBudgets and nodes, each reduced to the
//! fields that a verdict needs. Nothing here knows a budget.

pub mod kinds;
pub mod node;
pub mod owners;
pub mod pdb;
pub mod pod;
pub mod pods;
pub mod wedge;
pub mod workload;

use std::collections::BTreeMap;

use self::{owners::Owners, pdb::Pdb, pod::Pod, pods::Pods};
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
    pub owners: Owners,
    pub pdbs: BTreeMap<String, Pdb>,
}

impl Index {
    pub fn is_empty(&self) -> bool {
        !self.terminating
            && self.labels == PackedLabels::default()
            && self.pods.is_empty()
            && self.owners.is_empty()
            && self.pdbs.is_empty()
    }

    /// Whether it is a StatefulSet's pod that a scale-down has left over.
    pub fn is_surplus(&self, pod: &Pod) -> bool {
        let owner = pod.owner.as_deref().filter(|owner| owner.name.is_a(kinds::STATEFUL_SETS));
        let Some((set, ordinal)) = owner.and_then(|owner| self.owners.link(owner).found()).zip(pod.ordinal())
        else {
            return false;
        };
        ordinal.checked_sub(set.rollout.first_ordinal).is_none_or(|place| Some(place) >= set.size.number())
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
