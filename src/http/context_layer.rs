//! A server's end of deadlines, priorities and spent retries.

use std::{
    fmt,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{Request, Response, StatusCode, request::Parts};
use pin_project_lite::pin_project;
use tower::Service;
use tower_layer::Layer;

use super::{claim::with_parts, context::CallContext, headers, outcome::grpc_code};

type Trust = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;

/// Gives each request of an axum or tonic server its [`CallContext`]. Put it above the other layers.
///
/// - The deadline comes from `grpc-timeout`, or for other requests from `x-timeout-ms`. The `.http()`
///   layers beneath refuse a request that cannot meet it. It stops no handler.
/// - The priority comes from `x-priority`, but only for callers that you [trust](Self::trust_priority).
/// - If a call made with the context runs out of retries or is told not to retry, and the handler then
///   fails, the response says `x-should-retry: false`, and for gRPC has a negative pushback. A
///   `RetryLayer` does not repeat it.
///
/// ```
/// use std::time::Duration;
/// use axum::{Router, routing::get};
/// use tower_bounded::{CeilingLayer, Limiter, Queue, http::ContextLayer};
///
/// let api = Limiter::new("api", 64, Queue::fifo(256));
/// let app: Router = Router::new()
///     .route("/", get(|| async { "hello" }))
///     .layer(CeilingLayer::new(&api).http())
///     .layer(ContextLayer::new().timeout(Duration::from_secs(2)));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct ContextLayer {
    timeout: Option<Duration>,
    trust: Option<Trust>,
}

impl ContextLayer {
    /// A layer that trusts no caller's priority, and sets no deadline of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives every request a deadline this long after it arrives, unless its caller set a sooner one.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Reads `x-priority` from the requests for which `is_trusted` is true. A caller who can set a
    /// priority can evict everyone else from a queue, so trust only your own services.
    ///
    /// ```
    /// # use tower_bounded::http::ContextLayer;
    /// #[derive(Clone)]
    /// struct Internal; // put in the extensions by an authenticating layer above
    ///
    /// let layer = ContextLayer::new().trust_priority(|request| request.extensions.get::<Internal>().is_some());
    /// ```
    ///
    /// The header is removed from all other requests, so a proxy cannot pass it on by accident.
    pub fn trust_priority(
        self,
        is_trusted: impl Fn(&Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { trust: Some(Arc::new(is_trusted)), ..self }
    }
}

impl fmt::Debug for ContextLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContextLayer").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

impl<S> Layer<S> for ContextLayer {
    type Service = WithContext<S>;

    fn layer(&self, inner: S) -> WithContext<S> {
        WithContext { inner, settings: self.clone() }
    }
}

/// The service of [`ContextLayer`].
#[derive(Clone, Debug)]
pub struct WithContext<S> {
    inner: S,
    settings: ContextLayer,
}

impl<S, B, ResBody> Service<Request<B>> for WithContext<S>
where
    S: Service<Request<B>, Response = Response<ResBody>>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ContextFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let ContextLayer { timeout, trust } = &self.settings;
        let mut context =
            timeout.iter().copied().fold(CallContext::from(&request), CallContext::with_timeout);
        if let Some(priority) = headers::priority(request.headers())
            && trust.as_ref().is_some_and(|is_trusted| with_parts(&mut request, &**is_trusted))
        {
            context = context.with_priority(priority);
        } else {
            request.headers_mut().remove(headers::PRIORITY);
        }
        let retries_spent = context.watch_retries();
        request.extensions_mut().insert(context);
        ContextFuture { inner: self.inner.call(request), retries_spent }
    }
}

pin_project! {
    /// The future of [`WithContext`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct ContextFuture<F> {
        #[pin]
        inner: F,
        retries_spent: Arc<AtomicBool>,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for ContextFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut response = ready!(this.inner.poll(cx))?;
        if this.retries_spent.load(Relaxed) && is_failure(&response) {
            headers::forbid_retries(response.headers_mut());
        }
        Poll::Ready(Ok(response))
    }
}

fn is_failure<B>(response: &Response<B>) -> bool {
    let status = response.status();
    status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
        || grpc_code(response.headers()).is_some_and(|code| code != 0)
}
