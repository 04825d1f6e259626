//! The HTTP form of a layer, and its settings.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Response, request::Parts, uri::PathAndQuery};
use http_body::Body;
use tower::BoxError;
use tower_layer::Layer;

use super::{
    Http,
    allowance::Allowances,
    claim::Describe,
    outcome::{Classify, ClassifyError},
    refusal::Refusals,
    relay::Relays,
    route::CpuTimes,
    upload::Budget,
};
use crate::{
    CeilingLayer, Claim, Limiter, QueueLayer, Rejection, limiter::Engine, observe::census::Site,
    time::endless_if_vast,
};

const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(10);
/// Shorter than the longest wait, so that whoever queues behind a stalled client is still served.
const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_UPLOAD_BUDGET: usize = 64 << 20;

/// A layer that speaks HTTP and gRPC. For a [`CeilingLayer`] or a [`QueueLayer`]:
///
/// - A refusal is a response: 503 with `Retry-After`, or a trailers-only gRPC status.
/// - The slot is held until the response body ends or is dropped.
/// - No request waits for a slot for ever, and no stalled client keeps one that others need.
/// - Waiting uploads are read ahead, so that they cannot block their HTTP/2 connection.
/// - gRPC health checks and reflection have allowances of their own.
///
/// A ceiling does two things more:
///
/// - It gives an [adaptive limit](crate::Limit::adaptive) each request's route: the method and
///   axum's matched path (add it with `Router::layer`), the gRPC method, or a client's host.
/// - On a server, it paces handlers that compute, unless its limiter is a fleet's. About 8 ms of
///   their work starts for each worker in each turn of the scheduler. The rest wait in line, and
///   are shed when it is full or has kept growing for about 200 ms.
///
/// ```
/// use std::time::Duration;
/// use axum::{Json, Router, http::StatusCode, response::IntoResponse, routing::get};
/// use tower_bounded::{CeilingLayer, Limiter, Queue};
///
/// let api = Limiter::new("api", 64, Queue::fifo(256));
/// let layer = CeilingLayer::new(&api)
///     .http()
///     .max_wait(Duration::from_secs(2))
///     .allow("/healthz")
///     .refusal(|why| (StatusCode::SERVICE_UNAVAILABLE, Json([why.reason().as_str()])).into_response());
/// let app: Router = Router::new().route("/healthz", get(|| async { "ok" })).layer(layer);
/// ```
///
/// A rate and a breaker hold no slot, and have only the settings that apply to them. Around a
/// client, finish with [`client`](Self::client).
///
/// A server needs a tokio runtime with its timer enabled, even if its limiter has no queue. A client
/// needs one to wait.
#[derive(Clone, Debug)]
#[must_use]
pub struct HttpLayer<L> {
    layer: L,
    settings: Arc<Settings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Release {
    AtHeaders,
    AtBodyEnd,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) engine: Arc<Engine>,
    max_wait: Option<Duration>,
    pub(super) stall_timeout: Duration,
    pub(super) release: Release,
    pub(super) is_client: bool,
    pub(super) site: Site,
    pub(super) describe: Option<Describe>,
    pub(super) classify: Option<Classify>,
    pub(super) classify_error: Option<ClassifyError>,
    pub(super) cpu_times: Arc<CpuTimes>,
    pub(super) budget: Budget,
    pub(super) refusals: Refusals,
    pub(super) allowances: Allowances,
    pub(super) relays: Arc<Relays>,
}

impl Settings {
    /// The longest wait in `engine`'s queue that this layer must enforce itself.
    pub(super) fn own_max_wait(&self, engine: &Engine) -> Option<Duration> {
        let needs_one = engine.max_wait().is_none() && !self.is_client;
        self.max_wait.or(needs_one.then_some(DEFAULT_MAX_WAIT))
    }

    /// The longest wait, whoever enforces it.
    pub(super) fn max_wait(&self, engine: &Engine) -> Option<Duration> {
        self.own_max_wait(engine).into_iter().chain(engine.max_wait()).min()
    }
}

impl CeilingLayer {
    /// The same ceiling for axum, tonic or any HTTP service. See [`HttpLayer`].
    #[track_caller]
    pub fn http(self) -> HttpLayer<Self> {
        HttpLayer::new(self.limiter.engine.clone(), self)
    }
}

impl QueueLayer {
    /// The same queue for axum, tonic or any HTTP service. See [`HttpLayer`].
    ///
    /// Requests wait in it for a [`WhenFull::Wait`](crate::WhenFull::Wait) ceiling anywhere
    /// beneath, even across an axum router, where readiness does not pass.
    #[track_caller]
    pub fn http(self) -> HttpLayer<Self> {
        HttpLayer::new(self.engine.clone(), self)
    }
}

impl<L> HttpLayer<L> {
    #[track_caller]
    pub(super) fn new(engine: Arc<Engine>, layer: L) -> Self {
        engine.expect_stalls(DEFAULT_STALL_TIMEOUT);
        let settings = Settings {
            engine,
            max_wait: None,
            stall_timeout: DEFAULT_STALL_TIMEOUT,
            release: Release::AtBodyEnd,
            site: std::panic::Location::caller(),
            is_client: false,
            describe: None,
            classify: None,
            classify_error: None,
            cpu_times: CpuTimes::new(),
            budget: Budget::new(DEFAULT_UPLOAD_BUDGET),
            refusals: Refusals::default(),
            allowances: Allowances::default(),
            relays: Arc::default(),
        };
        Self { layer, settings: Arc::new(settings) }
    }

    pub(super) fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        let settings = Arc::make_mut(&mut self.settings);
        change(settings);
        for engine in settings.allowances.engines().chain([&settings.engine]) {
            engine.expect_stalls(settings.stall_timeout);
        }
        self
    }

    /// Makes the response to refused requests that are not gRPC.
    pub fn refusal<B>(
        self,
        respond: impl Fn(&Rejection) -> Response<B> + Send + Sync + 'static,
    ) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.with(|settings| settings.refusals.set_http(respond))
    }

    /// Makes the status for refused gRPC and gRPC-Web calls.
    ///
    /// ```
    /// # use tower_bounded::{CeilingLayer, Limiter, WhenFull};
    /// # let api = Limiter::new("api", 64, WhenFull::Reject);
    /// CeilingLayer::new(&api).http().grpc_refusal(|why| tonic::Status::resource_exhausted(why.to_string()))
    /// # ;
    /// ```
    #[cfg(feature = "tonic")]
    pub fn grpc_refusal(
        self,
        status: impl Fn(&Rejection) -> tonic::Status + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.refusals.set_grpc(status))
    }

    /// Serves `path` from the allowance that gRPC health checks use: 8 slots and 64 places,
    /// named `<name>.health`. On a queue it has the slots alone, and also passes a waiting ceiling
    /// beneath.
    ///
    /// The path must match exactly, as this layer sees it, without the query.
    ///
    /// # Panics
    /// If it does not start with `/`, or has a query, a `{pattern}` or a character that no URI has.
    #[track_caller]
    pub fn allow(self, path: impl Into<Box<str>>) -> Self {
        self.allow_on(path.into(), None)
    }

    /// As [`allow`](Self::allow), from a limiter of yours. It also overrides a built-in path.
    ///
    /// # Panics
    /// As [`allow`](Self::allow).
    #[track_caller]
    pub fn allow_from(self, path: impl Into<Box<str>>, limiter: &Limiter) -> Self {
        self.allow_on(path.into(), Some(limiter.engine.clone()))
    }

    #[track_caller]
    fn allow_on(self, path: Box<str>, engine: Option<Arc<Engine>>) -> Self {
        let is_whole = PathAndQuery::try_from(&*path).is_ok_and(|parsed| *parsed.path() == *path);
        assert!(
            is_whole && (path.starts_with('/') || &*path == "*") && !path.contains('{'),
            "limiter {:?}: no request has the path {path:?}; give all of it as a client sends it, \
             such as \"/healthz\", with no query and no pattern",
            self.settings.engine.name(),
        );
        self.with(|settings| settings.allowances.add(path, engine))
    }
}

/// Not exported, so that only this crate's layers have the two traits below.
#[allow(unreachable_pub)]
pub trait Sealed {}
impl Sealed for CeilingLayer {}
impl Sealed for QueueLayer {}

/// The layers in which requests wait, and which so have settings for that.
#[diagnostic::on_unimplemented(
    message = "requests do not wait in a `{Self}`",
    note = "`max_wait`, `claim` and `upload_budget` belong to a ceiling, a queue or a rate"
)]
pub trait HasQueue: Sealed {}
impl HasQueue for CeilingLayer {}
impl HasQueue for QueueLayer {}

/// The layers in which a response holds a slot.
#[diagnostic::on_unimplemented(
    message = "a `{Self}` holds no slot for a response",
    note = "`stall_timeout`, `release_at_headers` and `retry_after` belong to a ceiling or a queue"
)]
pub trait HasSlots: Sealed {}
impl HasSlots for CeilingLayer {}
impl HasSlots for QueueLayer {}

impl<L: HasQueue> HttpLayer<L> {
    /// Refuses a request that has waited this long. The default is the queue's own
    /// [`max_wait`](crate::Queue::max_wait), or 10 s if it has none; with both, the shorter holds.
    ///
    /// It is no timeout on admitted work.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        self.with(|settings| settings.max_wait = Some(endless_if_vast(max_wait)))
    }

    /// Takes each request's priority, key, cost and deadline from a closure.
    ///
    /// ```
    /// # use tower_bounded::{CeilingLayer, Claim, Limit, Limiter, Queue};
    /// #[derive(Clone, Hash)]
    /// struct Tenant(u64); // put in the extensions by an authenticating layer above
    ///
    /// let api = Limiter::new("api", Limit::fixed(64).per_key(16), Queue::fifo(256));
    /// let layer = CeilingLayer::new(&api).http().claim(|request| {
    ///     let is_checkout = request.uri.path().starts_with("/checkout");
    ///     Claim::new().key(request.extensions.get::<Tenant>()).priority(is_checkout.into())
    /// });
    /// ```
    ///
    /// A gRPC call's `grpc-timeout` is its deadline with or without this. Paths that are
    /// [allowed](Self::allow) claim nothing.
    pub fn claim(self, describe: impl Fn(&Parts) -> Claim + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.describe = Some(Arc::new(describe)))
    }

    /// How many bytes of waiting requests' uploads this layer may hold. The default is 64 MiB.
    ///
    /// An HTTP/2 request that takes the total past it is refused with
    /// [`Reason::UploadBudget`](crate::Reason::UploadBudget). An HTTP/1 upload blocks nobody else,
    /// so it is read only while half the budget is free, and then simply waits.
    pub fn upload_budget(self, bytes: usize) -> Self {
        self.with(|settings| settings.budget = Budget::new(bytes))
    }
}

impl<L: HasSlots> HttpLayer<L> {
    /// How long a client may make no progress before its slot can be taken back. The default is 5 s.
    ///
    /// A client is stalled while it does not read its response, or while the handler waits for an
    /// upload that it does not send and the response has not started. It loses its slot only when
    /// other work finds none free. Its handler or stream is then dropped: an upload is answered
    /// with 408 or `DEADLINE_EXCEEDED`, and a response body ends in an error.
    pub fn stall_timeout(self, stall_timeout: Duration) -> Self {
        self.with(|settings| settings.stall_timeout = endless_if_vast(stall_timeout))
    }

    /// Frees the slot when the response starts, not when its body ends. Use it for endless
    /// streams, which this layer then does not bound.
    pub fn release_at_headers(self) -> Self {
        self.with(|settings| settings.release = Release::AtHeaders)
    }

    /// The `Retry-After` of the default refusal, rounded up to whole seconds. The default is 1 s.
    pub fn retry_after(self, retry_after: Duration) -> Self {
        self.with(|settings| settings.refusals.retry_after = retry_after)
    }
}

impl<S, L: Layer<S>> Layer<S> for HttpLayer<L> {
    type Service = Http<L::Service>;

    fn layer(&self, inner: S) -> Self::Service {
        Http { inner: self.layer.layer(inner), settings: self.settings.clone() }
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("max_wait", &self.max_wait(&self.engine))
            .field("stall_timeout", &self.stall_timeout)
            .field("release", &self.release)
            .field("budget", &self.budget)
            .finish_non_exhaustive()
    }
}
