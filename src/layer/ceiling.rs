//! A limiter in front of a service.

use std::{
    mem::take,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tower::{BoxError, Service};
use tower_layer::Layer;

use super::{
    Alike, Describe, ResponseFuture,
    admission::{Admission, Failure, Started},
    drive::Drive,
    reservation::Reservation,
    shared::{Inner, Shared},
};
use crate::{
    Claim, Limiter, Permit, WhenFull,
    limiter::{Arrival, Engine, Wants},
    observe::census::Site,
};

/// Bounds how many calls run at once, across every service that it wraps and all their clones.
///
/// ```
/// use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
/// use tower_bounded::{CeilingLayer, Limiter, Reason, Rejection, WhenFull};
///
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// let db = Limiter::new("db", 1, WhenFull::Reject);
/// let double = ServiceBuilder::new()
///     .layer(CeilingLayer::new(&db))
///     .service(service_fn(|n: u32| async move { Ok::<_, BoxError>(n * 2) }));
/// assert_eq!(double.clone().oneshot(21).await?, 42);
///
/// let _busy = db.try_acquire()?;
/// let error = double.oneshot(21).await.unwrap_err();
/// assert_eq!(error.downcast_ref().map(Rejection::reason), Some(Reason::Full));
/// # Ok(()) }
/// ```
///
/// A refusal always comes from the call's future, never from `poll_ready`. What readiness means
/// follows the limiter's policy:
///
/// | Policy | `poll_ready` |
/// |---|---|
/// | [`WhenFull::Wait`] | Reserves a slot, then waits for the inner service. |
/// | [`WhenFull::Reject`] | Ready when full, so as to refuse; otherwise as the inner service is. |
/// | A [`Queue`](crate::Queue) | Always ready. The call waits, and reserves nothing beneath until it has a slot. |
#[derive(Clone, Debug)]
pub struct CeilingLayer<C = Alike> {
    pub(crate) limiter: Limiter,
    describe: C,
    site: Site,
}

impl CeilingLayer {
    /// Makes a layer whose services draw on `limiter`'s slots.
    #[track_caller]
    pub fn new(limiter: &Limiter) -> Self {
        Self { limiter: limiter.clone(), describe: Alike, site: std::panic::Location::caller() }
    }

    /// Takes each request's priority, key, cost and deadline from a closure. For HTTP, use
    /// `.http().claim(..)`.
    ///
    /// ```
    /// # use tower_bounded::{CeilingLayer, Claim, Limiter, Queue};
    /// struct Write { tenant: String, rows: Vec<u64> }
    ///
    /// let db = Limiter::new("db", 64, Queue::fifo(256));
    /// let layer = CeilingLayer::new(&db)
    ///     .claim(|write: &Write| Claim::new().key(&write.tenant).cost(write.rows.len()));
    /// ```
    ///
    /// Under [`WhenFull::Wait`], a slot is reserved before the request is known, and traded for its
    /// claim at the call. Priorities and keys cannot order that wait; they order a [`Queue`](crate::Queue).
    pub fn claim<Req, C: Fn(&Req) -> Claim + Clone>(self, describe: C) -> CeilingLayer<C> {
        CeilingLayer { limiter: self.limiter, describe, site: self.site }
    }
}

impl<S, C: Clone> Layer<S> for CeilingLayer<C> {
    type Service = Ceiling<S, C>;

    fn layer(&self, inner: S) -> Ceiling<S, C> {
        Ceiling::new(self.limiter.engine.clone(), inner, self.describe.clone(), self.site)
    }
}

/// The service of [`CeilingLayer`].
#[derive(Debug)]
pub struct Ceiling<S, C = Alike> {
    site: Site,
    describe: C,
    pub(crate) engine: Arc<Engine>,
    inner: Inner<S>,
    readiness: Readiness,
    reservation: Reservation,
    /// Known once it has been cloned. A waiting call can then take a clone, and share nothing.
    clone_inner: Option<fn(&S) -> S>,
}

/// What the inner service has said since it was last called, while it is ours alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Readiness {
    #[default]
    Unasked,
    Pending,
    Ready,
}

impl<S, C> Ceiling<S, C> {
    #[inline]
    fn new(engine: Arc<Engine>, inner: S, describe: C, site: Site) -> Self {
        let (readiness, reservation) = Default::default();
        Self {
            site,
            describe,
            engine,
            inner: Inner::Own(inner),
            readiness,
            reservation,
            clone_inner: None,
        }
    }

    pub(crate) fn share<Req>(&mut self) -> Arc<Shared<S>>
    where
        S: Service<Req>,
    {
        let shared = self.inner.share().clone();
        if take(&mut self.readiness) != Readiness::Unasked {
            shared.lock().note_asked();
        }
        shared
    }

    /// Frees whatever the inner service has reserved for a call that will not come.
    #[inline]
    fn withdraw<Req>(&mut self)
    where
        S: Service<Req>,
    {
        if self.readiness != Readiness::Unasked {
            self.share().lock().withdraw_if_idle();
        }
    }

    /// While futures share the service they see to its readiness, and this says that it is ready.
    #[inline]
    fn poll_inner<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        if let Some(inner) = self.inner.own() {
            self.readiness = Readiness::Pending;
            let readiness = ready!(inner.poll_ready(cx));
            self.readiness = if readiness.is_ok() { Readiness::Ready } else { Readiness::Unasked };
            readiness?;
        }
        Poll::Ready(Ok(()))
    }

    /// Readiness under [`WhenFull::Wait`].
    #[inline]
    pub(crate) fn poll_reserve<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        match Drive::current() {
            Some(Drive::Bypass) => return self.poll_inner(cx),
            Some(Drive::Withdraw) => {
                let _reserved = take(&mut self.reservation);
                self.withdraw();
                // Whoever stands between may poll us again only if we are woken.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            Some(Drive::PushBack) | None => {
                ready!(self.reservation.poll(&self.engine, &Claim::new().at(self.site), cx))
            }
        }
        if !matches!(self.reservation, Reservation::Held(_)) {
            return Poll::Ready(Ok(()));
        }
        let readiness = ready!(self.poll_inner(cx));
        if readiness.is_err() {
            self.reservation = Reservation::None;
        }
        Poll::Ready(readiness)
    }

    #[cfg(feature = "http")]
    pub(crate) fn has_reserved(&self) -> bool {
        !self.reservation.is_none()
    }

    /// What `poll_ready` reserved, if it did.
    #[inline]
    pub(crate) fn reserved(&mut self) -> Option<Arrival> {
        self.reservation.take()
    }

    /// The inner service, if it can be called this instant. Otherwise its error, if it has failed.
    #[inline]
    fn ready_now<Req>(&mut self) -> Result<&mut S, Option<S::Error>>
    where
        S: Service<Req>,
    {
        let inner = self.inner.own().ok_or(None)?;
        if take(&mut self.readiness) == Readiness::Ready {
            return Ok(inner);
        }
        match inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Ok(inner),
            Poll::Ready(Err(error)) => Err(Some(error)),
            Poll::Pending => {
                self.readiness = Readiness::Pending;
                Err(None)
            }
        }
    }

    /// Calls the inner service now if it can be, with `prepare` given the slot. `max_wait` bounds
    /// the wait of one that has a slot for a service that is not ready.
    #[inline]
    pub(crate) fn start<Req, G>(
        &mut self,
        arrival: Arrival,
        max_wait: impl FnOnce(&Engine) -> Option<Duration>,
        mut request: Req,
        prepare: impl FnOnce(&mut Req, Permit) -> G,
    ) -> Started<S, Req, G>
    where
        S: Service<Req>,
    {
        match arrival {
            Arrival::Refused(rejection) => {
                self.withdraw();
                Started::Failed(Failure::Refused(rejection))
            }
            Arrival::Waiting(waiter) => {
                self.withdraw();
                let service = match (&self.inner, self.clone_inner) {
                    (Inner::Own(service), Some(clone)) => Inner::Own(clone(service)),
                    _ => Inner::Shared(self.share()),
                };
                Started::Waiting(Admission::for_slot(service, waiter), request)
            }
            Arrival::Admitted(permit) => match self.ready_now() {
                Ok(inner) => {
                    let guard = prepare(&mut request, permit);
                    Started::Running(inner.call(request), guard)
                }
                Err(error) => self.start_unready(error, permit, max_wait, request),
            },
        }
    }

    #[cold]
    fn start_unready<Req, G>(
        &mut self,
        error: Option<S::Error>,
        permit: Permit,
        max_wait: impl FnOnce(&Engine) -> Option<Duration>,
        request: Req,
    ) -> Started<S, Req, G>
    where
        S: Service<Req>,
    {
        if let Some(error) = error {
            self.share().lock().failed = true;
            return Started::Failed(Failure::NotReady(error));
        }
        let max_wait = max_wait(&self.engine);
        Started::Waiting(Admission::for_service(self.share(), permit, max_wait), request)
    }

    #[inline(never)]
    fn start_slowly<Req>(&mut self, claim: &Claim, request: Req) -> Started<S, Req, Option<Permit>>
    where
        S: Service<Req>,
    {
        if self.engine.when_full() == WhenFull::Wait
            && self.readiness == Readiness::Ready
            && Drive::is_bypassing()
            && let Ok(inner) = self.ready_now()
        {
            return Started::Running(inner.call(request), None);
        }
        let arrival = match self.reserved() {
            Some(reserved) => self.engine.exchange(reserved, claim),
            None => self.engine.arrive(claim, Wants::SLOT),
        };
        self.start(arrival, Engine::max_wait, request, |_, permit| Some(permit))
    }
}

impl<S, C, Req> Service<Req> for Ceiling<S, C>
where
    C: Describe<Req>,
    S: Service<Req, Error: Into<BoxError>>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S, Req, S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        match self.engine.when_full() {
            WhenFull::Wait => self.poll_reserve(cx).map_err(Into::into),
            WhenFull::Reject if self.engine.has_a_free_slot() => {
                self.poll_inner(cx).map_err(Into::into)
            }
            WhenFull::Reject => {
                self.withdraw();
                Poll::Ready(Ok(()))
            }
            WhenFull::Queue(_) => Poll::Ready(Ok(())),
        }
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let claim = self.describe.describe(&request).at(self.site);
        let permit = match &self.reservation {
            _ if !claim.is_simple() => None,
            _ if self.engine.when_full() == WhenFull::Wait && Drive::is_bypassing() => None,
            Reservation::None => self.engine.take_free(&claim),
            Reservation::Held(_) | Reservation::Unmet(_) => self.reservation.take_held(),
        };
        let Some(permit) = permit else {
            return ResponseFuture::new(self.start_slowly(&{ claim }, request));
        };
        match self.ready_now() {
            Ok(inner) => ResponseFuture::new(Started::Running(inner.call(request), Some(permit))),
            Err(error) => {
                ResponseFuture::new(self.start_unready(error, permit, Engine::max_wait, request))
            }
        }
    }
}

impl<S: Clone, C: Clone> Clone for Ceiling<S, C> {
    /// The clone shares the limiter, and has reserved nothing.
    #[inline]
    fn clone(&self) -> Self {
        let inner = match &self.inner {
            Inner::Own(service) => service.clone(),
            Inner::Shared(shared) => shared.lock().service.clone(),
            Inner::Moving => unreachable!("nothing can panic during a move"),
        };
        Self {
            clone_inner: Some(S::clone),
            ..Self::new(self.engine.clone(), inner, self.describe.clone(), self.site)
        }
    }
}
