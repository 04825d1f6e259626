//! The future of the plain ceiling and queue.

use std::{
    fmt,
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
        #[pin]
        state: State<S, Req, F>,
    }
}

pin_project! {
    #[project = StateProj]
    enum State<S, Req, F> {
        // The future comes first, so that it is dropped while its slot is still held.
        Running { #[pin] future: F, permit: Option<Permit> },
        // Boxed, or every call would pay for moving a future of this size.
        Waiting { waiting: Box<(Admission<S>, Option<Req>)> },
        Ended { error: Option<BoxError> },
    }
}

impl<S, Req> ResponseFuture<S, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError>>,
{
    // Out of line, the future would be built in memory and copied, at half the cost of a call.
    #[inline(always)]
    pub(super) fn new(started: Started<S, Req, Option<Permit>>) -> Self {
        let state = match started {
            Started::Running(future, permit) => State::running(future, permit),
            Started::Waiting(admission, request) => {
                State::Waiting { waiting: Box::new((admission, Some(request))) }
            }
            Started::Failed(failure) => State::Ended { error: Some(boxed(failure)) },
        };
        Self { state }
    }
}

impl<S, Req, F> State<S, Req, F> {
    #[inline(always)]
    fn running(future: F, permit: Option<Permit>) -> Self {
        Self::Running { future, permit: permit.map(|permit| permit.timed(Ending::Cancelled)) }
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
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        see: impl FnOnce(&F::Output, Option<&Permit>),
    ) -> Poll<Result<S::Response, BoxError>> {
        let mut state = self.project().state;
        if !matches!(*state, State::Running { .. }) {
            ready!(state.as_mut().poll_start(cx))?;
        }
        let StateProj::Running { future, permit } = state.as_mut().project() else {
            unreachable!("it has started")
        };
        let output = ready!(future.poll(cx));
        see(&output, permit.as_ref());
        let _released_after_the_future = permit.take();
        state.set(State::Ended { error: None });
        Poll::Ready(output.map_err(Into::into))
    }
}

impl<S, Req, F> State<S, Req, F>
where
    S: Service<Req, Future = F, Error: Into<BoxError>>,
{
    /// Ready once it is running.
    #[inline(never)]
    fn poll_start(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let started = match self.as_mut().project() {
            StateProj::Running { .. } => return Poll::Ready(Ok(())),
            StateProj::Waiting { waiting } => {
                let (admission, request) = &mut **waiting;
                let prepare = |permit| (request.take().expect("called once"), Some(permit));
                ready!(admission.poll_call(cx, prepare)).map_err(boxed)
            }
            StateProj::Ended { error } => Err(error.take().expect("polled after completion")),
        };
        Poll::Ready(match started {
            Ok((future, permit)) => {
                self.set(Self::running(future, permit));
                Ok(())
            }
            Err(error) => {
                self.set(Self::Ended { error: None });
                Err(error)
            }
        })
    }
}

impl<S, Req, F> fmt::Debug for ResponseFuture<S, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
