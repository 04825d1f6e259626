//! What one operation costs at ten times the size. A ratio of 1 means that size costs nothing.

use std::{hint::black_box, time::Duration};

use tower::{Layer, Service, ServiceExt};
use tower_bounded::{
    Claim, Dump, FanOutLayer, Group, Limiter, Overflow, Pool, Queue, Rate, RateLimitLayer,
    WhenFull, channel,
};

use crate::{
    harness::{Case, Contender, Table, timed},
    work::Echo,
};

/// Repeats a job of `size` operations.
fn each_of(size: usize, mut job: impl AsyncFnMut() + 'static) -> Contender {
    timed(
        1,
        || (),
        async move |(), operations| {
            let jobs = operations.div_ceil(size as u64);
            for _ in 0..jobs {
                job().await;
            }
            jobs * size as u64
        },
    )
}

fn limiters(count: usize) -> Vec<Limiter> {
    (0..count).map(|n| Limiter::new(format!("{n} of {count}"), 8, WhenFull::Reject)).collect()
}

fn queue(size: usize) -> Contender {
    let limiter = Limiter::new("scale", 8, Queue::fifo(size).max_wait(Duration::from_secs(60)));
    each_of(size, async move || {
        let call = |n| {
            let run = limiter.run(Echo::<1>.call(n as u64));
            tokio::spawn(run)
        };
        for call in (0..size).map(call).collect::<Vec<_>>() {
            assert!(matches!(call.await, Ok(Ok(_))));
        }
    })
}

fn fan_out(size: usize) -> Contender {
    let layer = FanOutLayer::new("scale", size / 10).collecting();
    each_of(size, async move || {
        drop(black_box(layer.layer(Echo::<1>).oneshot(0..size as u64).await));
    })
}

fn broadcast(size: usize) -> Contender {
    let mut replicas = FanOutLayer::new("scale", 16).broadcast(vec![Echo::<1>; size]);
    each_of(size, async move || drop(black_box((&mut replicas).oneshot(0).await)))
}

fn group(size: usize) -> Contender {
    each_of(size, async move || {
        let group = Group::new("scale", 8);
        let spawner = group.spawner(size);
        (0..size).for_each(|n| spawner.try_spawn(Echo::<1>.call(n as u64)).expect("room"));
        drop(black_box(group.wait().await));
    })
}

fn pool(size: usize) -> Contender {
    each_of(size, async move || {
        let pool = Pool::new("scale", 8, Queue::fifo(size));
        (0..size).for_each(|n| drop(pool.try_submit(Echo::<1>.call(n as u64)).expect("room")));
        assert!(pool.drain(Duration::from_secs(60)).await.is_clean());
    })
}

fn values(size: usize) -> Contender {
    let (sender, receiver) = channel("scale", size, Overflow::Wait);
    each_of(size, async move || {
        (0..size).for_each(|n| assert!(sender.try_send(n).is_ok()));
        (0..size).for_each(|n| assert_eq!(receiver.try_recv(), Ok(n)));
    })
}

fn rate_keys(size: usize) -> Contender {
    let rate = Rate::per_minute(1).burst(1 << 30).max_keys(size);
    let layer = RateLimitLayer::new("scale", rate, WhenFull::Reject);
    let mut service = layer.claim(|&key: &u64| Claim::new().key(key)).layer(Echo::<0>);
    each_of(size, async move || {
        for key in 0..size as u64 {
            black_box((&mut service).oneshot(key).await.unwrap());
        }
    })
}

fn making_limiters(size: usize) -> Contender {
    each_of(size, async move || drop(black_box(limiters(size))))
}

fn using_limiters(size: usize) -> Contender {
    let limiters = limiters(size);
    each_of(size, async move || {
        limiters.iter().for_each(|limiter| drop(black_box(limiter.try_acquire().unwrap())));
    })
}

/// A dump lists every limiter alive, so each side makes its own and times only the dumps.
fn dumping(size: usize) -> Contender {
    Box::new(move |operations| {
        let _alive = limiters(size);
        each_of(size, async || drop(black_box(Dump::take())))(operations)
    })
}

type Sized = fn(usize) -> Contender;

pub fn ten_times(table: &mut Table, metrics: &str) {
    let rows: [(_, _, Sized); 10] = [
        ("a waiter in a queue of", 1000, queue),
        ("an item of a collecting fan-out of", 10_000, fan_out),
        ("a service in a broadcast to", 100, broadcast),
        ("a task in a group's backlog of", 10_000, group),
        ("a job in a pool's queue of", 10_000, pool),
        ("a value in a channel of", 10_000, values),
        ("a call of a rate with keys numbering", 10_000, rate_keys),
        ("making a limiter among", 100, making_limiters),
        ("a call of a limiter among", 100, using_limiters),
        ("a limiter in a dump of", 100, dumping),
    ];
    for (what, usual, at) in rows {
        let (name, peer) =
            (format!("Scale: {what} {}, {metrics}", 10 * usual), format!("ours, at {usual}"));
        let case = Case { name: &name, peer: &peer, target: None };
        if table.wants(&case) {
            let usual_size = at(usual);
            table.compare(case, at(10 * usual), usual_size);
        }
    }
}
