//! The headers that carry a call's deadline and priority down, and advice about retries back up.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::protocol::Protocol;

const GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const TIMEOUT_MS: HeaderName = HeaderName::from_static("x-timeout-ms");
pub(super) const PRIORITY: HeaderName = HeaderName::from_static("x-priority");
pub(super) const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
pub(super) const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

/// On a refusal that a handler made, and which so says nothing of what had run before it.
#[cfg(any(feature = "axum", feature = "retry"))]
pub(crate) const HANDLER_RAN: HeaderName = HeaderName::from_static("x-handler-ran");

/// Says that a gRPC call was refused before its handler ran. gRPC libraries drop this header when a
/// handler passes on a status from further down, and would keep one with a name of our own.
pub(crate) const GRPC_REFUSAL: (HeaderName, HeaderValue) =
    (HeaderName::from_static("grpc-message-type"), HeaderValue::from_static("bounded.Refusal"));

/// The time that a request says is left.
#[inline]
pub(crate) fn timeout(headers: &HeaderMap, protocol: &Protocol) -> Option<Duration> {
    if protocol.is_grpc() {
        return parse_grpc_timeout(headers.get(GRPC_TIMEOUT)?.as_bytes());
    }
    text(headers.get(TIMEOUT_MS)?)?.parse().ok().map(Duration::from_millis)
}

/// Rounded up, so that our own timer ends the call before one that is set from this.
pub(super) fn set_timeout(headers: &mut HeaderMap, protocol: &Protocol, left: Duration) {
    const MOST: u128 = 99_999_999;
    const UNITS: [(u128, char); 4] =
        [(1, 'u'), (1000, 'm'), (1_000_000, 'S'), (3_600_000_000, 'H')];
    let count = |micros: u128| left.as_nanos().div_ceil(micros * 1000);
    if protocol.is_grpc() {
        let counts = UNITS.map(|(micros, unit)| (count(micros), unit));
        let (count, unit) = counts.into_iter().find(|it| it.0 <= MOST).unwrap_or((MOST, 'H'));
        let value = format!("{count}{unit}").try_into().expect("digits and a letter");
        headers.insert(GRPC_TIMEOUT, value);
    } else {
        headers.insert(TIMEOUT_MS, u64::try_from(count(1000)).unwrap_or(u64::MAX).into());
    }
}

/// A number beyond the range counts as the nearest end of it.
pub(super) fn priority(headers: &HeaderMap) -> Option<i8> {
    let text = text(headers.get(PRIORITY)?)?;
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let size = i128::from(whole_number(digits)?);
    let priority = if text.starts_with('-') { -size } else { size };
    Some(priority.clamp(i8::MIN.into(), i8::MAX.into()) as i8)
}

/// Tells whoever gets this failure not to try again. A pause that it asks for stays as it is.
pub(super) fn forbid_retries(headers: &mut HeaderMap) {
    headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    if headers.contains_key("grpc-status") {
        headers.entry(PUSHBACK).or_insert(HeaderValue::from_static("-1"));
    }
}

pub(super) fn text(value: &HeaderValue) -> Option<&str> {
    value.to_str().ok().map(str::trim_ascii)
}

/// One that is too large to hold is still a very large number.
pub(super) fn whole_number(text: &str) -> Option<u64> {
    let is_digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_digits.then(|| text.parse().unwrap_or(u64::MAX))
}

/// One to eight digits, and a unit. Its letter case matters: `M` is minutes and `m` milliseconds.
fn parse_grpc_timeout(text: &[u8]) -> Option<Duration> {
    let (unit, digits) = text.trim_ascii().split_last()?;
    if !(1..=8).contains(&digits.len()) || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let count = digits.iter().fold(0, |count, digit| count * 10 + u64::from(digit - b'0'));
    Some(match unit {
        b'H' => Duration::from_secs(count * 3600),
        b'M' => Duration::from_secs(count * 60),
        b'S' => Duration::from_secs(count),
        b'm' => Duration::from_millis(count),
        b'u' => Duration::from_micros(count),
        b'n' => Duration::from_nanos(count),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_that_is_written_reads_as_no_less_and_little_more() {
        for protocol in [Protocol::Grpc, Protocol::Http] {
            for left in (0..=17).map(|power| Duration::from_nanos(10_u64.pow(power) + 1)) {
                let mut headers = HeaderMap::new();
                set_timeout(&mut headers, &protocol, left);
                let excess = timeout(&headers, &protocol).unwrap() - left;
                assert!(excess <= (left / 10_000).max(Duration::from_millis(1)), "{headers:?}");
            }
        }
    }
}
