//! `.stream()` on a fan-out and on a group, against their promises.

mod both;
mod fan_out;
mod group;
mod import;
#[path = "../support/mod.rs"]
mod shared;
mod spawned;
mod stopping;
mod support;
