//! Prints the bytes that each waiter, key and limiter takes, at two sizes.
//!
//! It is a program of its own, since counting allocations would slow the timings.

use std::{
    convert::Infallible,
    future::{Pending, pending, ready},
    pin::Pin,
    task::{Context, Waker},
    time::Duration,
};

use allocation_counter::measure;
use axum::body::Body;
use http::{Request, Response};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_bounded::{
    CeilingLayer, Claim, Group, Limiter, Pool, Queue, QueueLayer, Rate, RateLimitLayer, WhenFull,
};

/// Powers of two would flatter tables that double as they grow.
const SIZES: [usize; 2] = [10_000, 100_000];
const QUEUE: Queue = Queue::fifo(1 << 20).max_wait(Duration::from_secs(60));

/// Prints the bytes that stay allocated for each thing that `add` makes, that thing's own included.
fn row<S, T>(what: &str, set_up: impl Fn() -> S, add: impl Fn(&mut S, usize) -> T) {
    let [few, many] = SIZES.map(|size| {
        let (mut state, mut kept) = (set_up(), Vec::new());
        let all = measure(|| kept = (0..size).map(|n| add(&mut state, n)).collect());
        all.bytes_current / size as i64
    });
    println!("| {what} | {few} | {many} |");
}

fn parked<F: Future>(future: F) -> Pin<Box<impl Future>> {
    let mut future = Box::pin(tokio::task::unconstrained(future));
    assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    future
}

fn full(when_full: impl Into<WhenFull>) -> Limiter {
    let limiter = Limiter::new("memory", 1, when_full);
    std::mem::forget(limiter.try_acquire());
    limiter
}

fn endless<T>(_: T) -> Pending<Result<Response<Body>, Infallible>> {
    pending()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!("| Bytes for each | Among {} | Among {} |\n|---|---|---|", SIZES[0], SIZES[1]);
    row("Waiter in `acquire`", || full(QUEUE), |limiter, _| parked(limiter.acquire()));
    row(
        "The same, each with its own key",
        || full(QUEUE),
        |limiter, n| parked(limiter.acquire_with(Claim::new().key(n))),
    );
    row(
        "Call in a ceiling's queue",
        || CeilingLayer::new(&full(QUEUE)).layer(service_fn(endless::<usize>)),
        |service, n| parked(service.call(n)),
    );
    row(
        "Call in a `QueueLayer`",
        || {
            let ceiling = CeilingLayer::new(&full(WhenFull::Wait));
            QueueLayer::new("memory", QUEUE).layer(ceiling.layer(service_fn(endless::<usize>)))
        },
        |service, n| parked(service.call(n)),
    );
    row(
        "Call in tower's `Timeout` + `Buffer`",
        || {
            let layers = ServiceBuilder::new().timeout(Duration::from_secs(60)).buffer(1 << 20);
            layers.service(service_fn(endless::<usize>))
        },
        |service, n| parked(service.clone().oneshot(n)),
    );
    row(
        "Request in an `.http()` ceiling's queue",
        || CeilingLayer::new(&full(QUEUE)).http().layer(service_fn(endless::<Request<Body>>)),
        |service, _| parked(service.call(Request::default())),
    );
    row(
        "Job in a pool's queue, with its answer",
        || Pool::new("memory", 1, Queue::fifo(1 << 20)),
        |pool, n| pool.try_submit(ready(n)).expect("room"),
    );
    row(
        "Task in a group's backlog",
        || {
            let group = Group::new("memory", 1);
            (group.spawner(1 << 20), group)
        },
        |(spawner, _), n| spawner.try_spawn(ready(Ok::<_, Infallible>(n))).expect("room"),
    );
    row(
        "Key of a rate",
        || {
            let layer = RateLimitLayer::new("memory", Rate::per_minute(1), WhenFull::Reject);
            layer.claim(|key: &usize| Claim::new().key(key)).layer(service_fn(endless::<usize>))
        },
        |service, n| drop(service.call(n)),
    );
    row("Idle limiter", || (), |(), n| Limiter::new(n.to_string(), 8, QUEUE));
}
