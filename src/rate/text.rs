//! A rate as people write it: `100/min`.

use std::{error::Error, fmt, str::FromStr, time::Duration};

use super::policy::{DEFAULT_MAX_KEYS, Rate, Window, Windows};
use crate::time::parse_duration;

const UNITS: [(&str, u64); 4] = [("s", 1), ("min", 60), ("h", 3600), ("day", 86_400)];

/// Text that is no [`Rate`], or a rate that cannot work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseRateError(String);

impl fmt::Display for ParseRateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for ParseRateError {}

impl FromStr for Rate {
    type Err = ParseRateError;

    fn from_str(text: &str) -> Result<Self, ParseRateError> {
        parse(text).map_err(|problem| ParseRateError(format!("the rate {text:?}: {problem}")))
    }
}

fn parse(text: &str) -> Result<Rate, String> {
    let mut rate =
        Rate { of_key: Windows::NONE, of_total: Windows::NONE, max_keys: DEFAULT_MAX_KEYS };
    let words: Vec<_> = text.split_whitespace().collect();
    let text = without_digit_separators(&words.join(" ").to_lowercase());
    // In "100/s, burst 20" the comma starts no new window.
    let text = text.replace(", burst", " burst").replace(",burst", " burst");
    let text = text.replace(" per ", "/").replace(" and ", ",");
    for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        if let Some(keys) = item.strip_prefix("max_keys") {
            rate.max_keys = parse_count(keys)?;
        } else if item.contains("total") {
            rate.of_total.push(parse_window(&item.replacen("total", "", 1))?);
        } else {
            rate.of_key.push(parse_window(item)?);
        }
    }
    if rate.of_key.as_slice().is_empty() {
        return Err("it has no window for each key; write one such as \"100/min\"".into());
    }
    rate.problem().map_or(Ok(rate), |problem| Err(problem.into()))
}

/// Makes `90000` of `90,000` and of `90_000`.
fn without_digit_separators(text: &str) -> String {
    let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    let separates = |at: usize| {
        let digits_after = (at + 1..).take_while(|&at| is_digit(at)).count();
        at > 0 && is_digit(at - 1) && digits_after == 3 && {
            // In "10/s burst 5,100/min" the comma parts two windows.
            let before = text[..at].trim_end_matches(|c: char| c.is_ascii_digit() || c == ',');
            let after = text[at..].trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
            !(before.trim_end().ends_with("burst") && after.trim_start().starts_with('/'))
        }
    };
    let kept = text.char_indices().filter(|&(at, c)| !(c == ',' && separates(at)));
    kept.map(|(_, c)| c).collect()
}

fn parse_window(text: &str) -> Result<Window, String> {
    let (pace, burst) = text.split_once("burst").map_or((text, None), |(a, b)| (a, Some(b)));
    let Some((count, period)) = pace.split_once('/') else {
        return Err(format!("{:?} has no period; write it like \"100/min\"", pace.trim()));
    };
    let (count, period) = (parse_count(count)?, period.trim());
    let one = if period.starts_with(|c: char| c.is_ascii_alphabetic()) { "1" } else { "" };
    let period = parse_duration(&format!("{one}{period}")).map_err(|_| {
        format!("{period:?} is no period; use `s`, `min`, `h`, `day` or a time such as `10s`")
    })?;
    Ok(Window { count, period, burst: burst.map_or(Ok(count), parse_count)? })
}

fn parse_count(text: &str) -> Result<usize, String> {
    let text = text.trim_matches([' ', '=', ':']);
    let digits = text.replace('_', "");
    let (digits, scale) = digits.strip_suffix('k').map_or((&*digits, 1), |digits| (digits, 1000));
    let count = digits.parse::<usize>().ok().and_then(|count| count.checked_mul(scale));
    count.ok_or_else(|| {
        format!("{text:?} is no count; use a whole number, and a longer period for less than 1")
    })
}

/// Writes what [`FromStr`] reads.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_key = self.of_key.as_slice().iter().map(|window| (window, ""));
        let of_total = self.of_total.as_slice().iter().map(|window| (window, " total"));
        for (at, (window, scope)) in of_key.chain(of_total).enumerate() {
            let comma = if at == 0 { "" } else { ", " };
            write!(f, "{comma}{}/{}", window.count, Period(window.period))?;
            if window.burst != window.count {
                write!(f, " burst {}", window.burst)?;
            }
            f.write_str(scope)?;
        }
        if self.max_keys != DEFAULT_MAX_KEYS {
            write!(f, ", max_keys {}", self.max_keys)?;
        }
        Ok(())
    }
}

/// A period with no spaces in it: `min`, `10s`, `250ms`.
pub(crate) struct Period(pub(crate) Duration);

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, nanos) = (self.0.as_secs(), self.0.subsec_nanos());
        if let Some((unit, _)) = UNITS.iter().find(|unit| Duration::from_secs(unit.1) == self.0) {
            return f.write_str(unit);
        }
        if seconds > 0 || nanos == 0 {
            write!(f, "{seconds}s")?;
        }
        match nanos {
            0 => Ok(()),
            _ if nanos.is_multiple_of(1_000_000) => write!(f, "{}ms", nanos / 1_000_000),
            _ => write!(f, "{nanos}ns"),
        }
    }
}
