//! A budget's total: the sum, over the workloads of its pods, of the part that it covers.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    members::{Members, Membership},
    parts::{Part, Parts},
    remembered::{Observed, Peak, Remembered},
};
use crate::{
    budgets::{
        api::{
            Owner, OwnerName,
            settings::{Limit, Share, Target},
        },
        index::{
            Index,
            owners::Link,
            pod::{Pod, State},
            workload::{Failure, Size, Workload},
        },
        safeguard::Safeguard,
    },
    runtime::selector::Labels,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sizing {
    pub parts: Parts,
    /// Every owner whose change, or whose pods' change, can change the result. Sorted.
    pub consulted: Vec<Owner>,
    /// The direct owners whose pods are being torn down. Those go without a reservation, so they
    /// must not make room for any other pod.
    pub torn_down: BTreeSet<Owner>,
    pub gap: Option<Box<Gap>>,
    /// When a remembered size may change though nothing else does.
    pub expires: Option<Duration>,
}

/// Why a size is not known. It is never taken as zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    Unread(Owner),
    Unreadable(OwnerName, Failure),
}

/// What a sizing is made from.
#[derive(Clone, Copy)]
pub struct Sizer<'a> {
    pub target: &'a Target,
    pub index: &'a Index,
    pub members: &'a Members,
    pub ownerless: Ownerless,
    /// The time, if remembered sizes may fall.
    pub falls_at: Option<Duration>,
}

/// What pods without an owner add to a size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ownerless {
    /// The most that there have been, so that one delete makes no room for the next.
    Remembered,
    /// As many as there are.
    Present,
    Nothing,
}

impl Ownerless {
    /// A policy's budget counts them as a PodDisruptionBudget does. Nobody has asked it to wait for a bare pod's return.
    pub fn of(is_generated: bool, limit: Limit) -> Self {
        match limit {
            _ if !is_generated => Self::Remembered,
            Limit::MinAvailable(Share::Pods(_)) => Self::Present,
            _ => Self::Nothing,
        }
    }
}

/// How one workload belongs to the budget.
#[derive(Default)]
struct Coverage<'a> {
    /// The direct owners of the budget's pods in it.
    owners: Vec<&'a Owner>,
    selected: u32,
    /// Its pod template, or that of one of its sets, is covered.
    by_template: bool,
}

impl Sizing {
    pub fn size(&self) -> u32 {
        self.parts.values().fold(0, |sum, part| sum.saturating_add(part.size))
    }

    /// The only workload and its scale, if that is a custom one which explains the pods that there
    /// are. It may still count shards, with pods missing.
    pub(super) fn only_scale(&self, index: &Index) -> Option<(&Option<Owner>, u32)> {
        let (owner, part) = self.parts.only()?;
        match index.owners.link(owner.as_ref().filter(|owner| !owner.name.scales_by_pods())?).found()?.size {
            Size::Scale(scale) if scale > 0 && part.selected <= scale => Some((owner, scale)),
            _ => None,
        }
    }

    pub fn consults(&self, name: &OwnerName) -> bool {
        self.consulted.binary_search_by_key(&name, |owner| &owner.name).is_ok()
    }
}

impl<'a> Sizer<'a> {
    /// Brings `remembered` up to date on the way.
    pub fn size(self, remembered: &mut Remembered) -> Sizing {
        let owners = &self.index.owners;
        let watched = self.members.workloads.iter().filter_map(|name| {
            let workload = owners.watched().get(name).filter(|workload| workload.wants_pods())?;
            Some(Owner { name: OwnerName::clone(name), uid: workload.uid.clone() })
        });
        let (watched, mut earlier) = (Vec::from_iter(watched), std::mem::take(&mut remembered.sizes));
        let known: Vec<_> = earlier.keys().cloned().collect();

        let mut sizing = Sizing::default();
        let mut workloads = BTreeMap::<Option<&Owner>, Coverage<'_>>::new();
        let mut workload_of = |owner| {
            let chain = owners.chain(owner);
            sizing.consulted.extend(chain.consulted().cloned());
            chain.workload().map(|(workload, _)| workload)
        };
        for (owner, tally) in &self.members.by_owner {
            let coverage = workloads.entry(workload_of(owner.as_deref())).or_default();
            coverage.owners.extend(owner.as_deref());
            coverage.selected += tally.active;
        }
        for owner in &watched {
            workloads.entry(workload_of(Some(owner))).or_default().by_template = true;
        }
        for owner in &known {
            workloads.entry(workload_of(owner.as_ref())).or_default();
        }
        let mut parts = Vec::new();
        // A custom target that has made nothing yet is as large as its scale says.
        if let Target::Workload(target) = self.target
            && workloads.is_empty()
            && target.name.watched_kind().is_none()
        {
            sizing.consulted.push(target.clone());
            if let Some(size) = owners.link(target).found().and_then(|target| target.size.number()) {
                parts.push((Some(target.clone()), Part { size, ..Part::default() }));
            }
        }

        for (workload, coverage) in workloads {
            let key = workload.cloned();
            let mut peak = earlier.remove(&key).unwrap_or_default();
            let Some(part) = self.part(workload, &coverage, &mut peak, &mut sizing) else {
                remembered.sizes.insert(key, peak);
                continue;
            };
            let is_torn_down = |owner: &&Owner| {
                peak.pods == 0 && owners.chain(Some(owner)).is_torn_down() && Safeguard::TornDownPods.holds()
            };
            sizing.torn_down.extend(coverage.owners.iter().copied().filter(is_torn_down).cloned());
            if part.size > 0 || coverage.selected > 0 {
                parts.push((
                    key.clone(),
                    Part { selected: coverage.selected, is_peak: peak.pods > 0, ..part },
                ));
                if !coverage.by_template {
                    remembered.sizes.insert(key, peak);
                }
            }
        }
        // A size that was remembered under a lower link is kept until the chain can be read.
        if sizing.gap.is_some() {
            remembered.sizes.append(&mut earlier);
        }
        sizing.parts = Parts::new(parts);
        sizing.consulted.sort_unstable();
        sizing.consulted.dedup();
        sizing.consulted.shrink_to_fit();
        sizing
    }

    /// How many of the budget's pods one workload should have. `None` if that cannot be read.
    fn part(
        self,
        owner: Option<&Owner>,
        coverage: &Coverage<'_>,
        peak: &mut Peak,
        sizing: &mut Sizing,
    ) -> Option<Part> {
        let of_size = |size| Some(Part { size, ..Part::default() });
        let Some(owner) = owner else {
            if self.ownerless == Ownerless::Remembered {
                peak.rise(Observed { active: coverage.selected, ..Observed::default() });
                return of_size(peak.pods);
            }
            *peak = Peak::default();
            return of_size(if self.ownerless == Ownerless::Present { coverage.selected } else { 0 });
        };
        let workload = match self.index.owners.link(owner) {
            Link::Unread => {
                sizing.gap.get_or_insert_with(|| Box::new(Gap::Unread(owner.clone())));
                return None;
            }
            Link::Failed(failure) | Link::Found(Workload { size: Size::Unreadable(failure), .. }) => {
                sizing.gap = Some(Box::new(Gap::Unreadable(owner.name.clone(), failure.clone())));
                return None;
            }
            Link::Found(workload) if !workload.deleting => workload,
            Link::Found(_) | Link::Gone => {
                *peak = Peak::default();
                return of_size(0);
            }
        };
        let sets: Vec<_> = self.sets_of(owner, workload).collect();
        let (size, direct) = match workload.size {
            Size::Pods(_) | Size::Scale(_) if !sets.is_empty() => {
                sizing.consulted.extend(sets.iter().map(|(set, _)| (*set).clone()));
                peak.pods = 0;
                if let Some(size) = self.size_of_covered_sets(owner, &sets, coverage) {
                    return of_size(size);
                }
                let wanted = sets.iter().fold(0, |sum: u32, (_, size)| sum.saturating_add(*size));
                // A custom scale is believed only as far as its sets bear it out.
                let least = if matches!(workload.size, Size::Scale(_)) { wanted } else { 0 };
                let direct = sets.iter().map(|(set, _)| *set).chain([owner]).collect();
                (workload.size.number().unwrap_or(0).max(least), direct)
            }
            Size::Pods(size) => (size, vec![owner]),
            _ => {
                let direct = self.direct_owners(owner, coverage, sizing);
                let observed = self.observe(workload, &direct, peak);
                peak.rise(observed);
                if let Some(now) = self.falls_at
                    && let Some(expires) = peak.fall(observed, now)
                {
                    sizing.expires = Some(sizing.expires.map_or(expires, |other| other.min(expires)));
                }
                (peak.pods.max(observed.scale.unwrap_or(0)), direct)
            }
        };
        let unselected: Vec<_> = direct.iter().flat_map(|owner| self.unselected(owner)).collect();
        let part = size.saturating_sub(unselected.len() as u32);
        // A replacement has no role until it has started, so until then it stands for the pod that it replaces.
        let is_undecided = |pod: &&&Pod| {
            !pod.is_available()
                && matches!(self.target, Target::Labels(selector) if selector.could_match(&pod.labels))
        };
        let undecided = unselected.iter().filter(is_undecided).count() as u32;
        if undecided == 0 && coverage.selected >= part {
            peak.selected = coverage.selected;
        }
        let part = part.max(peak.selected.min(part + undecided));
        // Surge pods outside the selector do not make the only one inside it dispensable.
        if part == 0 && size > 0 && coverage.selected > 0 {
            return Some(Part { size: 1, is_last_of_role: true, ..Part::default() });
        }
        of_size(part)
    }

    /// The sets whose size this workload gives, each with its own size.
    fn sets_of(self, owner: &Owner, workload: &'a Workload) -> impl Iterator<Item = (&'a Owner, u32)> {
        let owners = &self.index.owners;
        owners.sets_of(&owner.name).filter_map(move |name| {
            let set = owners.link(name).found()?;
            if !set.owner.as_ref()?.matches_uid(&workload.uid) {
                return None;
            }
            let size = if set.wants_pods() { set.size.number().unwrap_or(0) } else { 0 };
            Some((name, size))
        })
    }

    /// Where the budget covers some of a workload's sets and not others, as with a canary, it is
    /// charged for just those.
    fn size_of_covered_sets(
        self,
        owner: &Owner,
        sets: &[(&Owner, u32)],
        coverage: &Coverage<'_>,
    ) -> Option<u32> {
        let is_covered = |owner: &Owner| self.members.workloads.contains(&owner.name);
        let (covered, others): (Vec<_>, Vec<_>) =
            sets.iter().partition(|(set, _)| is_covered(set) || coverage.owners.contains(set));
        let is_in_use = |(set, size): &(&Owner, u32)| *size > 0 || self.index.pods.active_of(set) > 0;
        let is_split = others.iter().any(is_in_use)
            && (is_covered(owner) || covered.iter().any(|(set, _)| is_covered(set)));
        if !is_split {
            return None;
        }
        let sizes = covered.iter().map(|(set, size)| size.saturating_sub(self.unselected(set).len() as u32));
        Some(sizes.fold(0, u32::saturating_add))
    }

    /// The direct owners of a custom workload's pods: itself, or owners without a size below it.
    fn direct_owners<'b>(
        self,
        owner: &'b Owner,
        coverage: &Coverage<'_>,
        sizing: &mut Sizing,
    ) -> Vec<&'b Owner>
    where
        'a: 'b,
    {
        let mut direct = vec![owner];
        if coverage.owners == [owner] {
            return direct;
        }
        let is_candidate = |other: &&Owner| {
            *other != owner
                && other.name.watched_kind().is_none()
                && coverage.owners.first().is_none_or(|own| own.name.has_kind_of(&other.name))
        };
        for other in self.index.pods.owners().filter(is_candidate) {
            let chain = self.index.owners.chain(Some(other));
            sizing.consulted.extend(chain.consulted().cloned());
            if chain.workload().is_some_and(|(workload, _)| workload == owner) {
                direct.push(other);
            }
        }
        direct
    }

    fn observe(self, workload: &Workload, direct: &[&Owner], peak: &Peak) -> Observed {
        let pods = || direct.iter().flat_map(|owner| self.index.pods.of(owner));
        let (active, scale) =
            (direct.iter().map(|o| self.index.pods.active_of(o)).sum(), workload.size.number());
        // Only the unusual cases need a look at each pod.
        let mut terminating = 0;
        if active < peak.pods {
            terminating = pods().filter(|pod| pod.state == State::Terminating).count() as u32;
        }
        let mut rolling = false;
        if scale.is_some_and(|scale| active > scale) {
            let revisions = pods().filter_map(|pod| pod.labels.label("controller-revision-hash"));
            rolling = revisions.collect::<BTreeSet<_>>().len() > 1;
        }
        Observed { active, present: active + terminating, scale, rolling, generation: workload.generation }
    }

    /// An owner's pods that exist outside the budget, and so are not missing from it. One that its
    /// controller is about to let go and replace is not among them.
    fn unselected(self, owner: &Owner) -> Vec<&'a Pod> {
        let Index { pods, owners, .. } = self.index;
        let Some(first) = pods.of(owner).next() else { return Vec::new() };
        let selected = self.members.by_owner.get(&first.owner).map_or(0, |tally| tally.active);
        if selected >= pods.active_of(owner) {
            return Vec::new();
        }
        let workload = owners.link(owner).found();
        let is_unselected = |pod: &&Pod| {
            pod.is_active()
                && self.target.covers(pod, owners) == Membership::Out
                && workload.is_none_or(|workload| workload.selector.is_subset_of(&pod.labels))
        };
        pods.of(owner).filter(is_unselected).collect()
    }
}
