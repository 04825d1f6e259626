//! `Group` and `Pool`, against their promises.

mod bounds;
mod crawl;
mod group;
mod pool;
mod runtimes;
mod shutdown;
mod stopping;
mod support;
mod throughput;
mod types;
mod workers;
