//! A limiter in front of a service.

use std::{
    mem::take,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tower::{BoxError, Service};
use tower_layer::Layer;

use super::{
    Alike, Describe, ResponseFuture, admission::Started, callee::Callee, drive::Drive,
    reservation::Reservation,
};
use crate::{
    Claim, Limiter, Permit, WhenFull,
    limiter::{Arrival, Engine, Wants},
    observe::census::Site,
};

/// Bounds how many calls run at once, across every service that it wraps and all their clones.
///
/// On axum or tonic, finish with `.http()`. Without it axum says that `Infallible: From<Box<dyn Error>>`
/// is not satisfied, and tonic compiles but frees a stream's slot at its headers.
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
#[must_use]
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
        Ceiling {
            site: self.site,
            describe: self.describe.clone(),
            engine: self.limiter.engine.clone(),
            callee: Callee::new(inner),
            reservation: Reservation::default(),
        }
    }
}

/// The service of [`CeilingLayer`].
#[derive(Debug)]
pub struct Ceiling<S, C = Alike> {
    site: Site,
    describe: C,
    pub(crate) engine: Arc<Engine>,
    pub(crate) callee: Callee<S>,
    reservation: Reservation,
}

impl<S, C> Ceiling<S, C> {
    /// Readiness under [`WhenFull::Wait`].
    #[inline(never)]
    pub(crate) fn poll_reserve<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        match Drive::current() {
            Some(Drive::Bypass) => return self.callee.poll_inner(cx),
            Some(Drive::Withdraw) => return self.poll_withdraw(cx),
            Some(Drive::PushBack) | None => {
                ready!(self.reservation.poll(&self.engine, &Claim::new().at(self.site), cx))
            }
        }
        if !self.reservation.is_held() {
            return Poll::Ready(Ok(()));
        }
        let readiness = ready!(self.callee.poll_inner(cx));
        if readiness.is_err() {
            self.reservation = Reservation::default();
        }
        Poll::Ready(readiness)
    }

    /// Readiness under [`WhenFull::Reject`].
    #[inline(never)]
    fn poll_or_refuse<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        if self.engine.has_a_free_slot() {
            return self.callee.poll_inner(cx);
        }
        self.callee.withdraw();
        Poll::Ready(Ok(()))
    }

    #[cold]
    fn poll_withdraw<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        let _reserved = take(&mut self.reservation);
        self.callee.withdraw();
        // Whoever stands between may poll us again only if we are woken.
        cx.waker().wake_by_ref();
        Poll::Pending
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

    #[inline(never)]
    fn start_slowly<Req>(&mut self, claim: &Claim, request: Req) -> Started<S, Req, Option<Permit>>
    where
        S: Service<Req>,
    {
        if self.engine.when_full() == WhenFull::Wait
            && self.callee.was_ready()
            && Drive::is_bypassing()
            && let Ok(inner) = self.callee.ready_now()
        {
            return Started::Running(inner.call(request), None);
        }
        let arrival = match self.reserved() {
            Some(reserved) => self.engine.exchange(reserved, claim),
            None => self.engine.arrive(claim, Wants::SLOT),
        };
        self.callee.start(arrival, || self.engine.max_wait(), request, Some)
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

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let readiness = match self.engine.when_full() {
            WhenFull::Queue(_) => return Poll::Ready(Ok(())),
            WhenFull::Reject if self.engine.has_a_free_slot() && self.callee.is_own() => {
                self.callee.poll_inner(cx)
            }
            WhenFull::Reject => self.poll_or_refuse(cx),
            WhenFull::Wait => self.poll_reserve(cx),
        };
        readiness.map_err(Into::into)
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let claim = self.describe.describe(&request).at(self.site);
        let waits = matches!(self.engine.when_full(), WhenFull::Wait);
        let permit = if !claim.is_simple() || waits && Drive::is_bypassing() {
            None
        } else if self.reservation.is_none() {
            self.engine.take_free(&claim)
        } else {
            self.reservation.take_held()
        };
        let Some(permit) = permit else {
            return ResponseFuture::new(self.start_slowly(&{ claim }, request));
        };
        match self.callee.ready_now() {
            Ok(inner) => ResponseFuture::new(Started::Running(inner.call(request), Some(permit))),
            Err(error) => {
                let max_wait = self.engine.max_wait();
                ResponseFuture::new(self.callee.start_unready(error, permit, max_wait, request))
            }
        }
    }
}

impl<S: Clone, C: Clone> Clone for Ceiling<S, C> {
    /// The clone shares the limiter, and has reserved nothing.
    #[inline]
    fn clone(&self) -> Self {
        Self {
            site: self.site,
            describe: self.describe.clone(),
            engine: self.engine.clone(),
            callee: self.callee.clone(),
            reservation: Reservation::default(),
        }
    }
}
