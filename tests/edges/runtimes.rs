//! No runtime, one with no timer, two at once, and one that has gone.

use std::future::pending;

use futures::{
    FutureExt, StreamExt,
    executor::block_on,
    future::{BoxFuture, join, join_all},
    poll,
};
use http::Request;
use http_body_util::BodyExt;
use tokio::{
    runtime::{Builder, Runtime},
    task::yield_now,
    time::timeout,
};
use tower::{Layer, ServiceExt};
use tower_bounded::{
    Breaker, BreakerLayer, Claim, FanOutLayer, Group, Limit, Monitor, Overflow, Pool, Queue, Rate,
    Reason, Rejection, WhenFull, channel, testing::Probe,
};

use crate::{
    extremes::*,
    over_http::{echo, one_slot},
    tools::{Kind, Tool, worker},
};

fn timed() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

fn untimed() -> Runtime {
    Builder::new_current_thread().build().unwrap()
}

type Executor = fn(BoxFuture<'_, ()>);

/// The two ways to lack a timer, and tokio's advice for each.
const TIMELESS: [(Executor, &str); 2] = [
    (|test| untimed().block_on(test), "Call `enable_time`"),
    (|test| block_on(test), "must be called from the context of a Tokio"),
];

/// Paused time passes this at once, so a hang is a failure.
async fn surely<T>(work: impl Future<Output = T>) -> T {
    timeout(ms(3_600_000), work).await.expect("it hung")
}

async fn settle() {
    for _ in 0..5 {
        yield_now().await;
    }
}

#[test]
fn what_needs_no_time_needs_no_runtime() {
    let test = || async {
        for kind in Kind::inline() {
            for limit in [Limit::fixed(1), Limit::adaptive().max(1)] {
                // An `.http()` layer always has a longest wait.
                let (tool, callers) =
                    (kind.make("edge", limit, Queue::lifo(8)), if kind.is_http() { 1 } else { 4 });
                let answers = join_all((0..callers).map(|_| tool.run(yielding()))).await;
                assert_eq!(answers, vec![Ok(()); callers], "{kind:?} {limit:?}");
            }
        }
        for tool in Tool::rates("edge", Rate::per_minute(1), Queue::fifo(0)) {
            let answers = join(tool.run(yielding()), tool.run(yielding())).await;
            assert_eq!(answers, (Ok(()), Err(Reason::RateLimited)));
        }
        let probe = Probe::new();
        probe.fail(0);
        let guarded = BreakerLayer::new("edge", Breaker::new().min_calls(1)).layer(probe);
        let Ok(all) = FanOutLayer::new("edge", 1).collecting().layer(guarded).oneshot(0..2).await;
        assert_eq!(
            all.errors[1].1.downcast_ref().map(Rejection::reason),
            Some(Reason::BreakerOpen)
        );

        let (sender, receiver) = channel("edge", 0, Overflow::Wait);
        let sending = async move { join_all([1, 2, 3].map(|n| sender.send(n))).await.len() };
        assert_eq!(join(sending, receiver.collect::<Vec<_>>()).await, (3, vec![1, 2, 3]));
    };
    for (execute, _) in TIMELESS {
        execute(test().boxed());
    }
}

#[test]
fn a_wait_that_needs_a_timer_says_so_and_loses_nothing() {
    for (execute, advice) in TIMELESS {
        let in_an_hour = Claim::new().deadline(std::time::Instant::now() + ms(3_600_000));
        for (queue, claim) in [
            (Queue::fifo(1).max_wait(ms(100)), Claim::new()),
            (Queue::adaptive(1), Claim::new()),
            (Queue::fifo(1), in_an_hour),
        ] {
            let tools = Kind::inline().map(|kind| kind.make("edge", 1, queue));
            for (nth, tool) in
                tools.chain(Tool::rates("edge", Rate::per_second(20).burst(1), queue)).enumerate()
            {
                // The rates' callers come faster than any rate.
                let crowd = || join_all((0..1000).map(|_| tool.run_with(claim, yielding())));
                let message = panic_of(|| execute(crowd().map(drop).boxed()));
                assert!(message.contains(advice), "tool {nth}, {queue:?}: {message}");
                assert_eq!(levels(tool.stats()), (0, 0), "tool {nth}, {queue:?}");
                timed().block_on(async {
                    taking(1000).await;
                    let both = join(tool.run(taking(1)), tool.run(taking(1)));
                    assert_eq!(surely(both).await, (Ok(()), Ok(())), "tool {nth}, {queue:?}");
                });
            }
        }
    }
}

#[test]
fn a_batch_whose_deadline_needs_a_timer_says_so_and_frees_its_slots() {
    for (execute, advice) in TIMELESS {
        let (limiter, _) = one_slot(WhenFull::Wait);
        let ceiling = tower_bounded::CeilingLayer::new(&limiter).layer(worker());
        let batch = FanOutLayer::new("edge", 2).deadline(ms(60_000)).layer(ceiling);
        let batch = batch.oneshot([(); 2].map(|()| (Claim::new(), pending().boxed())));
        let message = panic_of(|| execute(batch.map(drop).boxed()));
        assert!(message.contains(advice), "{message}");
        assert_eq!(levels(limiter.stats()), (0, 0));
    }
}

#[test]
fn what_spawns_says_that_it_needs_a_runtime_and_loses_nothing() {
    let (_, advice) = TIMELESS[1];
    let (mut group, pool) = (Group::<u8, ()>::new("edge", 1), Pool::new("edge", 1, Queue::fifo(1)));
    for message in [
        panic_of(|| Monitor::start("edge")),
        panic_of(|| pool.try_submit(async {})),
        panic_of(|| block_on(pool.reserve())),
        panic_of(|| group.try_spawn(async { Ok(0) })),
        panic_of(|| block_on(group.spawn(async { Ok(0) }))),
        panic_of(|| block_on(group.spawn_blocking(|| Ok(0)))),
        panic_of(|| group.spawner(1).try_spawn(async { Ok(0) })),
    ] {
        assert!(message.contains(advice), "{message}");
    }
    timed().block_on(surely(async {
        group.try_spawn(async { Ok(1) }).unwrap();
        assert_eq!(group.wait().await, Ok(vec![1]));
        let _jobs = [(); 2].map(|()| pool.try_submit(async {}).unwrap());
        assert_eq!(pool.drain(ms(1)).await.finished, 2);
    }));
}

#[test]
fn a_pool_whose_queue_needs_a_timer_says_so_and_loses_nothing() {
    for queue in [Queue::fifo(1).max_wait(ms(100)), Queue::adaptive(1)] {
        let message = panic_of(|| untimed().block_on(async { Pool::new("edge", 1, queue) }));
        assert!(message.contains(TIMELESS[0].1), "{message}");
    }
}

#[test]
fn a_runtime_that_stops_leaves_its_slots_and_places_to_another() {
    let queues = [Queue::fifo(8), Queue::fifo(8).max_wait(ms(60_000)), Queue::adaptive(8)];
    for queue in queues {
        let kinds = Kind::ALL.into_iter().filter(|kind| *kind != Kind::Pool);
        let tools = kinds.map(|kind| kind.make("edge", 1, queue));
        for (nth, tool) in
            tools.chain(Tool::rates("edge", Rate::new(1, ms(2000)), queue)).enumerate()
        {
            let (stopping, staying) = (timed(), timed());
            stopping.block_on(async {
                let _tasks = [(); 2].map(|()| tokio::spawn(tool.run(pending().boxed())));
                settle().await;
            });
            let waiter = staying.spawn(tool.run(taking(1)));
            staying.block_on(settle());
            assert_eq!(tool.stats().queued, 2, "tool {nth}, {queue:?}");
            drop(stopping);
            let answer = staying.block_on(surely(waiter)).unwrap();
            assert_eq!((answer, levels(tool.stats())), (Ok(()), (0, 0)), "tool {nth}, {queue:?}");
        }
    }
}

#[test]
fn a_wait_still_runs_out_when_the_runtime_of_the_one_ahead_has_stopped() {
    for kind in Kind::inline() {
        let tool = kind.make("edge", 1, Queue::fifo(8).max_wait(ms(60_000)));
        let (stopping, staying) = (timed(), timed());
        let _holder = staying.spawn(tool.run(pending().boxed()));
        staying.block_on(settle());
        let _ahead = stopping.spawn(tool.run(taking(1)));
        stopping.block_on(settle());
        let waiter = staying.spawn(tool.run(taking(1)));
        staying.block_on(settle());
        drop(stopping);
        assert_eq!(staying.block_on(surely(waiter)).unwrap(), Err(Reason::Timeout), "{kind:?}");
    }
}

#[test]
fn futures_can_be_dropped_in_any_order_after_their_runtime() {
    let queue = Queue::adaptive(8).max_wait(ms(60_000));
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2]] {
        let tools = Kind::ALL.map(|kind| kind.make("edge", 1, queue));
        for (nth, tool) in
            tools.iter().chain(&Tool::rates("edge", Rate::new(1, ms(9000)), queue)).enumerate()
        {
            let mut calls = [None, None, None];
            timed().block_on(async {
                let claim = Claim::new().deadline(tokio::time::Instant::now() + ms(50_000));
                for call in &mut calls {
                    assert!(poll!(call.insert(tool.run_with(claim, taking(5)))).is_pending());
                    settle().await;
                }
            });
            order.into_iter().for_each(|at| calls[at] = None);
            assert_eq!(levels(tool.stats()), (0, 0), "tool {nth}, {order:?}");
        }
    }
}

#[test]
fn a_body_holds_its_slot_past_its_runtime_and_can_still_be_read_or_dropped() {
    for is_read in [true, false] {
        let (limiter, layer) = one_slot(Queue::fifo(1));
        let upload = Request::new(vec![0; 1 << 17].into());
        let response = timed().block_on(echo(&layer, upload));
        assert_eq!(levels(limiter.stats()), (1, 0));
        let length = is_read.then(|| block_on(response.collect()).unwrap().to_bytes().len());
        assert_eq!((length, levels(limiter.stats())), (is_read.then_some(1 << 17), (0, 0)));
    }
}

#[test]
fn a_channel_outlives_the_runtime_of_either_end() {
    let (sender, receiver) = channel("edge", 0, Overflow::Wait);
    let (stopping, staying) = (timed(), timed());
    let [_gone, kept] = [&stopping, &staying].map(|runtime| {
        let receiver = receiver.clone();
        let task = runtime.spawn(async move { receiver.recv().await });
        runtime.block_on(settle());
        task
    });
    // It wakes the first receiver, which never runs again.
    sender.try_send(1).unwrap();
    drop(stopping);
    assert_eq!(staying.block_on(surely(kept)).unwrap(), Some(1));

    let mut sending = sender.send(2);
    staying.block_on(async { assert!(poll!(&mut sending).is_pending()) });
    drop(staying);
    drop(sending);
    drop(sender);
    assert_eq!((block_on(receiver.recv()), receiver.stats().dropped), (None, 1));
}

#[test]
fn owners_can_be_dropped_after_their_runtime() {
    let (limiter, _) = one_slot(WhenFull::Wait);
    let owners = timed().block_on(async {
        let group = Group::<(), Rejection>::new("edge", 2).sharing(&limiter);
        let group = group.deadline(ms(60_000)).grace(ms(60_000));
        let spawner = group.spawner(1);
        (0..3).for_each(|_| spawner.try_spawn(pending()).unwrap());
        let pool = Pool::new("edge", 1, Queue::fifo(2).max_wait(ms(60_000)));
        let jobs = [(); 2].map(|()| pool.try_submit(pending::<()>()).unwrap());
        let place = pool.reserve().await.unwrap();
        settle().await;
        (group, spawner, pool, jobs, place, Monitor::start("edge"))
    });
    let (group, spawner, pool, jobs, place, monitor) = owners;
    drop((group, pool));
    monitor.stop();
    assert_eq!(spawner.try_spawn(pending()).unwrap_err().reason(), Reason::Closed);
    for job in jobs.into_iter().chain([place.submit(pending())]) {
        assert_eq!(job.now_or_never().unwrap().unwrap_err().reason(), Some(Reason::Closed));
    }
    assert_eq!(levels(limiter.stats()), (0, 0));
}

#[test]
fn a_limiter_that_an_http_layer_shares_can_still_be_waited_for_with_no_runtime() {
    let limiter = tower_bounded::Limiter::new("edge", 1, WhenFull::Wait);
    let _layer = tower_bounded::CeilingLayer::new(&limiter).http();
    let both = join(limiter.run(yielding()), limiter.run(yielding()));
    assert!(matches!(block_on(both), (Ok(_), Ok(_))));
}
