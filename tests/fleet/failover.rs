//! A replica takes over from the primary.

use std::collections::HashMap;

use redis::sentinel::{SentinelClient, SentinelServerType};
use tokio::time::Instant;
use tower_bounded::{Claim, fleet::Fleet};

use crate::{
    proxy::{Link, Proxy},
    rig::{Mode, Redis, client, ms, until},
    serving::{LIMIT, assert_back_within_two_leases, assert_served_until, defaults, join},
};

#[derive(PartialEq)]
enum Address {
    Stays,
    /// Only after the fleet has tried it.
    Moves,
}

/// The old primary keeps its connections, and answers `READONLY` on them.
async fn fail_over(what: &str, address: Address, join: impl AsyncFnOnce(u16) -> Fleet) {
    let old = Redis::settled().await;
    let (new, proxy) = (old.replica().await, Proxy::to(old.port).await);
    if address == Address::Moves {
        // So that the address is the only way to the new primary.
        old.query::<()>(&["ACL", "SETUSER", "default", "-role"]).await;
    }
    let fleet = join(proxy.port).await;

    old.query::<()>(&["FAILOVER"]).await;
    new.until_it_reports(&["INFO"], "role:master").await;
    let promoted = Instant::now();
    if address == Address::Moves {
        let refusals = async || old.figure(&["errorstat_READONLY:", "count="]).await;
        until("it has tried the old primary again", async || refusals().await >= 2.0).await;
        proxy.point_at(new.port);
    }
    until("it has found the new primary", async || fleet.status().is_recovering).await;
    assert_back_within_two_leases(&fleet, what, promoted).await;
    assert!(new.scripts_run().await > 0.0);
}

#[tokio::test]
async fn a_fleet_finds_the_new_primary_after_a_failover() {
    let by_client = async |port| join(client(port)).await;
    let by_manager = async |port| join(client(port).get_connection_manager().await.unwrap()).await;
    tokio::join!(
        fail_over("FAILOVER, client, fixed address", Address::Stays, by_client),
        fail_over("FAILOVER, client", Address::Moves, by_client),
        fail_over("FAILOVER, manager", Address::Moves, by_manager),
    );
}

#[tokio::test]
async fn a_connection_that_cannot_reconnect_is_not_closed_on_a_replica() {
    let (redis, other) = tokio::join!(Redis::settled(), Redis::new(Mode::Standalone));
    let fleet = join(client(redis.port).get_multiplexed_async_connection().await.unwrap()).await;
    other.query::<()>(&["CONFIG", "SET", "requirepass", "no copies"]).await;
    redis.query::<()>(&["REPLICAOF", "127.0.0.1", &other.port.to_string()]).await;
    let refusals = async || redis.figure(&["errorstat_READONLY:", "count="]).await;
    until("it has tried again", async || refusals().await >= 3.0).await;
    redis.query::<()>(&["REPLICAOF", "NO", "ONE"]).await;
    assert_back_within_two_leases(&fleet, "a primary again", Instant::now()).await;
}

async fn sentinel_for(primary: u16) -> Redis {
    let sentinel = Redis::new(Mode::Sentinel).await;
    let port = primary.to_string();
    sentinel.query::<()>(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &port, "1"]).await;
    sentinel
}

fn sentinel_client(sentinel: &Redis) -> SentinelClient {
    let sentinels = vec![("127.0.0.1", sentinel.port)];
    SentinelClient::build(sentinels, "main".to_owned(), None, SentinelServerType::Master).unwrap()
}

#[tokio::test]
async fn a_fleet_asks_sentinel_for_the_new_primary_and_keeps_its_ceiling() {
    let mut old = Redis::settled().await;
    let new = old.replica().await;
    let sentinel = sentinel_for(old.port).await;
    until("Sentinel knows the replica", async || {
        let replicas: Vec<HashMap<String, String>> =
            sentinel.query(&["SENTINEL", "REPLICAS", "main"]).await;
        replicas.iter().any(|replica| replica["master-link-status"] == "ok")
    })
    .await;
    let holder = join(sentinel_client(&sentinel)).await;
    let rival = join(sentinel_client(&sentinel)).await;
    let all = holder.limiter().acquire_with(Claim::new().cost(LIMIT)).await.unwrap();

    // Only now, so that a busy machine sets off no failover of its own.
    sentinel.query::<()>(&["SENTINEL", "SET", "main", "down-after-milliseconds", "1000"]).await;
    old.kill();
    new.until_it_reports(&["INFO"], "role:master").await;
    let promoted = Instant::now();
    until("both have found it", async || {
        assert!(rival.limiter().try_acquire().is_err(), "the holder's slots were lent twice");
        [&holder, &rival].iter().all(|it| it.status().is_recovering && it.status().processes == 2)
    })
    .await;
    println!("Sentinel: found after {:.2?}", promoted.elapsed());
    drop(all);
    assert_back_within_two_leases(&rival, "Sentinel", promoted).await;
}

#[tokio::test]
async fn sentinel_s_primary_is_found_even_if_it_is_slow() {
    let redis = Redis::settled().await;
    let proxy = Proxy::to(redis.port).await;
    let sentinel = sentinel_for(proxy.port).await;
    proxy.set(Link::Slow(ms(600)));
    let fleet = defaults().join(sentinel_client(&sentinel)).await.unwrap();
    until("it has joined", async || fleet.status().processes == 1).await;
    let renewed = until("it has renewed", async || redis.scripts_run().await >= 3.0);
    assert_served_until(&fleet, "slow Sentinel", async { _ = renewed.await }).await;
}
