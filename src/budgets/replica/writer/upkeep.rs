//! When to write a status that no request is waiting for, and what to tell people about a budget.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use crate::budgets::{
    api::{Manager, Status},
    count::{Count, budget::Budget},
    replica::io::Notice,
};

/// Upkeep waits this long, for an admission to carry it or for more changes to join it.
const DELAY: Duration = Duration::from_millis(250);
/// Upkeep that keeps being undone, by another controller say, is slowed to this.
const CONTESTED_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Upkeep {
    /// The budget waits for its turn among the budgets.
    pub is_queued: bool,
    /// Since when the stored status has been out of date.
    outdated_since: Option<Duration>,
    /// A hash of the status in the last write that was sent.
    sent: u64,
    /// The version that this replica wrote last, with the hash of the status that it sent for it. What
    /// that version lacks, the CRD has dropped. Any later one gets another try, since the CRD may have
    /// been replaced.
    written: Option<(u64, u64)>,
    failures: u32,
    /// The last problem that was reported.
    problem: Option<(&'static str, String)>,
    /// The outer `None` until the budget has been seen once.
    other_writer: Option<Option<Box<Manager>>>,
    contested_until: Duration,
}

impl Upkeep {
    pub fn sends(&mut self, status: &Status) {
        self.sent = hash(status);
    }

    /// Takes the version that a write stored, or `None` if it failed.
    pub fn wrote(&mut self, version: Option<u64>) {
        self.outdated_since = None;
        self.failures = if version.is_some() { 0 } else { self.failures + 1 };
        if let Some(version) = version {
            self.written = Some((version, self.sent));
        }
    }

    pub fn notices(&mut self, count: &Count<'_>) -> Vec<Notice> {
        let (mut notices, is_leader) = (Vec::new(), count.view.leader);
        let earlier = self.other_writer.replace(count.budget.other_writer.clone());
        if let Some(writer) = &count.budget.other_writer
            && earlier.is_some_and(|earlier| earlier != count.budget.other_writer)
        {
            self.contested_until = count.view.now.steady + CONTESTED_DELAY * 2;
            if is_leader {
                notices.push(Notice::OtherWriter(writer.manager.clone()));
            }
        }
        if is_leader && self.problem != count.problem() {
            self.problem = count.problem();
            if let Some((reason, message)) = &self.problem {
                notices.push(Notice::Problem(reason, message.clone()));
            }
        }
        notices
    }

    /// The status to write and when, if the stored one is out of date and it is this replica's job.
    /// With `has_tallies`, its summary of refusals is.
    pub fn pending(&mut self, count: &Count<'_>, has_tallies: bool) -> Option<(Status, Duration)> {
        let (budget, now) = (count.budget, count.view.now.steady);
        let drops_entries = budget.ledger.entries.values().any(|entry| entry.released && !entry.departed);
        let is_own_job = count.view.leader || drops_entries || has_tallies;
        let status = if is_own_job { count.status() } else { None };
        let Some(status) = status.filter(|status| has_tallies || !self.is_stored(status, budget)) else {
            self.outdated_since = None;
            return None;
        };
        // Other replicas are waiting to read that a spent budget has room again.
        let reopens =
            budget.counted().is_none_or(|s| s.unavailable_allowed == 0 && status.unavailable_allowed > 0);
        let delay = match self.failures {
            _ if now < self.contested_until => CONTESTED_DELAY,
            0 if reopens || drops_entries => Duration::ZERO,
            failures => DELAY * 2u32.pow(failures.min(6)),
        };
        Some((status, *self.outdated_since.get_or_insert(now) + delay))
    }

    /// Whether writing `status` would change nothing.
    fn is_stored(&self, status: &Status, budget: &Budget) -> bool {
        let Some(stored) = &budget.stored else { return false };
        match self.written {
            _ if stored == status => true,
            Some((version, sent)) if version == budget.version => {
                sent == hash(status)
                    || (stored.is_pruned() && stored.clone().pruned() == status.clone().pruned())
            }
            _ => false,
        }
    }
}

fn hash(status: &Status) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(status)
}
