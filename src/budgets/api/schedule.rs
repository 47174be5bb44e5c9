//! When evictions may happen: `levee.dev/window` permits, and `levee.dev/freeze` forbids and wins.
//!
//! A window goes by the clock on the wall in its zone. So an hour that daylight saving repeats counts twice, and one
//! that it skips never comes.

mod freeze;
#[cfg(test)]
mod tests;
mod window;
mod words;

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};

pub use self::{freeze::Freeze, window::Window};
use crate::runtime::time::between;

/// Windows that have not been open together for this long never are. It has both changes of daylight saving.
const HORIZON: SignedDuration = SignedDuration::from_hours(400 * 24);
/// The most changes that one question follows, which bounds its cost.
const MAX_CHANGES: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schedule {
    pub window: Option<Arc<Window>>,
    pub freeze: Option<Arc<Freeze>>,
}

impl Schedule {
    pub fn is_empty(&self) -> bool {
        self.window.is_none() && self.freeze.is_none()
    }

    pub fn is_open(&self, time: Timestamp) -> bool {
        self.frozen_until(time).is_none() && self.window.as_ref().is_none_or(|window| window.is_open(time))
    }

    /// The end of the freeze that `time` lies in.
    pub fn frozen_until(&self, time: Timestamp) -> Option<Timestamp> {
        self.freeze.as_ref()?.end_after(time)
    }

    /// The first time after `time` at which it may open or close.
    pub fn next_change(&self, time: Timestamp) -> Option<Timestamp> {
        if let Some(end) = self.frozen_until(time) {
            return Some(end);
        }
        let by_window = self.window.as_ref().and_then(|window| window.next_change(time));
        by_window.into_iter().chain(self.freeze.as_ref().and_then(|freeze| freeze.next_start(time))).min()
    }

    /// How long it is open between two times. It stops counting once that is `enough`.
    pub fn open_between(&self, mut from: Timestamp, to: Timestamp, enough: Duration) -> Duration {
        let mut open = Duration::ZERO;
        for _ in 0..MAX_CHANGES {
            if from >= to || open >= enough {
                break;
            }
            let change = self.next_change(from).map_or(to, |change| change.min(to));
            if self.is_open(from) {
                open += between(from, change);
            }
            from = change;
        }
        open
    }

    /// Whether it is frozen whenever `other` is.
    pub fn has_freezes_of(&self, other: &Self) -> bool {
        other
            .freeze
            .as_ref()
            .is_none_or(|theirs| self.freeze.as_ref().is_some_and(|own| own.includes(theirs)))
    }

    /// Such as `Mon 2027-01-18 22:00 Europe/Berlin`, in the zone that its author thinks in.
    pub fn show(&self, time: Timestamp) -> String {
        let zone = self
            .window
            .as_ref()
            .map(|window| window.zone())
            .or(self.freeze.as_ref().map(|freeze| freeze.zone()));
        time.to_zoned(zone.unwrap_or(TimeZone::UTC)).strftime("%a %Y-%m-%d %H:%M %Q").to_string()
    }

    /// A warning, if a drain would hardly ever find it open.
    pub fn warning(&self) -> Option<String> {
        self.window.as_ref()?.warning()
    }
}

/// A time with its zone as a freeze has it, or with its offset.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let in_zone = || match &words::spans(text)?[..] {
        [(clock, zone)] => zone.to_timestamp(freeze::moment(clock, 0)?).map_err(|error| error.to_string()),
        _ => Err("it is more than one time".to_owned()),
    };
    let time = text.trim().parse().or_else(|_| in_zone());
    time.map_err(|cause| format!(r#"expected a time such as "2027-03-06 22:00 Europe/Berlin", but {cause}"#))
}

/// The first time from `from` on at which all the schedules are open. `None` if that never comes.
pub fn opening(schedules: &[&Schedule], from: Timestamp) -> Option<Timestamp> {
    let (mut time, mut horizon) = (from, from.checked_add(HORIZON).ok()?);
    for _ in 0..MAX_CHANGES {
        let Some(closed) = schedules.iter().find(|schedule| !schedule.is_open(time)) else {
            return Some(time);
        };
        if let Some(end) = closed.frozen_until(time) {
            horizon = end.checked_add(HORIZON).unwrap_or(Timestamp::MAX);
        }
        time = closed.next_change(time).filter(|change| *change < horizon)?;
    }
    None
}
