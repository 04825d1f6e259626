//! A waker is the user's code. It may do anything, so it must run outside every lock.

use std::{
    any::Any,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Wake, Waker},
};

use tower::{Layer, Service};
use tower_bounded::{
    Limiter, Queue, QueueLayer, WhenFull,
    testing::{Probe, Readiness},
};

use crate::support::*;

/// Drops what it owns when it is woken or dropped, as a task of a simple executor can.
struct Owner(Mutex<Option<Box<dyn Any + Send>>>);

impl Wake for Owner {
    fn wake(self: Arc<Self>) {
        let _owned = self.0.lock().unwrap().take();
    }
}

/// Leaves `future` waiting, with the only reference to a waker that owns `owned`.
fn wait_owning<F: Future>(future: F, owned: impl Any + Send) -> Pin<Box<F>> {
    let waker = Waker::from(Arc::new(Owner(Mutex::new(Some(Box::new(owned))))));
    let mut future = Box::pin(future);
    assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    future
}

#[test]
fn a_waiters_waker_may_drop_a_permit_however_the_wait_ends() {
    without_deadlock(|| {
        let endings: [fn(&Limiter); 3] = [
            Limiter::close,
            |limiter| limiter.set_limit(2).unwrap(),
            |limiter| drop(tokio_test::task::spawn(limiter.acquire()).poll()),
        ];
        for end in endings {
            let limiter = Limiter::new("db", 1, Queue::lifo(1));
            let waiter = wait_owning(limiter.acquire(), limiter.try_acquire().unwrap());
            end(&limiter);
            drop(waiter);
            assert_eq!(levels(&limiter), (0, 0));
        }
    });
}

#[test]
fn a_waker_that_is_replaced_or_cancelled_may_drop_a_permit() {
    without_deadlock(|| {
        let limiter = Limiter::new("db", 1, WhenFull::Wait);
        let owning = || wait_owning(limiter.acquire(), limiter.try_acquire().unwrap());
        drop(owning());
        assert_eq!(levels(&limiter), (0, 0));

        let mut replaced = waiting(owning());
        assert_eq!(woken(&mut replaced).map(drop), Ok(()));
    });
}

/// Two calls wait for one service. When the first leaves, the second's waker drops a third.
fn wake_into_a_sibling<S>(mut service: S, probe: &Probe)
where
    S: Service<usize, Future: Send + 'static>,
{
    probe.set_readiness(Readiness::Pending);
    let [first, second, third] = [0, 1, 2].map(|n| call(&mut service, n));
    let mut first = waiting(first);
    let second = wait_owning(second, waiting(third));
    assert!(first.poll().is_pending());

    probe.set_readiness(Readiness::Ready);
    assert!(woken(&mut first).is_ok());
    assert!(at_once(second).is_ok());
    assert_eq!(probe.started(), [0, 1]);
}

#[test]
fn a_queued_calls_waker_may_drop_another_call() {
    without_deadlock(|| {
        let probe = Probe::new();
        wake_into_a_sibling(QueueLayer::new("writes", Queue::fifo(8)).layer(probe.clone()), &probe);
    });
}

#[test]
fn an_admitted_calls_waker_may_drop_another_call() {
    without_deadlock(|| {
        let probe = Probe::new();
        wake_into_a_sibling(ceiling(&Limiter::new("db", 3, Queue::fifo(8)), &probe), &probe);
    });
}
