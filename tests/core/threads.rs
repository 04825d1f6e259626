//! Two threads at once, on the real clock.

use std::{sync::Barrier, thread};

use futures::{FutureExt, future::join_all};
use tokio::{runtime::Builder, task::yield_now};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_bounded::{
    CeilingLayer, FanOutLayer, Limiter, Queue, QueueLayer, Stats, WhenFull, testing::Probe,
};

use crate::support::*;

const CALLERS: usize = 8;
const CALLS: usize = 300;

fn on_two_threads(test: impl Future<Output = ()> + Send + 'static) {
    without_deadlock(|| {
        Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap().block_on(test);
    });
}

/// The probe, with a yield inside each call so that calls overlap.
fn yielding(
    probe: &Probe,
) -> impl Service<usize, Response = usize, Error = BoxError, Future: Send> + Clone + use<> {
    probe.clone().map_future(|call| async {
        yield_now().await;
        Ok(call.await?)
    })
}

/// Calls from many tasks, and cancels every fifth call after one poll.
async fn hammer<S>(service: S)
where
    S: Service<usize, Response = usize, Error = BoxError, Future: Send> + Clone + Send + 'static,
{
    let caller = |service: S| async move {
        for n in 0..CALLS {
            let request = service.clone().oneshot(n);
            match if n % 5 == 0 { request.now_or_never() } else { Some(request.await) } {
                Some(Ok(answer)) => assert_eq!(answer, n),
                Some(refused) => _ = refusal(refused),
                None => {}
            }
        }
    };
    let callers: Vec<_> = (0..CALLERS).map(|_| tokio::spawn(caller(service.clone()))).collect();
    join_all(callers).await.into_iter().for_each(Result::unwrap);
}

#[track_caller]
fn assert_adds_up(stats: Stats) {
    assert_eq!(stats.admitted + stats.dropped, (CALLERS * CALLS) as u64, "{stats:?}");
    assert_eq!((stats.in_flight, stats.queued, stats.uncollected), (0, 0, 0), "{stats:?}");
}

fn small_queues() -> [Queue; 4] {
    [Queue::fifo(8), Queue::fifo(2).drop_oldest(), Queue::lifo(3), Queue::fifo(4).max_wait(ms(1))]
}

#[test]
fn the_ceiling_holds_and_the_counters_add_up() {
    on_two_threads(async {
        let queues = small_queues().map(WhenFull::from);
        for policy in queues.into_iter().chain([WhenFull::Wait, WhenFull::Reject]) {
            let (limiter, probe) = (Limiter::new("db", 2, policy), Probe::new());
            hammer(CeilingLayer::new(&limiter).layer(yielding(&probe))).await;
            assert!(probe.peak() <= 2, "{policy:?}: {probe:?}");
            assert_adds_up(limiter.stats());
        }
    });
}

#[test]
fn a_queue_over_a_ceiling_loses_no_wake_up_and_no_slot() {
    on_two_threads(async {
        for queue in small_queues() {
            let (limiter, probe) = (Limiter::new("db", 2, WhenFull::Wait), Probe::new());
            let queue = QueueLayer::new("writes", queue);
            hammer(queue.layer(CeilingLayer::new(&limiter).layer(yielding(&probe)))).await;
            assert!(probe.peak() <= 2, "{probe:?}");
            assert_adds_up(queue.stats());
            assert_eq!(levels(&limiter), (0, 0));
        }
    });
}

#[test]
fn resizing_under_load_keeps_the_highest_limit_and_the_counts() {
    on_two_threads(async {
        let (limiter, probe) = (Limiter::new("db", 2, WhenFull::Wait), Probe::new());
        let resizer = limiter.clone();
        let resize = move |n: usize| resizer.set_limit(1 + n % 3).map(|()| n).unwrap();
        hammer(CeilingLayer::new(&limiter).layer(yielding(&probe)).map_request(resize)).await;
        assert!(probe.peak() <= 3, "{probe:?}");
        assert_adds_up(limiter.stats());
    });
}

#[test]
fn a_batch_hears_wake_ups_from_other_threads() {
    on_two_threads(async {
        let remote = service_fn(|n: usize| tokio::spawn(async move { n }));
        let results = FanOutLayer::new("rows", 7).layer(remote).oneshot(0..3000).await;
        assert_eq!(results.unwrap(), (0..3000).collect::<Vec<_>>());
    });
}

#[test]
fn nobody_is_refused_while_there_is_a_slot_for_each_thread() {
    let (limiter, start) = (Limiter::new("db", 2, WhenFull::Reject), Barrier::new(2));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                start.wait();
                (0..50_000).for_each(|_| drop(limiter.try_acquire()));
            });
        }
    });
    assert_eq!((limiter.stats().admitted, limiter.stats().dropped), (100_000, 0));
}
