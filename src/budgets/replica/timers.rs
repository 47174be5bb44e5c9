//! A machine's timers. The driver keeps only the earliest, so an idle budget costs no task.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub struct Timers<T> {
    times: BTreeMap<T, Duration>,
    queue: BTreeSet<(Duration, T)>,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { times: BTreeMap::new(), queue: BTreeSet::new() }
    }
}

impl<T: Clone + Ord> Timers<T> {
    /// Makes `timer` fire at `time`, unless it is already set to fire before then.
    pub fn by(&mut self, timer: T, time: Duration) {
        if self.times.get(&timer).is_none_or(|set| time < *set) {
            self.cancel(timer.clone());
            self.times.insert(timer.clone(), time);
            self.queue.insert((time, timer));
        }
    }

    pub fn cancel(&mut self, timer: T) {
        if let Some(time) = self.times.remove(&timer) {
            self.queue.remove(&(time, timer));
        }
    }

    /// The time of the earliest timer.
    pub fn due(&self) -> Option<Duration> {
        self.queue.first().map(|(time, _)| *time)
    }

    /// Removes and returns up to `most` of the timers that are due, the earliest first.
    pub fn take_due(&mut self, now: Duration, most: usize) -> Vec<T> {
        let mut due = Vec::new();
        while due.len() < most
            && self.due().is_some_and(|time| time <= now)
            && let Some((_, timer)) = self.queue.pop_first()
        {
            self.times.remove(&timer);
            due.push(timer);
        }
        due
    }
}
