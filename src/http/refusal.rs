//! A refusal as the client's protocol spells it.

use std::{fmt::Write, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER},
};
use http_body::Body;
use http_body_util::BodyExt;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tower::BoxError;

use super::AnyBody;
use crate::{
    Rejection,
    error::status::{grpc_message, statuses},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    /// HTTP, whose response must have no body.
    Head,
    Grpc,
    /// With the request's content type, which the response must echo.
    GrpcWeb(Box<HeaderValue>),
}

impl Protocol {
    #[inline]
    pub(super) fn of_request<B>(request: &Request<B>) -> Self {
        if request.method() == Method::HEAD { Self::Head } else { Self::of(request.headers()) }
    }

    #[inline]
    pub(super) fn of(headers: &HeaderMap) -> Self {
        fn after<'a>(text: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
            let (start, rest) = text.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
        }
        let Some(content_type) = headers.get(CONTENT_TYPE) else { return Self::Http };
        let Some(rest) = after(content_type.as_bytes().trim_ascii(), "application/grpc") else {
            return Self::Http;
        };
        let ends_subtype =
            |rest: &[u8]| matches!(rest.first(), None | Some(b'+' | b';' | b' ' | b'\t'));
        match after(rest, "-web").map(|rest| after(rest, "-text").unwrap_or(rest)) {
            Some(rest) if ends_subtype(rest) => Self::GrpcWeb(Box::new(content_type.clone())),
            None if ends_subtype(rest) => Self::Grpc,
            _ => Self::Http,
        }
    }
}

type Custom<T> = Option<Arc<dyn Fn(&Rejection) -> T + Send + Sync>>;

#[derive(Clone)]
pub(super) struct Refusals {
    pub(super) retry_after: Duration,
    http: Custom<Response<AnyBody>>,
    grpc: Custom<HeaderMap>,
}

impl Default for Refusals {
    fn default() -> Self {
        Self { retry_after: Duration::from_secs(1), http: None, grpc: None }
    }
}

fn erase(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> AnyBody {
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

    /// With no body for gRPC, whose trailers-only form ends at the headers.
    pub(super) fn respond(
        &self,
        rejection: &Rejection,
        protocol: &Protocol,
    ) -> Response<Option<AnyBody>> {
        let content_type = match (protocol, &self.http) {
            (Protocol::Http, Some(custom)) => return custom(rejection).map(Some),
            (Protocol::Http, None) => return self.plain(rejection).map(|text| Some(erase(text))),
            (Protocol::Head, _) => return head_of(self.respond(rejection, &Protocol::Http)),
            (Protocol::Grpc, _) => HeaderValue::from_static("application/grpc"),
            (Protocol::GrpcWeb(content_type), _) => (**content_type).clone(),
        };
        let mut response = Response::new(None);
        *response.headers_mut() = self.grpc.as_deref().unwrap_or(&grpc_status)(rejection);
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        response
    }

    fn plain(&self, rejection: &Rejection) -> Response<String> {
        let status = statuses(rejection.cause()).0;
        let mut text = String::with_capacity(128);
        writeln!(text, "{rejection}").expect("a string takes anything");
        let mut response = Response::new(text);
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            let wait = rejection.retry_after().unwrap_or(self.retry_after);
            let seconds = wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0));
            headers.insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}

fn head_of(response: Response<Option<AnyBody>>) -> Response<Option<AnyBody>> {
    let (mut head, body) = response.into_parts();
    if let Some(length) = body.and_then(|body| body.size_hint().exact()) {
        head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
    }
    Response::from_parts(head, None)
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
        let mut response = Refusals::default().plain(&self).map(Into::into);
        response.extensions_mut().insert(self);
        response
    }
}
