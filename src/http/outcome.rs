//! What a response says about load, for an adaptive limit.

use std::sync::Arc;

use http::{HeaderMap, Response, StatusCode};
use http_body::Body;

use super::{HttpLayer, body::is_small, lease::Lease};
use crate::{CeilingLayer, Outcome, limiter::Ending};

pub(super) type Classify = Arc<dyn Fn(StatusCode, &HeaderMap) -> Option<Outcome> + Send + Sync>;

/// Marks a refusal by one of our layers. It has shed that load already, and a full route or a
/// greedy tenant is no reason for a limiter above to admit less of everything else.
#[derive(Clone, Copy)]
pub(super) struct Refused;

impl HttpLayer<CeilingLayer> {
    /// Tells an [adaptive limit](crate::Limit::adaptive) what a response means. `None` leaves it to
    /// this table. It need not be asked about every response.
    ///
    /// | Response | Meaning |
    /// |---|---|
    /// | 429, 503, 504; `DEADLINE_EXCEEDED`, `RESOURCE_EXHAUSTED`, `UNAVAILABLE` | overload |
    /// | Any other error | ignored, unless it took as long as a timeout would |
    /// | A refusal by another `.http()` layer | ignored |
    /// | Anything else | success |
    ///
    /// ```
    /// # use {http::StatusCode, tower_bounded::{CeilingLayer, Limit, Limiter, Outcome, Queue}};
    /// # let api = Limiter::new("api", Limit::adaptive(), Queue::adaptive(512));
    /// // Here a 429 is one client's quota, and no sign of load.
    /// let layer = CeilingLayer::new(&api).http().classify(|status, _headers| {
    ///     (status == StatusCode::TOO_MANY_REQUESTS).then_some(Outcome::Ignored)
    /// });
    /// ```
    pub fn classify(
        self,
        classify: impl Fn(StatusCode, &HeaderMap) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.classify = Some(Arc::new(classify)))
    }
}

/// A call is timed to its headers. After that, its client sets the pace.
pub(super) fn record<B: Body, E>(lease: &Lease, result: &Result<Response<B>, E>) {
    let Some(permit) = lease.keep_if_timed() else { return };
    let Ok(response) = result else { return permit.stop_timing(|| Ending::Error) };
    let (status, body) = (response.status(), response.body());
    let custom =
        lease.settings.classify.as_ref().and_then(|custom| custom(status, response.headers()));
    permit.stop_timing(|| custom.map_or_else(|| ending(response), Ending::from));
    let is_upgrade =
        status == StatusCode::SWITCHING_PROTOCOLS || lease.is_connect && status.is_success();
    if is_upgrade || !(body.is_end_stream() || is_small(body)) {
        permit.rest();
    }
}

fn ending<B>(response: &Response<B>) -> Ending {
    match (response.status().as_u16(), grpc_code(response.headers())) {
        _ if response.extensions().get::<Refused>().is_some() => Ending::Ignored,
        (429 | 503 | 504, _) | (_, Some(4 | 8 | 14)) => Ending::Overload,
        (..400, None | Some(0)) => Ending::Success,
        _ => Ending::Error,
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
