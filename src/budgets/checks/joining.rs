//! Drainers start several nodes within a second. So a node that has just joined the line does not take room
//! that another node may need, until every node that goes before it has had the time to show.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Count, Disruption,
    advice::{Advice, Fix},
    cause::{Cause, Waiting},
    older_drain,
};
use crate::budgets::index::pod::Pod;

/// From a node's first ask, to the second. It is less than the time for which a request can be held.
pub const SETTLING: Duration = Duration::from_millis(1900);

#[derive(Debug)]
struct Joining {
    left: Duration,
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    if !disruption.is_real {
        return None;
    }
    let pod = &disruption.pod;
    let began = count.view.line?.began(&pod.node, count.view.place_of(&pod.node)?);
    // A time far in the future is by a clock that is wrong, and is not waited for.
    let settled = began.checked_add(SETTLING).ok()?;
    let left = Duration::try_from(settled.duration_since(count.view.now.wall)).ok()?;
    if left.is_zero() || left > 2 * SETTLING || !older_drain::takes_a_turn(count, disruption) {
        return None;
    }
    if count.topology.is_none() && count.around(pod).allowed() > most_on_another_node(count, pod) {
        return None;
    }
    Some(Arc::new(Joining { left }))
}

/// The most room that another drain could need.
fn most_on_another_node(count: &Count<'_>, own: &Pod) -> u32 {
    let mut by_node = BTreeMap::<&str, u32>::new();
    for pod in count.budget.pods(count.index()).filter(|pod| pod.node != own.node) {
        *by_node.entry(&pod.node).or_default() += 1;
    }
    by_node.into_values().max().unwrap_or(0)
}

impl Cause for Joining {
    fn label(&self) -> &'static str {
        "joining"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} keeps its last room for a moment, in case another drain has begun before this one")
    }

    fn waiting(&self) -> Waiting {
        Waiting::Brief
    }

    fn advice(&self) -> Advice {
        Advice::new("Try again shortly", Fix::RETRY)
    }

    fn ends_in(&self) -> Option<Duration> {
        Some(self.left)
    }
}
