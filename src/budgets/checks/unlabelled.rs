//! A pod without the labels of its budget's gang key or shard key could belong to any gang or shard.

use super::{Cause, Count, Disruption};

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Cause> {
    let label = count.groups.as_ref()?.place(&disruption.pod).err()?;
    disruption.is_in_service(count).then(|| Cause::Unlabelled(label.to_owned()))
}
