//! What a response says about load, for an adaptive limit.

use std::{any::Any, error::Error, sync::Arc};

use http::{HeaderMap, Response, StatusCode};
use http_body::Body;
use tower::BoxError;

use super::{HttpLayer, body::is_small, lease::Lease};
use crate::{CeilingLayer, Outcome, Rejection, limiter::Ending};

pub(super) type Classify = Arc<dyn Fn(StatusCode, &HeaderMap) -> Option<Outcome> + Send + Sync>;
pub(super) type ClassifyError =
    Arc<dyn Fn(&(dyn Error + 'static)) -> Option<Outcome> + Send + Sync>;

/// Marks a refusal by one of our layers. It has shed that load already, and a full route or a
/// greedy tenant is no reason for a limiter above to admit less of everything else.
#[derive(Clone, Copy)]
pub(super) struct Refused;

impl HttpLayer<CeilingLayer> {
    /// Tells an [adaptive limit](crate::Limit::adaptive) what a response means. `None` leaves it to
    /// this table. It need not be asked about every response.
    ///
    /// | Response | On a server | On a client |
    /// |---|---|---|
    /// | 504; `DEADLINE_EXCEEDED` | overload | overload |
    /// | 503; `UNAVAILABLE` | overload, if it rises with load | overload |
    /// | 429; `RESOURCE_EXHAUSTED` | success: it is the answer to one client's quota | overload |
    /// | 408, other 5xx; other gRPC errors of the server's | ignored, unless it took as long as a timeout would | the same |
    /// | A refusal by another of this crate's layers; `UNIMPLEMENTED` | ignored | ignored |
    /// | Anything else | success | success |
    ///
    /// Overload lowers only the limit that its route runs under, and only if that makes it rarer.
    ///
    /// ```
    /// # use {http::StatusCode, tower_bounded::{CeilingLayer, Limit, Limiter, Outcome, Queue}};
    /// # let api = Limiter::new("api", Limit::adaptive(), Queue::adaptive(512));
    /// // Here a 500 means that the database had no connection left.
    /// let layer = CeilingLayer::new(&api).http().classify(|status, _headers| {
    ///     (status == StatusCode::INTERNAL_SERVER_ERROR).then_some(Outcome::Overload)
    /// });
    /// ```
    pub fn classify(
        self,
        classify: impl Fn(StatusCode, &HeaderMap) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.classify = Some(Arc::new(classify)))
    }

    /// As [`classify`](Self::classify), for calls that end in an error and not a response. It sees
    /// every error of a [`client`](Self::client), and on a server those that are a [`BoxError`].
    ///
    /// With `None`, a client's error is overload: a reset, a refused connection or a timeout is how a
    /// server that has run out of room says so. A server's error is ignored, unless it took as long as
    /// a timeout would.
    ///
    /// ```
    /// # use tower_bounded::{CeilingLayer, Limit, Limiter, Outcome, Queue};
    /// # let search = Limiter::new("search", Limit::adaptive(), Queue::adaptive(512));
    /// let layer = CeilingLayer::new(&search)
    ///     .http()
    ///     .classify_error(|error| error.is::<http::Error>().then_some(Outcome::Ignored))
    ///     .client();
    /// ```
    pub fn classify_error(
        self,
        classify: impl Fn(&(dyn Error + 'static)) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.classify_error = Some(Arc::new(classify)))
    }
}

/// A call is timed to its headers. After that, its client sets the pace.
pub(super) fn record<B: Body, E: Any>(lease: &Lease, result: &Result<Response<B>, E>) {
    let Some(permit) = lease.keep_if_timed() else { return };
    let response = match result {
        Ok(response) => response,
        Err(error) => return permit.end_call(error_ending(lease, error), false),
    };
    let (status, body) = (response.status(), response.body());
    let custom =
        lease.settings.classify.as_ref().and_then(|custom| custom(status, response.headers()));
    let is_upgrade =
        status == StatusCode::SWITCHING_PROTOCOLS || lease.is_connect && status.is_success();
    permit.end_call(
        custom.map_or_else(|| ending(response, lease.is_outbound), Ending::from),
        is_upgrade || !(body.is_end_stream() || is_small(body)),
    );
}

fn is_our_refusal<B>(response: &Response<B>) -> bool {
    let extensions = response.extensions();
    // A tonic handler that returns one with `?` leaves it as the source of its status.
    #[cfg(feature = "tonic")]
    if extensions
        .get::<tonic::Status>()
        .and_then(Error::source)
        .is_some_and(<dyn Error>::is::<Rejection>)
    {
        return true;
    }
    extensions.get::<Rejection>().is_some()
}

fn ending<B>(response: &Response<B>, is_outbound: bool) -> Ending {
    match (response.status().as_u16(), grpc_code(response.headers())) {
        _ if is_our_refusal(response) => Ending::Ignored,
        // A method that does not exist must not keep its place among the routes.
        (_, Some(12)) => Ending::Ignored,
        (504, _) | (_, Some(4)) => Ending::Overload,
        (429 | 503, _) | (_, Some(8 | 14)) if is_outbound => Ending::Overload,
        (503, _) | (_, Some(14)) => Ending::Unavailable,
        // CANCELLED, which is how tonic times out, UNKNOWN, INTERNAL and DATA_LOSS.
        (408 | 500.., _) | (_, Some(1 | 2 | 13 | 15)) => Ending::Error,
        // An answer that blames the request is still work done.
        _ => Ending::Success,
    }
}

fn error_ending(lease: &Lease, error: &dyn Any) -> Ending {
    let boxed = error.downcast_ref::<BoxError>();
    let custom = lease.settings.classify_error.as_ref().zip(boxed);
    match custom.and_then(|(custom, error)| custom(&**error)) {
        Some(outcome) => outcome.into(),
        None if error.is::<Rejection>() || boxed.is_some_and(|error| error.is::<Rejection>()) => {
            Ending::Ignored
        }
        None if lease.is_outbound => Ending::Overload,
        None => Ending::Error,
    }
}

/// The `grpc-status` among headers or trailers. What is no code is `UNKNOWN`, as it is to a client.
#[inline]
pub(super) fn grpc_code(fields: &HeaderMap) -> Option<u8> {
    const UNKNOWN: u8 = 2;
    let text = fields.get("grpc-status")?.as_bytes().trim_ascii();
    let code = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    Some(code.filter(|code| *code <= 16).unwrap_or(UNKNOWN))
}
