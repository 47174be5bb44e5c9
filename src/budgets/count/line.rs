//! The line of drains: which nodes are being drained, and which of them goes first.
//!
//! Every replica has to come to the same order. So a node's place is a stored time: the Node's own where it
//! has one, and otherwise that in the records of its pods. Each record repeats the place, which therefore
//! stays as it is when the first pods go.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;

use super::{namespace::Namespace, vacated::Wait};
use crate::{
    budgets::index::{node::Drain, pod::Pod},
    runtime::{meta::Key, time::between},
};

/// A node is in line for this long after it has joined, whether or not anybody asks for its pods.
pub const NEWCOMER: Duration = Duration::from_secs(30);
/// A drainer has asked for each pod of a node this long after its first ask, unless it asks in tiers.
const FIRST_ROUND: Duration = Duration::from_secs(5);
/// While somebody asks, one record of each node and budget is renewed after this time.
pub const RENEWAL: Duration = Duration::from_secs(30);
/// The slowest drainers ask every 20 s. So if no record is newer than this, nobody asks any more.
pub const SILENCE: Duration = Duration::from_secs(55);
/// The same for a node that evicted pods have to return to. Some drainers pause for five minutes.
const LONG_SILENCE: Duration = Duration::from_secs(6 * 60);
/// Kubernetes states a cordon's time a moment after the cordon. Two times this close are of the same event.
const SAME_EVENT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Line {
    /// By node.
    asks: BTreeMap<Box<str>, Asks>,
    /// By budget, for those whose pods may have to return to a node that is being drained.
    waits: BTreeMap<Key, Wait>,
}

/// What is known of the evictions from one node.
#[derive(Clone, Debug, Default)]
struct Asks {
    /// The node's place, and the time of the ask that it is known from.
    place: Option<(Timestamp, Timestamp)>,
    /// The first ask since the node joined the line that is in a record, or that this replica has seen.
    first: Timestamp,
    /// The last such ask.
    last: Timestamp,
    /// By budget, the last ask that is in a record.
    recorded: BTreeMap<Key, Timestamp>,
}

/// Of two nodes, that with the lesser rank goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank<'a> {
    /// The best place among the node and those that wait for it to return.
    best: (Timestamp, &'a str),
    waiters: Reverse<usize>,
    own: (Timestamp, &'a str),
}

fn to_the_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

impl Line {
    /// Takes in the record of a pod's eviction, if it has one.
    pub fn on_pod(&mut self, pod: &Pod, namespace: &Namespace) {
        let Some(record) = pod.waiting_eviction() else { return };
        let asks = self.asks.entry(pod.node.clone()).or_default();
        asks.last = asks.last.max(record.asked);
        for budget in namespace.budgets_over([pod]) {
            let recorded = asks.recorded.entry(Key::new(&namespace.name, budget.name())).or_default();
            *recorded = record.asked.max(*recorded);
        }
        let Some(place) = record.notes.place else { return };
        let first = record.since.max(place);
        if asks.place.is_some_and(|(known, _)| known == place) {
            asks.first = asks.first.min(first);
        }
        // Replicas that differ come to agree, since each follows the newest record.
        if asks.place.is_none_or(|(known, from)| (record.asked, Reverse(place)) > (from, Reverse(known))) {
            if asks.place.is_none_or(|(known, _)| known != place) {
                asks.first = first;
            }
            asks.place = Some((place, record.asked));
        }
    }

    /// Somebody has asked this replica for an eviction. A node that is not in line joins at the back.
    pub fn on_ask(&mut self, node: &str, drain: Drain, now: Timestamp) {
        if !drain.is_on() {
            return;
        }
        let place = self.place_of(node, drain, now).unwrap_or(to_the_second(now));
        let asks = self.asks.entry(node.into()).or_default();
        asks.last = now;
        if asks.place.is_none_or(|(known, _)| known != place) {
            (asks.place, asks.first) = (Some((place, place)), to_the_second(now));
        }
    }

    /// When a node that is in line at `place` was first asked for, or joined if that is later. A drainer may
    /// begin just as the time runs out for which a cordon alone keeps a place.
    pub fn began(&self, node: &str, place: Timestamp) -> Timestamp {
        self.asks.get(node).map_or(place, |asks| asks.first.max(place))
    }

    /// Whether the drainer of a node that is in line at `place` may not have asked for each of its pods yet.
    pub fn is_newcomer(&self, node: &str, place: Timestamp, now: Timestamp) -> bool {
        between(place, now) < NEWCOMER || between(self.began(node, place), now) < FIRST_ROUND
    }

    /// Forgets the nodes that nobody has asked for in a long time.
    pub fn forget_old(&mut self, now: Timestamp) {
        self.asks.retain(|_, asks| between(asks.last, now) < LONG_SILENCE);
    }

    /// Takes in which nodes a budget waits for, now that it has changed or gone.
    pub fn set_wait(&mut self, budget: &Key, wait: Option<Wait>) {
        match wait {
            Some(wait) => self.waits.insert(budget.clone(), wait),
            None => self.waits.remove(budget),
        };
    }

    pub fn wait_of(&self, budget: &Key) -> Option<&Wait> {
        self.waits.get(budget)
    }

    /// When the node joined the line. `None` if it is not in it.
    pub fn place_of(&self, node: &str, drain: Drain, now: Timestamp) -> Option<Timestamp> {
        if !drain.is_on() {
            return None;
        }
        let began = to_the_second(drain.since);
        if let Some(Asks { place: Some((place, _)), last, .. }) = self.asks.get(node)
            && !drain.is_after(*last)
            && between(*last, now) < self.longest_silence(node)
            && between(*place, began) <= SAME_EVENT
        {
            let stated =
                drain.stated.filter(|stated| stated.duration_since(*place).unsigned_abs() <= SAME_EVENT);
            return Some(to_the_second(stated.unwrap_or(*place)));
        }
        let lasts = if self.is_awaited(node) { LONG_SILENCE } else { NEWCOMER };
        let stated = drain.stated.filter(|stated| between(*stated, began) <= SAME_EVENT);
        (between(began, now) < lasts).then(|| to_the_second(stated.unwrap_or(began)))
    }

    /// The time of the last ask for a pod of this budget on this node that is in a record.
    pub fn last_recorded(&self, node: &str, budget: &Key) -> Option<Timestamp> {
        self.asks.get(node)?.recorded.get(budget).copied()
    }

    /// Whether somebody still asks for the pods that this budget has on this node.
    pub fn is_asked_for(&self, node: &str, budget: &Key, now: Timestamp) -> bool {
        self.last_recorded(node, budget).is_some_and(|last| between(last, now) < self.longest_silence(node))
    }

    fn longest_silence(&self, node: &str) -> Duration {
        if self.is_awaited(node) { LONG_SILENCE } else { SILENCE }
    }

    fn is_awaited(&self, node: &str) -> bool {
        self.waits.values().any(|wait| wait.awaited.contains(node))
    }

    /// The other nodes that cannot be emptied until `node` is back, each with the node that it waits for.
    pub fn waiting_for<'a>(&'a self, node: &'a str) -> BTreeMap<&'a str, &'a str> {
        let (mut found, mut unvisited) = (BTreeMap::new(), BTreeSet::from([node]));
        while let Some(awaited) = unvisited.pop_first() {
            for wait in self.waits.values().filter(|wait| wait.awaited.contains(awaited)) {
                for waiter in wait.held.iter().map(String::as_str) {
                    if waiter != node && !found.contains_key(waiter) {
                        found.insert(waiter, awaited);
                        unvisited.insert(waiter);
                    }
                }
            }
        }
        found
    }

    /// A node that others wait for goes before all of them, or it might never finish. Otherwise the older
    /// place goes first, and then the lesser name. `place_of` gives that of any node in line.
    pub fn rank<'a>(
        &'a self,
        node: &'a str,
        place: Timestamp,
        place_of: impl Fn(&str) -> Option<Timestamp>,
    ) -> Rank<'a> {
        let (own, waiters) = ((place, node), self.waiting_for(node));
        let places = waiters.keys().filter_map(|waiter| Some((place_of(waiter)?, *waiter)));
        Rank { best: places.fold(own, Ord::min), waiters: Reverse(waiters.len()), own }
    }
}
