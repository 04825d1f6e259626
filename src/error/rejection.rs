//! Work that was refused.

use std::{error::Error, fmt, io, sync::Arc, time::Duration};

use super::Reason;

/// A refusal: which limiter refused, and why.
///
/// The plain layers return it inside a `BoxError`; downcast to tell it from the service's own
/// errors. In an axum or tonic handler, `?` turns it into the right response.
#[derive(Clone, PartialEq, Eq)]
pub struct Rejection {
    name: Arc<str>,
    /// The reason in its low byte, and above that `retry_after` in milliseconds, or zero. Separate
    /// fields would be copied in pieces with every `Result`, even one that is `Ok`, which is slow.
    word: u64,
}

impl Rejection {
    pub(crate) fn new(name: &Arc<str>, reason: Reason) -> Self {
        Self { name: name.clone(), word: reason as u64 }
    }

    #[cfg(any(feature = "rate", feature = "breaker"))]
    pub(crate) fn for_another(self, wait: Duration) -> Self {
        let millis = wait.as_nanos().div_ceil(1_000_000).min((1 << 56) - 1) as u64;
        Self { word: millis << 8 | self.reason() as u64, ..self }
    }

    /// The reason that picks its status. A rate's queue overflows because the rate is used up.
    #[cfg(feature = "http")]
    pub(crate) fn cause(&self) -> Reason {
        match (self.reason(), self.retry_after()) {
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
        Reason::DROPS.get(usize::from(self.word as u8)).copied().unwrap_or(Reason::Stalled)
    }

    /// How long from the refusal until a retry could be admitted, rounded up to a millisecond. Only
    /// a rate and an open breaker know that. Nothing is reserved for the retry.
    pub fn retry_after(&self) -> Option<Duration> {
        let millis = self.word >> 8;
        (millis > 0).then(|| Duration::from_millis(millis))
    }
}

impl fmt::Debug for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejection")
            .field("name", &self.name)
            .field("reason", &self.reason())
            .field("retry_after", &self.retry_after())
            .finish()
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "limiter {:?} refused the request: {}", self.name, self.reason())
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
