//! What one process's callers see.

use axum::{Router, body::Body, http::Request, routing::get};
use futures::future::join_all;
use tokio::time::{Instant, timeout};
use tower::ServiceExt;
use tower_bounded::{
    CeilingLayer, Claim, Permit, Queue, Reason, Rejection, WhenFull, fleet::Fleet,
};

use crate::{
    proxy::{Link, Proxy},
    rig::{PATIENCE, Redis, config, connect, ms, until},
};

async fn burst(fleet: &Fleet, count: usize) -> Vec<Result<Permit, Rejection>> {
    timeout(PATIENCE, join_all((0..count).map(|_| fleet.limiter().acquire()))).await.unwrap()
}

fn reasons(answers: &[Result<Permit, Rejection>]) -> Vec<Reason> {
    answers.iter().filter_map(|answer| Some(answer.as_ref().err()?.reason())).collect()
}

#[tokio::test]
async fn requests_on_a_leased_slot_make_no_round_trip() {
    let redis = Redis::settled().await;
    let fleet = redis.join(config(8, WhenFull::Reject)).await;
    // Nothing is awaited, so the renewing task cannot run.
    assert!((0..10_000).all(|_| fleet.limiter().try_acquire().is_ok()));
    assert_eq!(fleet.limiter().stats().admitted, 10_000);
}

#[tokio::test]
async fn a_cold_process_refuses_only_what_the_fleet_has_no_room_for() {
    let redis = Redis::settled().await;
    let fleet = redis.join(config(16, WhenFull::Reject)).await;
    let answers = burst(&fleet, 20).await;
    assert_eq!(reasons(&answers), [Reason::Full; 4]);
    let refused_at_once = futures::poll!(fleet.limiter().acquire());
    assert!(matches!(refused_at_once, std::task::Poll::Ready(Err(_))));
    let stats = fleet.limiter().stats();
    assert_eq!((stats.admitted, stats.dropped, stats.queued), (16, 5, 0));
}

#[tokio::test]
async fn a_burst_waits_beyond_the_queue_s_capacity_only_for_slots_that_come() {
    let redis = Redis::settled().await;
    let holder = redis.join(config(8, WhenFull::Wait)).await;
    let held = burst(&holder, 8).await;
    let fleet = redis.join(config(8, Queue::fifo(2))).await;
    let mut waiters: Vec<_> = (0..10).map(|_| fleet.limiter().acquire()).collect();
    for waiter in &mut waiters {
        assert!(futures::poll!(waiter).is_pending());
    }
    let refused = timeout(PATIENCE, join_all(waiters.split_off(2))).await.unwrap();
    assert_eq!(reasons(&refused), [Reason::Full; 8]);
    drop(held);
    assert_eq!(reasons(&join_all(waiters).await), []);
}

#[tokio::test]
async fn a_process_that_never_waits_is_not_starved_by_one_that_queues() {
    one_refusal_brings_a_slot(WhenFull::Reject, async |timid| timid.try_acquire().is_err()).await;
}

#[tokio::test]
async fn a_process_whose_waits_run_out_keeps_its_place_in_the_line() {
    let queue = tower_bounded::Queue::fifo(4).max_wait(ms(0));
    one_refusal_brings_a_slot(queue.into(), async |timid| timid.acquire().await.is_err()).await;
}

async fn one_refusal_brings_a_slot(
    when_full: WhenFull,
    is_refused: impl AsyncFn(&tower_bounded::Limiter) -> bool,
) {
    let redis = Redis::settled().await;
    let greedy = redis.join(config(4, WhenFull::Wait)).await;
    let mut callers = tokio::task::JoinSet::new();
    for _ in 0..16 {
        let limiter = greedy.limiter().clone();
        callers.spawn(async move { while limiter.run(tokio::time::sleep(ms(3))).await.is_ok() {} });
    }
    until("it has them all", async || greedy.limiter().stats().in_flight == 4).await;
    let timid = redis.join(config(4, when_full)).await;
    assert!(is_refused(timid.limiter()).await);
    until("one try has brought a slot", async || timid.limiter().stats().limit == 1).await;
    until("the unused slot has gone back", async || {
        greedy.limiter().stats().limit == 4 && timid.limiter().stats().limit == 0
    })
    .await;
}

#[tokio::test]
async fn without_redis_waiters_and_newcomers_are_refused_until_it_is_back() {
    let redis = Redis::settled().await;
    let proxy = Proxy::to(redis.port).await;
    let config = config(1, WhenFull::Wait).lease(ms(1000));
    let fleet = config.join(connect(proxy.port)).await.unwrap();
    let app = Router::new().route("/", get(async || "ok"));
    let app = app.layer(CeilingLayer::new(fleet.limiter()).http());
    let status = async || app.clone().oneshot(Request::new(Body::empty())).await.unwrap().status();
    assert_eq!(status().await, 200);

    let running = fleet.limiter().acquire().await.unwrap();
    proxy.set(Link::Silent);
    assert_eq!(reasons(&burst(&fleet, 3).await), [Reason::NoLease; 3]);
    drop(running);
    assert_eq!(status().await, 503);
    assert_eq!(fleet.limiter().stats().dropped_for(Reason::NoLease), 4);
    let error = fleet.status().error.unwrap().to_string();
    assert_eq!(error, "fleet \"db\": Redis did not answer within 250ms");

    proxy.set(Link::Up);
    until("it serves again", async || status().await == 200).await;
}

#[tokio::test]
async fn reject_does_not_wait_long_on_a_silent_redis() {
    let redis = Redis::settled().await;
    let proxy = Proxy::to(redis.port).await;
    let fleet = config(8, WhenFull::Reject).join(connect(proxy.port)).await.unwrap();
    proxy.set(Link::Silent);
    let start = Instant::now();
    assert_eq!(reasons(&burst(&fleet, 3).await), [Reason::Full; 2]);
    assert!((ms(250)..ms(3000)).contains(&start.elapsed()));
}

#[tokio::test]
async fn a_cost_is_judged_by_the_fleet_s_limit_and_not_by_the_lease() {
    let redis = Redis::settled().await;
    let fleet = redis.join(config(8, WhenFull::Wait)).await;
    let costing = |slots| fleet.limiter().acquire_with(Claim::new().cost(slots));
    assert_eq!(costing(9).await.unwrap_err().reason(), Reason::Cost);
    let _permit = costing(8).await.unwrap();
    assert_eq!(fleet.limiter().stats().in_flight, 8);
}
