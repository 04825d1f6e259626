//! The adaptive limit and the adaptive queue, in paused time.

mod claims;
#[cfg(feature = "axum")]
mod http;
mod limit;
mod model;
mod outcomes;
mod queue;
mod sampling;
mod settings;
mod support;
mod targets;
mod turning;
mod waves;
