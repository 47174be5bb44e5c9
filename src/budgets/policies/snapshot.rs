//! A copy of the little that a plan needs of one namespace, so that no review waits for a plan.

use std::{collections::BTreeSet, sync::Arc};

use super::Policy;
use crate::{
    budgets::{
        api::{Metadata, Owner, POLICY_LABEL, settings::BudgetSettings},
        count::{budget::Budget, namespace::Namespace},
        index::{
            Index,
            owners::{Link, Owners},
            pdb::Pdb,
        },
    },
    runtime::selector::PackedLabels,
};

pub struct Snapshot {
    pub(super) labels: PackedLabels,
    pub owners: Owners,
    /// The direct owner and the labels of each active pod.
    pub(super) pods: Vec<(Option<Arc<Owner>>, PackedLabels)>,
    pub(super) pdbs: Vec<Pdb>,
    /// In name order.
    pub(super) budgets: Vec<Existing>,
}

/// A budget that exists, whoever made it.
pub struct Existing {
    pub metadata: Arc<Metadata>,
    pub settings: BudgetSettings,
    pub binds: bool,
    /// How many pods its workloads should have.
    pub size: u32,
    /// It may have pods to count, even if none can be found just now.
    pub expects_pods: bool,
    /// Pods are missing from a size that only this budget remembers, or are about to be.
    pub misses_remembered: bool,
    /// The pods that its status reserves.
    pub reserved: BTreeSet<Arc<str>>,
}

/// Who answers for a budget.
#[derive(Clone, Copy)]
pub enum Author<'a> {
    Person,
    Policy(&'a Policy),
    /// Holds the UID that the policy had.
    DeletedPolicy(&'a str),
}

/// Whether requests are held to the budget as it now is, which is what its status vouches for.
pub fn binds(budget: &Budget) -> bool {
    budget
        .counted()
        .is_some_and(|status| status.mode.as_ref().is_none_or(|mode| mode == budget.settings.mode()))
}

impl Snapshot {
    /// `None` if policies have nothing to do in the namespace.
    pub fn of(namespace: &Namespace, policies: &[Policy]) -> Option<Self> {
        let index = namespace.index();
        let is_selected =
            policies.iter().filter_map(Policy::in_force).any(|rules| rules.namespaces.matches(&index.labels));
        let has_generated = || namespace.budgets().any(|budget| budget.metadata.policy().is_some());
        // Every namespace has a label with its name, so one without labels has not been seen yet.
        let is_alive = !index.terminating && index.labels != PackedLabels::default();
        let pods = index.pods.iter().filter(|pod| pod.is_active());
        (is_alive && (is_selected || has_generated())).then(|| Self {
            labels: index.labels.clone(),
            owners: index.owners.clone(),
            pods: pods.map(|pod| (pod.owner.clone(), pod.labels.clone())).collect(),
            pdbs: index.pdbs.values().cloned().collect(),
            budgets: namespace.budgets().map(|budget| Existing::of(budget, index)).collect(),
        })
    }

    pub(super) fn budget(&self, name: &str) -> Option<&Existing> {
        self.budgets.get(self.budgets.binary_search_by_key(&name, |budget| &budget.metadata.name).ok()?)
    }
}

impl Existing {
    fn of(budget: &Budget, index: &Index) -> Self {
        let entries = &budget.ledger.entries;
        let is_gone = |target| matches!(index.owners.link(target), Link::Gone);
        let is_unknown = !budget.unknown.is_empty() && !budget.settings.workload().is_some_and(is_gone);
        let mut remembered = budget.sizing.parts.values().filter(|part| part.is_peak);
        let stored = entries.iter().filter(|(_, entry)| !entry.departed);
        Self {
            metadata: budget.metadata.clone(),
            settings: budget.settings.clone(),
            binds: binds(budget),
            size: budget.sizing.size(),
            expects_pods: is_unknown
                || budget.sizing.gap.is_some()
                || budget.counted().is_none_or(|status| status.total_replicas > 0),
            misses_remembered: remembered.any(|part| part.selected < part.size || !entries.is_empty()),
            reserved: stored.map(|(reservation, _)| reservation.pod.clone()).collect(),
        }
    }

    /// A generated budget that has lost its owner goes back to the policy on its label. If there is
    /// none, it was orphaned on purpose and is now its namespace's own.
    pub fn author<'a>(&'a self, policies: &'a [Policy]) -> Author<'a> {
        let label = self.metadata.labels.get(POLICY_LABEL);
        match self.metadata.policy_owner() {
            _ if self.metadata.policy().is_none() => Author::Person,
            Some(owner) => (policies.iter().find(|policy| policy.uid == owner.uid))
                .map_or(Author::DeletedPolicy(&owner.uid), Author::Policy),
            None => policies
                .iter()
                .find(|policy| Some(&policy.name) == label)
                .map_or(Author::Person, Author::Policy),
        }
    }
}
