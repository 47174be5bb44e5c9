//! The words that windows and freezes share, as people type them.

use jiff::tz::TimeZone;

/// The most spans in one window or freeze.
const MAX_SPANS: usize = 64;
pub const MINUTES_IN_A_DAY: u16 = 24 * 60;

/// The spans of a setting, each as its text without the zone, and that zone. A line break parts them too, as in a YAML block.
pub fn spans(value: &str) -> Result<Vec<(String, TimeZone)>, String> {
    let mut spans = Vec::new();
    for span in value.split([';', '\n']).map(str::trim).filter(|span| !span.is_empty()) {
        let (rest, name) = span.rsplit_once(char::is_whitespace).unwrap_or(("", span));
        if !name.starts_with(char::is_alphabetic) {
            return Err("it must end with a time zone".to_owned());
        }
        let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
        let zone = zone.ok_or_else(|| format!("{name:?} is no time zone"))?;
        // Word processors make dashes of hyphens.
        spans.push((rest.trim().to_lowercase().replace(['\u{2013}', '\u{2014}'], "-"), zone));
    }
    match spans.len() {
        0 => Err("it is empty".to_owned()),
        1..=MAX_SPANS => Ok(spans),
        _ => Err(format!("it has more than {MAX_SPANS} spans")),
    }
}

/// The minute of the day, from `0:00` to `24:00`.
pub fn minute(text: &str) -> Result<u16, String> {
    let number = |digits: &str| {
        digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse::<u16>().ok())?
    };
    let parsed = text.trim().split_once(':').filter(|(hour, minute)| hour.len() <= 2 && minute.len() == 2);
    match parsed.map(|(hour, minute)| (number(hour), number(minute))) {
        Some((Some(hour @ 0..24), Some(minute @ 0..60))) => Ok(hour * 60 + minute),
        Some((Some(24), Some(0))) => Ok(MINUTES_IN_A_DAY),
        _ => Err(format!("{:?} is no time from 0:00 to 24:00", text.trim())),
    }
}

pub fn show_minute(minute: u16) -> String {
    format!("{:02}:{:02}", minute / 60, minute % 60)
}
