//! The HTTP service of a ceiling, and of a queue.

use std::{
    ops::ControlFlow,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response};
use http_body::Body;
use tower::Service;

use super::{
    ResponseBody, ResponseFuture,
    entry::{Entry, Ground},
    permit::Pass,
    refusal::Protocol,
    relay::{Relay, Relayed},
    settings::Settings,
    waiting::{Gate, Waiting},
};
use crate::{
    Claim, WhenFull,
    layer::{Ceiling, Queued, admission::Started, callee::Callee, drive::Drive, queue::Terms},
    limiter::{Arrival, Engine, Lane, Provisional, Wants},
};

/// The service of [`HttpLayer`](super::HttpLayer).
///
/// It is always ready, so that it sees each request and can answer a refusal. Its error type is the
/// inner service's.
#[derive(Clone, Debug)]
pub struct Http<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
}

impl<S, B, ResBody> Service<Request<B>> for Http<Ceiling<S>>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future: Send + 'static, Error: 'static>,
    B: 'static,
    ResBody: Body + Send + 'static,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B, S::Future, S::Error>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        // Only a plain queue above asks for backpressure: it cannot reach us through the request.
        let is_driven = || match Drive::current() {
            Some(Drive::PushBack) => true,
            Some(Drive::Withdraw) => self.inner.has_reserved(),
            Some(Drive::Bypass) | None => false,
        };
        if self.inner.engine.when_full() == WhenFull::Wait && is_driven() {
            return self.inner.poll_reserve(cx);
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let Self { inner: ceiling, settings } = self;
        let protocol = Protocol::of_request(&request);
        let waits = settings.engine.when_full() == WhenFull::Wait;
        let allowance = settings.slot_allowance(&request, &protocol).or_else(|| {
            (waits && Pass::is_allowed(request.extensions())).then(|| settings.health_allowance())
        });
        let engine = allowance.unwrap_or(&settings.engine);
        let asks_no_more = settings.describe.is_none() && !ceiling.has_reserved();
        if asks_no_more && let Some(ride) = Pass::ride(request.extensions_mut(), engine) {
            match ceiling.callee.ready_now() {
                Ok(inner) => {
                    return ResponseFuture::riding(inner.call(request), ride, settings, protocol);
                }
                Err(Some(error)) => {
                    return ResponseFuture::new(ceiling.callee.fail(error), settings, protocol);
                }
                Err(None) => {}
            }
        }
        let claim = match allowance {
            None => settings.claim(&mut request, &protocol),
            Some(_) => Claim::new().at(settings.site),
        };
        let mut arrival = ceiling.reserved().filter(|_| allowance.is_none());
        if arrival.is_none() && allowance.is_none() && waits {
            match Relay::begin(request.extensions(), engine) {
                Some((Relayed::Later(relay), host)) => {
                    let gate = Gate::Relay(relay, ceiling.callee.share(), claim);
                    let waiting = Waiting::new(gate, request, host, settings.clone());
                    return ResponseFuture::waiting(waiting, protocol);
                }
                Some((Relayed::Now(Arrival::Refused(rejection)), host)) => {
                    let refused = Started::Refused(rejection, request);
                    return ResponseFuture::new(refused, &host, protocol);
                }
                Some((Relayed::Now(admitted), _)) => arrival = Some(admitted),
                None => {}
            }
        }
        let (arrival, timer) = match (arrival, allowance) {
            (Some(reserved), _) => (settings.engine.exchange(reserved, &claim), None),
            (None, Some(allowance)) => (allowance.arrive(&claim, Wants::SLOT), None),
            (None, None) => settings.arrive(claim, &request, &protocol),
        };
        let mut future = settings.start(&mut ceiling.callee, engine, arrival, request, protocol);
        future.time_handler(timer);
        future
    }
}

impl Settings {
    /// Takes a request on from its arrival at `engine`'s slots.
    #[inline(always)]
    pub(super) fn start<S, B: 'static>(
        self: &Arc<Self>,
        callee: &mut Callee<S>,
        engine: &Engine,
        arrival: Arrival,
        mut request: Request<B>,
        protocol: Protocol,
    ) -> ResponseFuture<S, B, S::Future, S::Error>
    where
        S: Service<Request<B>, Future: Send + 'static>,
    {
        let started = match arrival {
            Arrival::Admitted(permit) => match callee.ready_for_a_slot() {
                Ok(inner) => {
                    let entry = Entry::new(&mut request, None, self, permit, Ground::Admitted);
                    return ResponseFuture::call(inner, request, entry, protocol);
                }
                Err(error) => callee.start_unready(error, permit, self.max_wait(engine), request),
            },
            Arrival::Waiting(mut waiter) => {
                waiter.wait_at_most(self.own_max_wait(engine));
                callee.wait(waiter, request)
            }
            Arrival::Refused(rejection) => callee.refuse(rejection, request),
        };
        ResponseFuture::new(started, self, protocol)
    }
}

impl<S, B, ResBody> Service<Request<B>> for Http<Queued<S>>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future: Send + 'static, Error: 'static>,
    B: 'static,
    ResBody: Body + Send + 'static,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B, S::Future, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let Self { inner: queue, settings } = &*self;
        let protocol = Protocol::of_request(&request);
        // Nothing waits for an allowance here, so a burst of streams overflows into the queue.
        if let Some(allowance) = settings.slot_allowance(&request, &protocol)
            && let claim = Claim::new().at(settings.site)
            && let opening =
                settings.allowances.once_open(allowance).map(|_| allowance.take_free(&claim))
            && !matches!(opening, Some(None))
        {
            let enter = |request: &mut Request<B>| {
                let permit = opening
                    .flatten()
                    .map_or_else(|| allowance.try_admit(&claim, Lane::SLOTS), Ok)?;
                Ok(Entry::new(request, None, settings, permit, Ground::Allowed))
            };
            request = match queue.bypass(request, enter) {
                ControlFlow::Break(started) => {
                    return ResponseFuture::new(started, settings, protocol);
                }
                ControlFlow::Continue(request) => request,
            };
        }
        let claim = settings.claim(&mut request, &protocol).cost(1);
        let terms =
            Terms { claim: &claim, max_wait: settings.own_max_wait(&queue.engine), drive: None };
        let started = queue.start(terms, request, |request| {
            let (permit, provisional) = Provisional::admit(&queue.engine, &claim, queue.lane)?;
            Ok(Entry::new(request, None, settings, permit, Ground::Unqueued(provisional, claim)))
        });
        if !matches!(started, Started::Running(..)) {
            settings.relays.note_push_back();
        }
        ResponseFuture::new(started, settings, protocol)
    }
}
