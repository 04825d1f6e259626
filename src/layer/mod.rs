//! The layers, with their services and futures.

pub(crate) mod admission;
#[cfg(feature = "breaker")]
pub(crate) mod breaker;
pub(crate) mod callee;
mod ceiling;
mod classify;
mod describe;
pub(crate) mod drive;
pub mod fan_out;
mod future;
pub(crate) mod queue;
#[cfg(feature = "rate")]
pub(crate) mod rate;
pub(crate) mod reservation;
pub(crate) mod shared;

#[cfg(feature = "breaker")]
pub use self::breaker::{BreakerLayer, Classify, Errors, Guarded, GuardedFuture};
#[cfg(feature = "rate")]
pub use self::rate::{RateLimit, RateLimitLayer};
pub use self::{
    ceiling::{Ceiling, CeilingLayer},
    classify::Classified,
    describe::{Alike, Describe},
    fan_out::FanOutLayer,
    future::ResponseFuture,
    queue::{QueueLayer, Queued},
};
