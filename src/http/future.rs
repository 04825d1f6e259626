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
use tower::Service;

use super::{
    linger::{KeepAlive, Linger},
    observer::Observer,
    protocol::Protocol,
    revocable::Revocable,
    route::CpuTimer,
    running::{Answer, Running, answer},
    settings::Settings,
    slot::SlotGuard,
    waiting::Waiting,
};
use crate::layer::inner::NotCalled;

pin_project! {
    /// The future of [`Http`](super::Http). Dropping it frees its slot, or its place, at once.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, B, F, E, O> {
        // It comes first, so that it is dropped while its slot is still held.
        #[pin]
        handler: Option<F>,
        stage: Stage<S, B, F, E, O>,
        protocol: Protocol,
        timer: Option<CpuTimer>,
    }
}

enum Stage<S, B, F, E, O> {
    // Boxed, or every request would carry room for a second copy of itself.
    Waiting(Box<Waiting<S, B, O>>),
    Running(Running<O>),
    /// Its handler reads an upload, and can be dropped by others if that stalls.
    Uploading(Revocable<F>, SlotGuard),
    Failed(NotCalled<E>, Arc<Settings>, Option<Box<Linger>>),
    Done,
}

impl<S, B, F: Send + 'static, E, O> Stage<S, B, F, E, O> {
    /// Also gives the handler back, unless the stage has taken it.
    #[inline(always)]
    fn running(handler: F, running: Running<O>) -> (Option<F>, Self) {
        match running {
            Running::Slot { slot, has_upload: true } => (None, Self::uploading(handler, slot)),
            running => (Some(handler), Self::Running(running)),
        }
    }

    #[inline(never)]
    fn uploading(handler: F, slot: SlotGuard) -> Self {
        let (handler, handle) = Revocable::new(handler);
        slot.watch_upload(handle);
        Self::Uploading(handler, slot)
    }
}

impl<S, B: Any, F: Send + 'static, E, O> ResponseFuture<S, B, F, E, O> {
    // Out of line, the handler would be copied once more.
    #[inline(always)]
    pub(super) fn running(
        handler: F,
        running: Running<O>,
        protocol: Protocol,
        timer: Option<CpuTimer>,
    ) -> Self {
        let (handler, stage) = Stage::running(handler, running);
        Self { handler, stage, protocol, timer }
    }

    pub(super) fn waiting(
        waiting: Box<Waiting<S, B, O>>,
        protocol: Protocol,
        timer: Option<CpuTimer>,
    ) -> Self {
        Self { handler: None, stage: Stage::Waiting(waiting), protocol, timer }
    }

    pub(super) fn failed(
        failure: NotCalled<E>,
        request: Request<B>,
        settings: Arc<Settings>,
        protocol: Protocol,
    ) -> Self {
        let linger = Linger::of(request, None, &settings);
        Self {
            handler: None,
            stage: Stage::Failed(failure, settings, linger),
            protocol,
            timer: None,
        }
    }
}

impl<S, B, F, E, O, ResBody> Future for ResponseFuture<S, B, F, E, O>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future = F, Error = E>,
    B: Any,
    F: Future<Output = Result<Response<ResBody>, E>> + Send + 'static,
    E: Any,
    O: Observer,
    ResBody: Body + Send + 'static,
{
    type Output = Answer<ResBody, O::OfBody, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if matches!(self.stage, Stage::Waiting(_)) {
            ready!(self.as_mut().poll_start(cx));
        }
        let mut this = self.project();
        let began = this.timer.is_some().then(Instant::now);
        let polled = match (this.handler.as_mut().as_pin_mut(), &*this.stage) {
            (Some(handler), _) => handler.poll(cx),
            (None, Stage::Uploading(handler, slot)) if !slot.is_revoked() => {
                ready!(slot.poll_work(cx.waker()));
                let polled = handler.lock().as_mut().map(|it| slot.poll_handler(it.as_mut(), cx));
                match polled {
                    Some(polled) if !slot.is_revoked() => polled,
                    _ => return this.stage.poll_refusal(cx, this.protocol),
                }
            }
            (None, _) => return this.stage.poll_refusal(cx, this.protocol),
        };
        if let Some((timer, began)) = this.timer.as_mut().zip(began) {
            timer.spent += began.elapsed();
        }
        let result = ready!(polled);
        this.handler.set(None);
        let running = match replace(this.stage, Stage::Done) {
            Stage::Running(running) => running,
            Stage::Uploading(handler, slot) => {
                drop(handler);
                Running::Slot { slot, has_upload: true }
            }
            _ => unreachable!("it had a handler"),
        };
        Poll::Ready(running.finish(result, this.protocol, *this.timer))
    }
}

impl<S, B, F, E, O> ResponseFuture<S, B, F, E, O>
where
    S: Service<Request<B>, Future = F, Error = E>,
    B: Any,
    F: Send + 'static,
    E: Any,
    O: Observer,
{
    /// Ready once it waits no longer.
    #[inline(never)]
    fn poll_start(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let Stage::Waiting(waiting) = this.stage else { return Poll::Ready(()) };
        *this.stage = match ready!(waiting.poll(cx, this.protocol)) {
            Ok((handler, running)) => {
                let (handler, stage) = Stage::running(handler, running);
                this.handler.set(handler);
                stage
            }
            Err(failure) => Stage::Failed(failure, waiting.governing().clone(), waiting.linger()),
        };
        Poll::Ready(())
    }
}

impl<S, B, F, E: Any, O> Stage<S, B, F, E, O> {
    /// Ends a request that has failed or stalled.
    #[inline(never)]
    fn poll_refusal<R, P>(
        &mut self,
        cx: &mut Context<'_>,
        protocol: &Protocol,
    ) -> Poll<Answer<R, P, E>> {
        let connection = match self {
            Self::Failed(_, _, Some(linger)) => ready!(linger.poll(cx)),
            Self::Uploading(_, slot) if slot.origin.is_http_1 => KeepAlive::Close,
            _ => KeepAlive::Keep,
        };
        let answer = match replace(self, Self::Done) {
            Self::Failed(failure, settings, _) => answer(&settings, failure, protocol),
            Self::Uploading(handler, slot) => {
                drop(handler);
                answer(&slot.settings, NotCalled::Refused(slot.stalled()), protocol)
            }
            _ => panic!("polled after completion"),
        };
        Poll::Ready(answer.map(|response| connection.mark(response)))
    }
}

impl<S, B, F, E, O> fmt::Debug for ResponseFuture<S, B, F, E, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
