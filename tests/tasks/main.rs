//! `Group` and `Pool`, against their promises.

mod adaptive;
mod berths;
mod bounds;
mod crawl;
mod echoes;
#[cfg(feature = "metrics")]
#[path = "../metrics/exporters.rs"]
#[allow(dead_code, reason = "shared with another test binary")]
mod exporters;
mod group;
mod line;
mod pool;
mod runtimes;
#[cfg(feature = "metrics")]
mod series;
mod shutdown;
mod stopping;
mod strain;
mod stress;
mod support;
mod throughput;
mod types;
mod workers;
