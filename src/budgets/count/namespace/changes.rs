//! Takes a change of a pod or an owner to the budgets that it concerns.

use std::{collections::BTreeMap, sync::Arc};

use super::Namespace;
use crate::budgets::{
    api::{Owner, OwnerName, settings::Target},
    count::{
        budget::Outdated,
        directory::Names,
        members::{Members, Membership},
    },
    index::{
        Index,
        owners::{Lookup, Owners},
        pod::Pod,
        workload::Workload,
    },
};

impl Namespace {
    /// Stores a pod, or removes it.
    pub fn set_pod(&mut self, name: &str, pod: Option<Pod>) -> Vec<String> {
        // A relist brings every pod again, and replacing them all would leave the heap full of holes.
        if self.index.pods.get(name) == pod.as_ref() {
            return Vec::new();
        }
        let old = self.index.pods.set(name, pod);
        let (old, new) = (old.as_deref(), self.index.pods.get(name));
        let mut names = Names::new();
        for pod in old.into_iter().chain(new) {
            names.extend(self.directory.of_pod(pod, &self.index.owners));
            names.extend(pod.owner.iter().flat_map(|owner| self.directory.consulting(&owner.name)));
        }
        names.retain(|name| {
            self.budgets.get_mut(name).is_some_and(|budget| budget.replace_pod(old, new, &self.index))
        });
        names.iter().map(Arc::to_string).collect()
    }

    pub fn set_workload(&mut self, name: &OwnerName, workload: Option<Workload>) -> Vec<String> {
        let watched = self.index.owners.watched().get(name);
        if watched == workload.as_ref() {
            return Vec::new();
        }
        let owner = Owner {
            name: name.clone(),
            uid: watched.or(workload.as_ref()).map(|w| w.uid.clone()).unwrap_or_default(),
        };
        let is_replaced = watched.zip(workload.as_ref()).is_some_and(|(old, new)| old.uid != new.uid);
        if is_replaced {
            return [self.set_workload(name, None), self.set_workload(name, workload)].concat();
        }
        self.change_owner(&owner, |owners| owners.set_watched(name, workload))
    }

    /// Stores the result of a live read, or forgets it.
    pub fn set_lookup(&mut self, owner: &Owner, lookup: Option<Lookup>) -> Vec<String> {
        if self.index.owners.looked_up().get(owner) == lookup.as_ref() {
            return Vec::new();
        }
        self.change_owner(owner, |owners| owners.set_lookup(owner, lookup))
    }

    fn change_owner(&mut self, owner: &Owner, change: impl FnOnce(&mut Owners)) -> Vec<String> {
        // So it is at start-up, when each new workload would otherwise be in doubt for every `targetRef`.
        if self.untallied.len() == self.budgets.len() {
            change(&mut self.index.owners);
            return Vec::new();
        }
        let (before, mut names) = (Ancestry::of(owner, &self.index), self.budgets_near(owner));
        change(&mut self.index.owners);
        let after = Ancestry::of(owner, &self.index);
        names.extend(self.budgets_near(owner));
        let (owners, name) = (&self.index.owners, &owner.name);
        let mut touched = Vec::new();
        for key in names {
            let Some(budget) = self.budgets.get_mut(&key).filter(|budget| !budget.deleted) else { continue };
            let mut outdated = Outdated::Nothing;
            match &budget.settings.target {
                Some(Target::Workload(target)) if before != after => {
                    let may_move = |ancestry: &Ancestry| ancestry.may_lead_to(&target.name);
                    if may_move(&before) || may_move(&after) {
                        outdated = Outdated::Members;
                    }
                }
                Some(target @ Target::Labels(_)) => {
                    let workload = owners.watched().get(name);
                    let covered = workload.map(|workload| target.covers_workload(name, workload, owners));
                    let was_covered = budget.members.workloads.remove(name);
                    if covered == Some(Membership::In) {
                        budget.members.workloads.insert(Box::new(name.clone()));
                    }
                    if was_covered || covered == Some(Membership::In) {
                        outdated = Outdated::Size;
                    }
                }
                _ => {}
            }
            // A set's size is part of its parent's.
            let mut changed =
                [&before, &after].into_iter().flat_map(|ancestry| ancestry.names.iter().take(2));
            let is_consulted = |name| budget.sizing.consults(name) || budget.unknown_sizing.consults(name);
            let is_covered =
                budget.members.workloads.contains(name) || budget.unknown.workloads.contains(name);
            if is_covered || changed.any(is_consulted) {
                outdated = outdated.max(Outdated::Size);
            }
            if outdated != Outdated::Nothing {
                budget.outdate(outdated);
                touched.push(key.to_string());
            }
            self.untallied.extend((outdated == Outdated::Members).then_some(key));
        }
        touched
    }

    /// The budgets that a change of this owner may concern.
    fn budgets_near(&self, owner: &Owner) -> Names {
        let (directory, owners) = (&self.directory, &self.index.owners);
        let template = owners.watched().get(&owner.name).and_then(|workload| workload.template.as_ref());
        let parent = owners.link(owner).found().and_then(|workload| workload.owner.as_ref());
        let mut names = directory.above(Some(owner), owners);
        names.extend(template.into_iter().flat_map(|labels| directory.selecting(labels)));
        names.extend([owner].into_iter().chain(parent).flat_map(|owner| directory.consulting(&owner.name)));
        names
    }

    /// Finds the members of all the budgets that need it, in one look at the namespace.
    pub(super) fn tally(&mut self) {
        let Self { index: Index { pods, owners, .. }, budgets, directory, .. } = self;
        let mut tallies = BTreeMap::new();
        for name in std::mem::take(&mut self.untallied) {
            let Some(budget) = budgets.get_mut(&name) else { continue };
            (budget.members, budget.unknown, budget.outdated) =
                (Members::default(), Members::default(), Outdated::Size);
            tallies.extend(
                budget.settings.target.clone().filter(|_| !budget.deleted).map(|target| (name, target)),
            );
        }
        let mut add = |names: Names, covers: &dyn Fn(&Target) -> Membership, add: &dyn Fn(&mut Members)| {
            for (name, target) in names.iter().filter_map(|name| tallies.get_key_value(name)) {
                budgets.get_mut(name).and_then(|budget| budget.members_that_are(covers(target))).map(add);
            }
        };
        for pod in pods.iter().filter(|pod| pod.is_active()) {
            add(directory.of_pod(pod, owners), &|target| target.covers(pod, owners), &|members| {
                members.add(pod)
            });
        }
        for (name, workload) in owners.watched() {
            let mut names = directory.above(workload.owner.as_ref(), owners);
            names.extend(directory.targeting(name));
            names.extend(workload.template.iter().flat_map(|labels| directory.selecting(labels)));
            add(names, &|target| target.covers_workload(name, workload, owners), &|members| {
                members.workloads.insert(Box::new(name.clone()));
            });
        }
    }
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
        // A ReplicaSet that does not exist yet, and has no pods, leaves nothing in doubt.
        let matters = is_found || !owner.name.is_set() || index.pods.any_of(&owner.name);
        Self {
            names: chain.links.iter().map(|(owner, _)| owner.name.clone()).collect(),
            is_found,
            break_point: chain.break_point().filter(|_| matters).map(|(owner, _)| owner.name.clone()),
        }
    }

    fn may_lead_to(&self, target: &OwnerName) -> bool {
        self.names.contains(target) || self.break_point.as_ref().is_some_and(|link| target.can_be_above(link))
    }
}
