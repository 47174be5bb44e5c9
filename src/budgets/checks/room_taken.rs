//! The room that a surge makes belongs to the pod that it is moving.

use super::{Cause, Count, Disruption};
use crate::budgets::count::Counts;

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Cause> {
    let pod = &disruption.pod;
    if pod.detached().is_some() || count.groups.is_some() || !count.is_counted(&pod.name) {
        return None;
    }
    let moving = Vec::from_iter(
        count.index().pods.detached().filter(|other| other.name != pod.name && count.is_counted(&other.name)),
    );
    let without = Counts { available: count.own.available.saturating_sub(moving.len() as u32), ..count.own };
    let first = moving.first().filter(|_| disruption.leaves_too_few(count, without))?;
    Some(Cause::RoomTaken(first.name.clone()))
}
