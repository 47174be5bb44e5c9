//! A budget keeps its room for the drain that began first.
//!
//! Otherwise each of several drains can take the room of one budget, with a pod that returns only when its node
//! does, and then wait for the others for ever. The first in line gets the room of every budget, and so finishes.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Count, Disruption,
    advice::Advice,
    cause::{Cause, Waiting},
    closed, other_domain,
    pdb::PdbProblem,
    shortage::Shortage,
};
use crate::budgets::{
    api::Operation,
    count::{
        line::{Line, Rank},
        members::Membership,
    },
    index::pod::Pod,
    safeguard::Safeguard,
};

/// For this many seconds, a pod that is not Ready waits for its turn too. The limit is short, since the pod may
/// be unready because of its node, and would then hold up both drains.
const TIME_TO_START: i64 = 120;

#[derive(Debug)]
struct OlderDrain {
    node: Box<str>,
    /// The room is that of a zone, which no further pod makes larger.
    is_by_domain: bool,
}

/// Whether an eviction would take room, or keep room from coming back, and so has to wait for its turn.
pub(super) fn takes_a_turn(count: &Count<'_>, disruption: &Disruption) -> bool {
    let pod = &disruption.pod;
    let goes_with_its_gang = !count.budget.settings.gang_key.is_empty() && !count.adds_room(pod);
    let takes_room = disruption.is_in_service(count) && !goes_with_its_gang;
    disruption.operation == Operation::Evict
        && !count.budget.settings.audit
        && pod.detached().is_none()
        && (takes_room || is_about_to_add_room(count, pod))
        && !count.is_reserved(&pod.name)
        && Safeguard::OrderedDrains.holds()
}

/// Whether the pod is starting on a node that is being drained, and may have no other node to start on. A
/// ReplicaSet's pod seldom has a volume of its own, so that is better replaced at once.
fn is_about_to_add_room(count: &Count<'_>, pod: &Pod) -> bool {
    let keeps_its_identity = pod.owner.as_ref().is_some_and(|owner| !owner.name.is_set());
    keeps_its_identity
        && pod.is_starting(TIME_TO_START, count.view.now.wall)
        && count.view.drain_of(pod).is_on()
}

pub fn check(count: &Count<'_>, disruption: &Disruption) -> Option<Arc<dyn Cause>> {
    let line = count.view.line?;
    if !takes_a_turn(count, disruption) {
        return None;
    }
    let older = older_nodes(count, line, &disruption.pod.node);
    if older.is_empty() {
        return None;
    }
    let mut pods: Vec<&Pod> = if older.values().any(|node| node.is_newcomer) {
        count.budget.pods(count.index()).collect()
    } else {
        count.index().pods.waiting().collect()
    };
    pods.retain(|pod| older.get(&*pod.node).is_some_and(|node| keeps_room(count, line, pod, node)));
    pods.sort_by_key(|pod| older.get(&*pod.node).map(|node| node.rank));
    behind(count, disruption, pods)
}

/// Judges the eviction as if the `pods` of older drains had gone already, in their order.
pub(super) fn behind(count: &Count<'_>, disruption: &Disruption, pods: Vec<&Pod>) -> Option<Arc<dyn Cause>> {
    let mut after = count.clone();
    for pod in pods {
        after.reserve(pod, Disruption::new(Operation::Evict, pod.clone()).reservation(0, [].into()));
        let is_by_domain = other_domain::beside(&after, &disruption.pod).is_some();
        if is_by_domain || disruption.leaves_too_few(&after, after.around(&disruption.pod)) {
            return Some(Arc::new(OlderDrain { node: pod.node.clone(), is_by_domain }));
        }
    }
    None
}

struct OlderNode<'a> {
    rank: Rank<'a>,
    /// Its drainer may not have got as far as asking for each of its pods.
    is_newcomer: bool,
}

/// The nodes that go before `own`. If that is not in line, all do that are.
fn older_nodes<'a>(count: &Count<'a>, line: &'a Line, own: &'a str) -> BTreeMap<&'a str, OlderNode<'a>> {
    let view = &count.view;
    let rank = |node, place| line.rank(node, place, |waiter| view.place_of(waiter));
    let own_rank = view.place_of(own).map(|place| rank(own, place));
    let mut older = BTreeMap::new();
    for node in view.drains.into_iter().flat_map(BTreeMap::keys) {
        let Some(place) = view.place_of(node) else { continue };
        let rank = rank(node, place);
        if own_rank.is_none_or(|own_rank| rank < own_rank) {
            older.insert(
                node.as_str(),
                OlderNode { rank, is_newcomer: line.is_newcomer(node, place, view.now.wall) },
            );
        }
    }
    older
}

fn keeps_room(count: &Count<'_>, line: &Line, pod: &Pod, node: &OlderNode<'_>) -> bool {
    // A detached pod has the room that its replacement makes.
    if !count.is_serving(pod) || count.is_reserved(&pod.name) || pod.detached().is_some() {
        return false;
    }
    if closed::is_closed(count.namespace, pod, count.view.now.wall) {
        return false;
    }
    if node.is_newcomer {
        return true;
    }
    let Some(record) = pod.waiting_eviction() else { return false };
    count.view.drain_of(pod).asks_since(record).is_some()
        && line.is_asked_for(&pod.node, &count.key(), count.view.now.wall)
        && !record.notes.red_gate
        && !is_held_elsewhere(count, pod)
}

/// Whether the pod could not use this budget's room. Other budgets are taken by their stored status, which
/// all replicas share.
fn is_held_elsewhere(count: &Count<'_>, pod: &Pod) -> bool {
    for other in count.namespace.budgets_over([pod]) {
        let is_shut = other.stored.as_ref().is_some_and(|status| status.unavailable_allowed == 0);
        if other.name() != count.budget.name()
            && other.settings.holds_evictions()
            && is_shut
            && other.covers(pod, count.index()) == Membership::In
        {
            return true;
        }
    }
    // A zone that is only being drained passes its turn on. One with a broken pod does not.
    let is_stuck_in_zone = other_domain::beside(count, pod).is_some() && Shortage::of(count).broken > 0;
    is_stuck_in_zone || PdbProblem::holding(count.index(), pod).is_some()
}

impl Cause for OlderDrain {
    fn label(&self) -> &'static str {
        "older_drain"
    }

    fn sentence(&self, budget: &str) -> String {
        format!("{budget} keeps its room for the drain of node {}, which goes first", self.node)
    }

    fn waiting(&self) -> Waiting {
        Waiting::CanHelp
    }

    fn advice(&self) -> Advice {
        Advice::new("Waiting can help", format!("Wait for the drain of node {}", self.node))
    }

    fn surge_would_help(&self) -> bool {
        !self.is_by_domain
    }
}
