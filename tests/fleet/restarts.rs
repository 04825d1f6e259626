//! A Redis that forgets.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use tower_bounded::{
    WhenFull,
    fleet::{FleetConfig, WithoutRedis},
};

use crate::{
    proxy::{Link, Proxy},
    rig::{
        Mode, NAME, PATIENCE, Redis, config, connect, ms, until,
        worker::{Worker, peak},
    },
};

const LIMIT: usize = 8;
const LEASE: Duration = ms(1500);

/// The new Redis hears only from a newcomer, while the old lease is still in use.
async fn peak_across_a_restart(has_a_snapshot: bool) -> usize {
    let mut redis = Redis::settled().await;
    if has_a_snapshot {
        redis.query::<()>(&["SAVE"]).await;
    }
    let proxy = Proxy::to(redis.port).await;
    let old = Worker::join(proxy.port, LIMIT, LEASE, 0).await;
    old.keep_busy(2 * LIMIT, ms(10));
    old.until_it_has_done(5 * LIMIT).await;
    proxy.set(Link::Reset);
    redis.restart().await;
    let new = Worker::join(redis.port, LIMIT, LEASE, 0).await;
    new.keep_busy(2 * LIMIT, ms(10));
    new.until_it_has_done(5 * LIMIT).await;
    peak(&[&old, &new]).await
}

#[tokio::test]
async fn old_and_new_leases_never_sum_past_the_limit() {
    let peaks = tokio::join!(peak_across_a_restart(false), peak_across_a_restart(true));
    assert_eq!(peaks, (LIMIT, LIMIT));
}

#[tokio::test]
async fn the_slots_that_were_held_stay_in_use_and_are_still_shared() {
    for is_flush in [false, true] {
        let mut redis = Redis::settled().await;
        let busy = redis.join(config(LIMIT, WhenFull::Wait)).await;
        let idle = redis.join(config(LIMIT, WhenFull::Wait)).await;
        let all = tower_bounded::Claim::new().cost(LIMIT);
        let permit = busy.limiter().acquire_with(all).await.unwrap();
        if is_flush {
            redis.query::<()>(&["FLUSHALL"]).await;
        } else {
            redis.restart().await;
        }
        until("it has noticed", async || busy.status().is_recovering).await;

        let mut waiter = idle.limiter().acquire_with(all);
        assert!(timeout(ms(100), &mut waiter).await.is_err());
        drop(permit);
        let _permit = timeout(PATIENCE, waiter).await.unwrap().unwrap();
        assert!(idle.status().is_recovering);
        assert_eq!(busy.limiter().stats().limit, 0);
    }
}

#[tokio::test]
async fn a_first_start_waits_only_if_redis_may_have_forgotten_a_lease() {
    let started = Instant::now();
    let redis = Redis::new(Mode::Standalone).await;
    let fleet = redis.join(config(LIMIT, WhenFull::Reject).lease(ms(1000))).await;
    assert!(started.elapsed() >= ms(1000));
    assert!(!fleet.status().is_recovering);

    until("Redis is older than a lease", async || redis.uptime_seconds().await >= 2.0).await;
    fleet.drain(PATIENCE).await.unwrap();
    let scripts = redis.scripts_run().await;
    let fleet = redis.join(config(LIMIT, WhenFull::Reject).lease(ms(1000))).await;
    assert!(fleet.limiter().try_acquire().is_ok());
    drop(fleet);
    assert_eq!(redis.scripts_run().await - scripts, 1.0);
}

#[tokio::test]
async fn a_local_limit_lasts_from_a_start_without_redis_until_it_has_recovered() {
    let mut redis = Redis::new(Mode::Standalone).await;
    let proxy = Proxy::to(redis.port).await;
    proxy.set(Link::Reset);
    let config = FleetConfig::new(NAME, LIMIT, WhenFull::Wait, WithoutRedis::LocalLimit(3));
    let fleet = config.lease(LEASE).join(connect(proxy.port)).await.unwrap();
    assert!(fleet.status().error.is_some());
    assert_eq!(fleet.limiter().stats().limit, 3);

    redis.restart().await;
    proxy.set(Link::Up);
    until("it has recovered", async || {
        let status = fleet.status();
        let has_recovered = status.error.is_none() && !status.is_recovering;
        assert!(has_recovered || fleet.limiter().stats().limit == 3, "{status:?}");
        has_recovered
    })
    .await;
    assert_eq!(fleet.limiter().stats().limit, 1);
}
