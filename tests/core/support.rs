//! Small tools that the tests share.

use std::{
    fmt::Debug,
    panic::resume_unwind,
    sync::mpsc::{self, RecvTimeoutError},
    task::{Context, Poll, Waker},
    thread,
    time::Duration,
};

use futures::future::join_all;
use tokio_test::task::{self, Spawn};
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_bounded::{CeilingLayer, Limiter, Queue, Reason, Rejection, WhenFull, layer::Ceiling};

use tower_bounded::testing::Probe;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Each policy that lets work wait, with room for 64.
pub(crate) fn waiting_policies() -> [WhenFull; 4] {
    let queue = Queue::fifo(64);
    [WhenFull::Wait, queue.into(), queue.drop_oldest().into(), Queue::lifo(64).into()]
}

pub(crate) fn every_policy() -> impl Iterator<Item = WhenFull> {
    waiting_policies().into_iter().chain([WhenFull::Reject])
}

pub(crate) fn ceiling(limiter: &Limiter, probe: &Probe) -> Ceiling<Probe> {
    CeilingLayer::new(limiter).layer(probe.clone())
}

/// Polls a future once, which must leave it waiting.
#[track_caller]
pub(crate) fn waiting<F: Future>(future: F) -> Spawn<F> {
    let mut task = task::spawn(future);
    assert!(task.poll().is_pending(), "it did not have to wait");
    task
}

/// The output of a future that must have been woken, and must now be ready.
#[track_caller]
pub(crate) fn woken<F: Future>(task: &mut Spawn<F>) -> F::Output {
    assert!(task.is_woken(), "it was not woken");
    let Poll::Ready(output) = task.poll() else { panic!("it was woken, but is not ready") };
    output
}

/// The output of a future that must be ready at its first poll.
#[track_caller]
pub(crate) fn at_once<F: Future>(future: F) -> F::Output {
    let Poll::Ready(output) = task::spawn(future).poll() else { panic!("it had to wait") };
    output
}

/// Calls a service that must be ready, and leaves the future unpolled.
#[track_caller]
pub(crate) fn call<S: Service<usize>>(service: &mut S, request: usize) -> S::Future {
    let readiness = service.poll_ready(&mut Context::from_waker(Waker::noop()));
    assert!(matches!(readiness, Poll::Ready(Ok(()))), "the service is not ready");
    service.call(request)
}

/// Why the request was refused. Anything but a refusal fails the test.
#[track_caller]
pub(crate) fn refusal<T: Debug>(result: Result<T, impl Into<BoxError>>) -> Reason {
    let error: BoxError = result.map_err(Into::into).expect_err("it was not refused");
    error.downcast_ref::<Rejection>().unwrap_or_else(|| panic!("not a refusal: {error}")).reason()
}

/// Sends requests `0..count` at once, each from its own task through its own clone.
pub(crate) async fn burst<S>(service: &S, count: usize) -> Vec<Result<usize, Reason>>
where
    S: Service<usize, Response = usize, Error = BoxError, Future: Send> + Clone + Send + 'static,
{
    let tasks = (0..count).map(|request| tokio::spawn(service.clone().oneshot(request)));
    let results = join_all(tasks).await.into_iter().map(Result::unwrap);
    results.map(|result| result.map_err(|error| refusal(Err::<(), _>(error)))).collect()
}

/// Runs a test on a thread of its own, which turns a deadlock into a failure.
pub(crate) fn without_deadlock(test: impl FnOnce() + Send + 'static) {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _alive = alive;
        test();
    });
    let outcome = ended.recv_timeout(Duration::from_secs(30));
    assert_eq!(outcome, Err(RecvTimeoutError::Disconnected), "it deadlocked");
    thread.join().unwrap_or_else(|panic| resume_unwind(panic));
}

/// Slots held, and waiters.
pub(crate) fn levels(limiter: &Limiter) -> (usize, usize) {
    let stats = limiter.stats();
    (stats.in_flight, stats.queued)
}

/// A service that cannot be cloned.
pub(crate) struct Unique(pub(crate) Probe);

impl Service<usize> for Unique {
    type Response = usize;
    type Error = <Probe as Service<usize>>::Error;
    type Future = <Probe as Service<usize>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: usize) -> Self::Future {
        self.0.call(request)
    }
}
