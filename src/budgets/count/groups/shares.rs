//! What each workload has in each group, and which of those pods it has no place for.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::tally::{GroupName, GroupTally, SizeAnnotation};
use crate::budgets::{
    api::Owner,
    count::{budget::Budget, members::Membership, parts::Part, settling::SettlingPods},
    index::{Index, kinds::STATEFUL_SETS, pod::Pod},
    safeguard::Safeguard,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct PodCounts {
    pub active: u32,
    /// Available, but for settling and reservations.
    pub ready: u32,
    /// Those of the ready ones that are settling.
    pub settling: u32,
}

/// One workload's pods in one group.
#[derive(Clone, Debug, Default)]
pub struct Share {
    pub pods: PodCounts,
    /// Those of the pods that a StatefulSet's scale-down has left over.
    pub surplus: PodCounts,
    /// How many of the others may be surge pods.
    pub surge: u32,
    pub annotations: Vec<SizeAnnotation>,
}

/// The budget's pods in one workload. Pods without an owner count as one workload.
#[derive(Default)]
pub struct WorkloadShares<'a> {
    /// `None` if the workload's size is zero or cannot be read.
    part: Option<Part>,
    /// The direct owners of the pods. A Deployment has several during a rollout.
    owners: Vec<&'a Owner>,
    /// The key `None` has the pods that lack a label.
    pub by_group: BTreeMap<Option<Arc<GroupName>>, Share>,
    /// The group that the workload makes its pods for, if its template has the labels.
    pub template_group: Option<Arc<GroupName>>,
    /// The group that all of the workload's pods are in, those that do not exist included.
    pub only_group: Option<Arc<GroupName>>,
    /// How many pods the workload's sets want and do not have, during a rollout.
    missing_from_sets: u32,
}

impl WorkloadShares<'_> {
    /// How many of the budget's pods it should have.
    pub fn size(&self) -> u32 {
        self.part.map_or(0, |part| part.size)
    }

    /// How many of a share's pods the workload has a place for, wherever its other pods are.
    pub fn wanted_of(&self, share: &Share) -> u32 {
        let mut pods = share.pods.active.saturating_sub(share.surplus.active);
        if Safeguard::SurgePods.holds() {
            pods = pods.min(self.size());
        }
        pods
    }

    fn active(&self) -> u32 {
        self.by_group.values().map(|share| share.pods.active.saturating_sub(share.surplus.active)).sum()
    }

    fn is_rolling(&self) -> bool {
        self.owners.len() > 1
    }

    /// How many pods it should have and does not.
    pub fn missing(&self) -> u32 {
        self.size().saturating_sub(self.active())
    }

    /// How many pods may yet come to a group that has lost one. During a rollout that is more than are
    /// missing, since a surge pod in one group does not replace a pod that another has lost.
    pub fn awaited(&self) -> u32 {
        let unlabelled = self.by_group.get(&None).map_or(0, |share| share.pods.active);
        let mut awaited = self.missing();
        if self.is_rolling() {
            let ready = self.by_group.values().map(|share| share.pods.ready).sum();
            awaited = self.size().saturating_sub(ready).max(self.missing_from_sets);
        }
        awaited.saturating_add(unlabelled)
    }

    /// The share that a tallied pod is in.
    fn share_of(&mut self, pod: &Pod, budget: &Budget) -> Option<&mut Share> {
        self.by_group.get_mut(&GroupName::of(&budget.settings, &pod.labels).ok().map(Arc::new))
    }

    /// Only labels that every pod is made with can tell where a pod will be that does not exist now.
    fn find_only_group(&mut self, owner: &Owner, budget: &Budget, index: &Index) {
        let Some(workload) = index.owners.link(owner).found() else { return };
        let labels = workload.template.as_ref().unwrap_or(&workload.selector);
        let Ok(name) = GroupName::of(&budget.settings, labels) else { return };
        let has_unselected_pods = self.size() < workload.size.number().unwrap_or(0);
        self.template_group = Some(Arc::new(name));
        if !has_unselected_pods && self.by_group.keys().all(|group| *group == self.template_group) {
            self.only_group.clone_from(&self.template_group);
        }
    }

    fn find_surplus(&mut self, set: &Owner, settling: &SettlingPods, budget: &Budget, index: &Index) {
        for pod in index.surplus_of(set).filter(|pod| is_member(pod, budget, index)) {
            if let Some(Share { surplus, .. }) = self.share_of(pod, budget) {
                surplus.active += 1;
                surplus.ready += u32::from(pod.is_available());
                surplus.settling += u32::from(settling.contains(&pod.name));
            }
        }
    }

    /// Nothing marks a surge pod. So the newest pods beyond the workload's size are taken for them, and
    /// during a rollout any pod that is not available.
    fn find_surge_pods(&mut self, budget: &Budget, index: &Index) {
        let excess = self.active().saturating_add(self.missing_from_sets).saturating_sub(self.size());
        let is_rolling = self.is_rolling();
        if excess == 0 && !is_rolling {
            return;
        }
        let pods = self.owners.iter().flat_map(|owner| index.pods.of(owner));
        let mut pods =
            Vec::from_iter(pods.filter(|pod| is_member(pod, budget, index) && !index.is_surplus(pod)));
        pods.sort_by_key(|pod| (Reverse(pod.created), pod.is_available()));
        for (rank, pod) in (0..).zip(pods) {
            if (rank < excess || (is_rolling && !pod.is_available()))
                && let Some(share) = self.share_of(pod, budget)
            {
                share.surge += 1;
            }
        }
    }
}

fn is_member(pod: &Pod, budget: &Budget, index: &Index) -> bool {
    pod.is_active() && budget.covers(pod, index) == Membership::In
}

/// The workload above a pod's direct owner.
pub fn workload_of<'a>(owner: Option<&'a Owner>, index: &'a Index) -> Option<&'a Owner> {
    index.owners.chain(owner).workload().map(|(workload, _)| workload)
}

/// Sorts the tally by workload, without the pods that are being torn down.
pub fn by_workload<'a>(
    tally: &'a GroupTally,
    settling: &SettlingPods,
    budget: &'a Budget,
    index: &'a Index,
) -> BTreeMap<Option<&'a Owner>, WorkloadShares<'a>> {
    let mut workloads = BTreeMap::<_, WorkloadShares<'a>>::new();
    for (workload, part) in budget.sizing.parts.iter() {
        workloads.entry(workload.as_ref()).or_default().part = Some(*part);
    }
    for (owner, buckets) in &tally.by_owner {
        let owner = owner.as_deref();
        if owner.is_some_and(|owner| budget.sizing.torn_down.contains(owner)) {
            continue;
        }
        let shares = workloads.entry(workload_of(owner, index)).or_default();
        shares.owners.extend(owner);
        for (bucket, tally) in buckets {
            let share = shares.by_group.entry(bucket.group.clone()).or_default();
            share.pods.active += tally.active;
            share.pods.ready += tally.available;
            share.annotations.extend(bucket.annotation);
        }
    }
    for pod in settling.names().filter_map(|name| index.pods.get(name)) {
        let shares = workloads.get_mut(&workload_of(pod.owner.as_deref(), index));
        if let Some(share) = shares.and_then(|shares| shares.share_of(pod, budget)) {
            share.pods.settling += 1;
        }
    }
    for (workload, shares) in &mut workloads {
        let Some(workload) = workload else { continue };
        shares.find_only_group(workload, budget, index);
        if workload.name.is_a(STATEFUL_SETS) {
            shares.find_surplus(workload, settling, budget, index);
        }
        if shares.is_rolling() {
            let sets = shares.owners.iter().filter(|owner| owner.name.is_set());
            shares.missing_from_sets = sets.map(|set| missing_from(set, index)).fold(0, u32::saturating_add);
        }
        if shares.only_group.is_none() && Safeguard::SurgePods.holds() {
            shares.find_surge_pods(budget, index);
        }
    }
    workloads
}

fn missing_from(set: &Owner, index: &Index) -> u32 {
    let size = index.owners.link(set).found().and_then(|set| set.size.number());
    size.unwrap_or(0).saturating_sub(index.pods.active_of(set))
}
