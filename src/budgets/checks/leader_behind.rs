//! A replica that does not lead admits only what the stored status allows too, since the leader may
//! have seen a failure that it has not.

use std::sync::Arc;

use super::{Count, Disruption, cause::Cause, trouble::Trouble};
use crate::budgets::count::Counts;

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    // Only a stored status shows whether the CRD keeps the disrupted domain and the groups.
    let has_status = count.budget.counted().is_some();
    if count.groups.is_some() && has_status && !count.budget.can_store_all_fields() {
        return Some(Trouble::behind(
            "its status has no place for gangs and shards yet (if that lasts, apply the CRDs and restart levee)",
        ));
    }
    let lacks_status = !has_status && (count.topology.is_some() || count.groups.is_some());
    let needs_room = disruption.is_in_service(count) || disruption.is_guarded_while_unready(count);
    if lacks_status || (needs_room && leader_finds_no_room(count, disruption)) {
        return Some(Trouble::behind("the leader has yet to update its status"));
    }
    None
}

fn leader_finds_no_room(count: &Count<'_>, disruption: &Disruption) -> bool {
    if count.budget.settings.shard_key.is_empty() {
        return disruption.leaves_too_few(count, count.agreed);
    }
    let unseen = count.own.available.saturating_sub(count.agreed.available);
    if unseen == 0 {
        return false;
    }
    // The status does not say which shard the leader finds short, so it may be this one.
    let shard = count.around(&disruption.pod);
    disruption.leaves_too_few(count, Counts { available: shard.available.saturating_sub(unseen), ..shard })
}
