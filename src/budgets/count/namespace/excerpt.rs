//! Copies only as much of a namespace as the verdicts on a few pods depend on.

use std::collections::{BTreeMap, BTreeSet};

use super::Namespace;
use crate::budgets::index::pod::Pod;

impl Namespace {
    /// A namespace in which `pods` are judged as here: it has their budgets and PodDisruptionBudgets, and the
    /// pods that those count. Its budgets must be refreshed. `under_pdb` gives the pods of a PodDisruptionBudget.
    pub fn excerpt<'a>(&'a self, pods: &'a [Pod], under_pdb: impl Fn(&str) -> Vec<&'a Pod>) -> Self {
        let mut excerpt = Self { index: self.index.with_owners_only(), ..Self::new(&self.name) };
        let mut counted = Vec::from_iter(pods);
        let mut owners = BTreeSet::new();
        for pod in pods {
            owners.extend(
                self.index.owners.chain(pod.owner.as_deref()).workload().map(|(owner, _)| &owner.name),
            );
            for pdb in self.index.pdbs.covering(pod) {
                if !excerpt.index.pdbs.contains_key(&pdb.name) {
                    counted.extend(under_pdb(&pdb.name));
                    excerpt.index.pdbs.insert(pdb.clone());
                }
            }
        }
        for budget in self.budgets_over(pods) {
            counted.extend(budget.pods(&self.index).chain(budget.possible_pods(&self.index)));
            owners.extend(budget.consulted().map(|owner| &owner.name));
            let name = budget.name().into();
            excerpt.directory.set_target(&name, budget.settings.target.as_ref());
            excerpt.directory.set_consulted(&name, budget.consulted());
            excerpt.budgets.insert(name, Box::new(budget.clone()));
        }
        for owner in self.index.owners.with_descendants(owners.into_iter()) {
            counted.extend(self.index.pods.of_any_named(owner));
        }
        // The budgets have tallied these pods already, so they go straight into the index.
        for (name, pod) in BTreeMap::from_iter(counted.into_iter().map(|pod| (&pod.name, pod))) {
            excerpt.index.set_pod(name, Some(pod.clone()));
        }
        excerpt
            .reserving
            .extend(self.reserving.iter().filter(|name| excerpt.budgets.contains_key(*name)).cloned());
        excerpt
    }
}
