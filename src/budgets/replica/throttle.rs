//! A limit on the calls of one kind that are in flight, since each needs a connection of its own.
//!
//! One namespace must not use the limit up for the others, as it would where another webhook lets
//! its writes hang. So namespaces take turns, and a slow call counts only against its own namespace.
//! Calls have a time limit, which bounds how many slow ones there can be.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

/// A call that has taken this long no longer counts against other namespaces.
const SLOW: Duration = Duration::from_secs(1);

pub struct Throttle<T> {
    limit: usize,
    taken: Vec<Place>,
    waiting: BTreeMap<String, VecDeque<T>>,
    /// The keys of `waiting`, in the order of their turns.
    turns: VecDeque<String>,
}

/// The right to have one call in flight. It has to be given back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub namespace: String,
    since: Duration,
}

impl<T> Throttle<T> {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: Vec::new(), waiting: BTreeMap::new(), turns: VecDeque::new() }
    }

    pub fn push_back(&mut self, namespace: &str, work: T) {
        if !self.waiting.contains_key(namespace) {
            self.turns.push_back(namespace.to_owned());
        }
        self.waiting.entry(namespace.to_owned()).or_default().push_back(work);
    }

    /// Puts `work` ahead of all else that waits.
    pub fn push_front(&mut self, namespace: &str, work: T) {
        if self.waiting.contains_key(namespace) {
            self.turns.retain(|other| other != namespace);
        }
        self.turns.push_front(namespace.to_owned());
        self.waiting.entry(namespace.to_owned()).or_default().push_front(work);
    }

    /// Takes a place for a call in `namespace`, if one is free.
    pub fn acquire(&mut self, namespace: &str, now: Duration) -> Option<Place> {
        if !self.has_shared_place(now) || !self.has_place_in(namespace) {
            return None;
        }
        let place = Place { namespace: namespace.to_owned(), since: now };
        self.taken.push(place.clone());
        Some(place)
    }

    pub fn release(&mut self, place: &Place) {
        if let Some(position) = self.taken.iter().position(|taken| taken == place) {
            self.taken.swap_remove(position);
        }
    }

    /// Takes the work whose turn it is, with a place for it.
    pub fn next(&mut self, now: Duration) -> Option<(Place, T)> {
        let namespace = self.turns.remove(self.next_turn(now)?)?;
        let queue = self.waiting.get_mut(&namespace)?;
        let work = queue.pop_front()?;
        if queue.is_empty() {
            self.waiting.remove(&namespace);
        } else {
            self.turns.push_back(namespace.clone());
        }
        Some((self.acquire(&namespace, now)?, work))
    }

    /// When [`Self::next`] may have something, even if no place is given back until then.
    pub fn due(&self, now: Duration) -> Option<Duration> {
        if !self.turns.iter().any(|namespace| self.has_place_in(namespace)) {
            return None;
        }
        if self.has_shared_place(now) {
            return Some(now);
        }
        self.taken.iter().map(|place| place.since + SLOW).filter(|slow| now < *slow).min()
    }

    fn next_turn(&self, now: Duration) -> Option<usize> {
        if self.turns.is_empty() || !self.has_shared_place(now) {
            return None;
        }
        self.turns.iter().position(|namespace| self.has_place_in(namespace))
    }

    fn has_shared_place(&self, now: Duration) -> bool {
        self.taken.iter().filter(|place| now < place.since + SLOW).count() < self.limit
    }

    fn has_place_in(&self, namespace: &str) -> bool {
        self.taken.iter().filter(|place| place.namespace == namespace).count() < self.limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start_all(throttle: &mut Throttle<u32>, now: Duration) -> Vec<u32> {
        std::iter::from_fn(|| throttle.next(now)).map(|(_, work)| work).collect()
    }

    #[test]
    fn a_namespace_whose_calls_hang_holds_up_another_for_a_second_at_most() {
        let mut throttle = Throttle::new(2);
        for work in 0..10 {
            throttle.push_back("hanging", work);
        }
        assert_eq!(start_all(&mut throttle, Duration::ZERO), [0, 1]);
        assert_eq!(throttle.due(Duration::ZERO), None);

        throttle.push_back("sound", 100);
        assert_eq!(throttle.due(Duration::ZERO), Some(SLOW));
        assert_eq!(start_all(&mut throttle, SLOW), [100]);
        assert_eq!(throttle.due(SLOW), None);
    }

    #[test]
    fn namespaces_take_turns_and_urgent_work_goes_first() {
        let mut throttle = Throttle::new(1);
        for (namespace, work) in [("a", 1), ("a", 2), ("b", 3), ("b", 4)] {
            throttle.push_back(namespace, work);
        }
        throttle.push_front("b", 5);
        let mut order = Vec::new();
        while let Some((place, work)) = throttle.next(Duration::ZERO) {
            assert!(throttle.next(Duration::ZERO).is_none());
            order.push(work);
            throttle.release(&place);
        }
        assert_eq!(order, [5, 1, 3, 2, 4]);
    }
}
