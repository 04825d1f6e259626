//! `channel` against its promises.

mod cancel;
mod closing;
#[cfg(feature = "metrics")]
#[path = "../metrics/exporters.rs"]
#[allow(dead_code, reason = "shared with another test binary")]
mod exporters;
mod leak;
mod memory;
mod model;
mod orders;
mod policies;
#[cfg(feature = "metrics")]
mod series;
mod support;
mod traffic;
mod user_code;
