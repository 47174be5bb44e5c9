//! When to write a status that no request is waiting for, and what to tell people about a budget.

use std::time::Duration;

use crate::budgets::{
    api::{Manager, Status},
    count::Count,
    replica::io::Notice,
};

/// Upkeep waits this long, for an admission to carry it or for more changes to join it.
const DELAY: Duration = Duration::from_millis(250);
/// Upkeep that keeps being undone, by another controller say, is slowed to this.
const CONTESTED_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Upkeep {
    /// It waits for its turn among the budgets.
    pub is_queued: bool,
    /// Since when the stored status has been out of date.
    outdated_since: Option<Duration>,
    /// The version that this replica wrote last. What that lacks, the CRD has pruned. Any later
    /// version gets one more try, since the CRD may have been replaced.
    written: Option<u64>,
    failures: u32,
    /// The last problem that was reported.
    problem: Option<(&'static str, String)>,
    /// The outer `None` until the budget has been seen once.
    other_writer: Option<Option<Box<Manager>>>,
    contested_until: Duration,
}

impl Upkeep {
    /// Takes the version that a write stored, or `None` if it failed.
    pub fn wrote(&mut self, version: Option<u64>) {
        self.outdated_since = None;
        self.failures = if version.is_some() { 0 } else { self.failures + 1 };
        self.written = version.or(self.written);
    }

    pub fn notices(&mut self, count: &Count<'_>) -> Vec<Notice> {
        let (mut notices, other_writer) = (Vec::new(), &count.budget.other_writer);
        let earlier = self.other_writer.replace(other_writer.clone());
        if let Some(writer) = other_writer.as_ref().filter(|_| earlier.is_some_and(|e| e != *other_writer)) {
            self.contested_until = count.view.now.steady + CONTESTED_DELAY * 2;
            notices.extend(count.view.leader.then(|| Notice::OtherWriter(writer.manager.clone())));
        }
        if count.view.leader && self.problem != count.problem() {
            self.problem = count.problem();
            notices.extend(self.problem.clone().map(|(reason, message)| Notice::Problem(reason, message)));
        }
        notices
    }

    /// The status to write and when, if the stored one is out of date and it is this replica's job.
    /// With `has_tallies`, its summary of refusals is.
    pub fn pending(&mut self, count: &Count<'_>, has_tallies: bool) -> Option<(Status, Duration)> {
        let (budget, now) = (count.budget, count.view.now.steady);
        let drops_entries = budget.ledger.entries.values().any(|entry| entry.released && !entry.departed);
        let is_stored = |status: &Status| match &budget.stored {
            Some(stored) if self.written == Some(budget.version) && stored.is_pruned() => {
                stored.clone().pruned() == status.clone().pruned()
            }
            stored => stored.as_ref() == Some(status),
        };
        let status = (count.view.leader || drops_entries || has_tallies).then(|| count.status()).flatten();
        let Some(status) = status.filter(|status| has_tallies || !is_stored(status)) else {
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
}
