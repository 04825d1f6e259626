//! [`serve`] and its settings.

use std::{
    any::Any, fmt, future::pending, mem::take, panic::Location, pin::Pin, sync::Arc, time::Duration,
};

use axum::{Router, extract::Request};
use bytes::Bytes;
use http::Response;
use http_body::Body;
use tokio::io::{AsyncRead, AsyncWrite};
use tower::{BoxError, Service};

use super::{
    accept::{self, Shutdown},
    driver::drive,
    error::ShutdownTimeout,
    handshake::{Handshake, NoHandshake},
    listener::Listener,
    min_rate::MinRate,
    registry::Registry,
    settings::{Settings, addable},
    socket::Socket,
};
use crate::{
    error::{ConfigError, Identity, Kind, or_panic},
    observe::Site,
};

/// Serves HTTP/1 and HTTP/2 in place of `axum::serve`, with a ceiling on connections, timeouts for
/// slow clients and a shutdown that ends.
///
/// `app` is an axum `Router`, tonic's `Routes`, or any service of `http::Request<axum::body::Body>`.
/// Handlers can extract axum's `ConnectInfo<SocketAddr>`, and call tonic's `Request::remote_addr`.
/// `name` labels its metrics and its entry in dumps.
///
/// ```no_run
/// # async fn run() -> Result<(), tower::BoxError> {
/// use axum::{Router, routing::get};
///
/// let app = Router::new().route("/", get(async || "hello"));
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
/// tower_bounded::serve("edge", listener, app).max_connections(10_000).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
/// It ends only after [a shutdown](Serve::with_graceful_shutdown), with [`ShutdownTimeout`] if that
/// had to cut something.
///
/// # Cancel safety
/// Dropping the future closes every connection, WebSockets included, and stops every request.
#[track_caller]
pub fn serve<S: 'static>(
    name: impl Into<Arc<str>>,
    listener: impl Into<Listener>,
    mut app: S,
) -> Serve<S> {
    // Until it has been given its state, a router builds its handlers' layers for every request.
    if let Some(router) = (&mut app as &mut dyn Any).downcast_mut::<Router>() {
        *router = take(router).with_state(());
    }
    Serve {
        server: Identity::new(Kind::Server, name),
        made_at: Location::caller(),
        listener: listener.into(),
        app,
        handshake: NoHandshake,
        settings: Settings::default(),
        shutdown: Shutdown { signal: Box::pin(pending()), grace: Duration::ZERO },
    }
}

/// A server that has not started. Await it. See [`serve`].
#[must_use = "a server does nothing until it is awaited"]
pub struct Serve<S, H = NoHandshake> {
    server: Identity,
    made_at: Site,
    listener: Listener,
    app: S,
    handshake: H,
    settings: Settings,
    shutdown: Shutdown,
}

/// Writes each setting's two forms. Zero is the one value that cannot work, for all of them.
macro_rules! settings {
    ($($(#[$doc:meta])*
       $name:ident, $try_name:ident($($value:ident: $type:ty),+) sets $field:ident = $stored:expr,
       since zero $problem:literal;)*) => {$(
        $(#[$doc])*
        ///
        /// # Panics
        /// If given zero.
        #[track_caller]
        pub fn $name(self, $($value: $type),+) -> Self {
            or_panic(self.$try_name($($value),+))
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") for a value from configuration.")]
        ///
        /// # Errors
        /// If given zero.
        pub fn $try_name(mut self, $($value: $type),+) -> Result<Self, ConfigError> {
            $(if $value == <$type>::default() {
                let (setting, value) = (stringify!($name), stringify!($value));
                let problem = format!("`{setting}` with a `{value}` of 0 {}", $problem);
                return Err(ConfigError::new(&self.server, problem));
            })+
            self.settings.$field = $stored;
            Ok(self)
        }
    )*};
}

impl<S, H> Serve<S, H> {
    settings! {
        /// How many connections may be open. The default is seven eighths of the process's
        /// descriptor limit, less 32.
        ///
        /// Near the ceiling, the connections that have been idle or silent longest are closed. If
        /// all have a request in progress, a newcomer gets 503, or gRPC's `UNAVAILABLE`.
        max_connections, try_max_connections(limit: usize) sets max_connections = limit,
        since zero "would refuse every client; use 1 or more";

        /// How many connections one IPv4 address, or one IPv6 /64, may have open. The next gets 429.
        /// By default there is no such ceiling, since behind a proxy all clients share an address.
        max_connections_per_client, try_max_connections_per_client(limit: usize)
        sets max_per_client = Some(limit),
        since zero "would refuse every client; use 1 or more, or leave it out";

        /// How many requests one HTTP/2 connection may have in progress. The default is 200.
        max_streams, try_max_streams(limit: u32) sets max_streams = limit,
        since zero "would allow no HTTP/2 request; use 1 or more";

        /// How long a new connection has to finish its handshake and send its first request's head,
        /// and how long a later HTTP/1 head may take from its first byte. The default is 30 s.
        head_timeout, try_head_timeout(timeout: Duration) sets head_timeout = addable(timeout),
        since zero "would close every connection; use `Duration::MAX` for no timeout";

        /// How long a connection may stay open with no request in progress. The default is 75 s.
        /// HTTP/2 pings do not count as requests.
        idle_timeout, try_idle_timeout(timeout: Duration) sets idle_timeout = addable(timeout),
        since zero "would race every client's next request; use `Duration::MAX` for no timeout";

        /// Closes each connection gracefully at between 80% and 100% of `age`, so that long-lived
        /// clients find new replicas. Requests in progress finish. By default there is no limit.
        ///
        /// An HTTP/1 connection closes with its next response, or once it has been idle for 1 s. A tonic
        /// client fails the calls that it had yet to send, unless it has a `RetryLayer`.
        max_age, try_max_age(age: Duration) sets max_age = Some(addable(age)),
        since zero "would close every connection; use a longer one, or leave it out";

        /// Cuts a connection whose client has fallen `grace` behind this rate, in reading or in
        /// sending. The default is 500 bytes a second, with 20 s of grace.
        ///
        /// Only time spent waiting for the client counts. Data that may be in the client's buffers
        /// is allowed for at 16 kB/s, or at this rate if it is higher.
        min_rate, try_min_rate(bytes_per_second: u32, grace: Duration)
        sets min_rate = MinRate { bytes_per_second, grace: addable(grace) },
        since zero "cannot be kept to; use more, or a `grace` of `Duration::MAX` for no minimum";
    }

    /// Stops accepting when `signal` completes, and gives requests in progress `grace` to finish.
    /// What is left then is cut, and reported as a [`ShutdownTimeout`].
    ///
    /// Endless streams and WebSockets should watch the same signal and end themselves.
    pub fn with_graceful_shutdown(
        self,
        signal: impl Future<Output = ()> + Send + 'static,
        grace: Duration,
    ) -> Self {
        Self { shutdown: Shutdown { signal: Box::pin(signal), grace: addable(grace) }, ..self }
    }

    /// Runs `handshake`, such as TLS, on each connection before HTTP.
    ///
    /// It runs in the connection's own task, under the ceiling and the
    /// [head timeout](Self::head_timeout). An error closes that connection alone.
    ///
    /// ```no_run
    /// # async fn run(listener: tokio::net::TcpListener, app: axum::Router,
    /// #     config: std::sync::Arc<tokio_rustls::rustls::ServerConfig>) -> std::io::Result<()> {
    /// let tls = tokio_rustls::TlsAcceptor::from(config);
    /// tower_bounded::serve("edge", listener, app).handshake(move |socket| tls.accept(socket)).await?;
    /// # Ok(()) }
    /// ```
    pub fn handshake<F, Fut, Stream>(self, handshake: F) -> Serve<S, F>
    where
        F: Fn(Socket) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = std::io::Result<Stream>> + Send,
        Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let Self { server, made_at, listener, app, settings, shutdown, .. } = self;
        Serve { server, made_at, listener, app, handshake, settings, shutdown }
    }
}

impl<S, B, H> IntoFuture for Serve<S, H>
where
    S: Service<Request, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    H: Handshake,
{
    type Output = Result<(), ShutdownTimeout>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { server, made_at, listener, app, handshake, settings, shutdown } = self;
        let handshake = Arc::new(handshake);
        let spawn = move |registration| {
            tokio::spawn(drive(registration, app.clone(), handshake.clone()));
        };
        Box::pin(accept::run(Registry::new(server, settings, made_at), listener, spawn, shutdown))
    }
}

impl<S, H> fmt::Debug for Serve<S, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve")
            .field("name", &self.server.name)
            .field("listener", &self.listener)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
