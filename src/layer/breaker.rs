//! A circuit breaker in front of a service.

use std::{
    any::type_name,
    fmt,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::Instant;
use tower_layer::Layer;

use super::{
    classify::Errors,
    describe::Alike,
    inner::Inner,
    misuse::refuse_reqwest,
    replicas::{Members, Replica},
    service::{Bounded, ClonesInner},
};
use crate::{
    breaker::{Breaker, BreakerState, CircuitBreaker, circuit::BreakerCall},
    core::{
        account::Accounted,
        admit::{Admit, Arrival, Backpressure, Downstream, Readiness},
        claim::Claim,
        outcome::Outcome,
        service_wait::{ServiceWait, expiry},
    },
    error::{ConfigError, or_panic},
    observe::Stats,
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
/// It is ready when the inner service is, and also while it would refuse. Under a balancer, take
/// each replica's breaker from [`Replicas`](crate::Replicas).
#[derive(Clone)]
#[must_use]
pub struct BreakerLayer<J = Errors> {
    pub(crate) breaker: CircuitBreaker,
    pub(super) replicas: Option<Members>,
    classify: J,
}

/// A layer that shares the handle's state.
impl From<&CircuitBreaker> for BreakerLayer {
    fn from(breaker: &CircuitBreaker) -> Self {
        Self { breaker: breaker.clone(), replicas: None, classify: Errors }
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
    /// As [`CircuitBreaker::try_new`].
    #[track_caller]
    pub fn try_new(name: impl Into<Arc<str>>, breaker: Breaker) -> Result<Self, ConfigError> {
        CircuitBreaker::try_new(name, breaker).map(|breaker| Self::from(&breaker))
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
        BreakerLayer { breaker: self.breaker, replicas: self.replicas, classify }
    }
}

impl<J> BreakerLayer<J> {
    /// A handle on its state, with which an operator can hold it open or reset it.
    pub fn handle(&self) -> CircuitBreaker {
        self.breaker.clone()
    }

    /// Its state, now.
    pub fn state(&self) -> BreakerState {
        self.breaker.state()
    }

    /// Its counters, now. It has no limit, so `limit` is `usize::MAX`, and `in_flight` counts the
    /// calls that have yet to be answered.
    pub fn stats(&self) -> Stats {
        self.breaker.stats()
    }
}

impl<S, J: Clone> Layer<S> for BreakerLayer<J> {
    type Service = Guarded<S, J>;

    /// # Panics
    /// If `inner` is a reqwest client and the layer has no `classify`: that needs `.http().client()`.
    #[track_caller]
    fn layer(&self, inner: S) -> Guarded<S, J> {
        let Self { breaker, replicas, classify } = self.clone();
        if type_name::<J>() == type_name::<Errors>() {
            refuse_reqwest::<S>(breaker.circuit.account().tool());
        }
        let replica = replicas.map(|members| Box::new(members.join(breaker.circuit.clone())));
        Bounded::new(ByBreaker { breaker, replica }, Inner::new(inner), Alike, classify)
    }
}

impl<J> fmt::Debug for BreakerLayer<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.breaker.name();
        f.debug_struct("BreakerLayer").field("name", name).field("state", &self.state()).finish()
    }
}

/// The service of [`BreakerLayer`].
pub type Guarded<S, J = Errors> = Bounded<ByBreaker, S, Alike, J>;

/// The tool of a [`Guarded`]: it admits a call unless the breaker is open.
#[derive(Clone, Debug)]
pub struct ByBreaker {
    pub(super) breaker: CircuitBreaker,
    replica: Option<Box<Replica>>,
}

impl Admit for ByBreaker {
    type Guard = BreakerCall;
    type Wait = ServiceWait<BreakerCall>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Backpressure> {
        if let Some(replica) = &mut self.replica {
            ready!(replica.poll_turn(cx));
        }
        let refuses = self.breaker.circuit.may_refuse(self.breaker.key) && self.would_refuse();
        Poll::Ready(if refuses { Backpressure::None } else { Backpressure::Inner })
    }

    /// The calls that keep the service from being ready may have passed `slow_call`.
    fn would_refuse(&self) -> bool {
        self.breaker.circuit.is_refusing(self.breaker.key)
    }

    #[inline]
    fn promise(&mut self) {
        self.replica.iter_mut().for_each(|replica| replica.has_said_ready = true);
    }

    #[inline]
    fn arrive(
        &mut self,
        claim: &Claim,
        max_wait: Option<Duration>,
        service: &mut impl Downstream,
    ) -> Arrival<BreakerCall, Self::Wait> {
        self.replica.iter_mut().for_each(|replica| replica.has_said_ready = false);
        let CircuitBreaker { circuit, key } = &self.breaker;
        let call = match circuit.admit_key(claim.key.or(*key)) {
            Ok(call) => call,
            Err(pause) => return Arrival::Refused(circuit.refuse(pause)),
        };
        match service.check(None) {
            Readiness::Ready => Arrival::Admitted(call),
            readiness => {
                let expiry = expiry(Instant::now(), max_wait, claim.deadline);
                ServiceWait::new(circuit.clone(), call, expiry).after(readiness)
            }
        }
    }
}

impl ClonesInner for ByBreaker {}
