//! A server that runs out of its own CPU. Handlers compute by moving the paused clock within a poll,
//! and requests arrive only when the runtime polls its timers, as they would from its sockets.

use std::time::Duration;

use axum::{
    Router,
    body::Body,
    http::{Request, StatusCode},
    routing::get,
};
use futures::FutureExt;
use tokio::{
    task::JoinSet,
    time::{Instant, advance, sleep, sleep_until},
};
use tower::ServiceExt;
use tower_bounded::{CeilingLayer, Claim, Limiter, Queue, WhenFull};

use crate::support::{adaptive, ms};

const PATIENCE: Duration = Duration::from_millis(300);

fn compute(millis: u64) {
    advance(ms(millis)).now_or_never();
}

fn app(limiter: &Limiter) -> Router {
    let waits_first = async || {
        sleep(ms(12)).await;
        compute(2);
    };
    let claim = |request: &axum::http::request::Parts| {
        Claim::new().priority(request.uri.query().is_some().into())
    };
    Router::new()
        .route("/computes", get(async || compute(2)))
        .route("/waits", get(waits_first))
        .route("/cheap", get(async || ()))
        .layer(CeilingLayer::new(limiter).http().claim(claim))
        .with_state(())
}

fn limiters() -> [Limiter; 3] {
    let queue = Queue::fifo(256).max_wait(ms(200));
    [adaptive(), Limiter::new("queue", 64, queue), Limiter::new("reject", 64, WhenFull::Reject)]
}

async fn call(app: Router, path: String) -> StatusCode {
    app.oneshot(Request::get(path).body(Body::empty()).unwrap()).await.unwrap().status()
}

/// Each call's status, unless it came too late.
async fn open_loop(
    app: &Router,
    per_second: u32,
    path: impl Fn(u32) -> String,
) -> Vec<(u32, Option<StatusCode>)> {
    let (start, mut calls) = (Instant::now(), JoinSet::new());
    for n in 0..5 * per_second {
        let due = start + Duration::from_secs(n.into()) / per_second;
        if due > Instant::now() {
            sleep_until(due).await;
        }
        calls.spawn(
            call(app.clone(), path(n))
                .map(move |status| (n, (due.elapsed() <= PATIENCE).then_some(status))),
        );
    }
    calls.join_all().await
}

#[tokio::test(start_paused = true)]
async fn the_excess_is_refused_promptly_and_urgent_or_cheap_calls_are_served() {
    for route in ["/computes", "/waits"] {
        for limiter in limiters() {
            let path = |n| match n % 50 {
                0 => "/cheap".to_string(),
                1 => format!("{route}?critical"),
                _ => route.to_string(),
            };
            let calls = open_loop(&app(&limiter), 1500, path).await;
            let count =
                |status| calls.iter().filter(|(n, got)| n % 50 > 0 && *got == status).count();
            let (served, unanswered) = (count(Some(StatusCode::OK)), count(None));
            let urgent_lost =
                calls.iter().filter(|(n, got)| n % 50 < 2 && *got != Some(StatusCode::OK)).count();
            let case = format!(
                "{route}, {limiter:?}: {served} served, {unanswered} unanswered, {urgent_lost}"
            );
            assert!(served >= 2250 && unanswered <= 150 && urgent_lost <= 3, "{case}");
            let stats = limiter.stats();
            assert_eq!(
                (stats.admitted + stats.dropped, stats.queued, stats.in_flight),
                (7500, 0, 0)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_with_cpu_to_spare_refuses_nothing() {
    for route in ["/computes", "/waits"] {
        for limiter in limiters() {
            let calls = open_loop(&app(&limiter), 450, |_| route.into()).await;
            assert!(
                calls.iter().all(|(_, got)| *got == Some(StatusCode::OK)),
                "{route}, {limiter:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_the_limit_has_room_for_is_served_in_full() {
    let limiter = Limiter::new("burst", 500, WhenFull::Reject);
    let app = app(&limiter);
    let calls: JoinSet<_> = (0..500).map(|_| call(app.clone(), "/computes".into())).collect();
    assert!(calls.join_all().await.iter().all(StatusCode::is_success));
}

#[tokio::test(start_paused = true)]
async fn callers_who_each_wait_for_their_answer_are_never_refused() {
    for limiter in limiters() {
        let app = app(&limiter);
        let caller = |app: Router| async move {
            for _ in 0..40 {
                assert_eq!(call(app.clone(), "/computes".into()).await, StatusCode::OK);
            }
        };
        (0..60).map(|_| caller(app.clone())).collect::<JoinSet<_>>().join_all().await;
    }
}

#[tokio::test(start_paused = true)]
async fn whoever_waits_for_the_cpu_is_served_though_those_ahead_leave() {
    let limiter = Limiter::new("left", 1, Queue::fifo(64));
    let app = app(&limiter);
    call(app.clone(), "/computes".into()).await;
    let held = limiter.acquire().await.unwrap();
    let mut calls: Vec<_> =
        (0..12).map(|_| Box::pin(call(app.clone(), "/computes".into()))).collect();
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    let last = tokio::spawn(calls.pop().unwrap());
    drop(held);
    while calls.iter_mut().find_map(|call| call.now_or_never()).is_some() {
        drop(calls.remove(0));
    }
    let start = Instant::now();
    drop(calls);
    assert_eq!(last.await.unwrap(), StatusCode::OK);
    assert!(start.elapsed() < ms(20), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn waiting_for_the_cpu_makes_no_place_in_a_queue_that_has_none() {
    let limiter = Limiter::new("no queue", 4, WhenFull::Reject);
    let app = app(&limiter);
    let mut calls = (0..20).map(|_| Box::pin(call(app.clone(), "/computes".into())));
    let _waiting =
        calls.find_map(|mut call| (&mut call).now_or_never().is_none().then_some(call)).unwrap();
    let _held: Vec<_> = (0..4).filter_map(|_| limiter.try_acquire().ok()).collect();
    let urgent = limiter.acquire_with(Claim::new().priority(1).key(7)).now_or_never();
    assert_eq!(urgent.unwrap().unwrap_err().reason(), tower_bounded::Reason::Full);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_while_waiting_for_the_cpu_frees_its_place() {
    let limiter = Limiter::new("leaving", 64, WhenFull::Reject);
    let app = app(&limiter);
    call(app.clone(), "/computes".into()).await;
    let mut calls: Vec<_> =
        (0..20).map(|_| Box::pin(call(app.clone(), "/computes".into()))).collect();
    let waiting =
        calls.iter_mut().filter_map(|call| call.now_or_never().is_none().then_some(())).count();
    assert!(waiting >= 10 && limiter.stats().queued >= 10, "{waiting}: {limiter:?}");
    drop(calls);
    let stats = limiter.stats();
    assert_eq!((stats.queued, stats.in_flight, stats.admitted + stats.dropped), (0, 0, 21));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_keeps_its_own_rule_for_equals_while_others_wait_for_the_cpu() {
    for (queue, evicts) in [(Queue::fifo(1), false), (Queue::fifo(1).drop_oldest(), true)] {
        let limiter = Limiter::new("equals", 4, queue);
        let app = app(&limiter);
        let calls = (0..20).map(|_| Box::pin(call(app.clone(), "/computes".into())));
        let waiting = calls.filter_map(|mut it| (&mut it).now_or_never().is_none().then_some(it));
        let _for_the_cpu: Vec<_> = waiting.take(3).collect();
        let _held: Vec<_> = (0..4).filter_map(|_| limiter.try_acquire().ok()).collect();
        let mut acquires = [1, 2].map(|key| limiter.acquire_with(Claim::new().key(key)));
        acquires.iter_mut().for_each(|acquire| _ = acquire.now_or_never());
        let stats = limiter.stats();
        let evicted = stats.dropped_for(tower_bounded::Reason::Evicted);
        assert_eq!((stats.dropped, evicted), (1, evicts.into()), "{queue:?}");
    }
}

/// Starts handlers until one has to wait for the CPU, and then drops that one.
fn use_up_the_cpu(app: &Router) {
    assert!((0..20).any(|_| call(app.clone(), "/computes".into()).now_or_never().is_none()));
}

#[tokio::test(start_paused = true)]
async fn an_urgent_call_that_must_wait_for_the_cpu_evicts_from_a_full_queue() {
    let limiter = Limiter::new("urgent", 1, Queue::fifo(1));
    let app = app(&limiter);
    use_up_the_cpu(&app);
    let held = limiter.try_acquire().unwrap();
    let (mut ordinary, mut urgent) =
        (limiter.acquire(), Box::pin(call(app, "/computes?critical".into())));
    assert!((&mut ordinary).now_or_never().is_none());
    assert_eq!((&mut urgent).now_or_never(), None);
    assert_eq!(ordinary.await.unwrap_err().reason(), tower_bounded::Reason::Evicted);
    drop(held);
    assert_eq!(urgent.await, StatusCode::OK);
}

#[tokio::test(start_paused = true)]
async fn a_paused_limiter_with_no_queue_keeps_nobody_waiting_after_their_wait_for_the_cpu() {
    let limiter = Limiter::new("paused", 4, WhenFull::Reject);
    let app = app(&limiter);
    use_up_the_cpu(&app);
    limiter.pause();
    let since = Instant::now();
    assert_eq!(call(app, "/computes".into()).await, StatusCode::SERVICE_UNAVAILABLE);
    assert!(since.elapsed() < ms(20), "{:?}", since.elapsed());
}
