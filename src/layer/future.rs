//! The future of the plain ceiling and queue.

use std::{
    fmt,
    mem::{ManuallyDrop, replace},
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::admission::{Admission, Failure, Started};
use crate::{Permit, limiter::Ending};

pin_project! {
    /// The future of [`Ceiling`](super::Ceiling) and [`Queued`](super::Queued).
    ///
    /// Dropping it frees its slot, or its place in the queue, at once.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, Req, F> {
        // It comes first, so that it is dropped while its slot is still held.
        #[pin]
        future: Option<F>,
        state: State<S, Req>,
    }
}

/// Dropped by hand, so that dropping a call that has ended is small enough to inline.
struct State<S, Req>(ManuallyDrop<Stage<S, Req>>);

enum Stage<S, Req> {
    Running(Option<Permit>),
    // Boxed, or every call would pay for moving a future of this size.
    Waiting(Box<(Admission<S>, Option<Req>)>),
    Failed(BoxError),
    Ended,
}

impl<S, Req> Stage<S, Req> {
    #[inline(always)]
    fn running(permit: Option<Permit>) -> Self {
        Self::Running(permit.map(|permit| permit.timed(Ending::Cancelled)))
    }

    #[inline(never)]
    fn abandon(self) {}
}

impl<S, Req> State<S, Req> {
    #[inline(always)]
    fn end(&mut self) -> Stage<S, Req> {
        replace(&mut self.0, Stage::Ended)
    }
}

impl<S, Req> Drop for State<S, Req> {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(*self.0, Stage::Ended) {
            self.end().abandon();
        }
    }
}

impl<S, Req> ResponseFuture<S, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError>>,
{
    // Out of line, the future would be built in memory and copied, at half the cost of a call.
    #[inline(always)]
    pub(super) fn new(started: Started<S, Req, Option<Permit>>) -> Self {
        let (future, stage) = match started {
            Started::Running(future, permit) => (Some(future), Stage::running(permit)),
            Started::Waiting(admission, request) => {
                (None, Stage::Waiting(Box::new((admission, Some(request)))))
            }
            Started::Refused(rejection, _) => (None, Stage::Failed(rejection.into())),
            Started::NotReady(error) => (None, Stage::Failed(error.into())),
        };
        Self { future, state: State(ManuallyDrop::new(stage)) }
    }
}

fn boxed(failure: Failure<impl Into<BoxError>>) -> BoxError {
    match failure {
        Failure::Refused(rejection) => rejection.into(),
        Failure::NotReady(error) => error.into(),
    }
}

impl<S, Req, F> Future for ResponseFuture<S, Req, F>
where
    S: Service<Req, Future = F, Error: Into<BoxError>>,
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = Result<S::Response, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_classified(cx, |result| {
            result.as_ref().map_or(Ending::Error, |_| Ending::Success)
        })
    }
}

impl<S, Req, F> ResponseFuture<S, Req, F>
where
    S: Service<Req, Future = F, Error: Into<BoxError>>,
    F: Future<Output = Result<S::Response, S::Error>>,
{
    #[inline]
    pub(super) fn poll_classified(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        classify: impl FnOnce(&F::Output) -> Ending,
    ) -> Poll<Result<S::Response, BoxError>> {
        self.poll_seeing(cx, |output, permit| {
            permit.inspect(|permit| permit.stop_timing(|| classify(output)));
        })
    }

    /// `see` is shown the inner service's own result, if it gets as far as one.
    #[inline]
    pub(super) fn poll_seeing(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        see: impl FnOnce(&F::Output, Option<&Permit>),
    ) -> Poll<Result<S::Response, BoxError>> {
        if self.future.is_none() {
            ready!(self.as_mut().poll_start(cx))?;
        }
        let mut this = self.project();
        let output = ready!(this.future.as_mut().as_pin_mut().expect("it has started").poll(cx));
        let Stage::Running(permit) = &mut *this.state.0 else { unreachable!("it has started") };
        see(&output, permit.as_ref());
        this.future.set(None);
        let _released_after_the_future = permit.take();
        this.state.0 = ManuallyDrop::new(Stage::Ended);
        Poll::Ready(output.map_err(Into::into))
    }

    /// Ready once it is running.
    #[inline(never)]
    fn poll_start(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let mut this = self.project();
        let Stage::Waiting(waiting) = &mut *this.state.0 else {
            let Stage::Failed(error) = this.state.end() else { panic!("polled after completion") };
            return Poll::Ready(Err(error));
        };
        let (admission, request) = &mut **waiting;
        let prepare = |permit| (request.take().expect("called once"), Some(permit));
        let called = ready!(admission.poll_call(cx, prepare));
        drop(this.state.end());
        let (future, permit) = called.map_err(boxed)?;
        this.future.set(Some(future));
        this.state.0 = ManuallyDrop::new(Stage::running(permit));
        Poll::Ready(Ok(()))
    }
}

impl<S, Req, F> fmt::Debug for ResponseFuture<S, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
