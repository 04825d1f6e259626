//! A rate in front of a service.

mod buckets;
mod keys;
mod paced;
mod quota;

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::Instant;
use tower::{BoxError, Service};
use tower_layer::Layer;

use self::buckets::Buckets;
pub(super) use self::paced::Paced;
pub use self::quota::Rate;
use super::{
    Alike, Describe, ResponseFuture,
    admission::{Admission, Started},
    callee::Callee,
};
use crate::{
    Claim, ConfigError, Permit, Reason, Stats, WhenFull,
    error::or_panic,
    limiter::{Arrival, Engine, Lane, Wants},
};

/// Bounds how often calls start, across every service that it wraps and all their clones.
///
/// ```
/// use std::time::Duration;
/// use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
/// use tower_bounded::{Rate, RateLimitLayer, Rejection, WhenFull};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> Result<(), BoxError> {
/// let mail = ServiceBuilder::new()
///     .layer(RateLimitLayer::new("mail", Rate::per_second(5).burst(1), WhenFull::Reject))
///     .service(service_fn(|_to: &str| async { Ok::<_, BoxError>(()) }));
/// mail.clone().oneshot("first").await?;
///
/// let error = mail.oneshot("second").await.unwrap_err();
/// let wait = error.downcast_ref().and_then(Rejection::retry_after);
/// assert_eq!(wait, Some(Duration::from_millis(200)));
/// # Ok(()) }
/// ```
///
/// | When the rate is used up | The call | `poll_ready` |
/// |---|---|---|
/// | [`WhenFull::Reject`] | is refused with [`Reason::RateLimited`] | As the inner service is. |
/// | A [`Queue`](crate::Queue) | waits, unless it would outlast the longest wait | Always ready. |
///
/// A call that is dropped while it waits in the queue has used none of the rate. Waiting needs a
/// tokio runtime with its timer enabled.
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitLayer<C = Alike> {
    pub(crate) buckets: Arc<Buckets>,
    describe: C,
}

impl RateLimitLayer {
    /// Makes a layer with an allowance of its own. `name` labels its metrics and its refusals.
    ///
    /// # Panics
    /// If a number in `rate` is 0, or `when_full` is [`WhenFull::Wait`].
    #[track_caller]
    pub fn new(name: impl Into<Arc<str>>, rate: Rate, when_full: impl Into<WhenFull>) -> Self {
        or_panic(Self::try_new(name, rate, when_full))
    }

    /// As [`new`](Self::new), for settings that come from outside the program.
    ///
    /// # Errors
    /// If a number in `rate` is 0, or `when_full` is [`WhenFull::Wait`].
    #[track_caller]
    pub fn try_new(
        name: impl Into<Arc<str>>,
        rate: Rate,
        when_full: impl Into<WhenFull>,
    ) -> Result<Self, ConfigError> {
        let buckets = Buckets::new(name.into(), rate, when_full.into())?;
        Ok(Self { buckets: Arc::new(buckets), describe: Alike })
    }

    /// Takes each request's [`Claim`] from a closure. Each key then has the whole rate to itself, and
    /// requests with no key share one more. For HTTP, use `.http().claim(..)`.
    ///
    /// ```
    /// # use tower_bounded::{Claim, Rate, RateLimitLayer, WhenFull};
    /// struct Send { tenant: String, recipients: Vec<String> }
    ///
    /// let layer = RateLimitLayer::new("mail", Rate::per_minute(600), WhenFull::Reject)
    ///     .claim(|send: &Send| Claim::new().key(&send.tenant).cost(send.recipients.len()));
    /// ```
    ///
    /// A cost above the burst is refused with [`Reason::Cost`].
    pub fn claim<Req, C: Fn(&Req) -> Claim + Clone>(self, describe: C) -> RateLimitLayer<C> {
        RateLimitLayer { buckets: self.buckets, describe }
    }
}

impl<C> RateLimitLayer<C> {
    /// The rate's queue and counters, now. It has no slots, so `limit` is `usize::MAX`, and calls
    /// that have started are not in `in_flight`.
    pub fn stats(&self) -> Stats {
        self.buckets.engine.stats()
    }

    /// How many keys it holds. Those that have expired are forgotten as later calls come.
    pub fn keys(&self) -> usize {
        self.buckets.keys().len()
    }
}

impl<S, C: Clone> Layer<S> for RateLimitLayer<C> {
    type Service = RateLimit<S, C>;

    fn layer(&self, inner: S) -> RateLimit<S, C> {
        let Self { buckets, describe } = self.clone();
        RateLimit { describe, buckets, callee: Callee::new(inner) }
    }
}

/// The service of [`RateLimitLayer`].
#[derive(Clone, Debug)]
pub struct RateLimit<S, C = Alike> {
    describe: C,
    buckets: Arc<Buckets>,
    pub(crate) callee: Callee<S>,
}

type Outset<S, Req> = Started<S, Req, Option<Permit>>;

impl<S, C> RateLimit<S, C> {
    #[inline]
    pub(crate) fn poll_inner<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        if self.buckets.engine.can_queue() {
            Poll::Ready(Ok(()))
        } else {
            self.callee.poll_inner(cx)
        }
    }

    /// The whole of a usual call: the inner service, if it may be called this instant. Otherwise
    /// its error, if it has failed.
    #[inline]
    pub(crate) fn admit_now<Req>(&mut self, claim: &Claim) -> Result<&mut S, Option<S::Error>>
    where
        S: Service<Req>,
    {
        let now = Instant::now();
        if self.buckets.rules_out(claim, now).is_some() || self.buckets.has_equals_waiting(claim) {
            return Err(None);
        }
        self.callee.ready_if(|| self.buckets.pass(claim, now))
    }

    /// Takes over from [`Self::admit_now`]. `max_wait` gives the longest wait, whoever set it.
    #[inline(never)]
    pub(crate) fn start_slowly<Req>(
        &mut self,
        error: Option<S::Error>,
        claim: &Claim,
        max_wait: impl FnOnce(&Engine) -> Option<Duration>,
        request: Req,
    ) -> Outset<S, Req>
    where
        S: Service<Req>,
    {
        let (buckets, now) = (&*self.buckets, Instant::now());
        let called = match (error, buckets.rules_out(claim, now)) {
            (None, Some(reason)) => {
                return self.callee.refuse(buckets.engine.refuse(reason), request);
            }
            (None, None) if !buckets.has_equals_waiting(claim) => {
                self.callee.call_shared_if(request, || buckets.pass(claim, now))
            }
            (error, _) => Err((request, error)),
        };
        match called {
            Ok(future) => Started::Running(future, None),
            Err((_, Some(error))) => {
                buckets.engine.refuse(Reason::Closed);
                self.callee.fail(error)
            }
            Err((request, None)) => self.hold_back(claim, now, max_wait(&buckets.engine), request),
        }
    }

    /// Queues or refuses a call that cannot be made this instant.
    fn hold_back<Req>(
        &mut self,
        claim: &Claim,
        now: Instant,
        max_wait: Option<Duration>,
        request: Req,
    ) -> Outset<S, Req>
    where
        S: Service<Req>,
    {
        let (buckets, engine) = (&*self.buckets, &self.buckets.engine);
        let refusal = |(reason, wait)| engine.refuse(reason).for_another(wait);
        if !engine.can_queue() {
            let now = buckets.ticks(now);
            if let Err(denial) = buckets.take(claim, now) {
                return self.callee.refuse(refusal(buckets.explain(denial, now)), request);
            }
            // Within the rate, for a service that was not made ready.
            let arrival = engine.arrive(&Claim::new(), Wants::Now(Lane::SLOTS));
            return self.callee.start(arrival, || max_wait, request, |_| None);
        }
        let outlasts = |limit: Option<Duration>, wait| {
            limit.is_some_and(|limit| wait >= limit && limit < Duration::MAX)
        };
        match buckets.outlook(claim, now) {
            Some((why, wait)) if why == Reason::KeysFull || outlasts(max_wait, wait) => {
                return self.callee.refuse(refusal((why, wait)), request);
            }
            Some((_, wait)) if outlasts(claim.due_by().map(|deadline| deadline - now), wait) => {
                return self.callee.refuse(refusal((Reason::Deadline, wait)), request);
            }
            _ => {}
        }
        let claim = claim.cost(buckets.pace.cells(claim.units()).get() as usize);
        match engine.arrive(&claim, Wants::Turn(claim.lane())) {
            Arrival::Waiting(mut waiter) => {
                waiter.wait_at_most(max_wait.filter(|_| max_wait != engine.max_wait()));
                let paced = Paced::new(waiter, self.buckets.clone(), claim, buckets.ticks(now));
                Started::Waiting(Admission::for_rate(self.callee.lend(), paced), request)
            }
            Arrival::Refused(rejection) => {
                self.callee.refuse(buckets.advise(rejection, &claim), request)
            }
            Arrival::Admitted(_) => unreachable!("only its resource admits from a lane"),
        }
    }
}

impl<S, C, Req> Service<Req> for RateLimit<S, C>
where
    C: Describe<Req>,
    S: Service<Req, Error: Into<BoxError>>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S, Req, S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.poll_inner(cx).map_err(Into::into)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let claim = self.describe.describe(&request);
        match self.admit_now(&claim) {
            Ok(inner) => ResponseFuture::new(Started::Running(inner.call(request), None)),
            Err(error) => {
                ResponseFuture::new(self.start_slowly(error, &{ claim }, Engine::max_wait, request))
            }
        }
    }
}
