//! A detached pod does not go before its replacement exists. A ReplicaSet that has failed to create one sleeps
//! for minutes, and the removal of a pod that it no longer owns would not wake it.

use std::{sync::Arc, time::Duration};

use super::{
    Count, Disruption,
    advice::{Advice, Fix},
    cause::{Cause, Waiting},
    surge,
};
use crate::runtime::time::between;

/// By then the leader has put the pod back. If it cannot, the pod must not be held for that.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

#[derive(Debug)]
struct Unreplaced;

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let detached = disruption.pod.detached()?;
    let is_held = disruption.operation.removes()
        && between(detached.since, count.view.now.wall) < LONGEST_HOLD
        && surge::lacks_pods(count.index(), &detached.replica_set);
    is_held.then(|| Arc::new(Unreplaced) as _)
}

impl Cause for Unreplaced {
    fn label(&self) -> &'static str {
        "unreplaced"
    }

    fn sentence(&self, budget: &str) -> String {
        format!(
            "{budget} keeps this detached pod until its ReplicaSet has created a replacement, or has it back"
        )
    }

    fn waiting(&self) -> Waiting {
        Waiting::Brief
    }

    fn advice(&self) -> Advice {
        Advice::new("Try again shortly", Fix::RETRY)
    }
}
