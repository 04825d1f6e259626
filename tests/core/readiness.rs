//! Readiness waits for room and holds nothing, so a service that is never called harms nobody.

use std::{
    sync::Arc,
    task::{Context, Wake, Waker},
};

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, limit::ConcurrencyLimit};
use tower_bounded::{
    CeilingLayer, Claim, Limit, Limiter, Queue, QueueLayer, Reason, WhenFull,
    testing::{self, Probe, ProbeError, Readiness},
};

use crate::support::*;

#[test]
fn a_waiting_ceiling_is_ready_only_while_it_has_room() {
    let limiter = Limiter::new("db", 1, WhenFull::Wait);
    let (service, held) = (ceiling(&limiter, &Probe::new()), limiter.try_acquire().unwrap());
    let [mut first, second] = [(); 2].map(|()| waiting(service.clone().ready_oneshot()));
    assert_eq!(levels(&limiter), (1, 2));

    drop((second, held));
    let mut first = woken(&mut first).unwrap();
    assert_eq!(levels(&limiter), (0, 0), "it holds nothing until it is called");
    assert_eq!(at_once(first.call(7)).unwrap(), 7);
    let stats = limiter.stats();
    assert_eq!((stats.admitted, stats.dropped_for(Reason::Cancelled)), (2, 1));
}

#[test]
fn a_service_that_has_said_it_is_ready_does_not_take_that_back() {
    for policy in every_policy() {
        let (limiter, probe) = (Limiter::new("db", 1, policy), Probe::new());
        let mut before = at_once(ceiling(&limiter, &probe).ready_oneshot()).unwrap();
        let held = limiter.try_acquire().unwrap();
        at_once(before.ready()).unwrap();

        if policy != WhenFull::Wait {
            let mut while_full = at_once(ceiling(&limiter, &probe).ready_oneshot()).unwrap();
            probe.set_readiness(Readiness::Pending);
            drop(held);
            at_once(while_full.ready()).unwrap();
        }
    }
}

#[test]
fn clones_that_waited_for_room_and_are_never_polled_again_hold_up_nobody() {
    let limiter = Limiter::new("db", 1, WhenFull::Wait);
    let (service, held) = (ceiling(&limiter, &Probe::new()), limiter.try_acquire().unwrap());
    let _forgotten = [(); 10].map(|()| waiting(service.clone().ready_oneshot()));
    let mut behind = waiting(service.clone().oneshot(1));
    let mut acquire = waiting(limiter.acquire());
    drop(held);
    drop(woken(&mut acquire).unwrap());
    assert_eq!(woken(&mut behind).unwrap(), 1);
    assert_eq!(at_once(service.oneshot(2)).unwrap(), 2);
}

#[test]
fn a_buffer_whose_caller_left_keeps_no_slot() {
    testing::run(async {
        let (limiter, probe) = (Limiter::new("db", 1, WhenFull::Wait), Probe::new());
        let buffered = ServiceBuilder::new().buffer(4).service(ceiling(&limiter, &probe));
        let held = limiter.try_acquire().unwrap();
        tokio::time::timeout(ms(5), buffered.clone().oneshot(0)).await.unwrap_err();
        drop(held);
        testing::idle().await;
        assert_eq!(levels(&limiter), (0, 0));
        assert_eq!(at_once(ceiling(&limiter, &probe).oneshot(1)).unwrap(), 1);
        assert_eq!(buffered.oneshot(2).await.unwrap(), 2);
    });
}

#[test]
fn a_producer_that_waits_for_readiness_cannot_run_ahead() {
    for limit in [Limit::fixed(2), Limit::adaptive().min(2).max(2)] {
        for clones_each_time in [false, true] {
            testing::run(async {
                let limiter = Limiter::new("db", limit, WhenFull::Wait);
                let probe = Probe::taking(|_| ms(10));
                let (mut service, start) = (ceiling(&limiter, &probe), Instant::now());
                let mut calls = Vec::new();
                for n in 0..20 {
                    if clones_each_time {
                        service = service.clone();
                    }
                    calls.push(tokio::spawn(service.ready().await.unwrap().call(n)));
                    assert_eq!((start.elapsed(), levels(&limiter).1), (ms(n as u64 / 2 * 10), 0));
                }
                join_all(calls).await;
                assert_eq!(probe.peak(), 2);
            });
        }
    }
}

#[test]
fn callers_that_wait_for_readiness_are_served_in_order_beside_those_that_acquire() {
    testing::run(async {
        let (limiter, probe) = (Limiter::new("db", 1, WhenFull::Wait), Probe::taking(|_| ms(10)));
        let busy = [(); 3].map(|()| {
            let limiter = limiter.clone();
            tokio::spawn(async move {
                while limiter.run(async { sleep(ms(10)).await }).await.is_ok() {}
            })
        });
        testing::idle().await;
        assert_eq!(burst(&ceiling(&limiter, &probe), 5).await, [0, 1, 2, 3, 4].map(Ok));
        assert_eq!(probe.started(), [0, 1, 2, 3, 4]);
        limiter.close();
        join_all(busy).await;
    });
}

#[test]
fn a_call_that_loses_the_room_keeps_nothing_of_the_service_beneath() {
    testing::run(async {
        let limiter = Limiter::new("db", 1, WhenFull::Wait);
        let service = CeilingLayer::new(&limiter).layer(ConcurrencyLimit::new(Probe::new(), 1));
        let mut loser = service.clone().ready_oneshot().await.unwrap();
        let held = limiter.try_acquire().unwrap();
        let call = tokio::spawn(loser.call(1));
        testing::idle().await;
        drop(held);
        assert_eq!(call.await.unwrap().unwrap(), 1);
    });
}

#[test]
fn a_readiness_error_that_comes_while_the_ceiling_is_full_reaches_a_caller() {
    let (limiter, probe) = (Limiter::new("db", 1, WhenFull::Reject), Probe::new());
    let mut service = ceiling(&limiter, &probe);
    probe.set_readiness(Readiness::Pending);
    drop(waiting(service.ready()));
    let held = limiter.try_acquire().unwrap();
    probe.set_readiness(Readiness::Broken);
    assert_eq!(refusal(at_once(call(&mut service, 0))), Reason::Full);
    drop(held);
    let error = at_once(service.oneshot(1)).unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&ProbeError::<usize>::Broken));

    let (limiter, probe) = (Limiter::new("db", 1, WhenFull::Wait), Probe::new());
    probe.set_readiness(Readiness::Pending);
    let mut caller = waiting(ceiling(&limiter, &probe).oneshot(0));
    let _held = limiter.try_acquire().unwrap();
    probe.set_readiness(Readiness::Broken);
    let error = woken(&mut caller).unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&ProbeError::<usize>::Broken));
}

#[test]
fn a_queue_that_has_emptied_lets_no_extra_call_through_later() {
    testing::run(async {
        let (limiter, probe) = (Limiter::new("db", 1, WhenFull::Wait), Probe::holding());
        let queue = QueueLayer::new("writes", Queue::fifo(1).max_wait(ms(5)));
        let mut service = queue.layer(ceiling(&limiter, &probe));
        let held = limiter.try_acquire().unwrap();
        assert_eq!(refusal(call(&mut service, 0).await), Reason::Timeout);
        drop(held);
        let _held = limiter.try_acquire().unwrap();
        let _queued = waiting(call(&mut service, 1));
        assert_eq!(refusal(call(&mut service, 2).await), Reason::Full);
    });
}

#[test]
fn a_waker_that_panics_strands_nobody() {
    struct Panics;

    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("in a waker");
        }
    }

    let endings: [fn(&Limiter); 2] = [Limiter::close, |limiter| limiter.set_limit(3).unwrap()];
    for end in endings {
        let limiter = Limiter::new("db", 1, WhenFull::Wait);
        let _held = limiter.try_acquire().unwrap();
        let (mut first, waker) = (Box::pin(limiter.acquire()), Waker::from(Arc::new(Panics)));
        assert!(first.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        let mut next = waiting(limiter.acquire());
        end(&limiter);
        drop(woken(&mut next));
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_cannot_pile_up_calls_behind_one_key() {
    let limiter = Limiter::new("one key", Limit::fixed(8).per_key(2), WhenFull::Wait);
    let work = tower::service_fn(async |()| {
        tokio::time::sleep(ms(10)).await;
        Ok::<_, std::convert::Infallible>(())
    });
    let mut service = CeilingLayer::new(&limiter).claim(|_: &()| Claim::new().key(1)).layer(work);
    let mut calls = tokio::task::JoinSet::new();
    for _ in 0..100 {
        calls.spawn(service.ready().await.unwrap().call(()));
        assert!(limiter.stats().queued <= 9, "{:?}", limiter.stats());
    }
    assert!(calls.join_all().await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_producer_cannot_pile_up_costly_calls_beside_a_slot_that_none_of_them_fits() {
    let (limiter, probe) = (Limiter::new("costly", 4, WhenFull::Wait), Probe::taking(|_| ms(10)));
    let layer = CeilingLayer::new(&limiter).claim(|_: &usize| Claim::new().cost(3));
    let (mut service, mut calls) = (layer.layer(probe), tokio::task::JoinSet::new());
    let since = Instant::now();
    for request in 0..100 {
        calls.spawn(service.ready().await.unwrap().call(request));
        assert!(limiter.stats().queued <= 3, "{:?}", limiter.stats());
    }
    assert!(calls.join_all().await.iter().all(Result::is_ok));
    assert_eq!(since.elapsed(), SECOND);
}

#[test]
fn a_caller_that_is_told_of_room_for_its_key_leaves_that_room_to_the_next_of_the_key() {
    let limiter = Limiter::new("one key", Limit::fixed(1).per_key(1), WhenFull::Wait);
    let claim = Claim::new().key("host");
    let mut producer =
        CeilingLayer::new(&limiter).claim(move |_: &usize| claim).layer(Probe::new());
    let held = limiter.try_acquire_with(claim).unwrap();
    let mut first = waiting(producer.call(0));
    let mut readiness = waiting(producer.ready());
    let mut last = waiting(limiter.acquire_with(claim));

    drop(held);
    assert_eq!(woken(&mut first).unwrap(), 0);
    assert!(woken(&mut readiness).is_ok());
    assert!(woken(&mut last).is_ok());
}

#[test]
fn a_service_that_has_been_cloned_keeps_nothing_beneath_while_its_call_waits() {
    testing::run(async {
        let limiter = Limiter::new("db", 1, WhenFull::Wait);
        let mut original =
            CeilingLayer::new(&limiter).layer(ConcurrencyLimit::new(Probe::new(), 1));
        let mut clone = original.clone().ready_oneshot().await.unwrap();
        drop(waiting(original.ready()));
        let held = limiter.try_acquire().unwrap();
        let first = tokio::spawn(clone.call(1));
        let second = tokio::spawn(original.ready().await.unwrap().call(2));
        testing::idle().await;
        drop(held);
        assert_eq!((first.await.unwrap().unwrap(), second.await.unwrap().unwrap()), (1, 2));
    });
}

#[tokio::test(start_paused = true)]
async fn a_readiness_error_reaches_a_caller_who_would_have_had_to_wait() {
    let (limiter, probe) = (Limiter::new("db", Limit::adaptive(), Queue::fifo(8)), Probe::new());
    let held: Vec<_> = (0..limiter.stats().limit).map(|_| at_once(limiter.acquire())).collect();
    probe.set_readiness(Readiness::Broken);
    let call = tokio::spawn(ceiling(&limiter, &probe).oneshot(0));
    tokio::task::yield_now().await;
    drop(held);
    let error = call.await.unwrap().unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&ProbeError::<usize>::Broken));
    assert_eq!(levels(&limiter), (0, 0));
}
