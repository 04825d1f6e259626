//! `.http()` on axum and tonic: in paused time, and over loopback with real clients.

mod adaptive_uploads;
mod bodies;
mod body_types;
mod ceilings;
mod composition;
mod dropping;
mod grpc;
mod health;
mod mixed;
mod permits;
mod refusals;
mod refused_uploads;
mod slow_clients;
mod stalls;
mod uploads;
mod waiting;

#[path = "../support/mod.rs"]
mod support;
