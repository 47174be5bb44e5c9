//! With `levee.dev/shard-key`, the limit applies within the pod's shard.

use std::sync::Arc;

use super::{
    Count, Disruption,
    cause::Cause,
    no_room::{self, NoRoom},
};

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    Some(Arc::new(find(count, disruption)?))
}

/// Applies the limit to a budget that has shards.
pub(super) fn find(count: &Count<'_>, disruption: &Disruption) -> Option<NoRoom> {
    if count.budget.settings.shard_key.is_empty() {
        return None;
    }
    no_room::within(count.around(&disruption.pod), count, disruption)
}
