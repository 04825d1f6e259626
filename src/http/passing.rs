//! The future of a request through a rate or a breaker, where a response holds no slot.

use std::{
    any::{Any, TypeId},
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::{
    ResponseBody, ResponseFuture,
    entry::Entry,
    refusal::Protocol,
    settings::Settings,
    upload::Upload,
    waiting::{Gate, Waiting},
};
use crate::{
    Claim, Permit, Rejection,
    layer::{
        admission::{Failure, Started},
        callee::Callee,
    },
    limiter::{Engine, Wants},
};

pin_project! {
    /// The future of a rate's [`Http`](super::Http). Dropping it frees its place at once.
    #[must_use = "futures do nothing unless polled"]
    pub struct PassingFuture<S, B, F, E> {
        #[pin]
        state: State<S, B, F, E>,
        protocol: Protocol,
    }
}

pin_project! {
    #[project = StateProj]
    enum State<S, B, F, E> {
        // The settings are kept only if its error can be a refusal, for them to spell.
        Running { #[pin] handler: F, permit: Option<Permit>, settings: Option<Arc<Settings>> },
        Waiting { waiting: Box<Waiting<S, B>> },
        // A refusal, or a path with slots of its own, is just as it is at a ceiling.
        AsCeiling { future: Pin<Box<ResponseFuture<S, B, F, E>>> },
    }
}

impl<S, B> PassingFuture<S, B, S::Future, S::Error>
where
    S: Service<Request<B>, Future: Send + 'static, Error: Any>,
    B: Any,
{
    #[inline(always)]
    pub(super) fn running(
        handler: S::Future,
        permit: Option<Permit>,
        settings: &Arc<Settings>,
        protocol: Protocol,
    ) -> Self {
        Self { state: State::running(handler, permit, settings), protocol }
    }

    #[inline]
    pub(super) fn new(
        started: Started<S, Request<B>, Option<Permit>>,
        settings: &Arc<Settings>,
        protocol: Protocol,
    ) -> Self {
        let state = match started {
            Started::Running(handler, permit) => {
                return Self::running(handler, permit, settings, protocol);
            }
            Started::Waiting(admission, request) => {
                let (gate, settings) = (Gate::Own(admission), settings.clone());
                State::Waiting { waiting: Waiting::new(gate, request, settings.clone(), settings) }
            }
            Started::Refused(rejection, request) => {
                State::failed(Started::Refused(rejection, request), settings, &protocol)
            }
            Started::NotReady(error) => {
                State::failed(Started::NotReady(error), settings, &protocol)
            }
        };
        Self { state, protocol }
    }

    /// For a request that draws on `allowance` instead.
    #[cold]
    pub(super) fn allowed(
        allowance: &Arc<Engine>,
        callee: &mut Callee<S>,
        request: Request<B>,
        settings: &Arc<Settings>,
        protocol: Protocol,
    ) -> Self {
        let arrival = allowance.arrive(&Claim::new().at(settings.site), Wants::SLOT);
        let future = settings.start(callee, allowance, arrival, request, protocol.clone());
        Self { state: State::AsCeiling { future: Box::pin(future) }, protocol }
    }
}

impl<S, B> State<S, B, S::Future, S::Error>
where
    S: Service<Request<B>, Future: Send + 'static, Error: Any>,
    B: Any,
{
    #[inline(always)]
    fn running(handler: S::Future, permit: Option<Permit>, settings: &Arc<Settings>) -> Self {
        let can_refuse = [TypeId::of::<BoxError>(), TypeId::of::<Rejection>()]
            .contains(&TypeId::of::<S::Error>());
        Self::Running { handler, permit, settings: can_refuse.then(|| settings.clone()) }
    }

    #[inline(never)]
    fn failed(
        started: Started<S, Request<B>, Entry>,
        settings: &Arc<Settings>,
        protocol: &Protocol,
    ) -> Self {
        let future = ResponseFuture::new(started, settings, protocol.clone());
        Self::AsCeiling { future: Box::pin(future) }
    }
}

impl<S, B, F, E, ResBody> Future for PassingFuture<S, B, F, E>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future = F, Error = E>,
    B: Any,
    F: Future<Output = Result<Response<ResBody>, E>> + Send + 'static,
    E: Any,
    ResBody: Body + Send + 'static,
{
    type Output = Result<Response<ResponseBody<ResBody>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            let next = match this.state.as_mut().project() {
                StateProj::Running { handler, permit, settings } => {
                    let result = ready!(handler.poll(cx));
                    *permit = None;
                    return Poll::Ready(match (result, settings) {
                        (Ok(response), _) => Ok(response.map(ResponseBody::free)),
                        (Err(error), Some(settings)) => {
                            settings.answer(Failure::NotReady(error), this.protocol)
                        }
                        (Err(error), None) => Err(error),
                    });
                }
                StateProj::Waiting { waiting } => match ready!(waiting.poll(cx, enter)) {
                    Ok((handler, permit)) => State::running(handler, permit, &waiting.settings),
                    Err(failure) => {
                        let future = ResponseFuture::after(waiting, failure, this.protocol.clone());
                        State::AsCeiling { future: Box::pin(future) }
                    }
                },
                StateProj::AsCeiling { future } => return future.as_mut().poll(cx),
            };
            this.state.set(next);
        }
    }
}

fn enter<B: Any>(
    request: &mut Request<B>,
    read_ahead: Option<Upload>,
    _: &Arc<Settings>,
    permit: Permit,
) -> Option<Permit> {
    if let Some(upload) = read_ahead {
        upload.put_back(request.body_mut(), None);
    }
    Some(permit)
}

impl<S, B, F, E> fmt::Debug for PassingFuture<S, B, F, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PassingFuture").finish_non_exhaustive()
    }
}
