//! A Redis that is silent, slow, locked or not there yet, under the default lease.

use tokio::time::{Instant, sleep, timeout};
use tower_bounded::{
    Reason, WhenFull,
    fleet::{Fleet, FleetConfig, WithoutRedis},
};

use crate::{
    proxy::{Link, Proxy},
    rig::{Redis, client, ms, until},
    serving::{
        DEFAULT_LEASE, LIMIT, assert_back_within_two_leases, assert_served_until, defaults, join,
        until_it_serves,
    },
};

async fn silent_connection() {
    let redis = Redis::settled().await;
    let proxy = Proxy::to(redis.port).await;
    let fleet = join(client(proxy.port)).await;
    proxy.silence_open_connections();
    let began = Instant::now();
    let replaced = async {
        let scripts = redis.scripts_run().await;
        // The first may have been on its way already.
        until("it has renewed", async || redis.scripts_run().await > scripts + 1.0).await;
    };
    assert_served_until(&fleet, "a silent connection", replaced).await;
    assert_back_within_two_leases(&fleet, "a silent connection", began).await;
}

async fn silent_network() {
    let redis = Redis::settled().await;
    let proxy = Proxy::to(redis.port).await;
    let fleet = join(client(proxy.port)).await;
    proxy.set(Link::Silent);
    let refusal = || fleet.limiter().try_acquire().err().map(|refusal| refusal.reason());
    until("it is cut off", async || refusal() == Some(Reason::NoLease)).await;
    // The attempts to connect that it made meanwhile are lost as well.
    proxy.silence_open_connections();
    proxy.set(Link::Up);
    assert_back_within_two_leases(&fleet, "a silent network", Instant::now()).await;
}

#[tokio::test]
async fn silent_connections_are_replaced() {
    tokio::join!(silent_connection(), silent_network());
}

async fn slow_replies(what: &str, join: impl AsyncFnOnce(&Proxy) -> Fleet) {
    let redis = Redis::settled().await;
    let proxy = Proxy::to(redis.port).await;
    // So that the first exchange takes two replies.
    redis.query::<()>(&["SCRIPT", "FLUSH"]).await;
    let fleet = join(&proxy).await;
    proxy.set(Link::Slow(ms(600)));
    until("it has joined", async || fleet.status().processes > 0).await;
    // Long enough for a lease from before to have ended.
    assert_served_until(&fleet, what, sleep(DEFAULT_LEASE + ms(500))).await;
    until_it_serves(&fleet).await;
}

#[tokio::test]
async fn replies_that_take_600_ms_cost_no_request() {
    tokio::join!(
        slow_replies("client", async |proxy| join(client(proxy.port)).await),
        slow_replies("client, slow from the start", async |proxy| {
            proxy.set(Link::Slow(ms(600)));
            defaults().join(client(proxy.port)).await.unwrap()
        }),
        slow_replies("manager", async |proxy| {
            join(client(proxy.port).get_connection_manager().await.unwrap()).await
        }),
    );
}

#[tokio::test]
async fn a_password_that_is_refused_for_a_while_is_tried_again() {
    let redis = Redis::settled().await;
    redis.query::<()>(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all"]).await;
    let fleet = join(format!("redis://app:secret@127.0.0.1:{}", redis.port)).await;
    redis.query::<()>(&["ACL", "SETUSER", "app", "resetpass", ">another"]).await;
    redis.query::<()>(&["CLIENT", "KILL", "USER", "app"]).await;
    let error = || fleet.status().error.map(|error| error.to_string()).unwrap_or_default();
    until("it says why", async || error().contains("Redis refused the login")).await;
    assert!(!error().contains("secret"));

    redis.query::<()>(&["ACL", "SETUSER", "app", ">secret"]).await;
    assert_back_within_two_leases(&fleet, "a refused password", Instant::now()).await;
}

#[tokio::test]
async fn a_start_while_redis_is_down_goes_as_without_redis_says() {
    let mut redis = Redis::settled().await;
    redis.kill();
    let start = async |name, without_redis| {
        let config = FleetConfig::new(name, LIMIT, WhenFull::Wait, without_redis);
        timeout(DEFAULT_LEASE / 2, config.join(client(redis.port))).await.unwrap().unwrap()
    };
    let refusing = start("refusing", WithoutRedis::Refuse).await;
    let local = start("local", WithoutRedis::LocalLimit(3)).await;
    assert_eq!(refusing.limiter().acquire().await.unwrap_err().reason(), Reason::NoLease);
    assert_eq!(local.limiter().stats().limit, 3);
    assert!(local.status().error.is_some());

    redis.restart().await;
    let began = Instant::now();
    assert_served_until(&local, "a local limit", until_it_serves(&local)).await;
    assert_back_within_two_leases(&refusing, "a start without Redis", began).await;
}

/// A process that runs on a local limit refuses nothing, so no other series shows the outage.
#[cfg(feature = "metrics-025")]
#[tokio::test]
async fn an_outage_shows_in_the_series_that_the_alert_reads() {
    const SERIES: &str = "bounded_redis_errors_total";
    assert!(include_str!("../../docs/alerts.yml").contains(SERIES));
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let is_shown = || recorder.handle().render().contains(&format!("{SERIES}{{name=\"db\"}}"));

    let redis = Redis::settled().await;
    let proxy = Proxy::to(redis.port).await;
    let _fleet = join(client(proxy.port)).await;
    assert!(!is_shown());
    proxy.set(Link::Silent);
    until("it has counted an error", async || is_shown()).await;
}

#[tokio::test]
async fn a_process_that_is_cut_off_keeps_to_a_limit_that_was_lowered() {
    let redis = Redis::settled().await;
    for (name, without_redis, for_everyone, slots) in [
        ("share", WithoutRedis::LocalShare(4), true, 2),
        ("own share", WithoutRedis::LocalShare(4), false, 2),
        ("limit", WithoutRedis::LocalLimit(16), true, 8),
    ] {
        let proxy = Proxy::to(redis.port).await;
        let config = FleetConfig::new(name, 64, WhenFull::Reject, without_redis).lease(ms(400));
        let fleet = config.join(client(proxy.port)).await.unwrap();
        match for_everyone {
            true => _ = until("it is set", async || fleet.set_limit(8).await.is_ok()).await,
            false => fleet.limiter().set_limit(8).unwrap(),
        }
        until("it has heard", async || fleet.status().limit == 8).await;
        proxy.set(Link::Reset);
        // An idle process has leased one slot at most.
        let usable = || fleet.limiter().stats().limit;
        until("it is cut off", async || usable() > 1).await;
        assert_eq!(usable(), slots, "{name}");
    }
}
