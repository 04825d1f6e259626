//! One ceiling or one rate for many processes, kept in Redis.
//!
//! [`FleetConfig`] makes a ceiling, and `RateFleetConfig` a rate. Each process leases slots and admits work on them locally, so a request on a leased slot makes
//! no round trip.
//!
//! ```no_run
//! use std::time::Duration;
//! use tower_bounded::{CeilingLayer, Queue, fleet::{FleetConfig, WithoutRedis}};
//!
//! # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
//! let redis = redis::Client::open("redis://127.0.0.1")?;
//! let queue = Queue::fifo(256).max_wait(Duration::from_millis(500));
//! let db = FleetConfig::new("db", 64, queue, WithoutRedis::LocalLimit(3)).join(redis).await?;
//!
//! let layer = CeilingLayer::new(db.limiter());
//! // Keep `db` for as long as the process serves, and then:
//! db.drain(Duration::from_secs(10)).await?;
//! # Ok(()) }
//! ```
//!
//! Work under unexpired leases never sums past the limit. A lease that ends stops admissions but no
//! running work, whose slots Redis may lend to others until this process reaches it again.
//!
//! The fleet opens its own connection and replaces it when it fails, so it outlives restarts and
//! failovers of Redis. [`Connect`] lists the clients that it takes, and [`WithoutRedis`] says what a
//! process does during a longer outage.

mod connect;
mod connection;
mod error;
mod lease;
#[cfg(test)]
mod lease_tests;
mod link;
mod member;
#[cfg(feature = "rate")]
mod rate;
mod renewer;
mod settings;
mod status;
mod store;
mod task;
mod without_redis;

#[cfg(feature = "rate")]
pub use self::rate::{RateFleet, RateFleetConfig};
pub use self::{
    connect::Connect, error::FleetError, member::Fleet, settings::FleetConfig, status::Status,
    without_redis::WithoutRedis,
};
