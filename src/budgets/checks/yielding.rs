//! A pod whose removal was admitted and did not happen lets others go first for a while.

use std::sync::Arc;

use super::{
    Count, Disruption,
    advice::{Advice, Fix},
    cause::{Cause, Waiting},
};

/// An earlier removal of this pod is near its end, or has just lapsed.
#[derive(Debug)]
struct Yielding;

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    if !disruption.operation.removes() {
        return None;
    }
    let (lapses, now) = (count.view.lapses, count.view.now.steady);
    for (reservation, entry) in count.budget.ledger.entries.iter() {
        if reservation.uid == disruption.pod.uid && entry.is_lapsing(reservation, lapses, now) {
            return Some(Arc::new(Yielding));
        }
    }
    None
}

impl Cause for Yielding {
    fn label(&self) -> &'static str {
        "yielding"
    }

    fn sentence(&self, budget: &str) -> String {
        format!(
            "{budget} admitted an earlier removal of this pod that has not happened, and now lets others go first"
        )
    }

    fn waiting(&self) -> Waiting {
        Waiting::Brief
    }

    fn advice(&self) -> Advice {
        Advice::new("Waiting will help: try again shortly", Fix::RETRY)
    }
}
