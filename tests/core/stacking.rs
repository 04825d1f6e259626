//! The layers over each other, and with tower's.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{
    StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesUnordered,
};
use tokio::time::{Instant, Sleep, sleep};
use tower::{
    BoxError, Layer, Service, ServiceBuilder, ServiceExt, retry::Policy, timeout::error::Elapsed,
};
use tower_bounded::{
    CeilingLayer, FanOutLayer, Limiter, Queue, QueueLayer, Reason, Rejection, WhenFull,
    layer::Ceiling,
    testing::{self, Probe},
};

use crate::support::*;

#[test]
fn a_queue_of_3_over_a_ceiling_of_2_serves_5_of_9() {
    testing::run(async {
        let (limiter, probe) = (Limiter::new("db", 2, WhenFull::Wait), Probe::taking(|_| ms(10)));
        let queue = QueueLayer::new("writes", Queue::fifo(3));
        let service = ServiceBuilder::new()
            .layer(queue.clone())
            .layer(CeilingLayer::new(&limiter))
            .service(Unique(probe.clone()));

        let (start, full) = (Instant::now(), Err(Reason::Full));
        let results = burst(&service, 9).await;
        assert_eq!(results, [Ok(0), Ok(1), Ok(2), Ok(3), Ok(4), full, full, full, full]);
        assert_eq!((probe.peak(), start.elapsed()), (2, ms(30)));
        assert_eq!((queue.stats().admitted, queue.stats().dropped), (5, 4));
        assert_eq!((limiter.stats().admitted, limiter.stats().dropped), (5, 0));
        assert_eq!(levels(&limiter), (0, 0));
    });
}

#[test]
fn a_queue_that_empties_leaves_nothing_reserved_beneath() {
    testing::run(async {
        let limiter = Limiter::new("db", 1, WhenFull::Wait);
        let mut service = ServiceBuilder::new()
            .layer(QueueLayer::new("writes", Queue::fifo(1).max_wait(ms(50))))
            .timeout(ms(1000))
            .service(ceiling(&limiter, &Probe::new()));
        let held = limiter.try_acquire().unwrap();

        drop(call(&mut service, 0));
        assert_eq!(levels(&limiter), (1, 0), "dropped unpolled");
        assert_eq!(refusal(call(&mut service, 1).await), Reason::Timeout);
        assert_eq!(levels(&limiter), (1, 0), "timed out");
        let granted = waiting(call(&mut service, 2));
        drop((held, granted));
        assert_eq!(levels(&limiter), (0, 0), "dropped after the slot was granted");
        assert_eq!(at_once(call(&mut service, 3)).unwrap(), 3);
    });
}

/// A ceiling of 1 with this policy, over a waiting ceiling of 1.
fn two_ceilings(policy: impl Into<WhenFull>) -> (Limiter, Limiter, Ceiling<Ceiling<Probe>>) {
    let (upper, lower) = (Limiter::new("api", 1, policy), Limiter::new("db", 1, WhenFull::Wait));
    let service = CeilingLayer::new(&upper).layer(ceiling(&lower, &Probe::new()));
    (upper, lower, service)
}

#[test]
fn a_queued_call_reserves_nothing_beneath() {
    let (upper, lower, mut service) = two_ceilings(Queue::fifo(8));
    let held = upper.try_acquire().unwrap();
    let mut queued = waiting(call(&mut service, 7));
    assert_eq!(levels(&lower), (0, 0));
    drop(held);
    assert_eq!(woken(&mut queued).unwrap(), 7);
}

#[test]
fn a_call_dropped_unpolled_leaves_nothing_reserved_beneath() {
    let (_, lower, mut service) = two_ceilings(Queue::fifo(8));
    let held = lower.try_acquire().unwrap();
    drop(call(&mut service, 0));
    drop(held);
    assert_eq!(levels(&lower), (0, 0));
}

#[test]
fn a_refused_call_leaves_nothing_reserved_beneath() {
    let (upper, lower, mut service) = two_ceilings(WhenFull::Reject);
    at_once(service.ready()).unwrap();
    let _held = upper.try_acquire().unwrap();
    assert_eq!(refusal(at_once(service.call(0))), Reason::Full);
    assert_eq!(levels(&lower), (0, 0));
}

/// Polls its service for readiness only when that has asked to be woken, as a load balancer does.
struct Parked {
    ready: Option<Ceiling<Probe>>,
    unready: FuturesUnordered<BoxFuture<'static, Result<Ceiling<Probe>, BoxError>>>,
}

impl Parked {
    fn new(service: Ceiling<Probe>) -> Self {
        let parked = Self { ready: None, unready: FuturesUnordered::new() };
        parked.unready.push(Box::pin(service.ready_oneshot()));
        parked
    }
}

impl Service<usize> for Parked {
    type Response = usize;
    type Error = BoxError;
    type Future = <Ceiling<Probe> as Service<usize>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if let Some(service) = ready!(self.unready.poll_next_unpin(cx)) {
            self.ready = Some(service?);
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: usize) -> Self::Future {
        let mut service = self.ready.take().expect("it was made ready");
        let future = service.call(request);
        *self = Self::new(service);
        future
    }
}

#[test]
fn a_withdrawal_does_not_strand_a_ceiling_that_is_polled_only_when_woken() {
    testing::run(async {
        let limiter = Limiter::new("db", 1, WhenFull::Wait);
        let parked = Parked::new(ceiling(&limiter, &Probe::new()));
        let mut service = QueueLayer::new("writes", Queue::fifo(8)).layer(parked);
        let held = limiter.try_acquire().unwrap();
        let cancelled = waiting(call(&mut service, 0));
        drop((held, cancelled));
        assert_eq!(call(&mut service, 1).await.unwrap(), 1);
    });
}

#[test]
fn a_timeout_above_covers_the_wait_and_frees_the_place() {
    testing::run(async {
        let (limiter, probe) = (Limiter::new("db", 1, Queue::fifo(8)), Probe::holding());
        let service = ServiceBuilder::new().timeout(ms(50)).service(ceiling(&limiter, &probe));
        let (_held, start) = (limiter.try_acquire().unwrap(), Instant::now());
        assert!(service.oneshot(0).await.unwrap_err().is::<Elapsed>());
        assert_eq!((start.elapsed(), levels(&limiter), probe.started()), (ms(50), (1, 0), vec![]));
    });
}

#[test]
fn a_timeout_beneath_covers_only_the_work_and_frees_the_slot() {
    testing::run(async {
        let (limiter, probe) = (Limiter::new("db", 1, Queue::fifo(8)), Probe::holding());
        let stack = ServiceBuilder::new().layer(CeilingLayer::new(&limiter)).timeout(ms(50));
        let (service, start) = (stack.service(probe.clone()), Instant::now());
        let results = join_all([0, 1, 2].map(|n| service.clone().oneshot(n))).await;
        assert!(results.into_iter().all(|result| result.unwrap_err().is::<Elapsed>()));
        assert_eq!((start.elapsed(), probe.cancelled()), (ms(150), vec![0, 1, 2]));
    });
}

/// Tries again after a pause, for as long as the error is one that it accepts.
#[derive(Clone)]
struct Again(Duration, fn(&BoxError) -> bool);

impl Policy<usize, usize, BoxError> for Again {
    type Future = Sleep;

    fn retry(&mut self, _: &mut usize, result: &mut Result<usize, BoxError>) -> Option<Sleep> {
        result.as_ref().is_err_and(self.1).then(|| sleep(self.0))
    }

    fn clone_request(&mut self, request: &usize) -> Option<usize> {
        Some(*request)
    }
}

#[test]
fn a_retry_above_can_tell_refusals_and_try_them_again() {
    testing::run(async {
        let (limiter, probe) = (Limiter::new("db", 1, WhenFull::Reject), Probe::taking(|_| ms(10)));
        let again = Again(ms(15), |error| error.is::<Rejection>());
        let service = ServiceBuilder::new().retry(again).service(ceiling(&limiter, &probe));
        assert_eq!(burst(&service, 3).await, [Ok(0), Ok(1), Ok(2)]);
        assert_eq!((probe.peak(), limiter.stats().dropped), (1, 3));
    });
}

#[test]
fn a_retry_above_holds_no_slot_while_it_pauses() {
    testing::run(async {
        for policy in waiting_policies() {
            let (limiter, probe) = (Limiter::new("db", 1, policy), Probe::taking(|_| ms(10)));
            let service = ServiceBuilder::new()
                .retry(Again(ms(100), |_| true))
                .layer(QueueLayer::new("writes", Queue::fifo(8)))
                .service(ceiling(&limiter, &probe));
            probe.fail(0);
            assert_eq!(burst(&service, 2).await, [Ok(0), Ok(1)]);
            assert_eq!((probe.started(), levels(&limiter)), (vec![0, 1, 0], (0, 0)));
        }
    });
}

#[test]
fn a_buffer_works_above_and_beneath() {
    testing::run(async {
        for policy in waiting_policies() {
            let (limiter, probe) = (Limiter::new("db", 2, policy), Probe::taking(|_| ms(10)));
            let (layer, unique) = (CeilingLayer::new(&limiter), || Unique(probe.clone()));
            let above = ServiceBuilder::new().buffer(4).layer(&layer).service(unique());
            let beneath = ServiceBuilder::new().layer(&layer).buffer(1).service(unique());
            let queued = ServiceBuilder::new()
                .layer(QueueLayer::new("writes", Queue::fifo(16)))
                .buffer(1)
                .layer(&layer)
                .service(unique());

            let (all, start) = ((0..10).map(Ok).collect::<Vec<_>>(), Instant::now());
            assert_eq!(burst(&above, 10).await, all);
            assert_eq!(burst(&beneath, 10).await, all);
            assert_eq!(burst(&queued, 10).await, all);
            assert_eq!((probe.peak(), start.elapsed(), levels(&limiter)), (2, ms(150), (0, 0)));
        }
    });
}

#[test]
fn a_ceiling_beneath_a_fan_out_bounds_all_its_calls_together() {
    testing::run(async {
        for policy in waiting_policies() {
            let (limiter, probe) = (Limiter::new("db", 3, policy), Probe::taking(|_| ms(10)));
            let service = FanOutLayer::new("rows", 2).layer(ceiling(&limiter, &probe));
            let batches = join_all([(); 4].map(|()| service.clone().oneshot(0..6))).await;
            assert!(batches.into_iter().all(|batch| batch.unwrap() == [0, 1, 2, 3, 4, 5]));
            let stats = limiter.stats();
            assert_eq!((probe.peak(), stats.admitted, stats.dropped), (3, 24, 0), "{policy:?}");
        }
    });
}

#[test]
fn a_failed_batch_leaves_nothing_in_the_ceiling_beneath() {
    for policy in waiting_policies() {
        let (limiter, probe) = (Limiter::new("db", 2, policy), Probe::holding());
        let service = FanOutLayer::new("rows", 4).layer(ceiling(&limiter, &probe));
        let mut batch = waiting(service.oneshot(0..10));
        probe.fail(1);
        woken(&mut batch).unwrap_err();
        assert_eq!((levels(&limiter), probe.started()), ((0, 0), vec![0, 1]), "{policy:?}");
    }
}
