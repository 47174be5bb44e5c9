//! Text that comes from users: making it safe to show, and reading durations.

use std::{borrow::Cow, time::Duration};

use k8s_openapi::jiff::SignedDuration;

/// Whether a terminal would obey a character instead of showing it. Besides the control codes, those are
/// Unicode's line breaks and the marks that reverse the direction of what follows.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with a space for each character that a terminal would obey.
pub fn printable(text: &str) -> Cow<'_, str> {
    if text.contains(is_unprintable) { text.replace(is_unprintable, " ").into() } else { text.into() }
}

/// Escapes the unprintable characters that JSON and YAML encoders leave as they are. Those can only be
/// within a quoted string, so the data stays the same.
pub fn escape_encoded(encoded: &str) -> String {
    let mut safe = String::with_capacity(encoded.len());
    for c in encoded.chars() {
        if c >= '\u{7f}' && is_unprintable(c) {
            safe.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// At most `bytes` of `text`, on one line, with nothing that a terminal would obey.
pub fn clip(text: &str, bytes: usize) -> String {
    let mut clean: String =
        text.chars().take(bytes + 1).map(|c| if is_unprintable(c) { ' ' } else { c }).collect();
    if clean.len() > bytes {
        clean.truncate(clean.floor_char_boundary(bytes.saturating_sub(3)));
        clean.push_str("...");
    }
    clean
}

/// A flag's value such as `500ms`, `20s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let signed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
    signed
        .and_then(|signed| Duration::try_from(signed).ok())
        .filter(|duration| *duration <= CENTURY)
        .ok_or_else(|| "expected a duration such as 500ms, 20s, 5m or 1h30m".to_owned())
}

/// A [`duration`] of one second or more.
pub fn seconds(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| duration.as_secs() > 0)
        .ok_or_else(|| "must be at least 1s".to_owned())
}

/// The name of a namespace or a Service.
pub fn dns_label(text: &str) -> Result<String, String> {
    match text.len() <= 63 && is_dns_part(text) {
        true => Ok(text.to_owned()),
        false => Err("expected at most 63 lower-case letters, digits and inner dashes".to_owned()),
    }
}

/// Whether `text` may stand between the dots of a DNS name.
pub fn is_dns_part(text: &str) -> bool {
    !text.is_empty()
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_keeps_whole_characters_and_drops_control_codes() {
        assert_eq!(clip("ééééé", 8), "éé...");
        assert_eq!(clip("abcdefghi", 8), "abcde...");
        assert_eq!(clip("a\n\x1b[2Jb", 8), "a  [2Jb");
        assert_eq!(printable("é\n\x1b\u{9b}\u{202e}\u{2028}b"), "é     b");
    }

    #[test]
    fn durations_need_a_unit_and_a_sane_size() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        for bad in ["", "20", "-5s", "soon", "9999999999h"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
        assert!(seconds("999ms").is_err());
    }
}
