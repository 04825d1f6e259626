//! The HTTP form of a rate.

use std::task::{Context, Poll};

use http::{Request, Response};
use http_body::Body;
use tower::Service;

use super::{
    Http, HttpLayer, PassingFuture, ResponseBody,
    refusal::Protocol,
    settings::{HasQueue, Sealed},
};
use crate::{RateLimitLayer, layer::RateLimit};

impl RateLimitLayer {
    /// The same rate for axum, tonic or any HTTP service. See [`HttpLayer`].
    ///
    /// A refusal is 429, with a `Retry-After` that says when the rate allows a retry, or
    /// `RESOURCE_EXHAUSTED`. Everyone shares one rate until [`claim`](HttpLayer::claim) gives keys:
    /// no header or address is read unless that closure reads it.
    #[track_caller]
    pub fn http(self) -> HttpLayer<Self> {
        HttpLayer::new(self.buckets.engine.clone(), self)
    }
}

impl Sealed for RateLimitLayer {}
impl HasQueue for RateLimitLayer {}

impl<S, B, ResBody> Service<Request<B>> for Http<RateLimit<S>>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future: Send + 'static, Error: 'static>,
    B: 'static,
    ResBody: Body + Send + 'static,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = PassingFuture<S, B, S::Future, S::Error>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_inner(cx)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let Self { inner: rate, settings } = self;
        let protocol = Protocol::of_request(&request);
        if let Some(allowance) = settings.allowance(request.uri().path(), &protocol) {
            return PassingFuture::allowed(
                allowance,
                &mut rate.callee,
                request,
                settings,
                protocol,
            );
        }
        let claim = settings.claim(&mut request, &protocol);
        match rate.admit_now(&claim) {
            Ok(inner) => PassingFuture::running(inner.call(request), None, settings, protocol),
            Err(error) => {
                let max_wait = |engine: &_| settings.max_wait(engine);
                let started = rate.start_slowly(error, &{ claim }, max_wait, request);
                PassingFuture::new(started, settings, protocol)
            }
        }
    }
}
