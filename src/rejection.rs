//! The two errors: work that was refused, and a setting that cannot work.

use std::{error::Error, fmt, io, sync::Arc, time::Duration};

/// Why work was refused or given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Every slot was taken and there was no room to wait.
    Full,
    /// It lost its place in the queue to other work.
    Evicted,
    /// It waited as long as the queue allows.
    Timeout,
    /// Its own deadline passed, or could not be met.
    Deadline,
    /// The limiter was closed, or the service behind it has failed.
    Closed,
    /// The caller left while it waited, or its batch ended before it started.
    Cancelled,
    /// Its upload did not fit in the bytes that may be held for waiting requests.
    UploadBudget,
    /// Its key already had as many slots as one key may.
    KeyLimit,
    /// It cost more slots than the limit has.
    Cost,
    /// Its channel was full, and the channel's sink stored it instead. It was not lost, and its
    /// sender was not refused.
    Spilled,
    /// Its channel was full, and the channel's sink failed to store it.
    SpillFailed,
    /// Its rate, or its key's, is used up.
    RateLimited,
    /// Its key was new to a rate that already tracks as many keys as it may.
    KeysFull,
    /// The breaker is open, or has all the probes that it needs.
    BreakerOpen,
    /// Its process had lost touch with its fleet, and had no local limit with room for its cost.
    NoLease,
    /// Its client stopped reading or sending, and the slot was taken back. It had been admitted,
    /// so it counts as aborted and not as dropped.
    Stalled,
}

impl Reason {
    /// The reasons that count as drops, in the order of their discriminants.
    pub(crate) const DROPS: [Self; 15] = [
        Self::Full,
        Self::Evicted,
        Self::Timeout,
        Self::Deadline,
        Self::Closed,
        Self::Cancelled,
        Self::UploadBudget,
        Self::KeyLimit,
        Self::Cost,
        Self::Spilled,
        Self::SpillFailed,
        Self::RateLimited,
        Self::KeysFull,
        Self::BreakerOpen,
        Self::NoLease,
    ];

    /// The value of the `reason` label in metrics, such as `"full"`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Evicted => "evicted",
            Self::Timeout => "timeout",
            Self::Deadline => "deadline",
            Self::Closed => "closed",
            Self::Cancelled => "cancelled",
            Self::UploadBudget => "upload_budget",
            Self::KeyLimit => "key_limit",
            Self::Cost => "cost",
            Self::Spilled => "spilled",
            Self::SpillFailed => "spill_failed",
            Self::RateLimited => "rate_limited",
            Self::KeysFull => "keys_full",
            Self::BreakerOpen => "breaker_open",
            Self::NoLease => "no_lease",
            Self::Stalled => "stalled",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "every slot is taken and there is no room to wait",
            Self::Evicted => "other work took its place in the queue",
            Self::Timeout => "it waited too long",
            Self::Deadline => "its deadline has passed, or cannot be met",
            Self::Closed => "it is closed",
            Self::Cancelled => "it was cancelled before it started",
            Self::UploadBudget => "too many bytes are held for waiting uploads",
            Self::KeyLimit => "its key has reached its own limit",
            Self::Cost => "it costs more slots than the limit has",
            Self::Spilled => "it is full, and the value went to its sink",
            Self::SpillFailed => "it is full, and its sink failed",
            Self::RateLimited => "its rate is used up",
            Self::KeysFull => "too many other keys are active",
            Self::BreakerOpen => "the breaker is open",
            Self::NoLease => "its lease has ended, and Redis does not answer",
            Self::Stalled => "the client stalled while others needed its slot",
        })
    }
}

/// A refusal: which limiter refused, and why.
///
/// The plain layers return it inside a `BoxError`; downcast to tell it from the service's own
/// errors. In an axum or tonic handler, `?` turns it into the right response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    name: Arc<str>,
    reason: Reason,
    /// Milliseconds, or zero. They fit in the padding, so no caller's `Result` is larger for them.
    retry_after: [u8; 7],
}

impl Rejection {
    pub(crate) fn new(name: &Arc<str>, reason: Reason) -> Self {
        Self { name: name.clone(), reason, retry_after: [0; 7] }
    }

    #[cfg(any(feature = "rate", feature = "breaker"))]
    pub(crate) fn for_another(self, wait: Duration) -> Self {
        let millis = wait.as_nanos().div_ceil(1_000_000).min((1 << 56) - 1);
        let [retry_after @ .., _] = (millis as u64).to_le_bytes();
        Self { retry_after, ..self }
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
        let mut millis = [0; 8];
        millis[..7].copy_from_slice(&self.retry_after);
        Some(Duration::from_millis(u64::from_le_bytes(millis))).filter(|wait| !wait.is_zero())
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
        Some(crate::http::status_of(self.cause()))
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

/// A setting that cannot work. The message names the value and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    name: Arc<str>,
    problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Problem {
    ZeroLimit,
    ZeroBatchLimit,
    ZeroKeyLimit,
    ZeroBound,
    KeylessJobs(usize),
    #[cfg(any(feature = "rate", feature = "breaker"))]
    Said(&'static str),
    /// The bits of an `f64`.
    #[cfg(feature = "breaker")]
    FailureRate(u64),
    #[cfg(feature = "breaker")]
    CrossedBackoff(Duration, Duration),
    #[cfg(feature = "redis")]
    Fleet(crate::fleet::Problem),
    BoundedFixed(usize),
    CrossedBounds {
        min: usize,
        max: usize,
    },
    OutOfBounds {
        limit: usize,
        min: usize,
        max: usize,
    },
}

impl ConfigError {
    pub(crate) fn new(name: &Arc<str>, problem: Problem) -> Self {
        Self { name: name.clone(), problem }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "limiter {:?}: ", self.name)?;
        match self.problem {
            Problem::ZeroLimit => f.write_str(
                "a limit of 0 would never admit anything; use 1 or more, or `close()` to stop it",
            ),
            #[cfg(any(feature = "rate", feature = "breaker"))]
            Problem::Said(message) => f.write_str(message),
            #[cfg(feature = "breaker")]
            Problem::FailureRate(bits) => write!(
                f,
                "`failure_rate({})` is no share of the calls; use more than 0 and at most 1",
                f64::from_bits(bits)
            ),
            #[cfg(feature = "breaker")]
            Problem::CrossedBackoff(first, longest) => write!(
                f,
                "a first pause of {first:?} is above the longest, {longest:?}; lower the one or raise the other"
            ),
            #[cfg(feature = "redis")]
            Problem::Fleet(problem) => problem.fmt(f),
            Problem::ZeroBound => f.write_str(
                "at a limit of 0 nothing would be admitted; give `min` and `max` 1 or more",
            ),
            Problem::BoundedFixed(limit) => write!(
                f,
                "a fixed limit of {limit} has no `min` or `max`; use `Limit::adaptive()`, or leave them out"
            ),
            Problem::CrossedBounds { min, max } => {
                write!(f, "`min({min})` is above `max({max})`; lower the one or raise the other")
            }
            Problem::OutOfBounds { limit, min, max } => write!(
                f,
                "a limit of {limit} is outside its bounds; use {min} to {max}, or give it another `min` or `max`"
            ),
            Problem::ZeroKeyLimit => f.write_str(
                "`per_key(0)` would refuse everything that has a key; use 1 or more, or leave it out",
            ),
            Problem::KeylessJobs(slots) => write!(
                f,
                "`per_key({slots})` would bound nothing, since jobs have no keys; leave it out"
            ),
            Problem::ZeroBatchLimit => {
                f.write_str("a limit of 0 would never start anything; use 1 or more")
            }
        }
    }
}

impl Error for ConfigError {}

/// Turns a `try_new` into a `new` that panics at its caller.
#[track_caller]
pub(crate) fn or_panic<T>(built: Result<T, ConfigError>) -> T {
    match built {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
