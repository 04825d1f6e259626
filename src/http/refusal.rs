//! A refusal as the client's protocol spells it.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER},
};
use http_body::Body;
use http_body_util::BodyExt;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tower::BoxError;

use super::{headers::GRPC_REFUSAL, protocol::Protocol};
use crate::error::{
    Reason, Rejection,
    status::{grpc_message, statuses},
};

const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);

/// A body of any type.
pub(super) type BoxedBody = Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>;

type Custom<T> = Option<Arc<dyn Fn(&Rejection) -> T + Send + Sync>>;

#[derive(Clone)]
pub(super) struct Refusals {
    pub(super) retry_after: Duration,
    http: Custom<Response<BoxedBody>>,
    grpc: Custom<HeaderMap>,
    /// The text of the first refusal for each reason. Under overload, most responses repeat one.
    texts: Arc<[OnceLock<(Rejection, Bytes)>; Reason::DROPS.len()]>,
}

pub(super) enum RefusalBody {
    /// gRPC's trailers-only form ends at the headers, as does the answer to `HEAD`.
    Empty,
    Text(Bytes),
    Custom(BoxedBody),
}

impl Default for Refusals {
    fn default() -> Self {
        Self { retry_after: DEFAULT_RETRY_AFTER, http: None, grpc: None, texts: Arc::default() }
    }
}

fn erase(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> BoxedBody {
    Box::pin(body.map_err(Into::into))
}

impl Refusals {
    pub(super) fn set_http<B>(
        &mut self,
        respond: impl Fn(&Rejection) -> Response<B> + Send + Sync + 'static,
    ) where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.http = Some(Arc::new(move |rejection| respond(rejection).map(erase)));
    }

    #[cfg(feature = "tonic")]
    pub(super) fn set_grpc(
        &mut self,
        status: impl Fn(&Rejection) -> tonic::Status + Send + Sync + 'static,
    ) {
        self.grpc = Some(Arc::new(move |rejection| {
            status(rejection).into_http::<()>().into_parts().0.headers
        }));
    }

    pub(super) fn respond(
        &self,
        rejection: &Rejection,
        protocol: &Protocol,
    ) -> Response<RefusalBody> {
        let content_type = match (protocol, &self.http) {
            (Protocol::Http, Some(custom)) => return custom(rejection).map(RefusalBody::Custom),
            (Protocol::Http, None) => {
                return plain(rejection, self.retry_after, RefusalBody::Text(self.text(rejection)));
            }
            (Protocol::Head, _) => return head_of(self.respond(rejection, &Protocol::Http)),
            (Protocol::Grpc, _) => HeaderValue::from_static("application/grpc"),
            (Protocol::GrpcWeb(content_type), _) => (**content_type).clone(),
        };
        let mut response = Response::new(RefusalBody::Empty);
        *response.headers_mut() = self.grpc.as_deref().unwrap_or(&grpc_status)(rejection);
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        if invites_a_retry(statuses(rejection.cause()).0) {
            response.headers_mut().extend([GRPC_REFUSAL]);
        }
        response
    }

    fn text(&self, rejection: &Rejection) -> Bytes {
        let kept = self.texts.get(rejection.reason() as usize);
        match kept.map(|kept| kept.get_or_init(|| (rejection.clone(), text(rejection)))) {
            Some((first, text)) if first.reads_like(rejection) => text.clone(),
            _ => text(rejection),
        }
    }
}

fn text(rejection: &Rejection) -> Bytes {
    format!("{rejection}\n").into()
}

/// Nothing ran, and the same request may be admitted later.
fn invites_a_retry(status: StatusCode) -> bool {
    matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS)
}

#[inline]
fn plain<B>(rejection: &Rejection, retry_after: Duration, body: B) -> Response<B> {
    let status = statuses(rejection.cause()).0;
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("text/plain; charset=utf-8") });
    if invites_a_retry(status) {
        let wait = rejection.retry_after().unwrap_or(retry_after);
        let seconds = match wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0)) {
            1 => const { HeaderValue::from_static("1") },
            seconds => seconds.into(),
        };
        headers.insert(RETRY_AFTER, seconds);
    }
    response
}

fn head_of(response: Response<RefusalBody>) -> Response<RefusalBody> {
    let (mut head, body) = response.into_parts();
    let length = match body {
        RefusalBody::Empty => None,
        RefusalBody::Text(text) => Some(text.len() as u64),
        RefusalBody::Custom(body) => body.size_hint().exact(),
    };
    if let Some(length) = length {
        head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
    }
    Response::from_parts(head, RefusalBody::Empty)
}

fn grpc_status(rejection: &Rejection) -> HeaderMap {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let message = utf8_percent_encode(&grpc_message(rejection), ESCAPED).to_string();
    let mut headers = HeaderMap::new();
    headers.insert("grpc-status", (statuses(rejection.cause()).1 as u16).into());
    headers.insert(
        "grpc-message",
        message.try_into().expect("percent-encoded text is printable ASCII"),
    );
    headers
}

/// 503 with `Retry-After`, or the status that the reason calls for.
#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for Rejection {
    fn into_response(self) -> axum_core::response::Response {
        let mut response = plain(&self, DEFAULT_RETRY_AFTER, text(&self).into());
        response
            .headers_mut()
            .insert(super::headers::HANDLER_RAN, HeaderValue::from_static("true"));
        response.extensions_mut().insert(self);
        response
    }
}
