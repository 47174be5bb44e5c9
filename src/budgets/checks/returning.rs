//! With `levee.dev/rollouts: careful`, the rollout of a StatefulSet waits for a pod that is on its way back.
//!
//! The controller of a parallel StatefulSet looks at no pod below the one that it replaces, so beside a drain it would
//! take a second member of a quorum. It never waits here for a broken pod, since its rollout may be the fix.

use std::{sync::Arc, time::Duration};

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
    shortage::pods,
};
use crate::budgets::{
    count::budget::Budget,
    index::{
        Index,
        kinds::STATEFUL_SETS,
        pod::{Pod, State},
    },
};

/// A pod that has not been Ready for this many seconds is taken to be broken.
const PATIENCE: i64 = 600;

#[derive(Debug)]
struct Returning {
    pods: u32,
    /// When the first of them will count as broken.
    first_given_up_in: Option<Duration>,
}

/// Whether the pod's StatefulSet has the budget to itself, means to replace the pod, and takes no more room than the limit has.
pub fn applies(budget: &Budget, index: &Index, pod: &Pod) -> bool {
    let Some(owner) = pod.owner.as_deref().filter(|owner| owner.name.is_a(STATEFUL_SETS)) else {
        return false;
    };
    let Some(set) = index.owners.link(owner).found() else { return false };
    let (settings, size) = (&budget.settings, budget.sizing.size());
    let mut workloads = budget.sizing.parts.keys().flatten();
    workloads.next() == Some(owner)
        && workloads.next().is_none()
        && settings.fault.is_none()
        && !settings.has_groups()
        && !set.has_no_place_for(&pod.name)
        && size.saturating_sub(settings.limit.desired(settings.total.unwrap_or(size)))
            >= set.rollout.max_unavailable
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let (index, now) = (count.index(), count.view.now.wall);
    let owner = disruption.pod.owner.as_deref()?;
    let set = index.owners.link(owner).found()?;
    if !disruption.is_in_service(count) {
        return None;
    }
    let (mut present, mut returning, mut earliest) = (0, 0, i64::MAX);
    for pod in index.pods.of(owner).filter(|pod| !set.has_no_place_for(&pod.name)) {
        present += 1;
        if pod.name == disruption.pod.name {
            continue;
        }
        let is_leaving =
            pod.state == State::Terminating && now.as_second().saturating_sub(pod.state_since) < PATIENCE;
        if is_leaving || pod.is_starting(PATIENCE, now) {
            returning += 1;
            earliest = earliest.min(pod.state_since);
        } else if count.is_serving(pod) && !count.is_counted(&pod.name) {
            // It is reserved, or it is settling.
            returning += 1;
        }
    }
    // The controller creates a missing pod before it replaces another, so the cache is about to show it.
    returning += set.size.number().unwrap_or(0).saturating_sub(present);
    let staying = count.pods.size.saturating_sub(returning + 1);
    if returning == 0 || staying >= count.pods.floor(disruption.operation) {
        return None;
    }
    let left = earliest.checked_add(PATIENCE).and_then(|end| u64::try_from(end - now.as_second()).ok());
    Some(Arc::new(Returning { pods: returning, first_given_up_in: left.map(Duration::from_secs) }))
}

impl Cause for Returning {
    fn label(&self) -> &'static str {
        "returning"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} has the rollout wait for {}", pods(self.pods, "returning"))
    }

    fn waiting(&self) -> Waiting {
        Waiting::CanHelp
    }

    fn advice(&self) -> Advice {
        Advice::new(
            "Waiting will help: a pod is waited for until it is Ready, crashes or has taken ten minutes",
            "Wait for the StatefulSet's other pods",
        )
    }

    fn changes_in(&self) -> Option<Duration> {
        self.first_given_up_in
    }
}
