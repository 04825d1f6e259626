//! Changing a limiter or a queue under load.

use std::{convert::Infallible, sync::Arc};

use axum::{Router, body::Body, extract::Request};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep},
};
use tower::{Layer, ServiceExt, service_fn};
use tower_bounded::{
    CeilingLayer, Claim, Limit, Limiter, LimiterSettings, Queue, QueueLayer, Reason, WhenFull,
};

use crate::support::*;

fn apply(limiter: &Limiter, limit: impl Into<Limit>, when_full: impl Into<WhenFull>) {
    limiter.apply(&LimiterSettings::new(limit, when_full)).unwrap();
}

#[tokio::test(start_paused = true)]
async fn waiters_outlive_their_queue_and_go_in_the_new_order() {
    let exporters = Exporters::new();
    let _installed = exporters.install();
    let limiter = Limiter::new("changing", 1, Queue::adaptive(3));
    let held = limiter.try_acquire().unwrap();
    let [mut first, mut second, mut third] = [(); 3].map(|()| waiting(limiter.acquire()));
    apply(&limiter, 1, Queue::lifo(7));
    exporters.scrape("changing").assert_has(&[("queue_capacity", 7), ("queue_depth", 3)]);
    drop(held);
    let _held = woken(&mut third).unwrap();

    apply(&limiter, 2, WhenFull::Reject);
    let _also_held = woken(&mut second).unwrap();
    assert_eq!(at_once(limiter.acquire()).unwrap_err().reason(), Reason::Full);
    assert!(first.poll().is_pending());
    exporters.scrape("changing").assert_has(&[("queue_capacity", 0), ("limit", 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_waits_for_readiness_keeps_its_place() {
    let limiter = Limiter::new("api", 1, WhenFull::Wait);
    let held = limiter.try_acquire().unwrap();
    let service = CeilingLayer::new(&limiter).layer(service_fn(async |()| Ok::<_, Infallible>(7)));
    let mut call = waiting(service.oneshot(()));
    limiter.set_when_full(WhenFull::Reject);
    assert!(call.poll().is_pending());
    drop(held);
    assert_eq!((woken(&mut call).unwrap(), limiter.stats().dropped), (7, 0));
}

#[tokio::test(start_paused = true)]
async fn over_http_the_default_longest_wait_follows_the_queue() {
    let limiter = Limiter::new("api", 1, Queue::fifo(1).max_wait(ms(50)));
    let app = Router::new().fallback(async || ()).layer(CeilingLayer::new(&limiter).http());
    let _held = limiter.try_acquire().unwrap();
    for (queue, waits) in [(Queue::fifo(1), 10_000), (Queue::fifo(1).max_wait(ms(30_000)), 30_000)]
    {
        limiter.set_when_full(queue);
        let start = Instant::now();
        let response = app.clone().oneshot(Request::new(Body::empty())).await.unwrap();
        assert_eq!((response.status().as_u16(), start.elapsed()), (503, ms(waits)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_ceiling_for_each_key_reaches_those_who_wait() {
    let limiter = Limiter::new("api", Limit::fixed(20).per_key(4), WhenFull::Wait);
    let tenant = Claim::new().key("tenant");
    let _held = limiter.try_acquire_with(tenant.cost(4)).unwrap();
    let [mut costly, mut cheap] =
        [3, 1].map(|cost| waiting(limiter.acquire_with(tenant.cost(cost))));
    apply(&limiter, Limit::fixed(20).per_key(2), WhenFull::Wait);
    assert_eq!(woken(&mut costly).unwrap_err().reason(), Reason::Cost);
    assert!(cheap.poll().is_pending());
    apply(&limiter, 20, WhenFull::Wait);
    drop(woken(&mut cheap).unwrap());
}

#[tokio::test(start_paused = true)]
async fn settings_that_cannot_work_change_nothing() {
    let limiter = Limiter::new("api", 1, WhenFull::Reject);
    let mut settings = LimiterSettings::new(Limit::adaptive().min(9).max(3), WhenFull::Wait);
    settings.dry_run = true;
    let message = limiter.apply(&settings).unwrap_err().to_string();
    assert!(message.starts_with("limiter \"api\": `min(9)` is above `max(3)`"), "{message}");
    let _held = limiter.try_acquire().unwrap();
    assert_eq!(at_once(limiter.acquire()).unwrap_err().reason(), Reason::Full);
}

/// 200 callers on two routes, for a dependency that has 20 workers.
fn overload(limiter: &Limiter) -> JoinSet<()> {
    let workers = Arc::new(Semaphore::new(20));
    let caller = |n: u64| {
        let (limiter, workers, mut random) =
            (limiter.clone(), workers.clone(), fastrand::Rng::with_seed(n));
        let claim = Claim::new()
            .route(["a", "b"][n as usize % 2])
            .key(n % 7)
            .cost(1 + usize::from(n.is_multiple_of(50)));
        async move {
            loop {
                let work = async {
                    let _worker = workers.acquire().await;
                    sleep(ms(random.u64(15..25))).await;
                };
                if limiter.run_with(claim, work).await.is_err() {
                    sleep(ms(20)).await;
                }
            }
        }
    };
    (0..200).map(caller).collect()
}

#[tokio::test(start_paused = true)]
async fn an_adaptive_limit_keeps_what_it_has_learnt() {
    let (limit, queue) = (Limit::adaptive(), Queue::adaptive(512));
    let limiter = Limiter::new("api", limit, queue);
    let _load = overload(&limiter);
    sleep(ms(8000)).await;
    let learnt = limiter.stats();
    assert!((15..40).contains(&learnt.limit), "{learnt:?}");
    apply(&limiter, limit, queue);
    assert_eq!(limiter.stats(), learnt);
    apply(&limiter, limit.min(2).max(300), Queue::adaptive(400));
    assert_eq!(limiter.stats().limit, learnt.limit);

    for fixed in [5, 90] {
        apply(&limiter, fixed, queue);
        sleep(ms(2000)).await;
        let stats = limiter.stats();
        assert!(
            stats.limit == fixed && (fixed - 1..=fixed).contains(&stats.in_flight),
            "{stats:?}"
        );
    }
    limiter.set_limit(60).unwrap();
    assert_eq!(limiter.stats().limit, 60);
}

#[tokio::test(start_paused = true)]
async fn a_fixed_limit_that_becomes_adaptive_finds_the_capacity() {
    let limiter = Limiter::new("api", 5, Queue::fifo(512));
    let _load = overload(&limiter);
    sleep(ms(500)).await;
    apply(&limiter, Limit::adaptive(), Queue::adaptive(512));
    sleep(ms(8000)).await;
    assert!((15..40).contains(&limiter.stats().limit), "{:?}", limiter.stats());
}

#[tokio::test(start_paused = true)]
async fn any_sequence_of_changes_under_load_loses_no_slot_and_no_waiter() {
    let limiter = Limiter::new("api", 8, WhenFull::Wait);
    let (mut load, mut random) = (overload(&limiter), fastrand::Rng::with_seed(14));
    for _ in 0..150 {
        let (size, places) = (random.usize(2..60), random.usize(0..100));
        let limit = [Limit::fixed(size), Limit::adaptive().max(size), Limit::adaptive().min(size)]
            [random.usize(..3)];
        let limit = if random.bool() { limit.per_key(random.usize(1..9)) } else { limit };
        let queues =
            [Queue::fifo(places), Queue::lifo(places).max_wait(ms(30)), Queue::adaptive(places)];
        let when_full =
            queues.map(WhenFull::from).into_iter().chain([WhenFull::Wait, WhenFull::Reject]);
        let mut settings =
            LimiterSettings::new(limit, random.choice(when_full.collect::<Vec<_>>()).unwrap());
        settings.dry_run = random.u8(..5) == 0;
        limiter.apply(&settings).unwrap();
        sleep(ms(random.u64(0..120))).await;
    }
    limiter.drain(ms(60_000)).await.unwrap();
    load.shutdown().await;
    assert_eq!((limiter.stats().in_flight, limiter.stats().queued), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_queue_layer_takes_a_new_queue() {
    let (layer, full) =
        (QueueLayer::new("queue", Queue::fifo(1)), Limiter::new("full", 1, WhenFull::Wait));
    let _held = full.try_acquire().unwrap();
    let service =
        layer.layer(CeilingLayer::new(&full).layer(service_fn(async |()| Ok::<_, Infallible>(()))));
    let (start, first) = (Instant::now(), tokio::spawn(service.clone().oneshot(())));
    sleep(ms(100)).await;
    layer.set_queue(Queue::fifo(2).max_wait(ms(300)));
    let _second = waiting(service.clone().oneshot(()));
    first.await.unwrap().unwrap_err();
    assert_eq!((start.elapsed(), layer.stats().dropped_for(Reason::Timeout)), (ms(300), 1));
}

#[tokio::test(start_paused = true)]
async fn new_bounds_of_an_adaptive_limit_hold_at_once() {
    let limiter = Limiter::new("api", Limit::adaptive().max(8), WhenFull::Reject);
    apply(&limiter, Limit::adaptive().min(30).max(40), WhenFull::Reject);
    assert_eq!(limiter.stats().limit, 30);
    let held: Vec<_> = (0..50).filter_map(|_| limiter.try_acquire().ok()).collect();
    assert!((30..=40).contains(&held.len()), "{}", held.len());
}

#[tokio::test(start_paused = true)]
async fn waiting_with_no_bound_shows_as_no_queue_that_could_fill() {
    let exporters = Exporters::new();
    let _installed = exporters.install();
    let limiter = Limiter::new("unbounded", 1, Queue::fifo(3));
    limiter.set_when_full(WhenFull::Wait);
    exporters.scrape("unbounded").assert_has(&[("queue_capacity", 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_that_costs_a_waiter_its_place_gets_it_even_in_a_queue_that_has_shrunk() {
    let limiter = Limiter::new("api", Limit::fixed(1).per_key(1), Queue::fifo(3));
    let acquire = |key: u8| waiting(limiter.acquire_with(Claim::new().key(key)));
    let _held = limiter.try_acquire_with(Claim::new().key(0_u8)).unwrap();
    let [mut at_its_ceiling, _second, _third] = [0, 1, 2].map(acquire);
    limiter.set_when_full(Queue::fifo(2));
    let _newcomer = acquire(3);
    assert_eq!(woken(&mut at_its_ceiling).unwrap_err().reason(), Reason::KeyLimit);
    assert_eq!((limiter.stats().queued, limiter.stats().dropped), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn an_adaptive_queue_s_longest_wait_reaches_those_who_were_waiting() {
    let limiter = Limiter::new("api", 1, WhenFull::Wait);
    let (_held, mut waiter) = (limiter.try_acquire().unwrap(), waiting(limiter.acquire()));
    limiter.set_when_full(Queue::adaptive(8));
    assert!(waiter.poll().is_pending());
    sleep(31 * SECOND).await;
    assert_eq!(refusal(woken(&mut waiter)), Reason::Timeout);
}
