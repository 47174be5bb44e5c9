//! One budget as a replica knows it: its stored form, its members, its size and its reservations.

use std::sync::{Arc, OnceLock};

use super::{
    breakdown::Breakdown,
    groups::SizedGroups,
    ledger::{Entry, Ledger},
    members::{Members, Membership},
    remembered::Remembered,
    settling::SettlingPods,
    sizing::{Ownerless, Sizer, Sizing},
    view::{Now, View},
};
use crate::{
    budgets::{
        api::{
            Manager, Metadata, Owner, PodUnavailableBudget, RECOUNT, RememberedSize, Status, digest,
            reservation::Reservation,
            settings::{BudgetSettings, Target},
        },
        index::{
            Index,
            owners::Chain,
            pod::{Pod, State},
        },
    },
    runtime::meta::version_number,
};

#[derive(Clone, Debug)]
pub struct Budget {
    /// Without its managed fields.
    pub metadata: Arc<Metadata>,
    pub version: u64,
    pub settings: BudgetSettings,
    pub stored: Option<Status>,
    /// The last writer of the status that is not levee.
    pub other_writer: Option<Box<Manager>>,
    /// The object is gone. What it admitted may yet land, and other budgets count that.
    pub deleted: bool,
    pub ledger: Ledger,
    /// The remembered sizes in this replica's write of the next version, which tell it nothing new.
    pub written_sizes: Option<Vec<RememberedSize>>,
    pub members: Members,
    /// The pods and workloads that may or may not be members.
    pub unknown: Members,
    pub sizing: Sizing,
    /// That of the unknown members, if there are any.
    pub(super) unknown_sizing: Option<Box<Sizing>>,
    /// Only a budget whose settings need one has one.
    pub breakdown: Option<Box<Breakdown>>,
    pub(super) remembered: Remembered,
    /// The last request for a recount that `remembered` reflects.
    pub(super) recounted: Option<String>,
    pub(super) outdated: Outdated,
    /// The stored sizes have been taken in.
    loaded: bool,
    /// The status has no remembered sizes, and its total may hold pods that this replica never saw.
    trusts_total: bool,
}

/// What has to be worked out again before the budget is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outdated {
    Nothing,
    Size,
    Members,
}

impl Budget {
    pub(super) fn new(object: &PodUnavailableBudget) -> Self {
        Self {
            metadata: Arc::default(),
            version: 0,
            settings: BudgetSettings::new(&object.spec, &object.metadata.annotations),
            stored: None,
            other_writer: None,
            deleted: false,
            ledger: Ledger::default(),
            written_sizes: None,
            members: Members::default(),
            unknown: Members::default(),
            sizing: Sizing::default(),
            unknown_sizing: None,
            breakdown: None,
            remembered: Remembered::default(),
            recounted: None,
            outdated: Outdated::Members,
            loaded: false,
            trusts_total: false,
        }
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// What stands for it in the keys of other budgets' reservations.
    pub fn digest(&self) -> u32 {
        digest([self.metadata.uid.as_str()])
    }

    /// Takes in the next version. Returns the reservations that are new in it.
    pub(super) fn observe(&mut self, object: PodUnavailableBudget, now: Now) -> Vec<Reservation> {
        let PodUnavailableBudget { mut metadata, spec, mut status } = object;
        if let Some(status) = &mut status {
            status.conditions.shrink_to_fit();
        }
        let settings = BudgetSettings::new(&spec, &metadata.annotations);
        if settings.target != self.settings.target {
            self.remembered = Remembered::default();
            self.outdate(Outdated::Members);
        } else if metadata.generation != self.metadata.generation {
            self.remembered.forget_peaks();
        }
        if !Breakdown::survives(&self.settings, &settings) {
            self.outdate(Outdated::Members);
        }
        self.outdate(Outdated::Size);
        let added = self.ledger.observe(status.as_ref(), self.version == 0, now);
        let mut earlier = self.stored_sizes();
        if metadata.generation != self.metadata.generation {
            earlier = None;
        }
        self.version = version_number(&metadata.resource_version);
        self.other_writer = (std::mem::take(&mut metadata.managed_fields).into_iter())
            .filter(|entry| entry.subresource == "status" && entry.manager != "levee")
            .max_by(|a, b| a.time.cmp(&b.time))
            .map(Box::new);
        (self.metadata, self.settings, self.stored) = (Arc::new(metadata), settings, status);
        self.follow_rises(earlier);
        added
    }

    /// The total and the remembered sizes in the status, unless that is behind the spec.
    fn stored_sizes(&self) -> Option<(i32, Option<Vec<RememberedSize>>)> {
        self.counted().map(|status| (status.total_replicas, status.remembered_sizes.clone()))
    }

    /// Takes in the sizes that another replica has raised since the `earlier` status.
    fn follow_rises(&mut self, earlier: Option<(i32, Option<Vec<RememberedSize>>)>) {
        let written = self.written_sizes.take();
        let (total, sizes) = earlier.unwrap_or_default();
        match self.stored_sizes() {
            Some((_, Some(stored))) if Some(&stored) != written.as_ref() => {
                self.remembered.load_rises(&sizes.unwrap_or_default(), &stored);
            }
            // A rise may also be a workload's, which this replica will see for itself.
            Some((stored, None)) if stored > total => {
                self.trusts_total |= self.sizing.parts.values().all(|part| part.is_peak);
            }
            _ => {}
        }
    }

    /// The stored status, unless it is behind the spec.
    pub fn counted(&self) -> Option<&Status> {
        self.stored.as_ref().filter(|status| status.observed_generation == Some(self.metadata.generation))
    }

    /// Whether the stored status is current, and shows that the CRD has a place for groups and forced pods.
    pub fn can_store_all_fields(&self) -> bool {
        self.counted().is_some_and(Status::has_all_fields)
    }

    /// The active members, in no particular order.
    pub fn pods<'a>(&'a self, index: &'a Index) -> impl Iterator<Item = &'a Pod> {
        self.settings.target.iter().flat_map(|target| self.members.pods(target, index))
    }

    /// The active pods that may be members, for all that their owners tell.
    pub fn possible_pods<'a>(&'a self, index: &'a Index) -> impl Iterator<Item = &'a Pod> {
        self.settings.target.iter().flat_map(|target| self.unknown.pods(target, index))
    }

    /// Whether the pod's workload is going away, so that the pod adds no room.
    pub(super) fn is_torn_down(&self, pod: &Pod) -> bool {
        pod.owner.as_ref().is_some_and(|owner| self.sizing.torn_down.contains(owner))
    }

    pub(super) fn settling(&self) -> &SettlingPods {
        self.breakdown.as_ref().map_or(SettlingPods::NONE, |breakdown| &breakdown.settling)
    }

    pub fn covers(&self, pod: &Pod, index: &Index) -> Membership {
        self.settings.target.as_ref().map_or(Membership::Out, |target| target.covers(pod, &index.owners))
    }

    /// The chains of owners above the pods and workloads that may or may not be members.
    pub(super) fn unknown_chains<'a>(&'a self, index: &'a Index) -> impl Iterator<Item = Chain<'a>> {
        let of_pods = self.unknown.by_owner.keys().map(Option::as_deref);
        let workloads = self.unknown.workloads.iter().filter_map(|name| index.owners.watched().get(name));
        of_pods
            .chain(workloads.map(|workload| workload.owner.as_ref()))
            .map(|first| index.owners.chain(first))
    }

    /// Whether the pod's workload has more pods than its scale explains, so that a scale of zero
    /// does not mean that they should go.
    pub fn doubts_scale_of(&self, pod: &Pod, index: &Index) -> bool {
        let workload = index.owners.chain(pod.owner.as_deref()).workload();
        workload.is_some_and(|(owner, _)| self.remembered.pods_of(owner) > 0)
    }

    /// Whether an entry no longer keeps its pod from counting.
    pub fn has_ended(&self, reservation: &Reservation, entry: &Entry, index: &Index, position: u64) -> bool {
        entry.released || self.sees_disruption(reservation, entry, index, position)
    }

    fn sees_disruption(
        &self,
        reservation: &Reservation,
        entry: &Entry,
        index: &Index,
        position: u64,
    ) -> bool {
        let has_left = |pod: &Pod| self.covers(pod, index) == Membership::Out;
        reservation.shows_in_cache(entry.made, index.pods.get(&reservation.pod), position, has_left)
    }

    pub(super) fn outdate(&mut self, what: Outdated) {
        self.outdated = self.outdated.max(what);
    }

    /// Takes in a change to one pod. Returns whether it matters to this budget.
    pub(super) fn replace_pod(&mut self, old: Option<&Pod>, new: Option<&Pod>, index: &Index) -> bool {
        let [was, is] = [old, new].map(|pod| pod.map(|pod| (pod, self.covers(pod, index))));
        let matters = [was, is].into_iter().flatten().any(|(pod, membership)| {
            membership != Membership::Out
                || pod.owner.as_ref().is_some_and(|o| self.sizing.consulted.binary_search(o).is_ok())
        });
        if !matters {
            return false;
        }
        if old.zip(new).is_some_and(|(old, new)| count_alike(old, new)) {
            return true;
        }
        if self.outdated < Outdated::Members {
            if let Some((pod, membership)) = was {
                self.remove_pod(pod, membership);
            }
            if let Some((pod, membership)) = is {
                self.add_pod(pod, membership);
            }
        }
        if let Some((old, (new, membership))) = old.zip(is)
            && old.uid == new.uid
            && old.is_active()
        {
            // A pod that is adopted or orphaned and stays a member now counts under its new owner.
            let has_moved = new.is_active() && new.owner != old.owner && membership == Membership::In;
            if has_moved || new.state == State::Finished {
                let workload = index.owners.chain(old.owner.as_deref()).workload();
                self.remembered.release(workload.map(|(owner, _)| owner));
            }
        }
        self.outdate(Outdated::Size);
        true
    }

    pub(super) fn add_pod(&mut self, pod: &Pod, membership: Membership) {
        match membership {
            Membership::In if pod.is_active() => {
                self.members.add(pod);
                if let Some(breakdown) = &mut self.breakdown {
                    breakdown.add(pod, &self.settings);
                }
            }
            Membership::Unknown => self.unknown.add(pod),
            _ => {}
        }
    }

    fn remove_pod(&mut self, pod: &Pod, membership: Membership) {
        match membership {
            Membership::In if pod.is_active() => {
                self.members.remove(pod);
                if let Some(breakdown) = &mut self.breakdown {
                    breakdown.remove(pod, &self.settings);
                }
            }
            Membership::Unknown => self.unknown.remove(pod),
            _ => {}
        }
    }

    /// Readies a budget with a selector to be given each of its pods. Returns false for any other.
    pub(super) fn begin_tally(&mut self) -> bool {
        let has_selector = matches!(self.settings.target, Some(Target::Labels(_)));
        if !has_selector || self.deleted || self.outdated != Outdated::Members {
            return false;
        }
        (self.members, self.unknown) = Default::default();
        self.breakdown = Breakdown::for_settings(&self.settings);
        self.outdated = Outdated::Size;
        true
    }

    /// Finds its members afresh. A deleted budget has none.
    fn find_members(&mut self, index: &Index) {
        (self.members, self.unknown) = match &self.settings.target {
            Some(target) if !self.deleted => Members::find(target, index),
            _ => Default::default(),
        };
        let mut breakdown = Breakdown::for_settings(&self.settings);
        if let Some(breakdown) = &mut breakdown {
            for pod in self.pods(index) {
                breakdown.add(pod, &self.settings);
            }
        }
        self.breakdown = breakdown;
    }

    /// Works out again whatever is outdated. Returns whether that included the size.
    pub(super) fn refresh(&mut self, index: &Index, view: &View<'_>) -> bool {
        self.forget_entries(index, view);
        let outdated = std::mem::replace(&mut self.outdated, Outdated::Nothing);
        if outdated == Outdated::Members {
            self.find_members(index);
        }
        let has_expired = self.sizing.expires.is_some_and(|expires| expires <= view.now.steady);
        let needs_size = outdated != Outdated::Nothing || has_expired;
        if needs_size {
            self.choose_remembered(view.leader);
            self.resize(index, view);
        }
        let has_settled = self.breakdown.as_ref().is_some_and(|breakdown| {
            breakdown.settling.are_outdated(&breakdown.ready_times, self.settings.min_ready, view.now.wall)
        });
        if needs_size || has_settled {
            self.refresh_breakdown(index, view);
        }
        needs_size
    }

    fn refresh_breakdown(&mut self, index: &Index, view: &View<'_>) {
        let Some(mut breakdown) = self.breakdown.take() else { return };
        breakdown.settling = SettlingPods::find(&breakdown.ready_times, self, index, view.now.wall);
        if self.settings.has_groups() {
            let Breakdown { group_tally, settling, .. } = &*breakdown;
            breakdown.groups = Some(SizedGroups::new(group_tally, settling, self, index, view.leader));
        }
        breakdown.settling.queue_up(&self.settings, breakdown.groups.as_ref(), index);
        breakdown.domains = OnceLock::new();
        self.breakdown = Some(breakdown);
    }

    /// The owners that its size depends on.
    pub fn consulted(&self) -> impl Iterator<Item = &Owner> {
        self.sizings().flat_map(|sizing| &sizing.consulted)
    }

    pub(super) fn sizings(&self) -> impl Iterator<Item = &Sizing> {
        [&self.sizing].into_iter().chain(self.unknown_sizing.as_deref())
    }

    fn forget_entries(&mut self, index: &Index, view: &View<'_>) {
        let mut entries = std::mem::take(&mut self.ledger.entries);
        entries.retain(|reservation, entry| {
            let is_spent = entry.released
                && !(entry.departed && entry.is_lapsing(reservation, view.lapses, view.now.steady));
            let is_stored = !entry.departed && !self.deleted;
            is_stored || !(is_spent || self.sees_disruption(reservation, entry, index, view.position))
        });
        self.ledger.entries = entries;
    }

    /// The leader keeps its own remembered sizes. Any other replica starts from the stored ones
    /// each time, so that it follows them down too.
    fn choose_remembered(&mut self, leader: bool) {
        let requested = self.metadata.annotations.get(RECOUNT).cloned();
        if !std::mem::replace(&mut self.loaded, true) || !leader {
            let stored = self.counted().map(|s| (s.remembered_sizes.clone(), s.observed_recount.clone()));
            self.trusts_total = matches!(stored, Some((None, _)));
            let (sizes, recounted) = match stored {
                Some((Some(sizes), recounted)) => (sizes, recounted),
                _ => (Vec::new(), requested.clone()),
            };
            self.remembered.load(&sizes);
            self.recounted = recounted;
        }
        if leader && self.recounted != requested {
            // Taking the annotation off again, as GitOps may, asks for nothing.
            if requested.is_some() {
                self.remembered.forget_peaks();
                self.trusts_total = false;
            }
            self.recounted = requested;
        }
    }

    fn resize(&mut self, index: &Index, view: &View<'_>) {
        let target = match &self.settings.target {
            Some(target) if !self.deleted => target,
            _ => {
                (self.sizing, self.unknown_sizing) = Default::default();
                return;
            }
        };
        let falls_at = if view.leader && !view.stale { Some(view.now.steady) } else { None };
        let ownerless = Ownerless::of(self.metadata.policy().is_some(), self.settings.limit);
        let sizer = Sizer { target, index, members: &self.members, ownerless, falls_at };
        self.sizing = sizer.size(&mut self.remembered);
        self.unknown_sizing = if self.unknown.is_empty() {
            None
        } else {
            Some(Box::new(Sizer { members: &self.unknown, ..sizer }.size(&mut Remembered::default())))
        };

        // Where the status has no place for the sizes, what its total has beyond this one is put
        // down to the first owner without a size, or else to a lone owner whose scale may count shards.
        if self.sizing.gap.is_some()
            || !std::mem::take(&mut self.trusts_total)
            || self.settings.total.is_some()
        {
            return;
        }
        let stored = self.counted().map_or(0, |status| status.total_replicas.try_into().unwrap_or(0u32));
        let excess = stored.saturating_sub(self.sizing.size());
        if excess == 0 {
            return;
        }
        if let Some(peak) = self.remembered.sizes.values_mut().find(|peak| peak.pods > 0) {
            peak.pods += excess;
        } else if let Some((owner, scale)) = self.sizing.only_scale(index)
            && let Some(peak) = self.remembered.sizes.get_mut(owner)
        {
            peak.pods = scale.saturating_add(excess);
        } else {
            return;
        }
        self.sizing = sizer.size(&mut self.remembered);
    }
}

/// Whether two versions of a pod differ in nothing that a budget's members, size or breakdown depend on.
/// That is so when levee records a pod's wait or wakes its controller, which it does again and again.
fn count_alike(old: &Pod, new: &Pod) -> bool {
    old.uid == new.uid
        && old.labels == new.labels
        && old.owner == new.owner
        && old.node == new.node
        && old.state == new.state
        && old.state_since == new.state_since
        && old.gang_size == new.gang_size
}
