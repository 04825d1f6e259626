//! Work that was refused.

use std::{error::Error, fmt, io, sync::Arc, time::Duration};

use super::Reason;

/// A refusal: which limiter refused, and why.
///
/// The plain layers return it inside a `BoxError`; downcast to tell it from the service's own
/// errors. In an axum or tonic handler, `?` turns it into the right response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    name: Arc<str>,
    reason: Reason,
    /// `retry_after` in milliseconds, or zero. Its parts fit in the padding, so no caller's `Result`
    /// is larger for them.
    low_millis: u32,
    high_millis: u16,
}

impl Rejection {
    pub(crate) fn new(name: &Arc<str>, reason: Reason) -> Self {
        Self { name: name.clone(), reason, low_millis: 0, high_millis: 0 }
    }

    #[cfg(any(feature = "rate", feature = "breaker"))]
    pub(crate) fn for_another(self, wait: Duration) -> Self {
        let millis = wait.as_nanos().div_ceil(1_000_000).min((1 << 48) - 1);
        Self { low_millis: millis as u32, high_millis: (millis >> 32) as u16, ..self }
    }

    /// The reason that picks its status. A rate's queue overflows because the rate is used up.
    #[cfg(feature = "http")]
    pub(crate) fn cause(&self) -> Reason {
        match (self.reason, self.retry_after()) {
            (Reason::Full | Reason::Evicted | Reason::Timeout, Some(_)) => Reason::RateLimited,
            (reason, _) => reason,
        }
    }

    /// The name of the limiter or layer that refused.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Why it refused.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// How long from the refusal until a retry could be admitted, rounded up to a millisecond. Only
    /// a rate and an open breaker know that. Nothing is reserved for the retry.
    pub fn retry_after(&self) -> Option<Duration> {
        let millis = u64::from(self.high_millis) << 32 | u64::from(self.low_millis);
        (millis > 0).then(|| Duration::from_millis(millis))
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "limiter {:?} refused the request: {}", self.name, self.reason)
    }
}

impl Error for Rejection {
    /// The gRPC status of its reason, which is where tonic looks when it is given a boxed error.
    #[cfg(feature = "tonic")]
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(super::status::status_of(self.cause()))
    }
}

/// The rejection is the inner error.
impl From<Rejection> for io::Error {
    fn from(rejection: Rejection) -> Self {
        match rejection.reason() {
            Reason::Timeout | Reason::Deadline => Self::new(io::ErrorKind::TimedOut, rejection),
            _ => Self::other(rejection),
        }
    }
}
