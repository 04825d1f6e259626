//! When a breaker opens, and how it closes again.

use std::time::Duration;

use crate::ConfigError;

/// The settings of a [`BreakerLayer`](crate::BreakerLayer).
///
/// ```
/// # use {std::time::Duration, tower_bounded::Breaker};
/// let breaker = Breaker::new().failure_rate(0.25).min_calls(50).slow_call(Duration::from_secs(2));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Breaker {
    pub(super) failure_rate: f64,
    pub(super) min_calls: usize,
    pub(super) window: Duration,
    pub(super) slow_call: Option<Duration>,
    pub(super) probes: usize,
    pub(super) first_pause: Duration,
    pub(super) longest_pause: Duration,
}

impl Breaker {
    /// Opens when half the calls of the last 10 s have failed, if there were at least 20. It then
    /// lets one probe through after a pause of 1 s, which doubles up to 30 s while probes fail.
    pub const fn new() -> Self {
        Self {
            failure_rate: 0.5,
            min_calls: 20,
            window: Duration::from_secs(10),
            slow_call: None,
            probes: 1,
            first_pause: Duration::from_secs(1),
            longest_pause: Duration::from_secs(30),
        }
    }

    /// Opens when at least this share of the calls in the window have failed: above 0, at most 1.
    pub const fn failure_rate(self, failure_rate: f64) -> Self {
        Self { failure_rate, ..self }
    }

    /// Stays closed while the window holds fewer calls than this.
    pub const fn min_calls(self, min_calls: usize) -> Self {
        Self { min_calls, ..self }
    }

    /// How long a result counts. The window slides in tenths, so a result may go a tenth early.
    pub const fn window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// Counts a success that took this long as a failure. Over HTTP, it is timed to the headers.
    ///
    /// It stops no call. One that never ends is never counted, so put a timeout beneath.
    pub const fn slow_call(self, slow_call: Duration) -> Self {
        Self { slow_call: Some(slow_call), ..self }
    }

    /// How many calls a half-open breaker lets through. It closes when all have succeeded, and
    /// opens again when one fails.
    ///
    /// Probes that have given no result after the longest pause make way for new ones.
    pub const fn probes(self, probes: usize) -> Self {
        Self { probes, ..self }
    }

    /// How long it stays open: `first`, and twice as long after each failed probe, up to `longest`.
    /// Each pause is cut by up to a fifth at random, so that replicas do not probe together.
    pub const fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first_pause: first, longest_pause: longest, ..self }
    }

    pub(super) fn check(&self, name: &str) -> Result<(), ConfigError> {
        let Self { failure_rate, first_pause, longest_pause, .. } = *self;
        let problem = if !(failure_rate > 0.0 && failure_rate <= 1.0) {
            &format!(
                "`failure_rate({failure_rate})` is no share of the calls; use more than 0 and at most 1"
            )
        } else if self.window.is_zero() {
            "a window of 0 would count no call; use a longer one"
        } else if self.slow_call == Some(Duration::ZERO) {
            "a `slow_call` of 0 would fail every call; use a longer one, or none"
        } else if self.probes == 0 {
            "with `probes(0)` it would never close again; use 1 or more"
        } else if first_pause.is_zero() {
            "with a first pause of 0 it would never stay open; use a longer one"
        } else if first_pause > longest_pause {
            &format!(
                "a first pause of {first_pause:?} is above the longest, {longest_pause:?}; lower the one or raise the other"
            )
        } else {
            return Ok(());
        };
        Err(ConfigError::new(name, problem))
    }
}

impl Default for Breaker {
    fn default() -> Self {
        Self::new()
    }
}
