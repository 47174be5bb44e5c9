//! A replica that does not lead admits only what the stored status allows too, since the leader may
//! have seen a failure that it has not.

use super::{Cause, Count, Disruption};
use crate::budgets::count::Counts;

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Cause> {
    // Only a stored status shows whether the CRD keeps the disrupted domain and the groups.
    let lacks_status =
        (count.topology.is_some() || count.groups.is_some()) && count.budget.counted().is_none();
    let needs_room = disruption.is_in_service(count) || disruption.is_guarded_while_unready(count);
    let is_short = match count.own.available.saturating_sub(count.agreed.available) {
        _ if count.budget.settings.shard_key.is_empty() => disruption.leaves_too_few(count, count.agreed),
        0 => false,
        // The status does not say which shard the leader finds short, so it may be this one.
        unseen => {
            let shard = count.around(&disruption.pod);
            disruption
                .leaves_too_few(count, Counts { available: shard.available.saturating_sub(unseen), ..shard })
        }
    };
    (lacks_status || (needs_room && is_short))
        .then(|| Cause::Behind("the leader has yet to update its status".into()))
}
