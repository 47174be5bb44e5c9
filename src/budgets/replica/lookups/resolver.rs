//! The one resolver of owners that no watch shows: custom kinds, and built-in ones that seem to be
//! gone. Verdicts, policies and the commands all have their owners read through it.
//!
//! It queues the reads, stores their results in the namespace's index, and knows how old each is. A
//! few owners are polled. Where there are too many for that, each is read seldom, and again as soon
//! as a request or a count depends on it. So no verdict rests on an older read than with polling.

use std::{collections::BTreeMap, time::Duration};

use crate::budgets::{
    api::Owner,
    count::namespace::Namespace,
    index::{owners::Lookup, workload::Size},
    replica::throttle::{Place, Throttle},
};

/// No verdict rests on a read that is older than this.
const REFRESH: Duration = Duration::from_secs(10);
/// The polls of one replica are on average no closer together than this.
const SPACING: Duration = Duration::from_millis(100);
/// The wait after a failure that may pass.
const RETRY: Duration = Duration::from_secs(2);
/// Such a failure leaves what was last read in place until that is this old.
const KEEP_ON_FAILURE: Duration = Duration::from_secs(25);
/// An owner that no budget depends on is kept for this long. Most of those are batch work, which is
/// plentiful and never gains a `/scale`.
const KEEP_UNPOLLED: Duration = Duration::from_secs(300);
const READS_AT_ONCE: usize = 8;

pub struct Resolver {
    pub(super) throttle: Throttle<Owner>,
    /// By namespace.
    records: BTreeMap<String, BTreeMap<Owner, Record>>,
    /// How many of the records are polled.
    polled: usize,
    random: fastrand::Rng,
}

/// The reads of one owner.
#[derive(Clone, Copy, Default)]
struct Record {
    is_reading: bool,
    /// A budget depends on the owner. Otherwise it is read once, and forgotten at `kept_until`.
    is_polled: bool,
    /// When to poll it next, or to see whether it is still needed.
    due: Duration,
    kept_until: Duration,
    /// When a read last brought all that can be known of it.
    last_complete: Option<Duration>,
    /// From when it has to be read again before it is used. `None` if polls keep it current.
    expires: Option<Duration>,
}

/// A read that is under way.
pub struct OwnerRead {
    pub owner: Owner,
    place: Place,
}

impl OwnerRead {
    pub fn namespace(&self) -> &str {
        &self.place.namespace
    }
}

impl Resolver {
    pub fn new(seed: u64) -> Self {
        let throttle = Throttle::new(READS_AT_ONCE);
        Self { throttle, records: BTreeMap::new(), polled: 0, random: fastrand::Rng::with_seed(seed) }
    }

    /// Reads an owner that a request or a count is waiting for, ahead of those that are only old.
    pub fn read_now(&mut self, namespace: &str, owner: Owner) {
        let record = self.polled_record(namespace, &owner);
        if !std::mem::replace(&mut record.is_reading, true) {
            self.throttle.push_front(namespace, owner);
        }
    }

    /// Reads an owner that a budget depends on, if its turn has come.
    pub fn poll(&mut self, namespace: &str, owner: Owner, now: Duration) {
        let record = self.polled_record(namespace, &owner);
        if record.due <= now && !std::mem::replace(&mut record.is_reading, true) {
            self.throttle.push_back(namespace, owner);
        }
    }

    /// Reads an owner without beginning to poll it.
    pub fn read_once(&mut self, namespace: &str, owner: Owner) {
        let record = self.records.entry(namespace.to_owned()).or_default().entry(owner.clone()).or_default();
        if !std::mem::replace(&mut record.is_reading, true) {
            self.throttle.push_back(namespace, owner);
        }
    }

    fn polled_record(&mut self, namespace: &str, owner: &Owner) -> &mut Record {
        let record = self.records.entry(namespace.to_owned()).or_default().entry(owner.clone()).or_default();
        if !std::mem::replace(&mut record.is_polled, true) {
            self.polled += 1;
        }
        record
    }

    /// Whether any owner of the namespace has been read.
    pub fn knows(&self, namespace: &str) -> bool {
        self.records.contains_key(namespace)
    }

    /// Whether some budget depends on the owner.
    pub fn polls(&self, namespace: &str, owner: &Owner) -> bool {
        self.record(namespace, owner).is_some_and(|record| record.is_polled)
    }

    fn record(&self, namespace: &str, owner: &Owner) -> Option<&Record> {
        self.records.get(namespace)?.get(owner)
    }

    /// Whether the last read of an owner is too old for a verdict to go by.
    pub fn has_expired(&self, namespace: &str, owner: &Owner, now: Duration) -> bool {
        self.record(namespace, owner).and_then(|record| record.expires).is_some_and(|expires| expires <= now)
    }

    /// The next read to make, if there is a place for one. Its result is for [`Self::on_read`].
    pub fn next_read(&mut self, now: Duration) -> Option<OwnerRead> {
        let (place, owner) = self.throttle.next(now)?;
        Some(OwnerRead { owner, place })
    }

    /// Stores the result of a read. Returns the budgets that it touched, and when the owner is due.
    pub fn on_read(
        &mut self,
        read: &OwnerRead,
        lookup: Lookup,
        namespace: &mut Namespace,
        now: Duration,
    ) -> (Vec<String>, Duration) {
        self.throttle.release(&read.place);
        let is_complete = !lookup.may_improve();
        let round = SPACING.mul_f64(self.polled as f64);
        let records = self.records.entry(read.namespace().to_owned()).or_default();
        let record = records.entry(read.owner.clone()).or_default();
        record.is_reading = false;
        (record.due, record.expires) = if !is_complete {
            (now + RETRY, None)
        } else if !record.is_polled {
            (now + REFRESH, Some(now + REFRESH))
        } else if round <= REFRESH {
            (now + REFRESH, None)
        } else {
            // The jitter spreads out the owners that were all read at start-up.
            (now + round.mul_f64(0.5 + self.random.f64()), Some(now + REFRESH))
        };
        if is_complete {
            record.last_complete = Some(now);
        }
        if !record.is_polled {
            record.kept_until =
                now + if is_complete && !lacks_right(&lookup) { KEEP_UNPOLLED } else { REFRESH };
        }

        let owners = &namespace.index().owners;
        let keeps_last = !is_complete
            && record.last_complete.is_some_and(|read| now < read + KEEP_ON_FAILURE)
            && owners.looked_up().contains_key(&read.owner);
        // A watch may have shown the owner meanwhile.
        if keeps_last || !owners.needs_lookup(&read.owner) {
            return (Vec::new(), record.due);
        }
        (namespace.set_lookup(&read.owner, Some(lookup)), record.due)
    }

    /// Ends a round of polls that began at `began`. An owner that was due by then and has not been
    /// read since is one that no budget depends on. Forgets up to `most` of those, and returns them.
    pub fn forget_unneeded(&mut self, namespace: &str, began: Duration, most: usize) -> Vec<Owner> {
        let Some(records) = self.records.get_mut(namespace) else { return Vec::new() };
        let mut forgotten = Vec::new();
        records.retain(|owner, record| {
            if record.is_reading || began < record.due || forgotten.len() >= most {
                return true;
            }
            if std::mem::take(&mut record.is_polled) {
                self.polled -= 1;
            }
            if began < record.kept_until {
                record.due = record.kept_until.min(began + REFRESH);
                record.expires = Some(began);
                return true;
            }
            forgotten.push(owner.clone());
            false
        });
        if records.is_empty() {
            self.records.remove(namespace);
        }
        forgotten
    }

    /// When the next owner of a namespace is due.
    pub fn due(&self, namespace: &str) -> Option<Duration> {
        let records = self.records.get(namespace)?.values();
        records.filter(|record| !record.is_reading).map(|record| record.due).min()
    }
}

/// Whether levee lacks a right to a workload. That is reported, so somebody may well be granting it.
fn lacks_right(lookup: &Lookup) -> bool {
    let Lookup::Found(found) = lookup else { return false };
    matches!(found.size, Size::Unreadable(_)) || (found.hidden.is_some() && found.size != Size::None)
}
