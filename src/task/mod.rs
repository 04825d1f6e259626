//! What goes with the owners of work outside a request: a [`Group`](crate::Group) for a batch, and a
//! [`Pool`](crate::Pool) for a stream of jobs.
//!
//! They need no Tower, run on either of tokio's runtimes, and report the same
//! [`Rejection`](crate::Rejection), [`Stats`](crate::Stats) and metrics as the layers.

mod burst;
pub(crate) mod channel;
mod convert;
mod crew;
mod echo;
pub(crate) mod group;
#[cfg(not(test))]
mod lock;
pub(crate) mod pool;
mod refused;

pub use tokio_util::sync::CancellationToken;

pub use self::{
    group::{Failures, GroupMode, Interruptible, Spawner},
    pool::{Job, JobError, Place, Shutdown},
    refused::Refused,
};
#[doc(no_inline)]
pub use crate::layer::fan_out::{Collect, Collected, FailFast};
#[cfg(test)]
use crate::sync as lock;
