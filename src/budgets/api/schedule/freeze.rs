//! `levee.dev/freeze`: the dates on which no eviction may happen.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime, Time},
    tz::TimeZone,
};

use super::words::{self, MINUTES_IN_A_DAY};

const EXAMPLES: &str = r#""2027-11-24/2027-11-30 Europe/Berlin" or "2027-11-24T18:00/2027-11-30T06:00 UTC""#;

#[derive(Debug, PartialEq, Eq)]
pub struct Freeze(Vec<Span>);

#[derive(Debug, PartialEq, Eq)]
struct Span {
    from: Timestamp,
    /// The first moment after it.
    to: Timestamp,
    zone: TimeZone,
}

impl Freeze {
    pub fn parse(value: &str) -> Result<Self, String> {
        let spans = words::spans(value).and_then(|spans| spans.into_iter().map(Span::parse).collect());
        spans.map(Self).map_err(|cause| format!("expected a freeze such as {EXAMPLES}, but {cause}"))
    }

    /// The last end of the spans that `time` lies in.
    pub fn end_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.0.iter().filter(|span| (span.from..span.to).contains(&time)).map(|span| span.to).max()
    }

    pub fn next_start(&self, time: Timestamp) -> Option<Timestamp> {
        self.0.iter().map(|span| span.from).filter(|from| *from > time).min()
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|theirs| self.0.iter().any(|own| own.from <= theirs.from && theirs.to <= own.to))
    }

    pub fn zone(&self) -> TimeZone {
        self.0.first().map_or(TimeZone::UTC, |span| span.zone.clone())
    }
}

impl Span {
    fn parse((text, zone): (String, TimeZone)) -> Result<Self, String> {
        let (from, to) = text.split_once('/').ok_or("it must have a start and an end")?;
        // A time that the clock shows twice is read so that the freeze is the longer.
        let from = zone.to_ambiguous_timestamp(moment(from, 0)?).compatible();
        let to = zone.to_ambiguous_timestamp(moment(to, MINUTES_IN_A_DAY)?).later();
        let (Ok(from), Ok(to)) = (from, to) else { return Err("it lies too far from now".to_owned()) };
        if from >= to {
            return Err("it must end after it starts".to_owned());
        }
        Ok(Self { from, to, zone })
    }
}

/// A date, with a time or else at `default_minute`.
pub fn moment(text: &str, default_minute: u16) -> Result<DateTime, String> {
    let (date, minute) = match text.trim().split_once(|letter: char| letter == 't' || letter.is_whitespace())
    {
        Some((date, time)) => (date, words::minute(time)?),
        None => (text.trim(), default_minute),
    };
    // Without its century, a year would put the freeze far in the past, where it holds nothing.
    let parsed = Date::strptime("%Y-%m-%d", date).ok().filter(|date| date.year() >= 1970);
    let midnight = parsed.ok_or_else(|| format!("{date:?} is no date"))?.to_datetime(Time::midnight());
    midnight.checked_add(SignedDuration::from_mins(minute.into())).map_err(|error| error.to_string())
}

impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Span::to_string)).join("; "))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = [self.from, self.to].map(|time| self.zone.to_datetime(time));
        let zone = self.zone.iana_name().unwrap_or("UTC");
        match to.date().yesterday() {
            Ok(last) if [from.time(), to.time()] == [Time::midnight(); 2] => {
                write!(f, "{}/{last} {zone}", from.date())
            }
            _ => write!(f, "{}/{} {zone}", from.strftime("%FT%R"), to.strftime("%FT%R")),
        }
    }
}

impl Hash for Freeze {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for Span { from, to, zone } in &self.0 {
            (from, to, zone.iana_name()).hash(state);
        }
    }
}
