//! Servers, processes and loads, for the fleet's tests and its benchmark.

pub(crate) mod loads;
mod server;
pub(crate) mod worker;

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_bounded::{
    WhenFull,
    fleet::{FleetConfig, WithoutRedis},
};

pub(crate) use self::server::{Mode, Redis, client, connect};

pub(crate) const NAME: &str = "db";
/// Only a failure takes this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// With a lease that outlasts the test, so that nothing in it can be the work of an expiry.
pub(crate) fn config(limit: usize, when_full: impl Into<WhenFull>) -> FleetConfig {
    FleetConfig::new(NAME, limit, when_full, WithoutRedis::Refuse).lease(10 * PATIENCE)
}

/// Returns how long it took.
pub(crate) async fn until(what: &str, mut has_happened: impl AsyncFnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !has_happened().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(ms(2)).await;
    }
    start.elapsed()
}
