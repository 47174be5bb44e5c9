//! Adds a replica's refusals to the summary in a budget's status. All replicas together write it at
//! most every 30 s, so a stuck drain costs few writes, and a replica that stops loses its last ones.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::{
    budgets::{
        api::{RefusalTally, Refusals},
        checks::disruption::Disruption,
        count::{Count, view::Now},
    },
    runtime::{text::clip, time::between},
};

const INTERVAL: Duration = Duration::from_secs(30);
const MAX_TALLIES: usize = 20;

#[derive(Default)]
pub struct Tallies {
    unwritten: Vec<RefusalTally>,
    /// The tallies in the write that is under way.
    sent: Vec<RefusalTally>,
}

/// One refusal of `disruption`, or with `audited` one that audit mode only reported.
pub fn tally_of(disruption: &Disruption, audited: bool, now: Now) -> RefusalTally {
    RefusalTally {
        caller: clip(&disruption.caller.name, 256),
        operation: disruption.operation.name().to_owned(),
        audited,
        count: 1,
        last_time: format!("{:.0}", now.wall),
    }
}

/// Merges `new` into `tallies`, which has the latest first.
fn add(tallies: &mut Vec<RefusalTally>, mut new: RefusalTally) {
    let is_same = |old: &RefusalTally| {
        (&old.caller, &old.operation, old.audited) == (&new.caller, &new.operation, new.audited)
    };
    if let Some(position) = tallies.iter().position(is_same) {
        let old = tallies.remove(position);
        new.count = new.count.saturating_add(old.count).min(i32::MAX as u32);
        new.last_time = new.last_time.max(old.last_time);
    }
    tallies.insert(tallies.partition_point(|old| old.last_time > new.last_time), new);
    tallies.truncate(MAX_TALLIES);
}

impl Tallies {
    pub fn count(&mut self, tally: RefusalTally) {
        add(&mut self.unwritten, tally);
    }

    /// When the summary may be written, if there is anything to add and the CRD has a place for it.
    pub fn due(&self, count: &Count<'_>) -> Option<Duration> {
        let (stored, now) = (count.budget.counted()?, count.view.now);
        if self.unwritten.is_empty() || !stored.has_all_fields() {
            return None;
        }
        let updated = stored.refusals.as_ref().and_then(|summary| summary.updated.parse().ok());
        // A time far ahead was written by a wrong clock, and is not worth waiting for.
        let updated =
            updated.filter(|updated| between(now.wall, *updated) < INTERVAL).unwrap_or(Timestamp::MIN);
        Some(now.steady + INTERVAL.saturating_sub(between(updated, now.wall)))
    }

    pub fn send(&mut self, summary: &mut Option<Box<Refusals>>, now: Now) {
        let summary = summary.get_or_insert_default();
        self.sent = std::mem::take(&mut self.unwritten);
        for tally in &self.sent {
            add(&mut summary.tallies, tally.clone());
        }
        summary.updated = format!("{:.3}", now.wall);
    }

    /// A write whose outcome is unknown counts as stored, so that nothing is counted twice.
    pub fn wrote(&mut self, is_conflict: bool) {
        let sent = std::mem::take(&mut self.sent);
        if is_conflict {
            for tally in sent {
                add(&mut self.unwritten, tally);
            }
        }
    }
}
