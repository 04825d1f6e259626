//! The HTTP form of a breaker, and what a response tells it.

mod trial;
mod web;

use std::{
    any::Any,
    error::Error,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use self::trial::{Asked, Trial};
use super::{Http, HttpLayer, PassingFuture, ResponseBody, refusal::Protocol};
use crate::{BreakerLayer, Outcome, layer::Guarded};

impl BreakerLayer {
    /// The same breaker for HTTP and gRPC. A refusal is 503, with a `Retry-After` that says when the
    /// next probe is due, or `UNAVAILABLE`. See [`HttpLayer`].
    ///
    /// | A call ends in | It is |
    /// |---|---|
    /// | An error from the service or the response's body | a failure |
    /// | 5xx | a failure |
    /// | `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `UNAVAILABLE` or `DATA_LOSS`, in headers or trailers, gRPC-Web's included | a failure |
    /// | A gRPC response with no status, or one that is no code, which clients take for `UNKNOWN` | a failure |
    /// | A response to a gRPC call that is not gRPC, such as a proxy's page, unless it is 401, 403 or 404 | a failure; on a server, only while no call succeeds |
    /// | 408 or `CANCELLED`, after longer than most successes take | a failure; if the caller may have caused it, only while no call succeeds |
    /// | A refusal by one of this crate's layers, in this process | ignored |
    /// | Anything else | a success |
    ///
    /// A gRPC call that outlives its own `grpc-timeout` counts as `CANCELLED` does.
    ///
    /// gRPC health checks are never refused for an open breaker, and never counted.
    #[track_caller]
    pub fn http(self) -> HttpLayer<Self> {
        HttpLayer::new(self.circuit.engine.clone(), self)
    }
}

impl HttpLayer<BreakerLayer> {
    /// Tells the breaker what a response means. `None` leaves it to [the table](BreakerLayer::http).
    /// After a success it is asked again, with the trailers, if there are any.
    ///
    /// ```
    /// # use {http::StatusCode, tower_bounded::{Breaker, BreakerLayer, Outcome}};
    /// let layer = BreakerLayer::new("search", Breaker::new()).http().classify(|status, _headers| {
    ///     (status == StatusCode::TOO_MANY_REQUESTS).then_some(Outcome::Failure)
    /// });
    /// ```
    pub fn classify(
        self,
        classify: impl Fn(StatusCode, &HeaderMap) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.classify = Some(Arc::new(classify)))
    }
}

impl<S, B, ResBody> Service<Request<B>> for Http<Guarded<S>>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future: Send + 'static, Error: 'static>,
    B: 'static,
    ResBody: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<GuardedBody<ResBody>>;
    type Error = S::Error;
    type Future = GuardedFuture<PassingFuture<S, B, S::Future, S::Error>>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_inner(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { inner: guarded, settings } = self;
        let protocol = Protocol::of_request(&request);
        if let Some(allowance) = settings.allowance(request.uri().path(), &protocol) {
            let callee = &mut guarded.callee;
            let call = PassingFuture::allowed(allowance, callee, request, settings, protocol);
            return GuardedFuture { call, trial: None };
        }
        let asked = Asked::of(&request, &protocol, settings.is_client);
        let (started, ticket) = guarded.start(|| settings.max_wait(&settings.engine), request);
        let trial = ticket.map(|ticket| Trial::new(ticket, asked, settings.classify.clone()));
        GuardedFuture { call: PassingFuture::new(started, settings, protocol), trial }
    }
}

/// `.http()` asks nothing of an error's type, so it can look into only those that it knows.
fn as_error(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
    #[cfg(feature = "tonic")]
    if let Some(status) = error.downcast_ref::<tonic::Status>() {
        return Some(status);
    }
    match error.downcast_ref::<BoxError>() {
        Some(boxed) => Some(&**boxed),
        None => Some(error.downcast_ref::<std::io::Error>()?),
    }
}

pin_project! {
    /// The future of a breaker's [`Http`]. [`BreakerLayer`] says when dropping it counts as a failure.
    #[must_use = "futures do nothing unless polled"]
    pub struct GuardedFuture<F> {
        #[pin]
        call: F,
        trial: Option<Trial>,
    }
}

impl<F, B, E: Any> Future for GuardedFuture<F>
where
    F: Future<Output = Result<Response<ResponseBody<B>>, E>>,
    ResponseBody<B>: Body,
{
    type Output = Result<Response<GuardedBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = ready!(this.call.poll(cx));
        let trial = this.trial.take();
        Poll::Ready(match result {
            Ok(response) => {
                let trial = trial.and_then(|trial| trial.see_head(&response));
                let status = response.status();
                Ok(response.map(|body| GuardedBody { body, trial, status }))
            }
            Err(error) => {
                trial.into_iter().for_each(|trial| trial.see_error(as_error(&error)));
                Err(error)
            }
        })
    }
}

pin_project! {
    /// The body of a response through a breaker. It reports an error, or a failure in the trailers.
    pub struct GuardedBody<B> {
        #[pin]
        body: ResponseBody<B>,
        trial: Option<Trial>,
        status: StatusCode,
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for GuardedBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut this = self.project();
        let frame = ready!(this.body.as_mut().poll_frame(cx));
        let Some(trial) = this.trial.take() else { return Poll::Ready(frame) };
        match &frame {
            None => trial.see_end(),
            Some(Err(error)) => trial.see_error(Some(&**error)),
            Some(Ok(frame)) => {
                *this.trial = trial.see_frame(*this.status, frame, || this.body.is_end_stream());
            }
        }
        Poll::Ready(frame)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// An empty body. tonic's interceptors ask for one.
impl<B> Default for GuardedBody<B> {
    fn default() -> Self {
        Self { body: ResponseBody::default(), trial: None, status: StatusCode::OK }
    }
}

impl<F> fmt::Debug for GuardedFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuardedFuture").finish_non_exhaustive()
    }
}

impl<B> fmt::Debug for GuardedBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuardedBody").finish_non_exhaustive()
    }
}
