//! One rate for many processes.

use std::time::Duration;

use axum::{Router, body::Body, extract::Request};
use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_bounded::{
    Claim, Queue, Rate, RateLimitLayer, Reason, WhenFull,
    fleet::{RateFleet, RateFleetConfig, WithoutRedis},
    http::{QuotaHeaders, RequestCharge},
};

use crate::{
    proxy::{Link, Proxy},
    rig::{Mode, PATIENCE, Redis, client, ms, until},
};

fn config(rate: Rate, when_full: impl Into<WhenFull>) -> RateFleetConfig {
    RateFleetConfig::new("api", rate, when_full, WithoutRedis::Refuse).timeout(PATIENCE)
}

async fn join<const N: usize>(redis: &Redis, config: RateFleetConfig) -> [RateFleet; N] {
    let members = join_all([(); N].map(|()| config.clone().join(client(redis.port)))).await;
    members.into_iter().map(Result::unwrap).collect::<Vec<_>>().try_into().unwrap()
}

async fn fleet<const N: usize>(rate: Rate) -> (Redis, [RateFleet; N]) {
    let redis = Redis::new(Mode::Standalone).await;
    let members = join(&redis, config(rate, WhenFull::Reject)).await;
    (redis, members)
}

fn key(name: &str) -> Claim {
    Claim::new().key(name)
}

async fn call(member: &RateFleet, claim: Claim) -> Result<(), Reason> {
    member.limiter().acquire_with(claim).await.map(drop).map_err(|refused| refused.reason())
}

/// How many of these calls, made one after another, are admitted.
async fn admitted(member: &RateFleet, claim: Claim, calls: usize) -> usize {
    let mut admitted = 0;
    for _ in 0..calls {
        admitted += usize::from(call(member, claim).await.is_ok());
    }
    admitted
}

async fn until_left(member: &RateFleet, claim: Claim, left: usize) {
    let has_that = async || member.quota(claim).await.unwrap().remaining() == left;
    until(&format!("{left} are left"), has_that).await;
}

#[tokio::test]
async fn processes_share_each_keys_windows_and_the_total() {
    let rate = Rate::per_hour(3).and(Rate::per_day(50)).total(Rate::per_day(8));
    let (_redis, [a, b]) = fleet(rate).await;
    assert_eq!([admitted(&a, key("x"), 2).await, admitted(&b, key("x"), 9).await], [2, 1]);
    let refused = a.limiter().acquire_with(key("x")).await.unwrap_err();
    assert!((1180..=1200).contains(&refused.retry_after().unwrap().as_secs()), "{refused:?}");
    assert_eq!(call(&a, key("y").cost(4)).await, Err(Reason::Cost));

    assert_eq!(call(&b, key("y").rate(Rate::per_hour(9)).cost(4)).await, Ok(()));
    assert_eq!(admitted(&a, Claim::new(), 3).await, 1, "the total is used up");
    let quota = b.quota(key("x")).await.unwrap();
    let left: Vec<_> =
        [quota.windows(), quota.totals()].concat().iter().map(|it| it.remaining).collect();
    assert_eq!(left, [0, 47, 0]);
}

#[tokio::test]
async fn a_burst_of_callers_gets_exactly_the_allowance_though_nobody_may_queue() {
    let (_redis, members) = fleet::<4>(Rate::per_day(300)).await;
    let calls = |count| members.iter().cycle().take(count).map(|member| call(member, key("x")));
    assert!(join_all(calls(280)).await.iter().all(Result::is_ok));
    until_left(&members[0], key("x"), 20).await;
    let answers = join_all(calls(200)).await;
    let refused = answers.iter().filter(|answer| **answer == Err(Reason::RateLimited)).count();
    assert_eq!(refused, 180);
}

#[tokio::test]
async fn a_flood_of_quiet_keys_is_served_in_few_scripts_and_capped_memory() {
    let (redis, [a]) = fleet(Rate::per_day(1).max_keys(600)).await;
    assert_eq!(call(&a, key("victim")).await, Ok(()));
    for wave in 0..4 {
        let calls = (0..500).map(|n| call(&a, Claim::new().key((wave, n))));
        assert!(join_all(calls).await.iter().all(Result::is_ok), "wave {wave}");
        assert!(a.limiter().keys() <= 600);
    }
    assert!(redis.scripts_run().await < 100.0);
    assert_eq!(call(&a, key("victim")).await, Err(Reason::RateLimited));
}

#[tokio::test]
async fn a_busy_key_leases_blocks_and_a_used_up_one_is_refused_locally() {
    let (redis, [a, b]) = fleet(Rate::per_day(20_000)).await;
    assert_eq!(admitted(&a, key("x"), 10_000).await, 10_000);
    assert!(redis.scripts_run().await < 500.0);
    // What was leased and not spent goes back by itself.
    until_left(&b, key("x"), 10_000).await;

    assert_eq!(call(&b, key("x").cost(9_999)).await, Ok(()));
    let scripts = redis.scripts_run().await;
    assert!(admitted(&b, key("x").cost(100), 10_000).await == 0);
    assert!(redis.scripts_run().await - scripts < 50.0);
}

#[tokio::test]
async fn what_one_process_settles_reaches_the_others() {
    let (_redis, [a, b]) = fleet(Rate::per_day(100).total(Rate::per_day(1000))).await;
    a.limiter().acquire_with(key("x").cost(90)).await.unwrap().settle(10);
    assert_eq!(a.limiter().quota(key("x")).remaining(), 90);
    assert_eq!(call(&a, key("x").cost(20)).await, Ok(()));
    until_left(&b, key("x"), 70).await;

    b.limiter().acquire_with(key("x")).await.unwrap().settle(170);
    assert_eq!(call(&b, key("x")).await, Err(Reason::RateLimited));
    b.drain(PATIENCE).await.unwrap();
    let quota = a.quota(key("x")).await.unwrap();
    assert_eq!((quota.remaining(), quota.totals()[0].remaining), (0, 800));
    assert!(quota.windows()[0].more_after > Duration::from_secs(86_400), "{quota:?}");
}

#[tokio::test]
async fn waiters_are_paced_across_processes_and_a_hopeless_one_is_refused_at_once() {
    let redis = Redis::new(Mode::Standalone).await;
    let queue = Queue::fifo(20).max_wait(PATIENCE);
    let members: [_; 2] = join(&redis, config(Rate::per_second(50).burst(1), queue)).await;
    let start = Instant::now();
    let answers = join_all(members.iter().cycle().take(21).map(|it| call(it, key("x")))).await;
    assert_eq!(answers, [Ok(()); 21]);
    assert!(start.elapsed() >= ms(400));

    let daily = key("y").rate(Rate::per_day(1));
    assert_eq!(call(&members[0], daily).await, Ok(()));
    assert_eq!(call(&members[1], daily).await, Err(Reason::RateLimited));
}

/// Each start is timed just before its call, and just after, so a slow machine cannot fail it.
#[tokio::test]
async fn at_three_times_its_rate_no_span_is_over_it_though_a_process_vanishes() {
    let (rate, burst) = (2000.0, 1000.0);
    let (_redis, members) = fleet::<4>(Rate::per_second(2000).burst(1000)).await;
    let start = Instant::now();
    let callers = members.into_iter().zip([900, 2500, 2500, 2500]).map(async |(member, lasts)| {
        let (mut starts, mut tick) = (Vec::new(), tokio::time::interval(ms(2)));
        while start.elapsed() < ms(lasts) {
            tick.tick().await;
            for _ in 0..3 {
                let before = start.elapsed().as_secs_f64();
                if call(&member, key("x")).await.is_ok() {
                    starts.push((before, start.elapsed().as_secs_f64()));
                }
            }
        }
        starts
    });
    let mut starts = join_all(callers).await.concat();
    starts.sort_by(|a, b| a.0.total_cmp(&b.0));
    for first in (0..starts.len()).step_by(7) {
        let mut end = 0.0_f64;
        for (more, &(_, after)) in starts[first..].iter().enumerate() {
            end = end.max(after);
            assert!(more as f64 <= burst + rate * (end - starts[first].0), "{more} from {first}");
        }
    }
    assert!(starts.len() > 2000, "only {} started", starts.len());
}

#[tokio::test]
async fn a_rate_set_in_one_place_holds_for_everyone_and_keeps_what_is_used() {
    let (redis, [a, b]) = fleet(Rate::per_day(3)).await;
    assert_eq!(admitted(&b, key("x"), 5).await, 3);
    a.set_rate(Rate::per_day(5)).await.unwrap();
    assert_eq!(a.limiter().rate(), Rate::per_day(5));
    assert_eq!(call(&b, key("y").cost(3)).await, Ok(()));
    let [late] = join(&redis, config(Rate::per_day(1), WhenFull::Reject)).await;
    assert_eq!([b.limiter().rate(), late.limiter().rate()], [Rate::per_day(5); 2]);
    assert_eq!(admitted(&late, key("x"), 3).await, 2);

    assert!(a.set_rate(Rate::per_day(0)).await.unwrap_err().to_string().contains("a rate of 0"));
    redis.query::<()>(&["SET", "bounded:{rate:api}:v1:rate", "lots"]).await;
    until("it is reported", async || {
        b.error().is_some_and(|it| it.to_string().contains("\"lots\""))
    })
    .await;
    assert_eq!(call(&b, key("z").cost(5)).await, Ok(()));
    a.reset_rate().await.unwrap();
    until("its own holds", async || b.limiter().rate() == Rate::per_day(3)).await;
    assert!(b.error().is_none());
}

#[tokio::test]
async fn without_redis_a_process_does_as_it_was_told_and_settles_afterwards() {
    let redis = Redis::new(Mode::Standalone).await;
    let proxy = Proxy::to(redis.port).await;
    for (name, fault) in [("reset", Link::Reset), ("silent", Link::Silent)] {
        let join = async |without_redis| {
            let config =
                RateFleetConfig::new(name, Rate::per_day(100), WhenFull::Reject, without_redis);
            let member = config.timeout(ms(300)).join(client(proxy.port)).await.unwrap();
            until("it is in touch", async || member.error().is_none()).await;
            member
        };
        let (strict, lenient) =
            (join(WithoutRedis::Refuse).await, join(WithoutRedis::LocalShare(4)).await);
        let charge = strict.limiter().acquire_with(key("x")).await.unwrap();
        proxy.set(fault);
        assert_eq!(call(&strict, key("y")).await, Err(Reason::NoLease));
        assert_eq!(admitted(&lenient, key("y"), 50).await, 25);
        assert_eq!(call(&lenient, key("z").cost(60)).await, Ok(()), "it fits the real burst");
        charge.settle(40);

        proxy.set(Link::Up);
        until("it is back", async || call(&strict, key("other")).await.is_ok()).await;
        let left = async || strict.quota(key("x")).await.ok().map(|quota| quota.remaining());
        until("the debt is charged", async || left().await == Some(60)).await;
    }
}

#[tokio::test]
async fn questions_to_a_silent_redis_do_not_keep_calls_waiting() {
    let redis = Redis::new(Mode::Standalone).await;
    let proxy = Proxy::to(redis.port).await;
    let config = config(Rate::per_day(100), WhenFull::Reject).timeout(ms(300));
    let member = config.join(client(proxy.port)).await.unwrap();
    until("it is in touch", async || member.error().is_none()).await;
    proxy.set(Link::Silent);
    let questions = join_all((0..1000).map(|_| member.quota(key("x"))));
    let both = futures::future::join(questions, call(&member, key("y")));
    let (quotas, answer) = tokio::time::timeout(PATIENCE, both).await.unwrap();
    assert!(quotas.iter().all(Result::is_err) && answer == Err(Reason::NoLease));
}

#[tokio::test]
async fn it_starts_without_redis_and_a_closed_connection_costs_no_call() {
    let mut redis = Redis::new(Mode::Standalone).await;
    redis.kill();
    let [a] = join(&redis, config(Rate::per_day(100), WhenFull::Reject)).await;
    assert_eq!(call(&a, key("x")).await, Err(Reason::NoLease));
    redis.restart().await;
    until("it is in touch", async || a.error().is_none()).await;
    redis.query::<()>(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    assert_eq!(call(&a, key("x")).await, Ok(()));
}

#[tokio::test]
async fn the_keys_are_as_documented_and_all_expire() {
    let (redis, [a]) = fleet(Rate::per_minute(10).total(Rate::per_hour(60))).await;
    a.set_rate(a.limiter().rate()).await.unwrap();
    call(&a, key("acme").cost(5)).await.unwrap();
    let mut keys: Vec<String> = redis.query(&["KEYS", "*"]).await;
    keys.sort();
    // The hash of "acme" must never change, or an upgraded process would not see what it has used.
    let expected = [
        ("format", 86_400),
        ("v1:key:0f6d77c98e086db9", 30),
        ("v1:rate", 86_400),
        ("v1:total", 300),
    ];
    assert_eq!(keys, expected.map(|(suffix, _)| format!("bounded:{{rate:api}}:{suffix}")));
    for (key, (_, seconds)) in keys.iter().zip(expected) {
        let left: i64 = redis.query(&["TTL", key]).await;
        assert!((seconds - 20..=seconds).contains(&left), "{key} has {left} s");
    }
    redis.query::<()>(&["SET", &keys[0], "2"]).await;
    let error =
        config(Rate::per_day(1), WhenFull::Reject).join(client(redis.port)).await.unwrap_err();
    assert!(error.to_string().contains("format \"2\""), "{error}");
}

#[tokio::test]
async fn the_extremes_work_on_a_cluster() {
    let redis = Redis::new(Mode::Cluster).await;
    redis.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await;
    redis.until_it_reports(&["CLUSTER", "INFO"], "cluster_state:ok").await;
    let rates =
        [(1, Duration::MAX), (usize::MAX, Duration::MAX), (usize::MAX, Duration::from_nanos(1))];
    for (count, period) in rates {
        let (name, rate) = (format!("}}{count}{{{period:?}"), Rate::new(count, period));
        let cluster = redis::cluster::ClusterClient::new([("127.0.0.1", redis.port)]).unwrap();
        let config =
            RateFleetConfig::new(name, rate.total(rate), WhenFull::Reject, WithoutRedis::Refuse);
        let member = config.timeout(PATIENCE).join(cluster).await.unwrap();
        member.set_rate(rate.total(rate)).await.unwrap();
        member.limiter().acquire_with(key("x").cost(count)).await.unwrap().settle(usize::MAX);
        member.quota(key("x")).await.unwrap();
        assert!(member.error().is_none(), "{:?}", member.error());
    }
}

#[tokio::test]
async fn over_http_the_headers_count_down_across_processes() {
    let (_redis, members) = fleet::<2>(Rate::per_day(10)).await;
    let mut left = Vec::new();
    for (member, expected) in members.iter().cycle().zip([6, 2, 0, 0]) {
        let layer = RateLimitLayer::from(member.limiter()).http().quota_headers(QuotaHeaders::Both);
        let app = Router::new().fallback(async |charge: RequestCharge| charge.settle(4));
        let response = app
            .layer(layer.settle_in_handler())
            .oneshot(Request::new(Body::empty()))
            .await
            .unwrap();
        left.push((
            response.status().as_u16(),
            response.headers()["x-ratelimit-remaining"] == expected.to_string(),
        ));
        until_left(member, Claim::new(), expected).await;
    }
    assert_eq!(left, [(200, true), (200, true), (200, true), (429, true)]);
}

#[tokio::test]
async fn a_dry_run_admits_everything_and_dropping_the_fleet_closes_it() {
    let (_redis, [a]) = fleet(Rate::per_day(2)).await;
    a.limiter().set_dry_run(true);
    assert_eq!(admitted(&a, key("x"), 3).await, 3);
    sleep(ms(260)).await;
    assert_eq!(admitted(&a, key("x"), 1).await, 1, "it has to ask again");
    let limiter = a.limiter().clone();
    assert_eq!(limiter.stats().would_drop, 2);
    drop(a);
    assert_eq!(limiter.acquire().await.unwrap_err().reason(), Reason::Closed);
}

#[test]
fn a_setting_that_cannot_work_names_the_remedy() {
    let new =
        |without| RateFleetConfig::try_new("api", Rate::per_day(1), WhenFull::Reject, without);
    for (result, words) in [
        (new(WithoutRedis::LocalLimit(3)), "use `WithoutRedis::LocalShare(processes)`"),
        (new(WithoutRedis::LocalShare(0)), "give the number of processes"),
        (new(WithoutRedis::Refuse).unwrap().try_timeout(ms(1)), "use 10ms to 60s"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
