//! `.http()` on axum and tonic: in paused time, and over loopback with real clients.

mod bodies;
mod ceilings;
mod composition;
mod dropping;
mod echo;
mod grpc;
mod health;
mod permits;
mod refusals;
mod stalls;
mod support;
mod uploads;
mod waiting;
mod wire;
