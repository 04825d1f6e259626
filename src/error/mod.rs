//! The two errors: work that was refused, and a setting that cannot work.

mod config;
mod reason;
mod rejection;
#[cfg(feature = "http")]
pub(crate) mod status;

pub(crate) use self::config::or_panic;
pub use self::{config::ConfigError, reason::Reason, rejection::Rejection};
