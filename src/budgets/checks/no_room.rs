//! The promise itself: an available pod may go only if enough others stay.

use super::{Cause, Count, Disruption, shortage::Shortage};
use crate::budgets::count::Counts;

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Cause> {
    count.budget.settings.shard_key.is_empty().then(|| within(count.own, count, disruption)).flatten()
}

pub fn within(counts: Counts, count: &Count<'_>, disruption: &Disruption) -> Option<Cause> {
    (disruption.is_in_service(count) && disruption.leaves_too_few(count, counts)).then(|| Cause::NoRoom {
        shortage: Box::new(Shortage::around(count, &disruption.pod)),
        floor: counts.floor(disruption.operation),
        limit: count.budget.settings.limit,
    })
}
