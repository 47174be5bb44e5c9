//! The pods of one namespace, by name and by direct owner.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use super::pod::{Pod, State};
use crate::budgets::api::{Owner, OwnerName};

#[derive(Clone, Debug, Default)]
pub struct Pods {
    /// Boxed, because a B-tree that is filled in order leaves half of each node empty.
    by_name: BTreeMap<Arc<str>, Box<Pod>>,
    /// All of an owner's pods share the key, so that each owner is stored once.
    by_owner: BTreeMap<Arc<Owner>, Owned>,
    /// The names of those with a disruption pending, unless they are terminating.
    waiting: BTreeSet<Arc<str>>,
    /// Likewise those that a surge has taken from their ReplicaSet.
    detached: BTreeSet<Arc<str>>,
}

#[derive(Clone, Debug, Default)]
struct Owned {
    names: BTreeSet<Arc<str>>,
    active: u32,
}

impl Pods {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Pod> {
        self.by_name.get(name).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pod> {
        self.by_name.values().map(Box::as_ref)
    }

    /// The pods in name order from `start`. Long work resumes in this way.
    pub fn iter_from<'a>(&'a self, start: Bound<&str>) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.by_name.range::<str, _>((start, Bound::Unbounded)).map(|(_, pod)| pod.as_ref())
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Pod> {
        self.waiting_from(Bound::Unbounded)
    }

    /// The pods with a disruption pending, in name order from `start`.
    pub fn waiting_from<'a>(&'a self, start: Bound<&str>) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.waiting.range::<str, _>((start, Bound::Unbounded)).filter_map(|name| self.get(name))
    }

    pub fn detached(&self) -> impl Iterator<Item = &Pod> {
        self.detached.iter().filter_map(|name| self.get(name))
    }

    /// Whether any is waiting or detached.
    pub fn need_remedies(&self) -> bool {
        !(self.waiting.is_empty() && self.detached.is_empty())
    }

    /// The direct owners that have pods.
    pub fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.by_owner.keys().map(Arc::as_ref)
    }

    pub fn of<'a>(&'a self, owner: &Owner) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.by_owner.get(owner).into_iter().flat_map(|owned| &owned.names).filter_map(|name| self.get(name))
    }

    pub fn active_of(&self, owner: &Owner) -> u32 {
        self.by_owner.get(owner).map_or(0, |owned| owned.active)
    }

    /// Whether any owner of that name has pods.
    pub fn any_of(&self, name: &OwnerName) -> bool {
        self.by_owner.range(Owner::named(name)..).next().is_some_and(|(owner, _)| owner.name == *name)
    }

    /// Stores a pod, or removes it. Returns the one that had the name before.
    pub fn set(&mut self, name: &str, new: Option<Pod>) -> Option<Box<Pod>> {
        let old = self.by_name.remove(name);
        self.waiting.remove(name);
        self.detached.remove(name);
        if let Some(old) = &old
            && let Some(owner) = &old.owner
            && let Some(owned) = self.by_owner.get_mut(owner)
        {
            owned.names.remove(name);
            owned.active -= u32::from(old.is_active());
            if owned.names.is_empty() {
                self.by_owner.remove(owner);
            }
        }
        if let Some(mut pod) = new {
            old.iter().for_each(|old| pod.follow(old));
            if let Some(owner) = pod.owner.take() {
                let entry = self.by_owner.entry(owner);
                pod.owner = Some(entry.key().clone());
                let owned = entry.or_default();
                owned.names.insert(pod.name.clone());
                owned.active += u32::from(pod.is_active());
            }
            if pod.state != State::Terminating {
                self.waiting.extend(pod.pending.as_ref().map(|_| pod.name.clone()));
                self.detached.extend(pod.detached().map(|_| pod.name.clone()));
            }
            self.by_name.insert(pod.name.clone(), Box::new(pod));
        }
        old
    }
}
