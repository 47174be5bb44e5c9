//! Which owners have to be read, because the budgets depend on them and no watch shows them.

use std::collections::BTreeSet;

use super::Namespace;
use crate::budgets::{api::Owner, count::budget::Budget, index::Index};

impl Namespace {
    /// The owners that the budgets depend on and that no watch shows. They must be refreshed.
    pub fn wanted_lookups(&self) -> BTreeSet<Owner> {
        let Index { pods, owners, .. } = self.index();
        let mut wanted: BTreeSet<&Owner> = self.budgets().flat_map(Budget::consulted).collect();

        let mut targets: Vec<_> =
            self.budgets().filter_map(|b| b.settings.workload()).map(|t| &t.name).collect();
        targets.sort_by_key(|target| (&target.group, &target.kind));
        targets.dedup_by(|a, b| a.has_kind_of(b));
        let with_pods = pods.owners().filter(|owner| pods.active_of(owner) > 0);
        let above_workloads = owners.watched().values().filter_map(|workload| workload.owner.as_ref());
        for first in with_pods.chain(above_workloads).filter(|_| !targets.is_empty()) {
            let links = owners.chain(Some(first)).links.into_iter().map(|(owner, _)| owner);
            wanted
                .extend(links.filter(|owner| targets.iter().any(|target| target.can_be_above(&owner.name))));
        }
        wanted.into_iter().filter(|owner| owners.needs_lookup(owner)).cloned().collect()
    }
}
