//! The pause that a response asks for.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap,
    header::{DATE, RETRY_AFTER},
};

use super::headers::{PUSHBACK, text, whole_number};

pub(super) fn pause(headers: &HeaderMap) -> Option<Duration> {
    let pushback = headers.get(PUSHBACK).and_then(text).and_then(whole_number);
    pushback.map(Duration::from_millis).or_else(|| retry_after(headers))
}

/// To gRPC, a pushback that is no number forbids retries, as a negative one does.
#[cfg(feature = "retry")]
pub(super) fn has_negative_pushback(headers: &HeaderMap) -> bool {
    headers.get(PUSHBACK).is_some_and(|value| text(value).and_then(whole_number).is_none())
}

/// Seconds, which some servers give with a fraction, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = text(headers.get(RETRY_AFTER)?)?;
    if value.starts_with(|first: char| first.is_ascii_digit()) {
        // A proxy joins repeated headers with commas.
        let seconds = value.split(',').next()?.trim_ascii().parse().ok()?;
        return Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    // Counted from the server's own date, so that our clocks need not agree.
    let sent = headers.get(DATE).and_then(text).and_then(date);
    let until = date(value)?;
    Some(until.duration_since(sent.unwrap_or_else(SystemTime::now)).unwrap_or_default())
}

/// Date formatters that are not made for HTTP write its zone, GMT, in other ways.
fn date(text: &str) -> Option<SystemTime> {
    let in_gmt = text.replace(" UTC", " GMT").replace(" +0000", " GMT").replace(" -0000", " GMT");
    httpdate::parse_http_date(&in_gmt).ok()
}
