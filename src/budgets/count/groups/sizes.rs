//! How many pods each gang and shard should have.
//!
//! Both errors are unsafe. A size that is too small hides a pod that is gone. One that is too large makes a
//! gang look down, and the pods of a gang that is down go free.
//!
//! A workload whose pods are all in one group *states* its part of that group's size. The pods of any other
//! workload no longer say where they belonged once they are gone, so the status *remembers* that part. A
//! remembered size rises with the group's pods, surge pods aside. Only the leader lowers it, and only as far
//! as the pods that those workloads still await could not fill it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Group, MAX_GROUPS, Shard, WorkloadInGang,
    shares::{self, Share, WorkloadShares},
    tally::{GroupName, GroupTally, SizeAnnotation},
};
use crate::budgets::{
    api::{GroupSizes, settings::BudgetSettings},
    count::{Counts, budget::Budget, settling::SettlingPods},
    index::Index,
    safeguard::Safeguard,
};

/// A budget's groups before its reservations are taken off.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SizedGroups {
    pub(super) groups: BTreeMap<Arc<GroupName>, Group>,
    /// Without a shard key there is one, with an empty name.
    pub(super) shards: BTreeMap<String, Shard>,
    /// How many settled pods a workload has in a gang beyond its own size. The gang can lose those.
    pub(super) spare: BTreeMap<WorkloadInGang, u32>,
    /// How many pods the workloads should have beyond the sizes of the known groups.
    pub(super) unplaced: u32,
    /// The sums over all shards.
    pub(super) counts: Counts,
    pub(super) allowed: u32,
    pub(super) for_status: Arc<GroupSizes>,
}

/// What is known of one group's size.
#[derive(Default)]
struct Evidence {
    /// The sizes of the workloads that have all their pods in the group.
    stated: u32,
    /// The group's pods of other workloads, with and without those that may be surge pods. The second
    /// includes the pods that were made for the group and have lost a label.
    with_surge: u32,
    without_surge: u32,
    /// The size in the status, and the part of that which was stated.
    stored: Option<(u32, Option<u32>)>,
    /// The part of the size that is not stated.
    remembered: u32,
    annotations: Vec<SizeAnnotation>,
    /// Has the pods, and gets the size last.
    group: Group,
    /// The active pods that are not Ready or are settling.
    unavailable_pods: u32,
}

impl Evidence {
    /// How many remembered pods the group does not have.
    fn vacancies(&self) -> u32 {
        self.remembered.saturating_sub(self.with_surge)
    }

    /// `awaited` is how many pods may yet come to the group, or `None` if its size must not fall.
    fn remember(&mut self, awaited: Option<u32>) {
        let (size, stated) = self.stored.unwrap_or_default();
        let mut remembered = size.saturating_sub(stated.unwrap_or(self.stated));
        if let Some(awaited) = awaited {
            remembered = remembered.min(self.with_surge.saturating_add(awaited));
        }
        self.remembered = remembered.max(self.without_surge);
    }
}

/// Sums over the workloads that state no group's size.
#[derive(Default)]
struct Spread {
    /// How many pods they should have, less those that lack a label and belong to no known group.
    size: u32,
    missing: u32,
    awaited: u32,
}

impl SizedGroups {
    /// `budget` has its sizing up to date.
    pub fn new(
        tally: &GroupTally,
        settling: &SettlingPods,
        budget: &Budget,
        index: &Index,
        is_leader: bool,
    ) -> Self {
        let (mut sized, mut groups, mut spread) = (Self::default(), BTreeMap::new(), Spread::default());
        for (workload, shares) in shares::by_workload(tally, settling, budget, index) {
            add_size(&shares, &mut groups, &mut spread);
            for (name, share) in &shares.by_group {
                let Some(name) = name else { continue };
                let evidence = groups.entry(name.clone()).or_default();
                let spare = add_pods(evidence, share, shares.wanted_of(share), &budget.settings);
                if spare > 0 {
                    sized.spare.insert((name.clone(), workload.cloned()), spare);
                }
            }
        }
        if Safeguard::GroupSizes.holds() {
            add_stored_sizes(budget, &mut groups);
        }

        let may_fall = is_leader && budget.sizing.gap.is_none() && Safeguard::FallingGroups.holds();
        let (mut remembered, mut vacancies) = (0u32, 0u32);
        for evidence in groups.values_mut() {
            evidence.remember(may_fall.then_some(spread.awaited));
            remembered = remembered.saturating_add(evidence.remembered);
            vacancies = vacancies.saturating_add(evidence.vacancies());
        }
        // With more vacancies than missing pods some group has shrunk, and there is no telling which.
        let are_vacancies_certain = vacancies <= spread.missing;
        for evidence in groups.values_mut() {
            let size = evidence.stated.saturating_add(evidence.remembered);
            let doubtful = if are_vacancies_certain { 0 } else { evidence.vacancies() };
            (evidence.group.size, evidence.group.certain_size) = (size, size.saturating_sub(doubtful));
        }
        apply_annotations(&mut groups);

        let mut for_status = GroupSizes { keys: keys(&budget.settings), ..GroupSizes::default() };
        for (name, mut evidence) in groups {
            // The leader may have seen a workload change its size, which this replica has not.
            if let Some((stored, _)) = evidence.stored
                && !is_leader
            {
                evidence.group.size = evidence.group.size.max(stored);
                evidence.group.certain_size = evidence.group.certain_size.min(stored);
            }
            sized.insert(name, &evidence, &budget.settings, &mut for_status);
        }
        sized.for_status = Arc::new(for_status);

        if Safeguard::GroupSizes.holds() {
            sized.unplaced = spread.size.saturating_sub(remembered);
        }
        sized.sum_up(&budget.settings);
        sized
    }

    fn insert(
        &mut self,
        name: Arc<GroupName>,
        evidence: &Evidence,
        settings: &BudgetSettings,
        for_status: &mut GroupSizes,
    ) {
        let group = evidence.group;
        if group.size == 0 && group.active == 0 {
            return;
        }
        if group.size > 0 && for_status.sizes.len() < MAX_GROUPS {
            for_status.sizes.insert(name.to_key(), group.size);
            if group.size > evidence.remembered {
                for_status.stated.insert(name.to_key(), group.size - evidence.remembered);
            }
        }
        let shard = self.shards.entry(name.shard.clone()).or_default();
        shard.size = shard.size.saturating_add(group.size_in_units(settings));
        shard.available += group.available_units(settings);
        shard.largest_group = shard.largest_group.max(group.size);
        shard.unavailable_pods += evidence.unavailable_pods;
        shard.missing_pods = shard.missing_pods.saturating_add(group.size.saturating_sub(group.active));
        self.groups.insert(name, group);
    }

    /// The unplaced pods may be missing from any group, so they count against every shard.
    fn sum_up(&mut self, settings: &BudgetSettings) {
        let unplaced = self.unplaced;
        for shard in self.shards.values_mut() {
            let pods_in_unit = if settings.gang_key.is_empty() { 1 } else { shard.largest_group.max(1) };
            shard.size = shard.size.saturating_add(unplaced.div_ceil(pods_in_unit));
            shard.missing_pods = shard.missing_pods.saturating_add(unplaced);
            let counts = shard.counts(settings);
            self.allowed += counts.allowed();
            self.counts = Counts {
                total: self.counts.total.saturating_add(counts.total),
                size: self.counts.size.saturating_add(counts.size),
                desired: self.counts.desired.saturating_add(counts.desired),
                available: self.counts.available + counts.available,
            };
        }
    }
}

type EvidenceByGroup = BTreeMap<Arc<GroupName>, Evidence>;

/// Adds what one workload tells of the groups' sizes.
fn add_size(shares: &WorkloadShares<'_>, groups: &mut EvidenceByGroup, spread: &mut Spread) {
    if let Some(name) = &shares.only_group {
        let wanted = shares.by_group.values().map(|share| shares.wanted_of(share)).sum();
        let evidence = groups.entry(name.clone()).or_default();
        evidence.stated = evidence.stated.saturating_add(shares.size().max(wanted));
        return;
    }
    let mut size = shares.size();
    for (name, share) in &shares.by_group {
        let wanted = shares.wanted_of(share);
        // A pod that has lost a label is still missing from the group that it was made for.
        let Some(group) = name.as_ref().or(shares.template_group.as_ref()) else {
            size = size.saturating_sub(wanted);
            continue;
        };
        let without_surge = share.pods.active.saturating_sub(share.surplus.active + share.surge);
        let evidence = groups.entry(group.clone()).or_default();
        if name.is_some() {
            evidence.with_surge += wanted;
        }
        evidence.without_surge += without_surge.min(wanted);
    }
    spread.size = spread.size.saturating_add(size);
    spread.missing = spread.missing.saturating_add(shares.missing());
    spread.awaited = spread.awaited.saturating_add(shares.awaited());
}

/// Adds one workload's pods to their group, and returns how many settled ones it has to spare.
///
/// In a shard, as in a plain budget, every available pod adds room. In a gang, only the `wanted` ones
/// count, or one workload's extra pod would stand in for a pod that the gang lacks.
fn add_pods(evidence: &mut Evidence, share: &Share, wanted: u32, settings: &BudgetSettings) -> u32 {
    let (mut ready, mut settled) = (share.pods.ready, share.pods.ready.saturating_sub(share.pods.settling));
    evidence.unavailable_pods += share.pods.active.saturating_sub(settled);
    evidence.annotations.extend(&share.annotations);
    let mut spare = 0;
    if !settings.gang_key.is_empty() {
        ready = ready.saturating_sub(share.surplus.ready).min(wanted);
        settled = settled.saturating_sub(share.surplus.ready.saturating_sub(share.surplus.settling));
        spare = settled.saturating_sub(wanted);
        settled -= spare;
    }
    evidence.group.active += share.pods.active;
    evidence.group.available += settled;
    evidence.group.settling += ready.saturating_sub(settled);
    spare
}

fn keys(settings: &BudgetSettings) -> String {
    format!("{};{}", settings.shard_key.join(","), settings.gang_key.join(","))
}

/// Sizes that were stored for other keys, or before the last recount, are left out.
fn add_stored_sizes(budget: &Budget, groups: &mut EvidenceByGroup) {
    let Some(status) = &budget.stored else { return };
    let Some(stored) = &status.groups else { return };
    if status.observed_recount != budget.recounted || stored.keys != keys(&budget.settings) {
        return;
    }
    for (key, size) in &stored.sizes {
        let evidence = groups.entry(Arc::new(GroupName::parse(key))).or_default();
        evidence.stored = Some((*size, stored.stated.get(key).copied()));
    }
}

/// Raises each gang to the size in its pods' LeaderWorkerSet annotation.
///
/// That is the size of the set's group, of which the selector or the key may take only a part. So it is
/// believed only if some gang of that set has reached it, and none of the set's groups is in two gangs.
fn apply_annotations(groups: &mut EvidenceByGroup) {
    let (mut reached, mut split) = (BTreeSet::new(), BTreeSet::new());
    let mut gang_of_set_group = BTreeMap::new();
    for (name, evidence) in groups.iter() {
        for &SizeAnnotation { set, size, set_group } in &evidence.annotations {
            if evidence.group.certain_size >= size {
                reached.insert((set, size));
            }
            if let Some(set_group) = set_group
                && *gang_of_set_group.entry((set, set_group)).or_insert(name) != name
            {
                split.insert(set);
            }
        }
    }
    for Evidence { group, annotations, .. } in groups.values_mut() {
        for &SizeAnnotation { set, size, .. } in annotations.iter() {
            let is_borne_out = reached.contains(&(set, size)) && !split.contains(&set);
            if !is_borne_out && Safeguard::GangSizeEvidence.holds() {
                continue;
            }
            group.size = group.size.max(size);
            group.certain_size = group.certain_size.max(size);
        }
    }
}
