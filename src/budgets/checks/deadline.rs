//! With `levee.dev/deadline`, an eviction from a node that is being drained is held only for so long.
//!
//! The clock is the pod's `levee.dev/DisruptionPending`, and starts no earlier than the drain.

use std::time::Duration;

use super::{Count, Disruption, caller::Caller};
use crate::{budgets::api::Operation, runtime::time::between};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    Running {
        left: Duration,
        whole: Duration,
    },
    /// It is a native PodDisruptionBudget that refuses.
    Powerless,
}

impl Deadline {
    pub fn has_passed(self) -> bool {
        matches!(self, Self::Running { left: Duration::ZERO, .. })
    }
}

pub fn of(count: &Count<'_>, Disruption { operation, pod, .. }: &Disruption) -> Option<Deadline> {
    let (whole, drain) = (count.budget.settings.deadline?, count.view.drain_of(pod));
    // Without a status there is no telling whether the CRD can store a forced pod.
    if *operation != Operation::Evict
        || !drain.is_on()
        || !count.view.has_remedies
        || count.budget.counted().is_none()
    {
        return None;
    }
    // The record of a stuck rollout stands in the place of the drain's.
    let clock = pod
        .pending
        .as_ref()
        .filter(|p| p.operation == Operation::Evict || Caller::named(&p.caller).controls(pod));
    // The record's time has been rounded down to a second.
    let waited = clock.map(|clock| {
        between(clock.since.max(drain.since), count.view.now.wall).saturating_sub(Duration::from_secs(1))
    });
    let is_repeat = count.forced.as_ref().is_some_and(|forced| *forced.uid == *pod.uid);
    let left = whole.saturating_sub(waited.unwrap_or_default()).max(if is_repeat {
        Duration::ZERO
    } else {
        count.forced_for()
    });
    Some(Deadline::Running { left, whole })
}
