//! A replica's timers. Its driver keeps only the earliest, so an idle budget costs none.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::io::RequestId;
use crate::runtime::meta::Key;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Request(RequestId),
    Budget(Key),
    Lookups(String),
    EvictionReads,
}

#[derive(Default)]
pub struct Timers {
    times: BTreeMap<Timer, Duration>,
    queue: BTreeSet<(Duration, Timer)>,
    /// The time for which the driver's timer is set.
    armed: Option<Duration>,
}

impl Timers {
    /// Makes `timer` fire at `time`, unless it is going to before then.
    pub fn by(&mut self, timer: Timer, time: Duration) {
        if self.times.get(&timer).is_none_or(|set| time < *set) {
            self.cancel(timer.clone());
            self.times.insert(timer.clone(), time);
            self.queue.insert((time, timer));
        }
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(time) = self.times.remove(&timer) {
            self.queue.remove(&(time, timer));
        }
    }

    pub fn take_due(&mut self, now: Duration) -> Vec<Timer> {
        self.armed = None;
        let mut due = Vec::new();
        while self.queue.first().is_some_and(|(time, _)| *time <= now) {
            due.extend(self.queue.pop_first().map(|(_, timer)| timer));
        }
        due.iter().for_each(|timer| _ = self.times.remove(timer));
        due
    }

    /// The time to set the driver's timer for, if it would fire too late.
    pub fn rearm(&mut self) -> Option<Duration> {
        let (first, _) = self.queue.first()?;
        self.armed.is_none_or(|armed| *first < armed).then(|| *self.armed.insert(*first))
    }
}
