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
    pub(super) fn covers_workload(
        &self,
        name: &OwnerName,
        workload: &Workload,
        owners: &Owners,
    ) -> Membership {
        match self {
            Self::Labels(selector) => match &workload.template {
                Some(template) if selector.matches(template) => Membership::In,
                _ => Membership::Out,
            },
            Self::Workload(target) if target.name == *name => Membership::In,
            Self::Workload(target) => below(&target.name, workload.owner.as_ref(), owners),
        }
    }
}

fn below(target: &OwnerName, first: Option<&Owner>, owners: &Owners) -> Membership {
    let chain = owners.chain(first);
    match chain.break_point() {
        _ if chain.names(target) => Membership::In,
        Some((owner, _)) if target.can_be_above(&owner.name) && Safeguard::UnknownMembers.holds() => {
            Membership::Unknown
        }
        _ => Membership::Out,
    }
}

/// The active pods and the watched workloads that have one kind of membership.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    pub total: Tally,
    /// The names of the active pods that are not available, reservations aside.
    pub unavailable: BTreeSet<Arc<str>>,
    pub by_owner: BTreeMap<Option<Arc<Owner>>, Tally>,
    /// These count even while they have no pod. Boxed, because a B-tree keeps room for eleven.
    pub workloads: BTreeSet<Box<OwnerName>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub active: u32,
    pub available: u32,
}

impl Members {
    /// The members that are in, and those that are unknown, by a look at the whole namespace.
    pub fn find(target: &Target, index: &Index) -> (Self, Self) {
        let (mut known, mut unknown) = (Self::default(), Self::default());
        let owners = &index.owners;
        for pod in index.pods.iter().filter(|pod| pod.is_active()) {
            match target.covers(pod, owners) {
                Membership::In => known.add(pod),
                Membership::Unknown => unknown.add(pod),
                Membership::Out => {}
            }
        }
        for (name, workload) in owners.watched() {
            match target.covers_workload(name, workload, owners) {
                Membership::In => _ = known.workloads.insert(Box::new(name.clone())),
                Membership::Unknown => _ = unknown.workloads.insert(Box::new(name.clone())),
                Membership::Out => {}
            }
        }
        (known, unknown)
    }

    pub fn is_empty(&self) -> bool {
        self.by_owner.is_empty() && self.workloads.is_empty()
    }

    pub fn add(&mut self, pod: &Pod) {
        if !pod.is_active() {
            return;
        }
        for tally in [&mut self.total, self.by_owner.entry(pod.owner.clone()).or_default()] {
            tally.active += 1;
            tally.available += u32::from(pod.is_available());
        }
        self.unavailable.extend((!pod.is_available()).then(|| pod.name.clone()));
    }

    /// `pod` is as it was when it was added.
    pub fn remove(&mut self, pod: &Pod) {
        let Some(owned) = self.by_owner.get_mut(&pod.owner).filter(|_| pod.is_active()) else { return };
        for tally in [&mut self.total, &mut *owned] {
            tally.active = tally.active.saturating_sub(1);
            tally.available = tally.available.saturating_sub(pod.is_available().into());
        }
        if owned.active == 0 {
            self.by_owner.remove(&pod.owner);
        }
        self.unavailable.remove(&pod.name);
    }
}
