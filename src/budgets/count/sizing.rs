//! A budget's total: the sum, over the workloads of its pods, of the part that it covers.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use litemap::LiteMap;

use super::{
    members::{Members, Membership},
    remembered::{Observed, Peak, Remembered},
};
use crate::{
    budgets::{
        api::{Owner, OwnerName, settings::Target},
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
    /// By workload. `None` stands for the pods without an owner.
    pub parts: LiteMap<Option<Owner>, Part>,
    /// Every owner whose change, or whose pods' change, can change the result. Sorted.
    pub consulted: Vec<Owner>,
    /// The direct owners whose pods are being torn down. Those go without a reservation, so they
    /// must not make room for any other pod.
    pub torn_down: BTreeSet<Owner>,
    pub gap: Option<Gap>,
    /// When a remembered size may change though nothing else does.
    pub expires: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub size: u32,
    /// The budget's active pods in this workload.
    pub selected: u32,
    /// The size is the most pods that there have been.
    pub is_peak: bool,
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
    /// The time, if remembered sizes may fall.
    pub falls_at: Option<Duration>,
}

/// What ties one workload to the budget.
#[derive(Default)]
struct Ties<'a> {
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
        let (owner, part) = self.parts.first().filter(|_| self.parts.len() == 1)?;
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
        let mut workloads = BTreeMap::<Option<&Owner>, Ties<'_>>::new();
        let mut workload_of = |owner| {
            let chain = owners.chain(owner);
            sizing.consulted.extend(chain.consulted().cloned());
            chain.workload().map(|(workload, _)| workload)
        };
        for (owner, tally) in &self.members.by_owner {
            let ties = workloads.entry(workload_of(owner.as_deref())).or_default();
            ties.owners.extend(owner.as_deref());
            ties.selected += tally.active;
        }
        for owner in &watched {
            workloads.entry(workload_of(Some(owner))).or_default().by_template = true;
        }
        for owner in &known {
            workloads.entry(workload_of(owner.as_ref())).or_default();
        }
        sizing.parts = LiteMap::with_capacity(workloads.len());
        // A custom target that has made nothing yet is as large as its scale says.
        if let Target::Workload(target) = self.target
            && workloads.is_empty()
            && target.name.watched_kind().is_none()
        {
            sizing.consulted.push(target.clone());
            let scale = owners.link(target).found().and_then(|target| target.size.number());
            sizing.parts.extend(scale.map(|size| (Some(target.clone()), Part { size, ..Part::default() })));
        }

        for (workload, ties) in workloads {
            let key = workload.cloned();
            let mut peak = earlier.remove(&key).unwrap_or_default();
            let Some(size) = self.part(workload, &ties, &mut peak, &mut sizing) else {
                remembered.sizes.insert(key, peak);
                continue;
            };
            let is_torn_down = |owner: &&Owner| {
                peak.pods == 0 && owners.chain(Some(owner)).is_torn_down() && Safeguard::TornDownPods.holds()
            };
            sizing.torn_down.extend(ties.owners.iter().copied().filter(is_torn_down).cloned());
            if size > 0 || ties.selected > 0 {
                sizing
                    .parts
                    .insert(key.clone(), Part { size, selected: ties.selected, is_peak: peak.pods > 0 });
                if !ties.by_template {
                    remembered.sizes.insert(key, peak);
                }
            }
        }
        // A size that was remembered under a lower link is kept until the chain can be read.
        if sizing.gap.is_some() {
            remembered.sizes.append(&mut earlier);
        }
        sizing.consulted.sort_unstable();
        sizing.consulted.dedup();
        sizing.consulted.shrink_to_fit();
        sizing
    }

    /// How many of the budget's pods one workload should have. `None` if that cannot be read.
    fn part(
        self,
        owner: Option<&Owner>,
        ties: &Ties<'_>,
        peak: &mut Peak,
        sizing: &mut Sizing,
    ) -> Option<u32> {
        let Some(owner) = owner else {
            peak.rise(Observed { active: ties.selected, ..Observed::default() });
            return Some(peak.pods);
        };
        let workload = match self.index.owners.link(owner) {
            Link::Unread => {
                sizing.gap.get_or_insert_with(|| Gap::Unread(owner.clone()));
                return None;
            }
            Link::Failed(failure) | Link::Found(Workload { size: Size::Unreadable(failure), .. }) => {
                sizing.gap = Some(Gap::Unreadable(owner.name.clone(), failure.clone()));
                return None;
            }
            Link::Found(workload) if !workload.deleting => workload,
            Link::Found(_) | Link::Gone => {
                *peak = Peak::default();
                return Some(0);
            }
        };
        let sets: Vec<_> = self.sets_of(owner, workload).collect();
        let (size, direct) = match workload.size {
            Size::Pods(_) | Size::Scale(_) if !sets.is_empty() => {
                sizing.consulted.extend(sets.iter().map(|(set, _)| (*set).clone()));
                peak.pods = 0;
                if let Some(size) = self.size_of_covered_sets(owner, &sets, ties) {
                    return Some(size);
                }
                let wanted = sets.iter().fold(0, |sum: u32, (_, size)| sum.saturating_add(*size));
                // A custom scale is believed only as far as its sets bear it out.
                let least = if matches!(workload.size, Size::Scale(_)) { wanted } else { 0 };
                let direct = sets.iter().map(|(set, _)| *set).chain([owner]).collect();
                (workload.size.number().unwrap_or(0).max(least), direct)
            }
            Size::Pods(size) => (size, vec![owner]),
            _ => {
                let direct = self.direct_owners(owner, ties, sizing);
                let observed = self.observe(workload, &direct, peak);
                peak.rise(observed);
                let expires = self.falls_at.and_then(|now| peak.fall(observed, now));
                sizing.expires = sizing.expires.into_iter().chain(expires).min();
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
        let is_whole = undecided == 0 && ties.selected >= part;
        if is_whole {
            peak.selected = ties.selected;
        }
        // Surge pods outside the selector do not make the only one inside it dispensable.
        Some(part.max(peak.selected.min(part + undecided)).max(ties.selected.min(size).min(1)))
    }

    /// The sets whose size this workload gives, each with its own size.
    fn sets_of(self, owner: &Owner, workload: &'a Workload) -> impl Iterator<Item = (&'a Owner, u32)> {
        let owners = &self.index.owners;
        owners.sets_of(&owner.name).filter_map(move |name| {
            let set = owners.link(name).found()?;
            let size = set.size.number().filter(|_| set.wants_pods()).unwrap_or(0);
            set.owner.as_ref().filter(|parent| parent.matches_uid(&workload.uid)).map(|_| (name, size))
        })
    }

    /// Where the budget covers some of a workload's sets and not others, as with a canary, it is
    /// charged for just those.
    fn size_of_covered_sets(self, owner: &Owner, sets: &[(&Owner, u32)], ties: &Ties<'_>) -> Option<u32> {
        let is_covered = |owner: &Owner| self.members.workloads.contains(&owner.name);
        let (covered, others): (Vec<_>, Vec<_>) =
            sets.iter().partition(|(set, _)| is_covered(set) || ties.owners.contains(set));
        let is_in_use = |(set, size): &(&Owner, u32)| *size > 0 || self.index.pods.active_of(set) > 0;
        let is_split = others.iter().any(is_in_use)
            && (is_covered(owner) || covered.iter().any(|(set, _)| is_covered(set)));
        let sizes =
            covered.iter().map(|(set, size)| size.saturating_sub(self.unselected(set).count() as u32));
        is_split.then(|| sizes.fold(0, u32::saturating_add))
    }

    /// The direct owners of a custom workload's pods: itself, or owners without a size below it.
    fn direct_owners<'b>(self, owner: &'b Owner, ties: &Ties<'_>, sizing: &mut Sizing) -> Vec<&'b Owner>
    where
        'a: 'b,
    {
        let mut direct = vec![owner];
        if ties.owners == [owner] {
            return direct;
        }
        let is_candidate = |other: &&Owner| {
            *other != owner
                && other.name.watched_kind().is_none()
                && ties.owners.first().is_none_or(|own| own.name.has_kind_of(&other.name))
        };
        for other in self.index.pods.owners().filter(is_candidate) {
            let chain = self.index.owners.chain(Some(other));
            sizing.consulted.extend(chain.consulted().cloned());
            direct.extend(chain.workload().filter(|(workload, _)| *workload == owner).map(|_| other));
        }
        direct
    }

    fn observe(self, workload: &Workload, direct: &[&Owner], peak: &Peak) -> Observed {
        let pods = || direct.iter().flat_map(|owner| self.index.pods.of(owner));
        let (active, scale) =
            (direct.iter().map(|o| self.index.pods.active_of(o)).sum(), workload.size.number());
        // Only the unusual cases need a look at each pod.
        let terminating = match active < peak.pods {
            true => pods().filter(|pod| pod.state == State::Terminating).count() as u32,
            false => 0,
        };
        let rolling = scale.is_some_and(|scale| active > scale) && {
            let revisions = pods().filter_map(|pod| pod.labels.label("controller-revision-hash"));
            revisions.collect::<BTreeSet<_>>().len() > 1
        };
        Observed { active, present: active + terminating, scale, rolling, generation: workload.generation }
    }

    /// An owner's pods that exist outside the budget, and so are not missing from it. One that its
    /// controller is about to let go and replace is not among them.
    fn unselected(self, owner: &Owner) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let Index { pods, owners, .. } = self.index;
        let selected = self.members.by_owner.get(&pods.of(owner).next().and_then(|pod| pod.owner.clone()));
        let has_others = selected.map_or(0, |tally| tally.active) < pods.active_of(owner);
        let workload = owners.link(owner).found();
        has_others.then(|| pods.of(owner)).into_iter().flatten().filter(move |pod| {
            pod.is_active()
                && self.target.covers(pod, owners) == Membership::Out
                && workload.is_none_or(|workload| workload.selector.is_subset_of(&pod.labels))
        })
    }
}
