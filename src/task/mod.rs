//! Owners for work outside a request: a [`Group`] for a batch, a [`Pool`] for a stream of jobs and
//! a [`channel`](crate::channel()) for a stream of values.
//!
//! They need no Tower, run on either of tokio's runtimes, and report the same
//! [`Rejection`](crate::Rejection), [`Stats`](crate::Stats) and metrics as the layers.

mod burst;
pub mod channel;
mod convert;
mod crew;
mod echo;
mod group;
#[cfg(not(test))]
mod lock;
mod pool;
mod refused;

pub use tokio_util::sync::CancellationToken;

pub use self::{
    group::{Failures, Group, GroupMode, Interruptible, Spawner},
    pool::{Job, JobError, Place, Pool, Shutdown},
    refused::Refused,
};
#[doc(no_inline)]
pub use crate::layer::fan_out::{Collect, Collected, FailFast};
#[cfg(test)]
use crate::sync as lock;
