//! `Group` and `Pool`, against their promises.

mod adaptive;
mod berths;
mod bounds;
mod crawl;
mod echoes;
mod group;
mod line;
mod pool;
mod runtimes;
mod shutdown;
mod stopping;
mod strain;
mod stress;
mod support;
mod throughput;
mod types;
mod workers;
