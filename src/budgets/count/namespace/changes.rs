//! Takes a change of a pod or an owner to the budgets that it concerns.

use std::sync::Arc;

use super::Namespace;
use crate::budgets::{
    api::{Owner, OwnerName, settings::Target},
    count::{
        budget::{Budget, Outdated},
        directory::Names,
        members::Membership,
    },
    index::{Index, owners::Lookup, pod::Pod, workload::Workload},
};

impl Namespace {
    /// Stores a pod, or removes it.
    pub fn set_pod(&mut self, name: &str, pod: Option<Pod>) -> Vec<String> {
        // A relist brings every pod again, and replacing them all would leave the heap full of holes.
        if self.index.pods.get(name) == pod.as_ref() {
            return Vec::new();
        }
        let old = self.index.set_pod(name, pod);
        let (old, new) = (old.as_deref(), self.index.pods.get(name));
        let mut names = Names::new();
        for pod in old.into_iter().chain(new) {
            names.extend(self.directory.of_pod(pod, &self.index.owners));
            if let Some(owner) = &pod.owner {
                names.extend(self.directory.consulting(&owner.name));
            }
        }
        let mut touched = Vec::new();
        for name in names {
            let Some(budget) = self.budgets.get_mut(&name) else { continue };
            if budget.replace_pod(old, new, &self.index) {
                touched.push(name.to_string());
            }
        }
        touched
    }

    pub fn set_workload(&mut self, name: &OwnerName, workload: Option<Workload>) -> Vec<String> {
        let watched = self.index.owners.watched().get(name);
        if watched == workload.as_ref() {
            return Vec::new();
        }
        let is_replaced = watched.zip(workload.as_ref()).is_some_and(|(old, new)| old.uid != new.uid);
        if is_replaced {
            return [self.set_workload(name, None), self.set_workload(name, workload)].concat();
        }
        let uid = watched.or(workload.as_ref()).map(|workload| workload.uid.clone()).unwrap_or_default();
        self.change_owner(&Owner { name: name.clone(), uid }, |index| index.set_watched(name, workload))
    }

    /// Stores the result of a live read, or forgets it.
    pub fn set_lookup(&mut self, owner: &Owner, lookup: Option<Lookup>) -> Vec<String> {
        if self.index.owners.looked_up().get(owner) == lookup.as_ref() {
            return Vec::new();
        }
        self.change_owner(owner, |index| index.set_lookup(owner, lookup))
    }

    fn change_owner(&mut self, owner: &Owner, change: impl FnOnce(&mut Index)) -> Vec<String> {
        // At start-up no budget has found its members yet, so there is nothing to bring up to date.
        if self.untallied.len() == self.budgets.len() {
            change(&mut self.index);
            return Vec::new();
        }
        let before = Ancestry::of(owner, &self.index);
        let mut names = self.budgets_near(owner, &before);
        change(&mut self.index);
        let after = Ancestry::of(owner, &self.index);
        names.extend(self.budgets_near(owner, &after));
        if before != after {
            for link in before.break_point.iter().chain(&after.break_point) {
                names.extend(self.directory.possibly_above(link));
            }
        }

        let mut touched = Vec::new();
        for name in names {
            let Some(budget) = self.budgets.get_mut(&name).filter(|budget| !budget.deleted) else { continue };
            let outdated = follow_owner(budget, &owner.name, [&before, &after], &self.index);
            if outdated == Outdated::Nothing {
                continue;
            }
            budget.outdate(outdated);
            touched.push(name.to_string());
            if outdated == Outdated::Members {
                self.untallied.insert(name);
            }
        }
        touched
    }

    /// The budgets that cover this owner, or whose size depends on it or on its parent.
    fn budgets_near(&self, owner: &Owner, ancestry: &Ancestry) -> Vec<Arc<str>> {
        let mut names = Vec::new();
        for name in &ancestry.names {
            names.extend(self.directory.targeting(name));
        }
        for name in ancestry.sized_together() {
            names.extend(self.directory.consulting(name));
        }
        let Some(workload) = self.index.owners.watched().get(&owner.name) else { return names };
        if let Some(template) = &workload.template {
            names.extend(self.directory.selecting(template));
        }
        if let Some(link) = &ancestry.break_point {
            names.extend(self.directory.possibly_above(link));
        }
        names
    }
}

/// Takes in a change of the owner `name`, and returns what the budget has to work out again. `ancestries`
/// are the owner's before the change and after it.
fn follow_owner(
    budget: &mut Budget,
    name: &OwnerName,
    ancestries: [&Ancestry; 2],
    index: &Index,
) -> Outdated {
    let [before, after] = ancestries;
    let was_covered = budget.members.workloads.contains(name) || budget.unknown.workloads.contains(name);
    match &budget.settings.target {
        Some(Target::Workload(target)) => {
            let may_be_below = before.may_lead_to(&target.name) || after.may_lead_to(&target.name);
            if may_be_below && before != after {
                return Outdated::Members;
            }
        }
        Some(target @ Target::Labels(_)) => {
            let workload = index.owners.watched().get(name);
            let membership = workload.map(|workload| target.covers_workload(name, workload, &index.owners));
            if membership == Some(Membership::In) {
                budget.members.workloads.insert(Box::new(name.clone()));
                return Outdated::Size;
            }
            budget.members.workloads.remove(name);
        }
        None => {}
    }
    let mut changed = before.sized_together().chain(after.sized_together());
    let is_consulted = changed.any(|name| budget.sizings().any(|sizing| sizing.consults(name)));
    if was_covered || is_consulted { Outdated::Size } else { Outdated::Nothing }
}

/// What decides which `targetRef`s cover whatever is below one owner.
#[derive(PartialEq)]
struct Ancestry {
    /// The owner and those above it.
    names: Vec<OwnerName>,
    is_found: bool,
    /// The link above which nothing is known, if anything depends on that.
    break_point: Option<OwnerName>,
}

impl Ancestry {
    fn of(owner: &Owner, index: &Index) -> Self {
        let chain = index.owners.chain(Some(owner));
        let is_found = index.owners.link(owner).found().is_some();
        let mut break_point = chain.break_point().map(|(owner, _)| owner.name.clone());
        // An owner that does not exist yet, and that nothing refers to, leaves nothing in doubt.
        if !is_found && index.references_to(&owner.name).next().is_none() {
            break_point = None;
        }
        Self {
            names: chain.links.iter().map(|(owner, _)| owner.name.clone()).collect(),
            is_found,
            break_point,
        }
    }

    /// The owner and its parent, since a set's size is part of its parent's.
    fn sized_together(&self) -> impl Iterator<Item = &OwnerName> {
        self.names.iter().take(2)
    }

    fn may_lead_to(&self, target: &OwnerName) -> bool {
        self.names.contains(target) || self.break_point.as_ref().is_some_and(|link| target.can_be_above(link))
    }
}
