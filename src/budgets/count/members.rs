//! Which pods a budget covers, tallied as events arrive. A pod event costs the same however many
//! pods the budget has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::budgets::{
    api::{Owner, OwnerName, settings::Target},
    index::{Index, owners::Owners, pod::Pod, workload::Workload},
    safeguard::Safeguard,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    In,
    Out,
    /// The chain of owners cannot be read to its end, and could lead to the budget's target.
    Unknown,
}

impl Target {
    pub fn covers(&self, pod: &Pod, owners: &Owners) -> Membership {
        match self {
            Self::Labels(selector) if selector.matches(&pod.labels) => Membership::In,
            Self::Labels(_) => Membership::Out,
            Self::Workload(target) => below(&target.name, pod.owner.as_deref(), owners),
        }
    }

    /// Whether it would cover the pods that a watched workload makes.
    pub fn covers_workload(&self, name: &OwnerName, workload: &Workload, owners: &Owners) -> Membership {
        match self {
            Self::Labels(selector) => match &workload.template {
                Some(template) if selector.matches(template) => Membership::In,
                _ => Membership::Out,
            },
            Self::Workload(target) if target.name == *name => Membership::In,
            Self::Workload(target) => below(&target.name, workload.owner.as_ref(), owners),
        }
    }

    /// The pods and the watched workloads that it may cover. These can be too many, and never too few.
    fn candidates<'a>(&'a self, index: &'a Index) -> (Vec<&'a Pod>, Vec<&'a OwnerName>) {
        match self {
            Self::Labels(selector) => {
                let filter = selector.filter();
                let pods = index.pods.iter().filter(|pod| filter.may_match(&pod.labels));
                let workloads = index.owners.watched().iter().filter(|(_, workload)| {
                    workload.template.as_ref().is_some_and(|template| filter.may_match(template))
                });
                (pods.collect(), workloads.map(|(name, _)| name).collect())
            }
            Self::Workload(target) => {
                let broken = index.broken_links().filter(|link| target.name.can_be_above(link));
                let owners = index.owners.with_descendants(broken.chain([&target.name]));
                let pods = owners.iter().flat_map(|owner| index.pods.of_any_named(owner));
                (pods.collect(), owners.into_iter().collect())
            }
        }
    }
}

/// The membership of whatever has `first` as its direct owner, in a budget for `target`.
fn below(target: &OwnerName, first: Option<&Owner>, owners: &Owners) -> Membership {
    let chain = owners.chain(first);
    if chain.names(target) {
        return Membership::In;
    }
    let may_lead_there = chain.break_point().is_some_and(|(owner, _)| target.can_be_above(&owner.name));
    if may_lead_there && Safeguard::UnknownMembers.holds() { Membership::Unknown } else { Membership::Out }
}

/// The active pods and the watched workloads that have one kind of membership.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    pub total: Tally,
    /// The names of the active pods that are not available, reservations aside.
    pub unavailable: BTreeSet<Arc<str>>,
    /// By direct owner. `None` stands for the pods without one.
    pub by_owner: BTreeMap<Option<Arc<Owner>>, Tally>,
    /// The names of the pods without an owner. The index finds the others by their owners.
    ownerless: BTreeSet<Arc<str>>,
    /// These count even while they have no pod. Boxed, because a B-tree keeps room for eleven.
    pub workloads: BTreeSet<Box<OwnerName>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub active: u32,
    pub available: u32,
}

impl Tally {
    pub(super) fn add(&mut self, pod: &Pod) {
        self.active += 1;
        self.available += u32::from(pod.is_available());
    }

    pub(super) fn remove(&mut self, pod: &Pod) {
        self.active = self.active.saturating_sub(1);
        self.available = self.available.saturating_sub(pod.is_available().into());
    }
}

impl Members {
    /// The members that are in, and those that are unknown.
    pub fn find(target: &Target, index: &Index) -> (Self, Self) {
        let (mut known, mut unknown) = (Self::default(), Self::default());
        let (pods, workloads) = target.candidates(index);
        for pod in pods {
            match target.covers(pod, &index.owners) {
                Membership::In => known.add(pod),
                Membership::Unknown => unknown.add(pod),
                Membership::Out => {}
            }
        }
        for name in workloads {
            let Some(workload) = index.owners.watched().get(name) else { continue };
            let members = match target.covers_workload(name, workload, &index.owners) {
                Membership::In => &mut known,
                Membership::Unknown => &mut unknown,
                Membership::Out => continue,
            };
            members.workloads.insert(Box::new(name.clone()));
        }
        (known, unknown)
    }

    pub fn is_empty(&self) -> bool {
        self.by_owner.is_empty() && self.workloads.is_empty()
    }

    /// The active pods that are in, given that these are the members of `target` that are in.
    pub fn pods<'a>(&'a self, target: &'a Target, index: &'a Index) -> impl Iterator<Item = &'a Pod> {
        let owned = self.by_owner.keys().flatten().flat_map(|owner| index.pods.of(owner));
        let owned =
            owned.filter(|pod| pod.is_active() && target.covers(pod, &index.owners) == Membership::In);
        owned.chain(self.ownerless.iter().filter_map(|name| index.pods.get(name)))
    }

    pub fn add(&mut self, pod: &Pod) {
        if !pod.is_active() {
            return;
        }
        self.total.add(pod);
        self.by_owner.entry(pod.owner.clone()).or_default().add(pod);
        if !pod.is_available() {
            self.unavailable.insert(pod.name.clone());
        }
        if pod.owner.is_none() {
            self.ownerless.insert(pod.name.clone());
        }
    }

    /// `pod` is as it was when it was added.
    pub fn remove(&mut self, pod: &Pod) {
        if !pod.is_active() {
            return;
        }
        let Some(owned) = self.by_owner.get_mut(&pod.owner) else { return };
        self.total.remove(pod);
        owned.remove(pod);
        if owned.active == 0 {
            self.by_owner.remove(&pod.owner);
        }
        self.unavailable.remove(&pod.name);
        self.ownerless.remove(&pod.name);
    }
}
