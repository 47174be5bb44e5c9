//! `levee.dev/window`: the times of the week at which evictions may happen.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use super::words::{self, MINUTES_IN_A_DAY, show_minute};

const EXAMPLE: &str = "Mon-Fri 22:00-05:00 Europe/Berlin";
const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
/// A drain of a few nodes needs about this many minutes.
const SHORTEST_USEFUL: u32 = 60;

#[derive(Debug, PartialEq, Eq)]
pub struct Window(Vec<Span>);

#[derive(Debug, PartialEq, Eq)]
struct Span {
    /// From Monday on, whether it begins on that day.
    days: [bool; 7],
    /// Minutes of the day. If `to` is not after `from`, it is on the next day.
    from: u16,
    to: u16,
    zone: TimeZone,
}

impl Window {
    pub fn parse(value: &str) -> Result<Self, String> {
        let spans = words::spans(value).and_then(|spans| spans.into_iter().map(Span::parse).collect());
        spans.map(Self).map_err(|cause| format!("expected a window such as {EXAMPLE:?}, but {cause}"))
    }

    pub fn is_open(&self, time: Timestamp) -> bool {
        self.0.iter().any(|span| span.is_open(time))
    }

    pub fn next_change(&self, time: Timestamp) -> Option<Timestamp> {
        self.0.iter().filter_map(|span| span.next_change(time)).min()
    }

    pub fn zone(&self) -> TimeZone {
        self.0.first().map_or(TimeZone::UTC, |span| span.zone.clone())
    }

    pub fn warning(&self) -> Option<String> {
        let minutes: u32 = self.0.iter().map(Span::minutes_in_a_week).sum();
        (minutes < SHORTEST_USEFUL).then(|| {
            format!("levee.dev/window is open for only {minutes} minutes a week, so drains will hardly ever finish")
        })
    }
}

impl Span {
    fn parse((text, zone): (String, TimeZone)) -> Result<Self, String> {
        let first_digit = text.find(|letter: char| letter.is_ascii_digit()).unwrap_or(text.len());
        let (days, times) = text.split_at(first_digit);
        let (from, to) = times.split_once('-').ok_or("it has no times from and to")?;
        let (from, to) = (words::minute(from)?, words::minute(to)?);
        if from == MINUTES_IN_A_DAY {
            return Err("a span cannot begin at 24:00; write 00:00 and the next day".to_owned());
        }
        if from == to {
            return Err("a span cannot end when it begins; a whole day is 00:00-24:00".to_owned());
        }
        Ok(Self { days: parse_days(days)?, from, to, zone })
    }

    fn is_open(&self, time: Timestamp) -> bool {
        let clock = self.zone.to_datetime(time);
        let minute = clock.hour() as u16 * 60 + clock.minute() as u16;
        let today = clock.weekday().to_monday_zero_offset() as usize;
        if self.from < self.to {
            return self.days[today] && (self.from..self.to).contains(&minute);
        }
        (self.days[today] && minute >= self.from) || (self.days[(today + 6) % 7] && minute < self.to)
    }

    /// When the clock next shows one of its two times, or is put forward or back.
    fn next_change(&self, time: Timestamp) -> Option<Timestamp> {
        const DAY: SignedDuration = SignedDuration::from_hours(24);
        let since_midnight = self.zone.to_datetime(time).time().duration_since(jiff::civil::Time::midnight());
        let until = |minute: u16| {
            let wait = SignedDuration::from_mins(minute.into()) - since_midnight;
            if wait.is_positive() { wait } else { wait + DAY }
        };
        let shown = time.checked_add(until(self.from).min(until(self.to))).ok()?;
        Some(self.zone.following(time).next().map_or(shown, |transition| transition.timestamp().min(shown)))
    }

    fn minutes_in_a_week(&self) -> u32 {
        let length =
            if self.from < self.to { self.to - self.from } else { MINUTES_IN_A_DAY - self.from + self.to };
        u32::from(length) * self.days.iter().filter(|day| **day).count() as u32
    }
}

/// No days at all are every day.
fn parse_days(list: &str) -> Result<[bool; 7], String> {
    if list.trim().is_empty() {
        return Ok([true; 7]);
    }
    let day = |name: &str| {
        let name = name.trim();
        let is_meant = |day: &&str| name.len() >= 3 && day.to_lowercase().starts_with(name);
        DAYS.iter().position(is_meant).ok_or_else(|| format!("{name:?} is no day of the week"))
    };
    let mut days = [false; 7];
    for item in list.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (day(first)?, day(last)?);
        for offset in 0..=(last + 7 - first) % 7 {
            days[(first + offset) % 7] = true;
        }
    }
    Ok(days)
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Span::to_string)).join("; "))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = Vec::from_iter((0..7).filter(|day| self.days[*day]));
        let mut items = Vec::new();
        for run in named.chunk_by(|day, next| day + 1 == *next) {
            match run {
                [first, _, .., last] => items.push(format!("{}-{}", &DAYS[*first][..3], &DAYS[*last][..3])),
                _ => items.extend(run.iter().map(|day| DAYS[*day][..3].to_owned())),
            }
        }
        if named.len() < 7 {
            write!(f, "{} ", items.join(","))?;
        }
        let zone = self.zone.iana_name().unwrap_or("UTC");
        write!(f, "{}-{} {zone}", show_minute(self.from), show_minute(self.to))
    }
}

impl Hash for Window {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for Span { days, from, to, zone } in &self.0 {
            (days, from, to, zone.iana_name()).hash(state);
        }
    }
}
