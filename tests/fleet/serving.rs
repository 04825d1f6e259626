//! Fleets with the default lease, and how to tell that one is serving.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_bounded::{
    Claim, WhenFull,
    fleet::{Connect, Fleet, FleetConfig, WithoutRedis},
};

use crate::rig::{NAME, ms, until};

pub(crate) const LIMIT: usize = 8;
pub(crate) const DEFAULT_LEASE: Duration = ms(5000);

pub(crate) fn defaults() -> FleetConfig {
    FleetConfig::new(NAME, LIMIT, WhenFull::Wait, WithoutRedis::Refuse)
}

pub(crate) async fn join<C>(redis: impl Connect<C>) -> Fleet {
    let fleet = defaults().join(redis).await.unwrap();
    until_it_serves(&fleet).await;
    fleet
}

/// Until Redis answers, has no doubts left and lends the whole limit.
pub(crate) async fn until_it_serves(fleet: &Fleet) {
    until("it serves", async || {
        let status = fleet.status();
        let all = fleet.limiter().acquire_with(Claim::new().cost(LIMIT));
        status.error.is_none() && !status.is_recovering && all.await.is_ok()
    })
    .await;
}

pub(crate) async fn until_it_fails(fleet: &Fleet) {
    until("an exchange has failed", async || fleet.status().error.is_some()).await;
}

pub(crate) async fn assert_back_within_two_leases(fleet: &Fleet, what: &str, since: Instant) {
    until_it_serves(fleet).await;
    println!("{what}: back after {:.2?}", since.elapsed());
    assert!(since.elapsed() < 2 * DEFAULT_LEASE, "{what}: back after {:?}", since.elapsed());
}

/// Makes one call after another until `end`. A refusal fails the test.
pub(crate) async fn assert_served_until(fleet: &Fleet, what: &str, end: impl Future<Output = ()>) {
    let calls = async {
        loop {
            let served = fleet.limiter().run(sleep(ms(10))).await;
            assert!(served.is_ok(), "{what}: {served:?}, {:?}", fleet.status());
        }
    };
    tokio::select! {
        () = calls => {}
        () = end => {}
    }
}
