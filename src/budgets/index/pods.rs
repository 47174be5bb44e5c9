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
    /// The names of the pods with a disruption pending, unless they are terminating.
    waiting: BTreeSet<Arc<str>>,
    /// The names of the pods that a surge has taken from their ReplicaSet, unless they are terminating.
    detached: BTreeSet<Arc<str>>,
    /// How many active pods levee has marked for autoscalers.
    marked: usize,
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
        self.waiting.iter().filter_map(|name| self.get(name))
    }

    pub fn detached(&self) -> impl Iterator<Item = &Pod> {
        self.detached.iter().filter_map(|name| self.get(name))
    }

    /// Whether any pod is waiting or detached.
    pub fn need_remedies(&self) -> bool {
        !(self.waiting.is_empty() && self.detached.is_empty())
    }

    pub fn any_is_marked(&self) -> bool {
        self.marked > 0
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

    /// The names of an owner's pods.
    pub(super) fn names_of(&self, owner: &Owner) -> impl Iterator<Item = &str> + use<'_> {
        self.by_owner.get(owner).into_iter().flat_map(|owned| &owned.names).map(Arc::as_ref)
    }

    /// The direct owners of that name that have pods. They differ in their UIDs.
    pub(super) fn owners_named(&self, name: &OwnerName) -> impl Iterator<Item = &Owner> {
        let owners = self.by_owner.range(Owner::named(name)..).map(|(owner, _)| owner.as_ref());
        owners.take_while(move |owner| owner.name == *name)
    }

    /// The pods of any direct owner of that name.
    pub fn of_any_named(&self, name: &OwnerName) -> impl Iterator<Item = &Pod> {
        self.owners_named(name).flat_map(|owner| self.of(owner))
    }

    /// Stores a pod, or removes it. Returns the one that had the name before.
    pub fn set(&mut self, name: &str, new: Option<Pod>) -> Option<Box<Pod>> {
        let old = self.remove(name);
        if let Some(mut pod) = new {
            if let Some(old) = &old {
                pod.follow(old);
            }
            self.insert(pod);
        }
        old
    }

    fn remove(&mut self, name: &str) -> Option<Box<Pod>> {
        let pod = self.by_name.remove(name)?;
        self.waiting.remove(name);
        self.detached.remove(name);
        self.marked -= usize::from(pod.is_active() && pod.is_marked());
        if let Some(owner) = &pod.owner
            && let Some(owned) = self.by_owner.get_mut(owner)
        {
            owned.names.remove(name);
            owned.active -= u32::from(pod.is_active());
            if owned.names.is_empty() {
                self.by_owner.remove(owner);
            }
        }
        Some(pod)
    }

    fn insert(&mut self, mut pod: Pod) {
        if let Some(owner) = pod.owner.take() {
            let entry = self.by_owner.entry(owner);
            pod.owner = Some(entry.key().clone());
            let owned = entry.or_default();
            owned.names.insert(pod.name.clone());
            owned.active += u32::from(pod.is_active());
        }
        if pod.state != State::Terminating {
            if pod.pending.is_some() {
                self.waiting.insert(pod.name.clone());
            }
            if pod.detached().is_some() {
                self.detached.insert(pod.name.clone());
            }
        }
        self.marked += usize::from(pod.is_active() && pod.is_marked());
        self.by_name.insert(pod.name.clone(), Box::new(pod));
    }
}
