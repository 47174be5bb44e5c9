//! Outside `levee.dev/window` and during `levee.dev/freeze`, no available pod is evicted.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Count, Disruption,
    advice::{Advice, EditTarget},
    cause::{Cause, Waiting},
};
use crate::budgets::{
    api::{
        Operation,
        schedule::{self, Schedule},
    },
    count::namespace::Namespace,
    index::pod::Pod,
    safeguard::Safeguard,
};

#[derive(Debug)]
pub struct Closed {
    schedule: Schedule,
    is_frozen: bool,
    /// When all the pod's budgets are next open. `None` if they never are.
    pub opening: Option<Timestamp>,
    budget: EditTarget,
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let (schedule, now, pod) = (&count.budget.settings.schedule, count.view.now.wall, &disruption.pod);
    // A surge that has begun may finish, or its pod would stay doubled until the opening.
    if disruption.operation != Operation::Evict
        || schedule.is_open(now)
        || pod.detached().is_some()
        // An available pod is held even while its gang is down.
        || !disruption.is_available(count)
        || !Safeguard::Schedules.holds()
    {
        return None;
    }
    let mut schedules = schedules_of(count.namespace, pod);
    schedules.push(schedule);
    Some(Arc::new(Closed {
        schedule: schedule.clone(),
        is_frozen: schedule.frozen_until(now).is_some(),
        opening: schedule::opening(&schedules, now),
        budget: EditTarget::budget(count),
    }))
}

/// The schedules that hold the pod's eviction when they are closed.
pub fn schedules_of<'a>(namespace: &'a Namespace, pod: &Pod) -> Vec<&'a Schedule> {
    let mut schedules = Vec::new();
    for budget in namespace.budgets_of(pod) {
        if !budget.settings.schedule.is_empty() && budget.settings.holds_eviction_of(&pod.labels) {
            schedules.push(&budget.settings.schedule);
        }
    }
    schedules
}

pub fn is_closed(namespace: &Namespace, pod: &Pod, now: Timestamp) -> bool {
    schedules_of(namespace, pod).iter().any(|schedule| !schedule.is_open(now))
}

impl Cause for Closed {
    fn label(&self) -> &'static str {
        if self.is_frozen { "frozen" } else { "outside_window" }
    }

    fn sentence(&self, budget: &str) -> String {
        let state = if self.is_frozen { "is in a freeze" } else { "is outside its window" };
        match self.opening {
            Some(opening) => {
                format!("{budget} {state}, and evictions open at {}", self.schedule.show(opening))
            }
            None => format!("{budget} {state}, and the windows of the pod's budgets never overlap"),
        }
    }

    fn waiting(&self) -> Waiting {
        if self.opening.is_some() { Waiting::CanHelp } else { Waiting::Hopeless }
    }

    fn advice(&self) -> Advice {
        match self.opening {
            Some(opening) => Advice::new(
                "A drain that waits goes on by itself then",
                format!(
                    "Drain from {} on, or give the node a levee.dev/deadline",
                    self.schedule.show(opening)
                ),
            ),
            None => self.budget.advise("Waiting will not help", "Make the windows overlap"),
        }
    }
}
