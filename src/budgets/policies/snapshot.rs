//! A copy of the little that a plan needs of one namespace, so that no review waits for a plan.

use std::{collections::BTreeSet, ops::Bound, sync::Arc};

use super::Policy;
use crate::{
    budgets::{
        api::{Metadata, Owner, OwnerName, settings::BudgetSettings},
        count::{
            budget::Budget,
            namespace::{Namespace, lookups::after},
            view::View,
        },
        index::{
            Index,
            owners::{Link, Owners},
            pdb::Pdb,
        },
        replica::binds,
    },
    runtime::selector::PackedLabels,
};

#[derive(Default)]
pub struct Snapshot {
    pub(super) name: String,
    pub(super) labels: PackedLabels,
    pub owners: Owners,
    /// The direct owner and the labels of each active pod.
    pub(super) pods: Vec<(Option<Arc<Owner>>, PackedLabels)>,
    pub(super) pdbs: Vec<Pdb>,
    /// The budgets that exist, in name order.
    pub(super) budgets: Vec<Existing>,
}

/// A budget that exists, whoever made it.
pub struct Existing {
    pub metadata: Arc<Metadata>,
    pub settings: BudgetSettings,
    pub binds: bool,
    /// How many pods its workloads should have.
    pub size: u32,
    /// The budget may have pods to count, even if none can be found just now.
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
    /// A policy that is gone, by the UID that it had.
    DeletedPolicy(&'a str),
}

/// Makes a snapshot a slice at a time, since even a copy of a large namespace would keep reviews waiting.
///
/// The namespace can change between two slices, so the objects in a snapshot are of different
/// moments. A plan has to bear that in any case, because each kind comes by a watch of its own. Budgets
/// are copied last, since the writes of a plan are conditional on their versions.
#[derive(Default)]
pub struct Copier {
    snapshot: Snapshot,
    stage: Stage,
}

/// Each stage holds the name of the last object that it has copied.
enum Stage {
    Workloads(Option<OwnerName>),
    LookedUp(Option<Owner>),
    Pods(Option<Arc<str>>),
    Pdbs(Option<String>),
    Budgets(Option<String>),
    Finished,
}

impl Default for Stage {
    fn default() -> Self {
        Self::Workloads(None)
    }
}

impl Copier {
    /// Copies up to `most` more objects, and returns the snapshot once it is complete.
    pub fn advance(&mut self, namespace: &mut Namespace, view: &View<'_>, most: usize) -> Option<Snapshot> {
        for _ in 0..most {
            self.stage = self.copy_next(namespace, view);
            if matches!(self.stage, Stage::Finished) {
                self.snapshot.name.clone_from(&namespace.name);
                self.snapshot.labels = namespace.index().labels.clone();
                return Some(std::mem::take(&mut self.snapshot));
            }
        }
        None
    }

    fn copy_next(&mut self, namespace: &mut Namespace, view: &View<'_>) -> Stage {
        let (snapshot, Index { owners, pods, pdbs, .. }) = (&mut self.snapshot, namespace.index());
        match &self.stage {
            Stage::Workloads(last) => {
                let mut rest = owners.watched().range((after(last.as_ref()), Bound::Unbounded));
                let Some((name, workload)) = rest.next() else { return Stage::LookedUp(None) };
                snapshot.owners.set_watched(name, Some(workload.clone()));
                Stage::Workloads(Some(name.clone()))
            }
            Stage::LookedUp(last) => {
                let mut rest = owners.looked_up().range((after(last.as_ref()), Bound::Unbounded));
                let Some((owner, lookup)) = rest.next() else { return Stage::Pods(None) };
                snapshot.owners.set_lookup(owner, Some(lookup.clone()));
                Stage::LookedUp(Some(owner.clone()))
            }
            Stage::Pods(last) => {
                let Some(pod) = pods.iter_from(after(last.as_deref())).next() else {
                    return Stage::Pdbs(None);
                };
                if pod.is_active() {
                    snapshot.pods.push((pod.owner.clone(), pod.labels.clone()));
                }
                Stage::Pods(Some(pod.name.clone()))
            }
            Stage::Pdbs(last) => {
                let mut rest = pdbs.range::<str, _>((after(last.as_deref()), Bound::Unbounded));
                let Some((name, pdb)) = rest.next() else { return Stage::Budgets(None) };
                snapshot.pdbs.push(pdb.clone());
                Stage::Pdbs(Some(name.clone()))
            }
            Stage::Budgets(last) => {
                let Some(next) = namespace.budgets_from(after(last.as_deref())).next() else {
                    return Stage::Finished;
                };
                let name = next.name().to_owned();
                namespace.refresh(&name, view);
                if let Some(budget) = namespace.budget(&name) {
                    snapshot.budgets.push(Existing::of(budget, namespace.index()));
                }
                Stage::Budgets(Some(name))
            }
            Stage::Finished => Stage::Finished,
        }
    }
}

impl Snapshot {
    /// Whether policies have anything to do in the namespace.
    pub fn is_needed(namespace: &Namespace, policies: &[Policy]) -> bool {
        let index = namespace.index();
        // Every namespace has a label with its name, so one without labels has not been seen yet.
        if index.terminating || index.labels == PackedLabels::default() {
            return false;
        }
        policies.iter().filter_map(Policy::in_force).any(|rules| rules.namespaces.matches(&index.labels))
            || namespace.budgets().any(|budget| budget.metadata.policy().is_some())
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
        let Some(name) = self.metadata.policy() else { return Author::Person };
        match self.metadata.policy_owner() {
            Some(owner) => match policies.iter().find(|policy| policy.uid == owner.uid) {
                Some(policy) => Author::Policy(policy),
                None => Author::DeletedPolicy(&owner.uid),
            },
            None => policies.iter().find(|policy| policy.name == name).map_or(Author::Person, Author::Policy),
        }
    }
}
