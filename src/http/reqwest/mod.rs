//! The client layers around reqwest: as Tower layers, and as middleware of `reqwest-middleware`.

mod middleware;
mod service;

#[cfg(feature = "retry")]
pub(super) use self::service::failed_elsewhere;
