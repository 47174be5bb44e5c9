//! One budget as a replica knows it: its stored form, its members, its size and its reservations.

use std::sync::Arc;

use super::{
    ledger::{Entry, Ledger},
    members::{Members, Membership},
    remembered::Remembered,
    sizing::{Sizer, Sizing},
    view::{Now, View},
};
use crate::{
    budgets::{
        api::{
            Manager, Metadata, Owner, PodUnavailableBudget, RECOUNT, RememberedSize, Status, digest,
            reservation::Reservation, settings::BudgetSettings,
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
    pub(super) unknown_sizing: Sizing,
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
            unknown_sizing: Sizing::default(),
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
        status.iter_mut().for_each(|status| status.conditions.shrink_to_fit());
        let settings = BudgetSettings::new(&spec, &metadata.annotations);
        if settings.target != self.settings.target {
            self.remembered = Remembered::default();
            self.outdate(Outdated::Members);
        } else if metadata.generation != self.metadata.generation {
            self.remembered.forget_peaks();
        }
        self.outdate(Outdated::Size);
        let added = self.ledger.observe(status.as_ref(), self.version == 0, now);
        let earlier = self.counted().map(|status| (status.total_replicas, status.remembered_sizes.clone()));
        self.version = version_number(&metadata.resource_version);
        self.other_writer = (std::mem::take(&mut metadata.managed_fields).into_iter())
            .filter(|entry| entry.subresource == "status" && entry.manager != "levee")
            .max_by(|a, b| a.time.cmp(&b.time))
            .map(Box::new);
        let is_same_spec = metadata.generation == self.metadata.generation;
        (self.metadata, self.settings, self.stored) = (Arc::new(metadata), settings, status);

        let written = self.written_sizes.take();
        let (total, sizes) = earlier.filter(|_| is_same_spec).unwrap_or_default();
        match self.counted().map(|status| (status.total_replicas, status.remembered_sizes.clone())) {
            Some((_, Some(stored))) if Some(&stored) != written.as_ref() => {
                self.remembered.load_rises(&sizes.unwrap_or_default(), &stored);
            }
            // A rise may also be a workload's, which this replica will see for itself.
            Some((stored, None)) if stored > total => {
                self.trusts_total |= self.sizing.parts.values().all(|part| part.is_peak);
            }
            _ => {}
        }
        added
    }

    /// The stored status, unless it is behind the spec.
    pub fn counted(&self) -> Option<&Status> {
        self.stored.as_ref().filter(|status| status.observed_generation == Some(self.metadata.generation))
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
        if self.outdated < Outdated::Members {
            was.into_iter().for_each(|(pod, was)| _ = self.members_that_are(was).map(|m| m.remove(pod)));
            is.into_iter().for_each(|(pod, is)| _ = self.members_that_are(is).map(|m| m.add(pod)));
        }
        // A pod that is adopted or orphaned and stays a member now counts under its new owner.
        if let Some((old, (new, is))) =
            old.zip(is).filter(|(old, (new, _))| old.uid == new.uid && old.is_active())
            && (new.state == State::Finished
                || (new.is_active() && new.owner != old.owner && is == Membership::In))
        {
            let workload = index.owners.chain(old.owner.as_deref()).workload();
            self.remembered.release(workload.map(|(owner, _)| owner));
        }
        self.outdate(Outdated::Size);
        true
    }

    pub(super) fn members_that_are(&mut self, membership: Membership) -> Option<&mut Members> {
        match membership {
            Membership::In => Some(&mut self.members),
            Membership::Unknown => Some(&mut self.unknown),
            Membership::Out => None,
        }
    }

    /// Brings the ledger and the size up to date, once the members are. Returns whether it was sized again.
    pub(super) fn refresh(&mut self, index: &Index, view: &View<'_>) -> bool {
        self.forget_entries(index, view);
        let is_outdated = std::mem::replace(&mut self.outdated, Outdated::Nothing) != Outdated::Nothing
            || self.sizing.expires.is_some_and(|expires| expires <= view.now.steady);
        if is_outdated {
            self.choose_remembered(view.leader);
            self.resize(index, view);
        }
        is_outdated
    }

    /// The owners that its size depends on.
    pub fn consulted(&self) -> impl Iterator<Item = &Owner> {
        self.sizing.consulted.iter().chain(&self.unknown_sizing.consulted)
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
        let Some(target) = self.settings.target.as_ref().filter(|_| !self.deleted) else {
            (self.sizing, self.unknown_sizing) = Default::default();
            return;
        };
        let falls_at = (view.leader && !view.stale).then_some(view.now.steady);
        let sizer = Sizer { target, index, members: &self.members, falls_at };
        self.sizing = sizer.size(&mut self.remembered);
        self.unknown_sizing = match self.unknown.is_empty() {
            true => Sizing::default(),
            false => Sizer { members: &self.unknown, ..sizer }.size(&mut Remembered::default()),
        };

        // Where the status has no place for the sizes, what its total has beyond this one is put
        // down to the first owner without a size, or else to a lone owner whose scale may count shards.
        if self.sizing.gap.is_none()
            && std::mem::take(&mut self.trusts_total)
            && self.settings.total.is_none()
        {
            let stored = self.counted().map_or(0, |status| status.total_replicas.try_into().unwrap_or(0u32));
            let excess = stored.saturating_sub(self.sizing.size());
            if let Some(peak) = self.remembered.sizes.values_mut().find(|peak| excess > 0 && peak.pods > 0) {
                peak.pods += excess;
                self.sizing = sizer.size(&mut self.remembered);
            } else if let Some((owner, scale)) = self.sizing.only_scale(index).filter(|_| excess > 0)
                && let Some(peak) = self.remembered.sizes.get_mut(owner)
            {
                peak.pods = scale.saturating_add(excess);
                self.sizing = sizer.size(&mut self.remembered);
            }
        }
    }
}
