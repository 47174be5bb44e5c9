//! With `levee.dev/deadline` on a budget or on a Node, a drain is held only for so long.
//!
//! The clock is the pod's `levee.dev/DisruptionPending`, and runs from its first refusal in the drain.

use std::time::Duration;

use super::{Count, Disruption, caller::Caller};
use crate::{
    budgets::{api::Operation, index::node::NodeDeadline},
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
pub fn of(count: &Count<'_>, disruption: &Disruption) -> Option<Deadline> {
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
    let whole = match (count.budget.settings.deadline, drain.deadline) {
        (own, NodeDeadline::After(node)) => own.map_or(node, |own| own.min(node)),
        (Some(own), _) => own,
        (None, NodeDeadline::Unreadable) => return Some(Deadline::Unreadable),
        (None, NodeDeadline::Absent) => return None,
    };
    let since = pod.pending.as_deref().and_then(|record| {
        // A pod has one record, so that of a stuck rollout stands in the place of the drain's.
        if Caller::named(&record.caller).controls(pod) {
            return Some(record.since.max(drain.since));
        }
        drain.asks_since(record)
    });
    let waited = match since {
        // The record's time has been rounded down to a second.
        Some(since) => between(since, count.view.now.wall).saturating_sub(Duration::from_secs(1)),
        None if disruption.operation == Operation::Evict => Duration::ZERO,
        // Only an eviction starts the clock.
        None => return None,
    };
    let mut left = whole.saturating_sub(waited);
    // Another pod that a deadline has let go must be replaced first.
    if !count.was_forced(pod) {
        left = left.max(count.forced_for(whole));
    }
    Some(Deadline::Running { left, whole })
}
