//! Which owners have to be read, because the budgets depend on them and no watch shows them.

use std::{collections::BTreeSet, ops::Bound, sync::Arc};

use super::Namespace;
use crate::budgets::{
    api::{Owner, OwnerName},
    count::view::View,
    index::owners::Owners,
};

/// A search of one namespace for those owners. It goes a slice at a time, so that no review waits
/// for a large namespace. What changes behind it is left to the next search.
#[derive(Default)]
pub struct LookupSearch {
    stage: Stage,
    /// The kinds that the budgets' `targetRef`s name, each without a name.
    target_kinds: BTreeSet<OwnerName>,
}

/// Each stage holds the name of the last object that it has been through.
enum Stage {
    Budgets(Option<String>),
    Pods(Option<Arc<str>>),
    Workloads(Option<OwnerName>),
    Finished,
}

impl Default for Stage {
    fn default() -> Self {
        Self::Budgets(None)
    }
}

/// Where to go on from, after `last`.
pub fn after<T: ?Sized>(last: Option<&T>) -> Bound<&T> {
    last.map_or(Bound::Unbounded, Bound::Excluded)
}

impl LookupSearch {
    pub fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished)
    }

    /// Goes through up to `most` objects, and returns the owners that it finds.
    pub fn advance(&mut self, namespace: &mut Namespace, view: &View<'_>, most: usize) -> BTreeSet<Owner> {
        let mut found = BTreeSet::new();
        for _ in 0..most {
            self.stage = match std::mem::take(&mut self.stage) {
                Stage::Budgets(last) => self.next_budget(last.as_deref(), namespace, view, &mut found),
                Stage::Pods(last) => self.next_pod(last.as_deref(), namespace, &mut found),
                Stage::Workloads(last) => self.next_workload(last.as_ref(), namespace, &mut found),
                Stage::Finished => Stage::Finished,
            };
            if self.is_finished() {
                break;
            }
        }
        found
    }

    fn next_budget(
        &mut self,
        last: Option<&str>,
        namespace: &mut Namespace,
        view: &View<'_>,
        found: &mut BTreeSet<Owner>,
    ) -> Stage {
        let Some(name) = namespace.budgets_from(after(last)).next().map(|budget| budget.name().to_owned())
        else {
            // Only a `targetRef` depends on the chains above other pods and workloads.
            return if self.target_kinds.is_empty() { Stage::Finished } else { Stage::Pods(None) };
        };
        namespace.refresh(&name, view);
        if let Some(budget) = namespace.budget(&name) {
            let owners = &namespace.index().owners;
            found.extend(budget.consulted().filter(|owner| owners.needs_lookup(owner)).cloned());
            if let Some(target) = budget.settings.workload() {
                self.target_kinds.insert(OwnerName { name: Arc::default(), ..target.name.clone() });
            }
        }
        Stage::Budgets(Some(name))
    }

    fn next_pod(&self, last: Option<&str>, namespace: &Namespace, found: &mut BTreeSet<Owner>) -> Stage {
        let index = namespace.index();
        let Some(pod) = index.pods.iter_from(after(last)).next() else { return Stage::Workloads(None) };
        if pod.is_active() {
            self.follow_chain(pod.owner.as_deref(), &index.owners, found);
        }
        Stage::Pods(Some(pod.name.clone()))
    }

    fn next_workload(
        &self,
        last: Option<&OwnerName>,
        namespace: &Namespace,
        found: &mut BTreeSet<Owner>,
    ) -> Stage {
        let owners = &namespace.index().owners;
        let Some((name, workload)) = owners.watched().range((after(last), Bound::Unbounded)).next() else {
            return Stage::Finished;
        };
        self.follow_chain(workload.owner.as_ref(), owners, found);
        Stage::Workloads(Some(name.clone()))
    }

    /// Adds the links from `first` upwards that some target could stand above.
    fn follow_chain(&self, first: Option<&Owner>, owners: &Owners, found: &mut BTreeSet<Owner>) {
        for (owner, _) in owners.chain(first).links {
            let may_lead_to_target = self.target_kinds.iter().any(|kind| kind.can_be_above(&owner.name));
            if may_lead_to_target && owners.needs_lookup(owner) {
                found.insert(owner.clone());
            }
        }
    }
}

impl Namespace {
    /// The result of a whole [`LookupSearch`], for callers that keep no review waiting.
    pub fn wanted_lookups(&mut self, view: &View<'_>) -> BTreeSet<Owner> {
        LookupSearch::default().advance(self, view, usize::MAX)
    }
}
