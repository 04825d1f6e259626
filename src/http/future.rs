//! The future of an HTTP request: waiting, running, and turning a refusal into a response.

use std::{
    any::Any,
    fmt,
    mem::replace,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower::{BoxError, Service};

use super::{
    ResponseBody, allowance,
    entry::{Entry, Ground},
    lease::{Hold, Ride},
    linger::Linger,
    outcome::{self, Refused},
    refusal::Protocol,
    route::CpuTimer,
    seizable::Seizable,
    settings::Settings,
    waiting::{Gate, Waiting},
};
use crate::{
    Rejection,
    layer::admission::{Failure, Started},
};

pin_project! {
    /// The future of [`Http`](super::Http). Dropping it frees its slot, or its place, at once.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, B, F, E> {
        // It comes first, so that it is dropped while its slot is still held.
        #[pin]
        handler: Option<F>,
        state: State<S, B, F, E>,
        protocol: Protocol,
        timer: Option<CpuTimer>,
    }
}

enum State<S, B, F, E> {
    Running(Hold),
    /// It runs in a slot that a layer above holds for it.
    Riding(Ride, Arc<Settings>),
    /// Its handler reads an upload, and can be dropped by others if that stalls.
    Uploading(Seizable<F>, Hold),
    // Boxed, or every request would carry room for a second copy of itself.
    Waiting(Box<Waiting<S, B>>),
    Failed(Failure<E>, Arc<Settings>, Option<Box<Linger>>),
    Done,
}

impl<S, B, F: Send + 'static, E> State<S, B, F, E> {
    #[inline(never)]
    fn uploading(handler: F, hold: Hold) -> Self {
        let (handler, handle) = Seizable::new(handler);
        hold.0.watch_upload(handle);
        Self::Uploading(handler, hold)
    }

    fn after(waiting: &mut Waiting<S, B>, failure: Failure<E>) -> Self
    where
        S: Service<Request<B>, Error = E>,
        B: Any,
    {
        let linger = waiting.linger();
        Self::Failed(failure, waiting.host.clone(), linger)
    }
}

impl<S, B> ResponseFuture<S, B, S::Future, S::Error>
where
    S: Service<Request<B>, Future: Send + 'static>,
    B: Any,
{
    /// Calls a service that is ready.
    // Out of line, the request and the handler would each be copied once more.
    #[inline(always)]
    pub(super) fn call(
        service: &mut S,
        request: Request<B>,
        Entry { hold, has_upload }: Entry,
        protocol: Protocol,
    ) -> Self {
        if has_upload {
            return Self::without_handler(State::uploading(service.call(request), hold), protocol);
        }
        Self {
            handler: Some(service.call(request)),
            state: State::Running(hold),
            protocol,
            timer: None,
        }
    }

    #[inline]
    pub(super) fn new(
        started: Started<S, Request<B>, Entry>,
        settings: &Arc<Settings>,
        protocol: Protocol,
    ) -> Self {
        let state = match started {
            Started::Running(handler, Entry { hold, has_upload: false }) => {
                return Self {
                    handler: Some(handler),
                    state: State::Running(hold),
                    protocol,
                    timer: None,
                };
            }
            Started::Running(handler, Entry { hold, .. }) => State::uploading(handler, hold),
            Started::Refused(rejection, request) => {
                let linger = Linger::of(request, None, settings);
                State::Failed(Failure::Refused(rejection), settings.clone(), linger)
            }
            Started::NotReady(error) => {
                State::Failed(Failure::NotReady(error), settings.clone(), None)
            }
            Started::Waiting(admission, request) => {
                let (gate, host) = (Gate::Own(admission), settings.clone());
                State::Waiting(Waiting::new(gate, request, host, settings.clone()))
            }
        };
        Self::without_handler(state, protocol)
    }

    pub(super) fn riding(
        handler: S::Future,
        ride: Ride,
        settings: &Arc<Settings>,
        protocol: Protocol,
    ) -> Self {
        Self {
            handler: Some(handler),
            state: State::Riding(ride, settings.clone()),
            protocol,
            timer: None,
        }
    }

    #[cfg(any(feature = "rate", feature = "breaker"))]
    pub(super) fn after(
        waiting: &mut Waiting<S, B>,
        failure: Failure<S::Error>,
        protocol: Protocol,
    ) -> Self {
        Self::without_handler(State::after(waiting, failure), protocol)
    }

    #[inline]
    pub(super) fn time_handler(&mut self, timer: Option<CpuTimer>) {
        self.timer = timer;
    }

    pub(super) fn waiting(waiting: Box<Waiting<S, B>>, protocol: Protocol) -> Self {
        Self::without_handler(State::Waiting(waiting), protocol)
    }

    #[inline(always)]
    fn without_handler(state: State<S, B, S::Future, S::Error>, protocol: Protocol) -> Self {
        Self { handler: None, state, protocol, timer: None }
    }
}

impl<S, B, F, E, ResBody> Future for ResponseFuture<S, B, F, E>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future = F, Error = E>,
    B: Any,
    F: Future<Output = Result<Response<ResBody>, E>> + Send + 'static,
    E: Any,
    ResBody: Body + Send + 'static,
{
    type Output = Result<Response<ResponseBody<ResBody>>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if matches!(self.state, State::Waiting(_)) {
            ready!(self.as_mut().poll_start(cx));
        }
        let mut this = self.project();
        let began = this.timer.is_some().then(Instant::now);
        let polled = match (this.handler.as_mut().as_pin_mut(), &*this.state) {
            (Some(handler), _) => handler.poll(cx),
            (None, State::Uploading(handler, Hold(lease))) if !lease.is_revoked() => {
                let polled = handler.lock().as_mut().map(|handler| handler.as_mut().poll(cx));
                if matches!(polled, Some(Poll::Pending)) {
                    lease.set_responder(cx.waker());
                }
                match polled {
                    Some(polled) if !lease.is_revoked() => polled,
                    _ => return this.state.refuse(cx, this.protocol),
                }
            }
            (None, _) => return this.state.refuse(cx, this.protocol),
        };
        if let Some((timer, began)) = this.timer.as_mut().zip(began) {
            timer.spent += began.elapsed();
        }
        let result = ready!(polled);
        this.handler.set(None);
        let (hold, is_watched) = match replace(this.state, State::Done) {
            State::Running(hold) => (hold, false),
            State::Uploading(handler, hold) => {
                drop(handler);
                (hold, true)
            }
            State::Riding(ride, settings) => {
                return Poll::Ready(match result {
                    Ok(response) => {
                        Ok(response.map(|body| ResponseBody::riding(body, ride, settings.release)))
                    }
                    Err(error) => settings.answer(Failure::NotReady(error), this.protocol),
                });
            }
            _ => unreachable!("it had a handler"),
        };
        if let Some(timer) = *this.timer {
            hold.0.settings.cpu_times.record(timer);
        }
        outcome::record(&hold.0, &result);
        match result {
            Ok(response) if hold.0.allowance.is_some() => {
                Poll::Ready(allowance::respond(response, hold, is_watched, this.protocol))
            }
            Ok(response) => {
                Poll::Ready(Ok(response.map(|body| ResponseBody::holding(body, hold, is_watched))))
            }
            Err(error) => {
                Poll::Ready(hold.0.settings.answer(Failure::NotReady(error), this.protocol))
            }
        }
    }
}

impl<S, B, F, E> ResponseFuture<S, B, F, E>
where
    S: Service<Request<B>, Future = F, Error = E>,
    B: Any,
    F: Send + 'static,
{
    /// Ready once it waits no longer.
    #[inline(never)]
    fn poll_start(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let State::Waiting(waiting) = this.state else { return Poll::Ready(()) };
        let enter = |request: &mut _, upload, settings: &_, permit| {
            Entry::new(request, upload, settings, permit, Ground::Admitted)
        };
        *this.state = match ready!(waiting.poll(cx, enter)) {
            Ok((handler, Entry { hold, has_upload: true })) => State::uploading(handler, hold),
            Ok((handler, Entry { hold, .. })) => {
                this.handler.set(Some(handler));
                State::Running(hold)
            }
            Err(failure) => State::after(waiting, failure),
        };
        Poll::Ready(())
    }
}

impl<S, B, F, E: Any> State<S, B, F, E> {
    /// Ends a request that has failed or stalled.
    #[inline(never)]
    fn refuse<R>(
        &mut self,
        cx: &mut Context<'_>,
        protocol: &Protocol,
    ) -> Poll<Result<Response<ResponseBody<R>>, E>> {
        if let Self::Failed(_, _, Some(linger)) = self {
            ready!(linger.poll(cx));
        }
        Poll::Ready(match replace(self, Self::Done) {
            Self::Failed(failure, settings, _) => settings.answer(failure, protocol),
            Self::Uploading(handler, hold) => {
                drop(handler);
                hold.0.settings.answer(Failure::Refused(hold.0.stalled()), protocol)
            }
            _ => panic!("polled after completion"),
        })
    }
}

impl Settings {
    /// The response to a refusal, ours or from beneath. Any other error stays one.
    pub(super) fn answer<R, E: Any>(
        &self,
        failure: Failure<E>,
        protocol: &Protocol,
    ) -> Result<Response<ResponseBody<R>>, E> {
        let rejection = match failure {
            Failure::Refused(rejection) => rejection,
            Failure::NotReady(error) => as_rejection(error)?,
        };
        let mut refusal = self.refusals.respond(&rejection, protocol);
        refusal.extensions_mut().insert(Refused);
        refusal.extensions_mut().insert(rejection);
        Ok(refusal.map(ResponseBody::refused))
    }
}

/// A plain layer beneath refuses with an error, which a server would turn into a reset.
fn as_rejection<E: Any>(error: E) -> Result<Rejection, E> {
    let any: &dyn Any = &error;
    let boxed = any.downcast_ref::<BoxError>().and_then(|error| error.downcast_ref());
    boxed.or(any.downcast_ref()).cloned().ok_or(error)
}

impl<S, B, F, E> fmt::Debug for ResponseFuture<S, B, F, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
