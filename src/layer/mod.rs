//! The services and futures of the layers.

pub(crate) mod admission;
#[cfg(feature = "breaker")]
pub(crate) mod breaker;
pub(crate) mod callee;
pub(crate) mod ceiling;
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
pub use self::breaker::{Classify, Errors, Guarded, GuardedFuture};
#[cfg(feature = "rate")]
pub use self::rate::RateLimit;
pub use self::{
    ceiling::Ceiling,
    classify::Classified,
    describe::{Alike, Describe},
    future::ResponseFuture,
    queue::Queued,
};
