//! The room that a surge makes belongs to the pod that it is moving.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
};
use crate::budgets::count::Counts;

#[derive(Debug)]
pub struct RoomTaken {
    /// The name of the pod that is being moved.
    pub moving: Arc<str>,
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let pod = &disruption.pod;
    if pod.detached().is_some() || count.groups.is_some() || !count.is_counted(&pod.name) {
        return None;
    }
    let detached = count.index().pods.detached();
    let moving: Vec<_> =
        detached.filter(|other| other.name != pod.name && count.is_counted(&other.name)).collect();
    let first = moving.first()?;
    let without = Counts { available: count.own.available.saturating_sub(moving.len() as u32), ..count.own };
    if !disruption.leaves_too_few(count, without) {
        return None;
    }
    Some(Arc::new(RoomTaken { moving: first.name.clone() }))
}

impl Cause for RoomTaken {
    fn label(&self) -> &'static str {
        "room_taken"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} keeps its room for {}, which is being moved", self.moving)
    }

    fn waiting(&self) -> Waiting {
        Waiting::CanHelp
    }

    fn advice(&self) -> Advice {
        Advice::new("Waiting can help", format!("Wait until {} has been moved", self.moving))
    }

    fn surge_would_help(&self) -> bool {
        true
    }
}
