//! With `levee.dev/deadline`, an eviction from a node that is being drained is held only for so long.
//!
//! The clock is the pod's `levee.dev/DisruptionPending`, and starts no earlier than the drain.

use std::time::Duration;

use super::{Count, Disruption, caller::Caller};
use crate::{budgets::api::Operation, runtime::time::between};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    /// The eviction is admitted after `left`. The budget's setting is `whole`.
    Running { left: Duration, whole: Duration },
    /// A native PodDisruptionBudget refuses the eviction, and no deadline overrides that.
    Powerless,
}

impl Deadline {
    pub fn has_passed(self) -> bool {
        matches!(self, Self::Running { left: Duration::ZERO, .. })
    }

    /// What a refusal says of the deadline.
    pub(super) fn sentence(self) -> String {
        match self {
            // Callers group and compare messages, so the time is coarse.
            Self::Running { left, .. } => {
                format!("Its deadline lets the pod go within {} min", left.as_secs().div_ceil(60).max(1))
            }
            Self::Powerless => "levee.dev/deadline cannot overrule a PodDisruptionBudget".to_owned(),
        }
    }
}

/// The deadline of a refused request. `None` if none applies.
pub fn of(count: &Count<'_>, Disruption { operation, pod, .. }: &Disruption) -> Option<Deadline> {
    let (whole, drain) = (count.budget.settings.deadline?, count.view.drain_of(pod));
    // Without a status there is no telling whether the CRD can store a forced pod.
    if *operation != Operation::Evict
        || !drain.is_on()
        || !count.view.has_remedies
        || !count.budget.can_store_all_fields()
    {
        return None;
    }
    // A pod has one record, so that of a stuck rollout stands in the place of the drain's.
    let waited = match &pod.pending {
        Some(record)
            if record.operation == Operation::Evict || Caller::named(&record.caller).controls(pod) =>
        {
            // The record's time has been rounded down to a second.
            between(record.since.max(drain.since), count.view.now.wall).saturating_sub(Duration::from_secs(1))
        }
        _ => Duration::ZERO,
    };
    let mut left = whole.saturating_sub(waited);
    // Another pod that a deadline has let go must be replaced first.
    let is_repeat = count.forced.as_ref().is_some_and(|forced| *forced.uid == *pod.uid);
    if !is_repeat {
        left = left.max(count.forced_for());
    }
    Some(Deadline::Running { left, whole })
}
