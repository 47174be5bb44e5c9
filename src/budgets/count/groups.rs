//! Gangs, which are available only with all their pods, and shards, within each of which the limit applies.
//!
//! A *group* is the pods with equal values of both keys. They are tallied as events arrive, and the groups are
//! sized when the budget is refreshed. A count only takes its reservations off, so it costs the same however
//! many groups and pods there are.

mod shares;
mod sizes;
mod tally;

use std::{collections::BTreeMap, sync::Arc};

pub use self::{
    sizes::SizedGroups,
    tally::{GroupName, GroupTally},
};
use super::Counts;
use crate::{
    budgets::{
        api::{GroupSizes, Owner, settings::BudgetSettings},
        index::{Index, pod::Pod},
    },
    runtime::selector::Labels,
};

/// More than this would make the status too large.
pub const MAX_GROUPS: usize = 2000;

/// A gang, and one of the workloads that have pods in it.
type WorkloadInGang = (Arc<GroupName>, Option<Owner>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// How many pods it should have. In doubt, this is the larger number.
    pub size: u32,
    /// The smaller number. A gang with fewer pods than `size` adds no room, but its pods go free only if
    /// it has fewer than this.
    pub certain_size: u32,
    pub active: u32,
    /// Ready, settled and not reserved.
    pub available: u32,
    pub settling: u32,
    /// Ready, and about to be disrupted.
    pub reserved: u32,
}

impl Group {
    /// Whether it adds room as a gang. One that has only surge pods or left-over pods does not.
    pub fn is_available(self) -> bool {
        self.size > 0 && self.available >= self.size
    }

    /// Whether it will be available as a gang once its pods have settled, and not before.
    pub fn is_settling(self) -> bool {
        self.available < self.size && self.available + self.settling >= self.size
    }

    /// How many of its pods serve now, though some may add no room.
    pub fn serving(self) -> u32 {
        self.available + self.settling + self.reserved
    }

    /// A limit counts gangs if the budget has a gang key, and pods otherwise.
    fn size_in_units(self, settings: &BudgetSettings) -> u32 {
        if settings.gang_key.is_empty() { self.size } else { self.size.min(1) }
    }

    fn available_units(self, settings: &BudgetSettings) -> u32 {
        if settings.gang_key.is_empty() { self.available } else { self.is_available().into() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shard {
    /// In gangs if the budget has a gang key, and otherwise in pods.
    size: u32,
    available: u32,
    largest_group: u32,
    /// Active pods that are not Ready, are settling or are reserved.
    pub unavailable_pods: u32,
    /// Pods that it should have, or may have had, and that do not exist.
    pub missing_pods: u32,
}

impl Shard {
    fn counts(self, settings: &BudgetSettings) -> Counts {
        let total = settings.total.unwrap_or(self.size);
        Counts { total, size: self.size, desired: settings.limit.desired(total), available: self.available }
    }
}

/// The pod's values of these labels, with commas between them. The error is a label that it lacks.
pub fn values<'a>(keys: &'a [String], pod: &Pod) -> Result<String, &'a str> {
    tally::values(keys, &pod.labels)
}

impl SizedGroups {
    pub(super) fn get(&self, name: &GroupName) -> Option<Group> {
        self.groups.get(name).copied()
    }
}

/// A budget's groups at one moment, with its reservations taken off.
#[derive(Clone, Debug)]
pub struct Groups<'a> {
    settings: &'a BudgetSettings,
    index: &'a Index,
    sized: &'a SizedGroups,
    /// These have the entries of `sized` that reservations have changed.
    groups: BTreeMap<&'a GroupName, Group>,
    shards: BTreeMap<&'a str, Shard>,
    spare: BTreeMap<&'a WorkloadInGang, u32>,
    /// The sums over all shards.
    pub(super) counts: Counts,
    pub(super) allowed: u32,
}

impl<'a> Groups<'a> {
    pub(super) fn new(settings: &'a BudgetSettings, index: &'a Index, sized: &'a SizedGroups) -> Self {
        Self {
            settings,
            index,
            sized,
            groups: BTreeMap::new(),
            shards: BTreeMap::new(),
            spare: BTreeMap::new(),
            counts: sized.counts,
            allowed: sized.allowed,
        }
    }

    pub fn has_gangs(&self) -> bool {
        !self.settings.gang_key.is_empty()
    }

    pub fn has_shards(&self) -> bool {
        !self.settings.shard_key.is_empty()
    }

    pub(super) fn are_too_many(&self) -> bool {
        self.sized.groups.len() > MAX_GROUPS
    }

    /// The pod's shard and its gang. The error is a label that it lacks.
    pub fn place(&self, pod: &Pod) -> Result<(String, String), &'a str> {
        GroupName::of(self.settings, &pod.labels).map(|name| (name.shard, name.gang))
    }

    pub fn share_a_shard(&self, one: &Pod, other: &Pod) -> bool {
        self.settings.shard_key.iter().all(|key| one.labels.label(key) == other.labels.label(key))
    }

    pub fn share_a_gang(&self, one: &Pod, other: &Pod) -> bool {
        let is_shared = |key: &String| one.labels.label(key) == other.labels.label(key);
        self.has_gangs() && self.settings.gang_key.iter().all(is_shared) && self.share_a_shard(one, other)
    }

    fn group_of(&self, pod: &Pod) -> Option<(&'a Arc<GroupName>, Group)> {
        let name = GroupName::of(self.settings, &pod.labels).ok()?;
        let (name, group) = self.sized.groups.get_key_value(&name)?;
        Some((name, *self.groups.get(&**name).unwrap_or(group)))
    }

    /// `None` if the budget has no gang key, or the pod is in no known gang.
    pub fn gang_of(&self, pod: &Pod) -> Option<Group> {
        if !self.has_gangs() {
            return None;
        }
        self.group_of(pod).map(|(_, gang)| gang)
    }

    fn shard(&self, name: &str) -> Option<Shard> {
        self.shards.get(name).or(self.sized.shards.get(name)).copied()
    }

    /// The pod's shard with its name. `None` if the budget has no shard key, or the pod is in no known shard.
    pub fn shard_of(&self, pod: &Pod) -> Option<(String, Shard)> {
        if !self.has_shards() {
            return None;
        }
        let (name, _) = self.place(pod).ok()?;
        let shard = self.shard(&name)?;
        Some((name, shard))
    }

    pub fn shard_counts(&self, pod: &Pod) -> Option<Counts> {
        self.shard_of(pod).map(|(_, shard)| shard.counts(self.settings))
    }

    /// Without a shard key there is one, with an empty name.
    pub fn shards(&self) -> impl Iterator<Item = (&str, Counts)> {
        let names = self.sized.shards.keys();
        names.filter_map(|name| Some((name.as_str(), self.shard(name)?.counts(self.settings))))
    }

    /// Each group, after its shard and its gang.
    pub fn all(&self) -> impl Iterator<Item = (&String, &String, &Group)> {
        let groups = self.sized.groups.iter();
        groups.map(|(name, group)| (&name.shard, &name.gang, self.groups.get(&**name).unwrap_or(group)))
    }

    /// The key of the pod's workload among the spare pods, with how many are left, if any are.
    fn spare_beside(&self, pod: &Pod, gang: &Arc<GroupName>) -> Option<(&'a WorkloadInGang, u32)> {
        if self.sized.spare.is_empty() {
            return None;
        }
        let workload = shares::workload_of(pod.owner.as_deref(), self.index).cloned();
        let (key, spare) = self.sized.spare.get_key_value(&(gang.clone(), workload))?;
        let left = *self.spare.get(key).unwrap_or(spare);
        (left > 0).then_some((key, left))
    }

    /// Whether the pod's gang is available now, and would not be without it. `None` if it is in no gang.
    /// `is_counted` says whether the pod itself is counted as available.
    pub(super) fn gang_needs(&self, pod: &Pod, is_counted: bool) -> Option<bool> {
        if !self.has_gangs() {
            return None;
        }
        let (name, gang) = self.group_of(pod)?;
        // The pods that no known gang lacks may all be this one's.
        let largest_size = gang.size.saturating_add(self.sized.unplaced);
        let has_stand_in = gang.available > largest_size || self.spare_beside(pod, name).is_some();
        Some(gang.is_available() && is_counted && !has_stand_in && !self.index.is_surplus(pod))
    }

    /// Takes off a cached pod that serves, and that was not reserved before.
    pub(super) fn reserve(&mut self, pod: &Pod, is_settling: bool) {
        let Some((name, before)) = self.group_of(pod) else { return };
        let mut after = before;
        if self.has_gangs() && self.index.is_surplus(pod) {
            // The gang never counted this pod.
        } else if is_settling {
            if after.settling > 0 {
                after.settling -= 1;
                after.reserved += 1;
            }
        } else if let Some((key, left)) = self.spare_beside(pod, name) {
            self.spare.insert(key, left - 1);
        } else {
            after.available = after.available.saturating_sub(1);
            after.reserved += 1;
        }
        self.groups.insert(name, after);

        let Some(mut shard) = self.shard(&name.shard) else { return };
        let lost = before.available_units(self.settings) - after.available_units(self.settings);
        self.allowed = self.allowed.saturating_sub(lost.min(shard.counts(self.settings).allowed()));
        self.counts.available = self.counts.available.saturating_sub(lost);
        shard.available = shard.available.saturating_sub(lost);
        shard.unavailable_pods += u32::from(!is_settling);
        self.shards.insert(&name.shard, shard);
    }

    pub(super) fn to_stored(&self) -> Arc<GroupSizes> {
        self.sized.for_status.clone()
    }
}
