//! Gangs, which are available only whole, and shards, within each of which the limit applies.
//!
//! A *group* is the pods with equal values of both keys. A pod that is gone no longer says which group
//! it was in, so the status remembers each group's size. Those sizes only rise, until the leader sees a
//! budget that lacks nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::{Count, Counts, fault::Fault};
use crate::{
    budgets::{
        api::{
            GroupSizes,
            settings::{BudgetSettings, GANG_KEY, SHARD_KEY},
        },
        index::pod::Pod,
        safeguard::Safeguard,
    },
    runtime::selector::Labels,
};

/// More than this would make the status too large.
pub const MAX_GROUPS: usize = 2000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// How many pods it should have.
    pub size: u32,
    pub active: u32,
    /// Ready, settled and not reserved.
    pub available: u32,
    pub settling: u32,
    /// Ready, and about to be disrupted.
    pub reserved: u32,
}

impl Group {
    pub fn is_available(self) -> bool {
        self.available >= self.size.max(self.active)
    }

    /// Whether all its pods serve, though some may add no room yet.
    pub fn is_up(self) -> bool {
        self.available + self.settling >= self.size.max(self.active)
    }
}

#[derive(Clone, Debug)]
pub struct Groups<'a> {
    settings: &'a BudgetSettings,
    /// By shard and then by gang, each as its labels' values with commas. Without a key, that is empty.
    pub by_shard: BTreeMap<String, BTreeMap<String, Group>>,
    /// Pods that are missing from no known group, and so may be from any.
    pub unplaced: u32,
    /// No pod is missing, unavailable or without its labels.
    pub is_whole: bool,
}

/// The pod's values of these labels. The error is one that it lacks.
pub fn values<'a>(keys: &'a [String], pod: &Pod) -> Result<String, &'a str> {
    let values = keys.iter().map(|key| pod.labels.label(key).ok_or(key.as_str()));
    Ok(values.collect::<Result<Vec<_>, _>>()?.join(","))
}

impl<'a> Groups<'a> {
    pub fn has_gangs(&self) -> bool {
        !self.settings.gang_key.is_empty()
    }

    pub fn has_shards(&self) -> bool {
        !self.settings.shard_key.is_empty()
    }

    /// The pod's shard and its gang. The error is a label that it lacks.
    pub fn place(&self, pod: &Pod) -> Result<(String, String), &'a str> {
        Ok((values(&self.settings.shard_key, pod)?, values(&self.settings.gang_key, pod)?))
    }

    pub fn gang_of(&self, pod: &Pod) -> Option<Group> {
        let (shard, gang) = self.place(pod).ok().filter(|_| self.has_gangs())?;
        self.by_shard.get(&shard)?.get(&gang).copied()
    }

    pub fn shard_counts(&self, pod: &Pod) -> Option<Counts> {
        let (shard, _) = self.place(pod).ok().filter(|_| self.has_shards())?;
        Some(self.count(self.by_shard.get(&shard)?))
    }

    /// Without a shard key there is one, with an empty name.
    pub fn shards(&self) -> impl Iterator<Item = (&str, Counts)> {
        self.by_shard.iter().map(|(name, groups)| (name.as_str(), self.count(groups)))
    }

    /// In gangs if there are any, and else in pods.
    fn count(&self, groups: &BTreeMap<String, Group>) -> Counts {
        let (size, available) = match self.has_gangs() {
            true => {
                let largest = groups.values().map(|gang| gang.size).max().unwrap_or(1).max(1);
                let available = groups.values().filter(|gang| gang.is_available()).count() as u32;
                (groups.len() as u32 + self.unplaced.div_ceil(largest), available)
            }
            false => groups
                .values()
                .next()
                .map_or((0, 0), |all| (all.size.saturating_add(self.unplaced), all.available)),
        };
        let total = self.settings.total.unwrap_or(size);
        Counts { total, size, desired: self.settings.limit.desired(total), available }
    }

    pub(super) fn reserve(&mut self, pod: &Pod, is_counted: bool, is_settling: bool) {
        let Ok((shard, gang)) = self.place(pod) else { return };
        if let Some(group) = self.by_shard.get_mut(&shard).and_then(|groups| groups.get_mut(&gang)) {
            group.available = group.available.saturating_sub(is_counted.into());
            group.settling = group.settling.saturating_sub(is_settling.into());
            group.reserved += u32::from(is_counted || is_settling);
        }
    }

    fn keys(&self) -> String {
        format!("{};{}", self.settings.shard_key.join(","), self.settings.gang_key.join(","))
    }

    /// Each group, after its shard and its gang.
    pub fn all(&self) -> impl Iterator<Item = (&String, &String, &Group)> {
        self.by_shard
            .iter()
            .flat_map(|(shard, groups)| groups.iter().map(move |(gang, group)| (shard, gang, group)))
    }

    fn entry(&mut self, shard: String, gang: String) -> &mut Group {
        self.by_shard.entry(shard).or_default().entry(gang).or_default()
    }

    pub(super) fn to_stored(&self) -> GroupSizes {
        let sizes =
            self.all().take(MAX_GROUPS).map(|(shard, gang, group)| (format!("{shard};{gang}"), group.size));
        GroupSizes { keys: self.keys(), sizes: sizes.collect() }
    }
}

impl Count<'_> {
    pub(super) fn find_groups(&mut self) {
        let settings = &self.budget.settings;
        if !settings.has_groups() {
            return;
        }
        self.require_storage(if settings.gang_key.is_empty() { SHARD_KEY } else { GANG_KEY });
        let mut groups = Groups { settings, by_shard: BTreeMap::new(), unplaced: 0, is_whole: false };
        let (mut unlabelled, mut surplus, mut stated) = (0, 0, BTreeSet::new());
        for pod in self.members().filter(|pod| !self.is_torn_down(pod)) {
            surplus += u32::from(self.index().is_surplus(pod));
            let Ok((shard, gang)) = groups.place(pod) else {
                unlabelled += 1;
                continue;
            };
            let stated_size = if groups.has_gangs() { pod.gang_size.into() } else { 0 };
            stated.extend((stated_size > 0).then(|| format!("{shard};{gang}")));
            let group = groups.entry(shard, gang);
            group.active += 1;
            group.available += u32::from(self.is_counted(&pod.name));
            group.settling += u32::from(self.settling.contains_key(&pod.name));
            group.reserved += u32::from(pod.is_available() && self.is_reserved(&pod.name));
            group.size = group.size.max(group.active).max(stated_size);
        }
        // A pod that a scale-down has left over must not stand in for one that is missing.
        groups.is_whole = unlabelled == 0
            && self.budget.members.unavailable.is_empty()
            && self.active.saturating_sub(surplus) >= self.pods.size
            && self.budget.sizing.parts.values().all(|part| part.selected >= part.size);

        let may_fall = (groups.is_whole && self.view.leader) || !Safeguard::GroupSizes.holds();
        let stored = self
            .budget
            .stored
            .as_ref()
            .filter(|stored| !may_fall && stored.observed_recount == self.budget.recounted);
        let stored =
            stored.and_then(|stored| stored.groups.as_ref()).filter(|stored| stored.keys == groups.keys());
        for (name, size) in
            stored.iter().flat_map(|stored| &stored.sizes).filter(|(name, _)| !stated.contains(*name))
        {
            let (shard, gang) = name.split_once(';').unwrap_or((name, ""));
            let group = groups.entry(shard.to_owned(), gang.to_owned());
            group.size = group.size.max(*size);
        }
        let placed = groups.all().fold(unlabelled, |sum: u32, (.., group)| sum.saturating_add(group.size));
        groups.unplaced = if Safeguard::GroupSizes.holds() {
            self.pods.size.saturating_add(surplus).saturating_sub(placed)
        } else {
            0
        };
        if groups.all().count() > MAX_GROUPS {
            self.fault.get_or_insert(Fault::TooManyGroups(MAX_GROUPS));
        }
        self.own = groups.shards().fold(Counts::default(), |sum, (_, shard)| Counts {
            total: sum.total.saturating_add(shard.total),
            size: sum.size.saturating_add(shard.size),
            desired: sum.desired.saturating_add(shard.desired),
            available: sum.available + shard.available,
        });
        self.groups = Some(groups);
    }
}
