//! A free slot costs no allocation, and memory follows what is in use.

use std::{
    convert::Infallible,
    future::{Ready, pending, ready},
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use allocation_counter::measure;
use tower::{Layer, ServiceExt, service_fn};
use tower_bounded::{CeilingLayer, FanOutLayer, Limiter, Queue, QueueLayer, WhenFull};

const QUEUE: Queue = Queue::fifo(8).max_wait(Duration::from_secs(1));
const POLICIES: [WhenFull; 3] = [WhenFull::Reject, WhenFull::Queue(QUEUE), WhenFull::Wait];

fn echo(n: u32) -> Ready<Result<u32, Infallible>> {
    ready(Ok(n))
}

fn poll<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Allocations in 100 requests, after one to warm up. There is no runtime, so a timer would panic.
fn allocations<T, E>(mut request: impl FnMut() -> Poll<Result<T, E>>) -> u64 {
    let mut succeed = || assert!(matches!(request(), Poll::Ready(Ok(_))));
    succeed();
    measure(|| (0..100).for_each(|_| succeed())).count_total
}

#[test]
fn a_limiter_allocates_nothing() {
    for policy in POLICIES {
        let limiter = Limiter::new("limiter", 1, policy);
        assert_eq!(allocations(|| Poll::Ready(limiter.try_acquire())), 0);
        assert_eq!(allocations(|| poll(limiter.acquire())), 0);
        assert_eq!(allocations(|| poll(limiter.run(echo(1)))), 0);
    }
}

#[test]
fn a_reused_ceiling_allocates_nothing() {
    for policy in POLICIES {
        let layer = CeilingLayer::new(&Limiter::new("reused", 1, policy));
        let mut service = layer.layer(service_fn(echo));
        assert_eq!(allocations(|| poll((&mut service).oneshot(1))), 0, "{policy:?}");
    }
}

#[test]
fn a_cloned_ceiling_allocates_nothing() {
    for policy in POLICIES {
        let service = CeilingLayer::new(&Limiter::new("cloned", 1, policy)).layer(service_fn(echo));
        assert_eq!(allocations(|| poll(service.clone().oneshot(1))), 0, "{policy:?}");
    }
}

#[test]
fn a_queue_over_a_ready_service_allocates_nothing() {
    let ceiling = CeilingLayer::new(&Limiter::new("lower", 1, WhenFull::Wait));
    let service = QueueLayer::new("upper", QUEUE).layer(ceiling.layer(service_fn(echo)));
    assert_eq!(allocations(|| poll(service.clone().oneshot(1))), 0);
}

#[cfg(feature = "metrics-025")]
#[test]
fn a_recorder_adds_no_allocation() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let service = CeilingLayer::new(&Limiter::new("recorded", 1, QUEUE)).layer(service_fn(echo));
    // Handles are registered afresh now and then, which can fall in any one round.
    let rounds = [(); 5].map(|()| allocations(|| poll(service.clone().oneshot(1))));
    assert_eq!(rounds.iter().min(), Some(&0), "{rounds:?}");
    assert!(recorder.handle().render().contains("bounded_admitted_total{name=\"recorded\"} 505\n"));
}

#[test]
fn vast_settings_and_inputs_reserve_no_memory() {
    let peak = measure(|| {
        let limiter = Limiter::new("vast", 1 << 30, Queue::fifo(1 << 30));
        assert!(poll(limiter.acquire()).is_ready());
        let endless = service_fn(|_| pending::<Result<u64, Infallible>>());
        let batch = FanOutLayer::new("vast", 4).layer(endless).oneshot(0..10_000_000);
        assert!(poll(batch).is_pending());
    });
    assert!(peak.bytes_max < 16 << 10, "{peak:?}");
}

#[test]
fn the_memory_of_a_burst_is_given_back() {
    let limiter = Limiter::new("burst", 1, WhenFull::Wait);
    let _held = limiter.try_acquire().unwrap();
    let kept = measure(|| {
        let mut waiters: Vec<_> = (0..20_000).map(|_| Box::pin(limiter.acquire())).collect();
        assert!(waiters.iter_mut().all(|waiter| poll(waiter).is_pending()));
    });
    assert_eq!(limiter.stats().dropped, 20_000);
    assert!(kept.bytes_current < 4 << 10, "{kept:?}");
}

#[test]
fn a_long_life_retains_nothing() {
    let limiter = Limiter::new("long-lived", 1, Queue::lifo(2));
    let service = QueueLayer::new("long-lived", Queue::fifo(2));
    let ceiling = CeilingLayer::new(&limiter);
    let kept = measure(|| {
        for n in 0..10_000 {
            let held = limiter.try_acquire().unwrap();
            let stack = service.layer(ceiling.layer(service_fn(echo)));
            let mut request = pin!(stack.oneshot(n));
            assert!(poll(&mut request).is_pending());
            drop(held);
            assert!(poll(request).is_ready());
        }
    });
    assert!(kept.bytes_current < 16 << 10, "{kept:?}");
}

#[test]
fn names_that_have_gone_are_forgotten() {
    let build = |n| drop(Limiter::new(format!("passing-{n}"), 1, WhenFull::Reject));
    let kept = measure(|| (0..20_000).for_each(build));
    // A thread keeps the metrics handles of its last few dozen names, at about 1 KiB each.
    assert!(kept.bytes_current < 128 << 10, "{kept:?}");
}
