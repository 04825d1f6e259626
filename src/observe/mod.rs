//! What can be seen from outside: stats in code, and series through the `metrics` facade.

#[cfg(any(feature = "metrics-024", feature = "metrics-025"))]
mod facade;
#[cfg_attr(not(any(feature = "metrics-024", feature = "metrics-025")), path = "no_meter.rs")]
mod meter;
mod report;
#[cfg(any(feature = "metrics-024", feature = "metrics-025"))]
mod series;
mod stats;

pub use stats::Stats;
pub(crate) use {
    meter::Meter,
    report::{Level, Report},
};
