//! One replica's reading of a budget's reservations.
//!
//! Whoever drops an entry has seen its disruption happen, but this replica's pod cache may be
//! behind, and would count that pod as available again. So an entry that leaves the status is
//! remembered as *departed*, and keeps counting until this replica's own cache has caught up.
//! That works only if every version of the status is observed, so pods are listed again after a gap.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;

use super::{restarts::RestartProgress, view::Now};
use crate::{
    budgets::{
        api::{Status, reservation::Reservation},
        index::pod::{Pod, PodObject, State},
        safeguard::Safeguard,
    },
    runtime::time::between,
};

/// A departed entry is normally ended by the watch within this time, with no live read.
const DEPARTURE_GRACE: Duration = Duration::from_millis(500);
/// Between live reads for one entry.
const READ_INTERVAL: Duration = Duration::from_secs(2);
/// A kubelet that has an update and shows no restart for this long, on top of the pod's grace
/// period, has none to make.
const RESTART_LIMIT: Duration = Duration::from_secs(300);

/// How long a reservation waits for its disruption to show, and a surge for its new pod.
#[derive(Clone, Copy, Debug)]
pub struct Lapses {
    pub removal: Duration,
    pub update: Duration,
    /// How long a detached pod waits for its replacement, and then before it is tried again.
    pub surge: Duration,
}

impl Default for Lapses {
    fn default() -> Self {
        Self {
            removal: Duration::from_secs(20),
            update: Duration::from_secs(10),
            surge: Duration::from_secs(600),
        }
    }
}

impl Lapses {
    /// How long a request may be admitted on an entry, which leaves it time to land before the lapse.
    pub fn usable_for(self, removal: bool) -> Duration {
        (if removal { self.removal } else { self.update }) * 3 / 4
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// By the clock of the replica that wrote it.
    pub made: Timestamp,
    /// When this replica saw it arrive or depart. Lapses go by this.
    pub since: Duration,
    /// How old it was at `since`.
    age: Duration,
    pub departed: bool,
    /// A live read has shown that it need not count any more.
    pub released: bool,
    read: LiveRead,
    /// When a live read first showed that the kubelet has the update.
    under_way_since: Option<Duration>,
}

/// The state of an entry's live reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum LiveRead {
    #[default]
    Never,
    Reading,
    Ended(Duration),
}

/// What a replica knows of a reserved pod when a live read of it returns.
pub struct Evidence<'a> {
    pub live: Option<&'a PodObject>,
    pub cached: Option<&'a Pod>,
    /// The pod cache has every change that was made before this time.
    pub cache_as_of: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    pub entries: BTreeMap<Reservation, Entry>,
    /// Rises whenever a reservation may have been made.
    pub epoch: u64,
    /// Since when every admitted disruption has shown. `None` if one may not have.
    pub quiet_since: Option<Duration>,
}

impl Ledger {
    /// Takes in the next version of the status, or the first one. Returns the new reservations.
    pub fn observe(&mut self, status: Option<&Status>, is_first: bool, now: Now) -> Vec<Reservation> {
        let maps = status
            .iter()
            .flat_map(|status| [(&status.disrupted_pods, true), (&status.unavailable_pods, false)]);
        let (mut next, mut added) = (BTreeMap::new(), Vec::new());
        for (map, removal) in maps {
            for (key, time) in map {
                let (reservation, made) =
                    (Reservation::parse(key, removal), time.parse().unwrap_or(Timestamp::MIN));
                let known =
                    self.entries.remove(&reservation).filter(|entry| !entry.departed && entry.made == made);
                let entry = known.unwrap_or_else(|| {
                    added.push(reservation.clone());
                    let age = if is_first { between(made, now.wall) } else { Duration::ZERO };
                    Entry { made, since: now.steady, age, ..Entry::default() }
                });
                next.insert(reservation, entry);
            }
        }
        for entry in self.entries.values_mut().filter(|entry| !entry.departed) {
            let age = entry.age(now.steady);
            *entry = Entry { since: now.steady, age, departed: true, read: LiveRead::Never, ..*entry };
        }
        if !Safeguard::DepartedEntries.holds() {
            self.entries.clear();
        }
        self.entries.append(&mut next);
        if !added.is_empty() {
            self.disturb();
        }
        added
    }

    /// Counts the age of this replica's entries from when their write was `sent`. An entry's pod then begins to
    /// yield just when the entry can no longer be reused, so no repeated request gets a new entry in between.
    pub fn date(&mut self, ids: &BTreeSet<u64>, sent: Duration) {
        for (_, entry) in self.entries.iter_mut().filter(|(reservation, _)| ids.contains(&reservation.id)) {
            entry.age = entry.age.max(entry.since.saturating_sub(sent));
        }
    }

    /// A reservation has been made, or may have come and gone unseen.
    pub fn disturb(&mut self) {
        (self.epoch, self.quiet_since) = (self.epoch + 1, None);
    }

    /// Notes that a live read for `reservation` has begun, and returns the entry to hand to
    /// [`Self::settle`] with its result.
    pub fn begin_read(&mut self, reservation: &Reservation) -> Option<Entry> {
        let entry = self.entries.get_mut(reservation)?;
        entry.read = LiveRead::Reading;
        Some(*entry)
    }

    /// Asks again for the reads that are under way, whose results will not find this ledger.
    pub fn abandon_reads(&mut self) {
        for entry in self.entries.values_mut() {
            entry.read = LiveRead::Never;
        }
    }

    /// Applies a live read, or its failure. Returns whether a stored delete or eviction has lapsed,
    /// its pod being untouched.
    pub fn settle(
        &mut self,
        (reservation, asked): (&Reservation, &Entry),
        evidence: Option<Evidence<'_>>,
        lapses: Lapses,
        now: Duration,
    ) -> bool {
        // The entry may have departed or been written again meanwhile, and the read says nothing of that.
        let Some(entry) = self.entries.get_mut(reservation).filter(|entry| *entry == asked) else {
            return false;
        };
        entry.read = LiveRead::Ended(now);
        let Some(Evidence { live, cached, cache_as_of }) = evidence else { return false };
        let (Some(live), Some(cached)) = (live, cached) else {
            // The watch ends the entry of a pod that is gone when it reaches the entry's version. After
            // a restore from a backup it may never do so, and then the time has to tell.
            let has_caught_up =
                cache_as_of >= entry.since + lapses.removal && Safeguard::FutureVersions.holds();
            entry.released = live.is_none() && cached.is_none() && has_caught_up;
            return false;
        };
        let pod = live.reduce();
        if cached.uid != pod.uid || cached.version < pod.version {
            return false;
        }
        let pending = !entry.departed && pod.is_active() && reservation.is_for(&pod, entry.made);
        let mut progress = RestartProgress::NoRestart;
        if pending && !reservation.restarts.is_empty() {
            progress = reservation.restart_progress(live, &pod, cached);
        }
        if progress == RestartProgress::UnderWay {
            entry.under_way_since.get_or_insert(now);
        } else {
            entry.under_way_since = None;
        }
        let limit = RESTART_LIMIT.saturating_add(live.grace_period());
        let is_overdue = entry.under_way_since.is_some_and(|since| now.saturating_sub(since) >= limit);
        entry.released = progress == RestartProgress::NoRestart || is_overdue;
        pending && reservation.removal
    }
}

impl Entry {
    pub(super) fn made_at(now: Now) -> Self {
        Self { made: now.wall, since: now.steady, ..Self::default() }
    }

    fn age(&self, now: Duration) -> Duration {
        self.age + now.saturating_sub(self.since)
    }

    /// When the entry needs a live read of its pod. One that is still in the status needs none, unless this
    /// replica is the one that `ends_stored` entries.
    pub fn read_at(&self, reservation: &Reservation, ends_stored: bool, lapses: Lapses) -> Option<Duration> {
        if self.released || !(self.departed || ends_stored) {
            return None;
        }
        let wait = if self.departed {
            DEPARTURE_GRACE
        } else if reservation.removal {
            lapses.removal
        } else {
            lapses.update
        };
        match self.read {
            LiveRead::Never => Some(self.since + wait),
            LiveRead::Reading => None,
            LiveRead::Ended(ended) => Some(ended + READ_INTERVAL),
        }
    }

    /// Until when the pod stands back after its removal has lapsed, so that a drain which something
    /// else keeps refusing cannot hold the budget for ever.
    pub fn yields_until(&self, reservation: &Reservation, lapses: Lapses) -> Option<Duration> {
        let has_lapsed = self.departed && reservation.removal && self.age >= lapses.usable_for(true);
        if has_lapsed { Some(self.since + lapses.removal / 2) } else { None }
    }

    /// Whether it is a removal that is near its end, or has just lapsed.
    pub fn is_lapsing(&self, reservation: &Reservation, lapses: Lapses, now: Duration) -> bool {
        if self.departed {
            return self.yields_until(reservation, lapses).is_some_and(|until| now < until);
        }
        reservation.removal && (self.released || self.age(now) >= lapses.usable_for(true))
    }
}

impl Reservation {
    /// Whether it is about `pod` and not a namesake.
    pub fn is_for(&self, pod: &Pod, made: Timestamp) -> bool {
        if self.uid.is_empty() {
            return self.pod == pod.name && pod.created <= made.as_second();
        }
        self.uid == pod.uid
    }

    /// Whether the cache shows the disruption, so that counting the cache alone is right again.
    /// `cached` is the pod of that name, and `position` how far the cache has come.
    pub(super) fn shows_in_cache(
        &self,
        made: Timestamp,
        cached: Option<&Pod>,
        position: u64,
        has_left: impl FnOnce(&Pod) -> bool,
    ) -> bool {
        let Some(pod) = cached.filter(|pod| self.is_for(pod, made)) else {
            // A pod that the cache lacks may be one that it has not heard of yet.
            return position.max(cached.map_or(0, |pod| pod.version)) >= self.version;
        };
        if !pod.is_active() {
            return true;
        }
        if self.removal || pod.version <= self.version {
            return false;
        }
        if self.restarts.is_empty() {
            return pod.withdrawn || pod.state != State::Ready || has_left(pod);
        }
        // Labels could change back before the restart, so they are not enough here.
        self.restarts_show_in(pod)
    }
}
