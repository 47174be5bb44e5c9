//! With `levee.dev/deadline` on a budget or on a Node, a drain is held only for so long.
//!
//! The clock is the pod's `levee.dev/DisruptionPending`, and runs from its first refusal in the drain. It stops
//! while a window or a freeze of the same budget is closed, and for no other.

use std::time::Duration;

use super::{Count, Disruption, binding, caller::Caller};
use crate::{
    budgets::{api::Operation, index::node::NodeDeadline, safeguard::Safeguard},
    runtime::time::between,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    /// The request is admitted after `left`. The setting is `whole`.
    Running { left: Duration, whole: Duration },
    /// A native PodDisruptionBudget refuses the eviction, and no deadline overrides that.
    Powerless,
    /// Only the node has one, and it is no duration.
    Unreadable,
}

/// Whose deadlines get a request past a cause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Authors {
    /// The budget's own, the node's, and a binding policy's.
    All,
    Binding,
}

impl Deadline {
    /// What a refusal says of the deadline.
    pub(super) fn sentence(self) -> String {
        match self {
            // Callers group and compare messages, so the time is coarse.
            Self::Running { left, .. } => {
                format!("Its deadline lets the pod go within {} min", left.as_secs().div_ceil(60).max(1))
            }
            Self::Powerless => "levee.dev/deadline cannot overrule a PodDisruptionBudget, but once it has \
                                passed, `kubectl drain --disable-eviction` can"
                .to_owned(),
            Self::Unreadable => {
                "The node's levee.dev/deadline is ignored: write a duration of 1s or more, such as 30m"
                    .to_owned()
            }
        }
    }
}

/// The deadline of a refused request. `None` if none applies.
pub fn of(count: &Count<'_>, disruption: &Disruption, authors: Authors) -> Option<Deadline> {
    let (pod, drain) = (&disruption.pod, count.view.drain_of(&disruption.pod));
    // A rollout is no drain. Without a status there is no telling whether the CRD can store a forced pod.
    if !disruption.operation.removes()
        || disruption.is_by_own_controller()
        || !drain.is_on()
        || !count.view.has_remedies
        || !count.budget.can_store_all_fields()
    {
        return None;
    }
    // Each deadline, with the budget that sets it.
    let mut deadlines = Vec::new();
    let mut budgets = binding::above(count.budget, count.namespace, pod);
    if authors == Authors::All {
        budgets.push(count.budget);
        if let NodeDeadline::After(whole) = drain.deadline {
            deadlines.push((whole, None));
        }
    }
    deadlines
        .extend(budgets.into_iter().filter_map(|budget| Some((budget.settings.deadline?, Some(budget)))));
    if deadlines.is_empty() {
        let is_unreadable = authors == Authors::All && drain.deadline == NodeDeadline::Unreadable;
        return is_unreadable.then_some(Deadline::Unreadable);
    }
    let since = pod.pending.as_deref().and_then(|record| {
        // A pod has one record, so that of a stuck rollout stands in the place of the drain's.
        if Caller::named(&record.caller).controls(pod) {
            return Some(record.since.max(drain.since));
        }
        drain.asks_since(record)
    });
    let now = count.view.now.wall;
    let since = match since {
        // The record's time has been rounded down to a second.
        Some(since) => since.checked_add(Duration::from_secs(1)).ok()?,
        None if disruption.operation == Operation::Evict => now,
        // Only an eviction starts the clock.
        None => return None,
    };
    let mut running = Vec::new();
    for (whole, author) in deadlines {
        let schedule =
            author.map(|budget| &budget.settings.schedule).filter(|_| Safeguard::StoppedClocks.holds());
        let waited = match schedule {
            Some(schedule) if !schedule.is_open(now) => continue,
            Some(schedule) => schedule.open_between(since, now, whole),
            None => between(since, now),
        };
        let mut left = whole.saturating_sub(waited);
        // Another pod that a deadline has let go must be replaced first.
        if !count.was_forced(pod) {
            left = left.max(count.forced_for(whole));
        }
        running.push((left, whole));
    }
    running.into_iter().min().map(|(left, whole)| Deadline::Running { left, whole })
}
