//! The layers, with their services and futures.

pub(crate) mod admission;
mod ceiling;
mod classify;
mod describe;
pub(crate) mod drive;
pub mod fan_out;
mod future;
pub(crate) mod queue;
pub(crate) mod reservation;
pub(crate) mod shared;

pub use self::{
    ceiling::{Ceiling, CeilingLayer},
    classify::Classified,
    describe::{Alike, Describe},
    fan_out::FanOutLayer,
    future::ResponseFuture,
    queue::{QueueLayer, Queued},
};
