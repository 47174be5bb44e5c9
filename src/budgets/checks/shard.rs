//! With `levee.dev/shard-key`, the limit applies within the pod's shard.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Count, Disruption,
    cause::Cause,
    no_room::{self, NoRoom},
};
use crate::budgets::{
    api::Operation,
    count::{Counts, groups::Groups},
};

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    Some(Arc::new(find(count, disruption)?))
}

/// Applies the limit to a budget that has shards.
pub(super) fn find(count: &Count<'_>, disruption: &Disruption) -> Option<NoRoom> {
    let groups = count.groups.as_ref().filter(|groups| groups.has_shards())?;
    let mut counts = count.around(&disruption.pod);
    if disruption.operation == Operation::Delete {
        counts = Counts { size: counts.size.min(wanted(count, groups, disruption)), ..counts };
    }
    no_room::within(counts, count, disruption)
}

/// The most pods that the shard's workloads still want in it. A delete may go down to that, or a
/// scale-down would never finish.
fn wanted(count: &Count<'_>, groups: &Groups<'_>, Disruption { pod, .. }: &Disruption) -> u32 {
    let (index, shard) = (count.index(), |pod| groups.place(pod).map(|(shard, _)| shard));
    if index.is_surplus(pod) {
        return 0;
    }
    // A workload whose pod is missing from the shard would be left out.
    if !groups.is_whole {
        return u32::MAX;
    }
    let pods = count.members().filter(|other| shard(other) == shard(pod));
    let workloads: BTreeSet<_> = pods
        .map(|pod| index.owners.chain(pod.owner.as_deref()).workload().map(|(owner, _)| owner.clone()))
        .collect();
    let parts = workloads.iter().filter_map(|workload| count.budget.sizing.parts.get(workload));
    parts.fold(0, |sum, part| sum.saturating_add(part.size))
}
