//! The two errors: work that was refused, and a setting that cannot work.

mod config;
#[cfg(feature = "http")]
mod deadline;
mod kind;
mod progress;
mod reason;
mod rejection;
mod sources;
#[cfg(feature = "http")]
pub(crate) mod status;

#[cfg(feature = "http")]
pub use self::deadline::DeadlineExceeded;
#[cfg(any(feature = "http", feature = "breaker", feature = "retry"))]
pub(crate) use self::rejection::is_our_refusal;
#[cfg(all(feature = "http", any(feature = "breaker", feature = "retry")))]
pub(crate) use self::sources::sources;
pub use self::{config::ConfigError, kind::Kind, reason::Reason, rejection::Rejection};
pub(crate) use self::{config::or_panic, kind::Identity};
pub(crate) use progress::BatchProgress;
