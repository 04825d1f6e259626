//! Work that was refused.

use std::{error::Error, fmt, io, sync::Arc, time::Duration};

use super::{kind::Identity, progress::BatchProgress, reason::Reason, sources::sources};

/// A refusal: which tool refused, and why.
///
/// The plain layers return it inside a `BoxError`; downcast to tell it from the service's own
/// errors. In an axum or tonic handler, `?` turns it into the right response.
#[derive(Clone, PartialEq, Eq)]
pub struct Rejection {
    tool: Arc<Identity>,
    reason: Reason,
    advice: Option<Arc<Advice>>,
}

/// What only some tools can tell a caller.
#[derive(Clone, Default, PartialEq, Eq)]
struct Advice {
    /// Zero if it is not known.
    retry_after_millis: u64,
    /// Set if it tells of a whole batch that was cut short.
    progress: Option<BatchProgress>,
    #[cfg(feature = "http")]
    headers: Vec<(http::HeaderName, http::HeaderValue)>,
}

impl Rejection {
    pub(crate) fn new(tool: &Arc<Identity>, reason: Reason) -> Self {
        Self { tool: tool.clone(), reason, advice: None }
    }

    #[cfg(any(feature = "rate", feature = "breaker", feature = "retry"))]
    pub(crate) fn with_retry_after(mut self, wait: Duration) -> Self {
        let millis = wait.as_nanos().div_ceil(1_000_000).min((1 << 56) - 1);
        if millis > 0 {
            Arc::make_mut(self.advice.get_or_insert_default()).retry_after_millis = millis as u64;
        }
        self
    }

    /// Makes it the error of the whole batch `tool`, unless it is another tool's refusal.
    pub(crate) fn of_batch(mut self, tool: &Identity, progress: BatchProgress) -> Self {
        if *self.tool == *tool {
            Arc::make_mut(self.advice.get_or_insert_default()).progress = Some(progress);
        }
        self
    }

    /// Adds a header to the response that spells it.
    #[cfg(all(feature = "http", feature = "rate"))]
    pub(crate) fn add_header(&mut self, name: http::HeaderName, value: http::HeaderValue) {
        Arc::make_mut(self.advice.get_or_insert_default()).headers.push((name, value));
    }

    #[cfg(feature = "http")]
    pub(crate) fn headers(&self) -> impl Iterator<Item = (http::HeaderName, http::HeaderValue)> {
        self.advice.iter().flat_map(|advice| advice.headers.iter().cloned())
    }

    /// The reason that picks its status. A rate's queue overflows because the rate is used up.
    #[cfg(feature = "http")]
    pub(crate) fn cause(&self) -> Reason {
        match (self.reason(), self.retry_after()) {
            (Reason::Full | Reason::Evicted | Reason::Timeout, Some(_)) => Reason::RateLimited,
            (reason, _) => reason,
        }
    }

    /// The refusal behind an error, however it has been wrapped: in a `BoxError`, an `io::Error`, a
    /// tonic `Status` or, with the feature `reqwest`, an error of `reqwest-middleware`.
    ///
    /// ```
    /// # use tower_bounded::{Limiter, Reason, Rejection, WhenFull};
    /// let db = Limiter::new("db", 1, WhenFull::Reject);
    /// db.close();
    /// let error = std::io::Error::from(db.try_acquire().unwrap_err());
    /// assert_eq!(Rejection::find(&error).map(Rejection::reason), Some(Reason::Closed));
    /// ```
    pub fn find<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        sources(error).find_map(<dyn Error>::downcast_ref)
    }

    /// The name of the limiter or layer that refused.
    pub fn name(&self) -> &str {
        &self.tool.name
    }

    /// Why it refused.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// How long from the refusal until a retry could be admitted, rounded up to a millisecond. Only
    /// a rate, an open breaker and a paused client know that. Nothing is reserved for the retry.
    pub fn retry_after(&self) -> Option<Duration> {
        let millis = self.advice.as_ref()?.retry_after_millis;
        (millis > 0).then(|| Duration::from_millis(millis))
    }
}

#[cfg(feature = "http")]
impl Rejection {
    /// Whether the two are known to have the same text.
    pub(crate) fn reads_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tool, &other.tool) && self.reason == other.reason
    }
}

/// Whether one of our own layers, in this process, is behind an error.
#[cfg(any(feature = "http", feature = "breaker", feature = "retry"))]
pub(crate) fn is_our_refusal(error: &(dyn Error + 'static)) -> bool {
    sources(error).any(|error| {
        // A transparent wrapper hides the rejection, but not that rejection's own source.
        #[cfg(feature = "tonic")]
        if error.downcast_ref().is_some_and(super::status::is_status_of_a_reason) {
            return true;
        }
        error.is::<Rejection>()
    })
}

impl fmt::Debug for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejection")
            .field("name", &self.name())
            .field("reason", &self.reason())
            .field("retry_after", &self.retry_after())
            .finish()
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.advice.as_ref().and_then(|advice| advice.progress) {
            Some(progress) => progress.describe(&self.tool, self.reason, f),
            None => write!(f, "{} refused the request: {}", self.tool, self.reason()),
        }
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

/// `UNAVAILABLE`, or the code that the reason calls for.
#[cfg(feature = "tonic")]
impl From<Rejection> for tonic::Status {
    fn from(rejection: Rejection) -> Self {
        use super::status::{grpc_message, statuses};
        let code = statuses(rejection.cause()).1 as i32;
        let mut status = Self::new(code.into(), grpc_message(&rejection));
        status.set_source(Arc::new(rejection));
        status
    }
}
