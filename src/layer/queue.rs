//! A queue in front of a service that pushes back.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tower::{BoxError, Service};
use tower_layer::Layer;

use super::{
    Alike, Describe, ResponseFuture,
    admission::{Admission, Started},
    drive::Drive,
    shared::Shared,
};
use crate::{
    Claim, Queue, Reason, Rejection, Stats,
    limiter::{Arrival, Engine, Lane, Wants},
};

/// Holds requests while the inner service is not ready, and drops the excess by policy.
///
/// Its service is always ready and always `Clone`, even if the inner one is neither. There is no
/// worker task: each waiting call makes its own way.
///
/// ```
/// use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
/// use tower_bounded::{CeilingLayer, Limiter, Queue, QueueLayer, WhenFull};
///
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// let store = ServiceBuilder::new()
///     .layer(QueueLayer::new("writes", Queue::fifo(100).drop_oldest()))
///     .layer(CeilingLayer::new(&Limiter::new("db", 8, WhenFull::Wait)))
///     .service(service_fn(|row: &'static str| async move { Ok::<_, BoxError>(row.len()) }));
/// assert_eq!(store.oneshot("row").await?, 3);
/// # Ok(()) }
/// ```
///
/// All the services that one layer wraps share the queue's capacity, but one that is not ready
/// holds up only its own requests. If an inner service fails to get ready, the request at the
/// front gets that error, and all later ones are refused with [`Reason::Closed`].
///
/// The inner service's `poll_ready` and `call` run under a lock, so they must not call this same
/// service. The futures that they return may.
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueLayer<C = Alike> {
    pub(crate) engine: Arc<Engine>,
    describe: C,
}

impl QueueLayer {
    /// Makes a layer with a queue of its own. `name` labels its metrics and its refusals.
    #[track_caller]
    pub fn new(name: impl Into<Arc<str>>, queue: Queue) -> Self {
        Self::on(Engine::for_lanes(name.into(), queue))
    }

    pub(crate) fn on(engine: Arc<Engine>) -> Self {
        Self { engine, describe: Alike }
    }

    /// Takes each request's priority, key and deadline from a closure, as
    /// [`CeilingLayer::claim`](crate::CeilingLayer::claim) does. A request takes one place in the
    /// queue, whatever it costs.
    pub fn claim<Req, C: Fn(&Req) -> Claim + Clone>(self, describe: C) -> QueueLayer<C> {
        QueueLayer { engine: self.engine, describe }
    }
}

impl<C> QueueLayer<C> {
    /// The queue's levels and counters, now. It has no limit of its own, so `limit` is
    /// `usize::MAX`, and `in_flight` counts the calls that it has passed on.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }
}

impl<S, C: Clone> Layer<S> for QueueLayer<C> {
    type Service = Queued<S, C>;

    fn layer(&self, inner: S) -> Queued<S, C> {
        let Self { engine, describe } = self.clone();
        Queued { describe, engine, lane: Lane::unique(), shared: Shared::new(inner) }
    }
}

/// The service of [`QueueLayer`].
#[derive(Debug)]
pub struct Queued<S, C = Alike> {
    describe: C,
    pub(crate) engine: Arc<Engine>,
    pub(crate) lane: Lane,
    pub(crate) shared: Arc<Shared<S>>,
}

/// How one request waits in a [`Queued`].
pub(crate) struct Terms<'a> {
    pub(crate) claim: &'a Claim,
    /// In addition to the queue's own.
    pub(crate) max_wait: Option<Duration>,
    pub(crate) drive: Option<Drive>,
}

impl<S, C> Queued<S, C> {
    /// Calls the inner service now if nobody waits for it and it is ready; `pass` admits that call.
    #[inline]
    pub(crate) fn start<Req, G>(
        &self,
        Terms { claim, max_wait, drive }: Terms<'_>,
        mut request: Req,
        pass: impl FnOnce(&mut Req) -> Result<G, Rejection>,
    ) -> Started<S, Req, G>
    where
        S: Service<Req>,
    {
        let mut desk = self.shared.lock();
        if desk.failed {
            return Started::Refused(self.engine.refuse(Reason::Closed), request);
        }
        let readiness = match desk.in_line {
            0 => Drive::maybe(drive, || desk.poll_for_queue()),
            _ => Poll::Pending,
        };
        let rejection = match readiness {
            Poll::Ready(Ok(())) => match pass(&mut request) {
                Ok(guard) => return Started::Running(desk.call(request), guard),
                Err(rejection) => rejection,
            },
            Poll::Ready(Err(error)) => {
                self.engine.refuse(Reason::Closed);
                return Started::NotReady(error);
            }
            Poll::Pending => {
                // Unlocked, because an arrival can drop a stalled request, and with it anything.
                desk.queued += 1;
                desk.usher.get_or_insert_with(|| self.lane.usher(&self.engine));
                drop(desk);
                match self.engine.arrive(claim, Wants::Turn(self.lane)) {
                    Arrival::Waiting(mut waiter) => {
                        waiter.wait_at_most(max_wait);
                        return Started::Waiting(
                            Admission::for_turn(self.shared.clone(), waiter, drive),
                            request,
                        );
                    }
                    Arrival::Admitted(_) => unreachable!("only its resource admits from a lane"),
                    Arrival::Refused(rejection) => {
                        desk = self.shared.lock();
                        desk.queued -= 1;
                        rejection
                    }
                }
            }
        };
        desk.withdraw_if_idle();
        Started::Refused(rejection, request)
    }

    /// Calls the inner service ahead of the queue, and past any waiting ceiling of ours beneath.
    /// Hands the request back if the service is not ready even so.
    #[cfg(feature = "http")]
    pub(crate) fn bypass<Req, G>(
        &self,
        mut request: Req,
        pass: impl FnOnce(&mut Req) -> Result<G, Rejection>,
    ) -> std::ops::ControlFlow<Started<S, Req, G>, Req>
    where
        S: Service<Req>,
    {
        use std::ops::ControlFlow::{Break, Continue};

        let mut desk = self.shared.lock();
        let readiness = if desk.failed {
            Poll::Pending
        } else {
            Drive::Bypass.during(|| desk.poll_for_queue())
        };
        let outcome = match readiness {
            Poll::Pending => Continue(request),
            Poll::Ready(Err(error)) => Break(Started::NotReady(error)),
            Poll::Ready(Ok(())) => Break(match pass(&mut request) {
                Ok(guard) => {
                    Started::Running(Drive::Bypass.during(|| desk.service.call(request)), guard)
                }
                Err(rejection) => Started::Refused(rejection, request),
            }),
        };
        // That may have used up a readiness that the front was called for, and its waker with it.
        crate::wake::wake(desk.usher.clone());
        outcome
    }
}

impl<S, C, Req> Service<Req> for Queued<S, C>
where
    C: Describe<Req>,
    S: Service<Req, Error: Into<BoxError>>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S, Req, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let claim = &self.describe.describe(&request).cost(1);
        let terms = Terms { claim, max_wait: None, drive: Some(Drive::PushBack) };
        ResponseFuture::new(
            self.start(terms, request, |_| self.engine.try_admit(claim, self.lane).map(Some)),
        )
    }
}

impl<S, C: Clone> Clone for Queued<S, C> {
    fn clone(&self) -> Self {
        Self {
            describe: self.describe.clone(),
            engine: self.engine.clone(),
            lane: self.lane,
            shared: self.shared.clone(),
        }
    }
}
