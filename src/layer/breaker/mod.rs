//! A circuit breaker in front of a service.

pub(crate) mod circuit;
mod history;
mod latency;
pub(crate) mod machine;
mod pause;
mod policy;
mod window;

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tower::{BoxError, Service};
use tower_layer::Layer;

use self::{
    circuit::{Circuit, Ticket, is_our_refusal},
    machine::End,
};
pub use self::{machine::BreakerState, policy::Breaker};
use super::{ResponseFuture, admission::Started, callee::Callee};
use crate::{
    Claim, ConfigError, Outcome, Permit, Queue, Stats, dump::Kind, error::or_panic, limiter::Engine,
};

/// Stops calling a service that keeps failing, and tries it again after a pause.
///
/// ```
/// use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
/// use tower_bounded::{Breaker, BreakerLayer, BreakerState, Reason, Rejection};
///
/// # #[tokio::main] async fn main() {
/// let breaker = BreakerLayer::new("stock", Breaker::new().min_calls(3));
/// let stock = ServiceBuilder::new()
///     .layer(breaker.clone())
///     .service(service_fn(|_item: u32| async { Err::<u32, BoxError>("no route to host".into()) }));
/// for item in 0..3 {
///     stock.clone().oneshot(item).await.unwrap_err();
/// }
/// assert_eq!(breaker.state(), BreakerState::Open);
///
/// let error = stock.oneshot(4).await.unwrap_err();
/// assert_eq!(error.downcast_ref().map(Rejection::reason), Some(Reason::BreakerOpen));
/// # }
/// ```
///
/// Calls are judged by when they began, at any rate of calls; [`Breaker::new`] has the numbers.
///
/// Every service that it wraps, and all their clones, share one state. A call that is refused by one
/// of this crate's layers beneath counts for nothing.
///
/// A timeout may sit beneath the breaker or above it. Beneath, its error is a failure like any other.
/// Above, it drops the call, which is a failure if it had waited longer than most successes take and
/// the service is answering nobody. With no timeout at all, set [`Breaker::slow_call`].
///
/// It is ready when the inner service is, and also while it would refuse.
#[derive(Clone)]
#[must_use]
pub struct BreakerLayer<J = Errors> {
    pub(crate) circuit: Arc<Circuit>,
    classify: J,
}

/// Says what a result means to a breaker. Any `Fn(&Result<T, E>) -> Outcome` does.
#[diagnostic::on_unimplemented(
    message = "the closure given to `.classify(..)` does not take this service's `&Result<{T}, {E}>`"
)]
pub trait Classify<T, E> {
    /// The outcome of the call that gave `result`.
    fn classify(&self, result: &Result<T, E>) -> Outcome;
}

/// What a breaker has until it is given a closure: every error is a failure.
#[derive(Clone, Copy, Debug)]
pub struct Errors;

impl<T, E> Classify<T, E> for Errors {
    #[inline]
    fn classify(&self, result: &Result<T, E>) -> Outcome {
        if result.is_ok() { Outcome::Success } else { Outcome::Failure }
    }
}

impl<T, E, F: Fn(&Result<T, E>) -> Outcome> Classify<T, E> for F {
    #[inline]
    fn classify(&self, result: &Result<T, E>) -> Outcome {
        self(result)
    }
}

impl BreakerLayer {
    /// Makes a layer with a state of its own. `name` labels its metrics and its refusals.
    ///
    /// # Panics
    /// If a setting cannot work.
    #[track_caller]
    pub fn new(name: impl Into<Arc<str>>, breaker: Breaker) -> Self {
        or_panic(Self::try_new(name, breaker))
    }

    /// As [`new`](Self::new), for settings that come from outside the program.
    ///
    /// # Errors
    /// If the failure rate is no share of the calls, the window, `slow_call`, the probes or the
    /// first pause is 0, or the first pause is above the longest.
    #[track_caller]
    pub fn try_new(name: impl Into<Arc<str>>, breaker: Breaker) -> Result<Self, ConfigError> {
        let name = name.into();
        breaker.check(&name)?;
        let circuit =
            Circuit::new(Engine::without_slots(Kind::Breaker, name, Queue::fifo(0)), breaker);
        Ok(Self { circuit: Arc::new(circuit), classify: Errors })
    }

    /// Says what each of the inner service's results means. Without this, every error is a failure.
    /// For HTTP, use `.http()`, which knows the usual statuses.
    ///
    /// ```
    /// # use {std::io, tower_bounded::{Breaker, BreakerLayer, Outcome}};
    /// let layer = BreakerLayer::new("files", Breaker::new()).classify(|result: &io::Result<String>| {
    ///     match result {
    ///         Err(error) if error.kind() != io::ErrorKind::NotFound => Outcome::Failure,
    ///         _ => Outcome::Success,
    ///     }
    /// });
    /// ```
    ///
    /// An error that has a [`Rejection`](crate::Rejection) among its sources is ignored, whatever the
    /// closure says.
    pub fn classify<T, E, J>(self, classify: J) -> BreakerLayer<J>
    where
        J: Fn(&Result<T, E>) -> Outcome + Clone,
    {
        BreakerLayer { circuit: self.circuit, classify }
    }
}

impl<J> BreakerLayer<J> {
    /// Its state, now.
    pub fn state(&self) -> BreakerState {
        self.circuit.state()
    }

    /// Its counters, now. It has no limit, so `limit` is `usize::MAX`, and `in_flight` counts the
    /// calls that have yet to be answered.
    pub fn stats(&self) -> Stats {
        self.circuit.engine.stats()
    }
}

impl<S, J: Clone> Layer<S> for BreakerLayer<J> {
    type Service = Guarded<S, J>;

    fn layer(&self, inner: S) -> Guarded<S, J> {
        Guarded { layer: self.clone(), callee: Callee::new(inner) }
    }
}

/// The service of [`BreakerLayer`].
#[derive(Clone, Debug)]
pub struct Guarded<S, J = Errors> {
    layer: BreakerLayer<J>,
    pub(crate) callee: Callee<S>,
}

impl<S, J> Guarded<S, J> {
    #[inline]
    pub(crate) fn poll_inner<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        let circuit = &self.layer.circuit;
        if circuit.was_closed() || !circuit.is_refusing() {
            let readiness = self.callee.poll_inner(cx);
            // The calls that keep the service from being ready may have passed `slow_call`.
            if readiness.is_ready() || !circuit.is_refusing() {
                return readiness;
            }
        }
        self.callee.withdraw();
        Poll::Ready(Ok(()))
    }

    /// `max_wait` bounds the wait for a service that was not made ready.
    #[inline]
    pub(crate) fn start<Req>(
        &mut self,
        max_wait: impl FnOnce() -> Option<Duration>,
        request: Req,
    ) -> (Started<S, Req, Option<Permit>>, Option<Ticket>)
    where
        S: Service<Req>,
    {
        let circuit = &self.layer.circuit;
        let ticket = match circuit.admit() {
            Ok(ticket) => ticket,
            Err(rejection) => return (self.callee.refuse(rejection, request), None),
        };
        let permit = circuit.engine.take_free(&Claim::new()).expect("its slots never run out");
        let started = match self.callee.ready_now() {
            Ok(inner) => Started::Running(inner.call(request), Some(permit)),
            Err(error) => self.callee.start_unready(error, permit, max_wait(), request),
        };
        (started, Some(ticket))
    }
}

impl<S, J, Req> Service<Req> for Guarded<S, J>
where
    S: Service<Req, Error: Into<BoxError>>,
    J: Classify<S::Response, S::Error> + Clone,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = GuardedFuture<ResponseFuture<S, Req, S::Future>, J>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.poll_inner(cx).map_err(Into::into)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let (started, ticket) = self.start(|| None, request);
        GuardedFuture {
            call: ResponseFuture::new(started),
            ticket,
            classify: self.layer.classify.clone(),
        }
    }
}

pin_project! {
    /// The future of [`Guarded`]. [`BreakerLayer`] says when dropping it counts as a failure.
    #[must_use = "futures do nothing unless polled"]
    pub struct GuardedFuture<F, J> {
        #[pin]
        call: F,
        ticket: Option<Ticket>,
        classify: J,
    }
}

impl<S, Req, F, J> Future for GuardedFuture<ResponseFuture<S, Req, F>, J>
where
    S: Service<Req, Future = F, Error: Into<BoxError>>,
    F: Future<Output = Result<S::Response, S::Error>>,
    J: Classify<S::Response, S::Error>,
{
    type Output = Result<S::Response, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (this, mut outcome) = (self.project(), Outcome::Failure);
        let result =
            ready!(this.call.poll_seeing(cx, |result, _| outcome = this.classify.classify(result)));
        let is_ours = result.as_ref().is_err_and(|error| is_our_refusal(&**error));
        if let Some(ticket) = this.ticket.take() {
            ticket.end(if is_ours { End::Ignored } else { outcome.into() });
        }
        Poll::Ready(result)
    }
}

impl<J> fmt::Debug for BreakerLayer<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.circuit.engine.name();
        f.debug_struct("BreakerLayer").field("name", name).field("state", &self.state()).finish()
    }
}

impl<F, J> fmt::Debug for GuardedFuture<F, J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuardedFuture").finish_non_exhaustive()
    }
}
