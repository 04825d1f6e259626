//! The application as hyper calls it, once for each request.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    body::Body as AxumBody,
    extract::Request,
    response::{IntoResponse, Response as AxumResponse},
};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Response, Version,
    header::{CONNECTION, CONTENT_LENGTH},
};
use http_body::Body;
use http_body_util::Either;
use hyper::body::Incoming;
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower::{BoxError, Service, ServiceExt, util::Oneshot};

use super::{
    connection::{Connection, Counted},
    grpc,
    response::ResponseBody,
    upload::{Pacing, Upload},
    work::{Item, Protocol},
};
use crate::{
    error::{Reason, Rejection},
    http::headers::{GRPC_REFUSAL, HANDLER_RAN},
};

/// A response up to this size fits in a socket's buffer, so it does not wait for its client.
const SMALL_RESPONSE: u64 = 32 << 10;

/// The bounds on an application, named once.
pub(super) trait App:
    Service<Request, Response = Response<Self::Body>, Error: Into<BoxError>, Future: Send>
    + Clone
    + Send
    + 'static
{
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> App for S
where
    S: Service<Request, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

pub(super) struct ConnectionService<S> {
    pub(super) connection: Arc<Connection>,
    /// A connection that was refused answers every request with the reason.
    pub(super) app: Result<S, Rejection>,
}

impl<S: App> hyper::service::Service<Request<Incoming>> for ConnectionService<S> {
    type Response = Response<ResponseBody<S::Body>>;
    type Error = BoxError;
    type Future = ResponseFuture<S>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let Self { connection, app } = self;
        let is_http2 = request.version() == Version::HTTP_2;
        let protocol = if is_http2 { Protocol::Http2 } else { Protocol::Http1 };
        let counted = Counted::with(connection, Item::Request, |work| work.note_request(protocol));
        let grpc = grpc::Call::of(request.headers());
        let has_upload = !request.body().is_end_stream();
        let pacing = if is_http2 && grpc.is_some() { Pacing::Untimed } else { Pacing::Timed };
        let mut request = request.map(|body| match has_upload {
            true => AxumBody::new(Upload::new(body, connection, pacing)),
            false => AxumBody::empty(),
        });
        connection.peer.describe_for_axum(request.extensions_mut());
        #[cfg(feature = "tonic")]
        if grpc.is_some() {
            connection.peer.describe_for_tonic(request.extensions_mut());
        }
        let is_get = request.method() == Method::GET;
        let may_say_close = !is_http2 && request.method() != Method::CONNECT;
        let app = app.as_ref().map_err(Rejection::clone).and_then(|app| {
            let may_stall = has_upload && pacing == Pacing::Timed;
            if may_stall { connection.admit_transfer().map(|()| app) } else { Ok(app) }
        });
        let deadline = grpc.as_ref().and_then(|call| Some(Box::pin(sleep(call.timeout?))));
        let answer = match app {
            Ok(app) => Answer::App { call: app.clone().oneshot(request) },
            Err(rejection) => Answer::Refusal { rejection },
        };
        ResponseFuture {
            answer,
            deadline,
            grpc,
            protocol,
            is_get,
            may_say_close,
            counted: Some(counted),
        }
    }
}

pin_project! {
    #[project = AnswerProjection]
    enum Answer<S: Service<Request>> {
        App { #[pin] call: Oneshot<S, Request> },
        Refusal { rejection: Rejection },
    }
}

pin_project! {
    pub(super) struct ResponseFuture<S: Service<Request>> {
        #[pin]
        answer: Answer<S>,
        deadline: Option<Pin<Box<Sleep>>>,
        grpc: Option<grpc::Call>,
        protocol: Protocol,
        is_get: bool,
        may_say_close: bool,
        counted: Option<Counted>,
    }
}

impl<S: App> Future for ResponseFuture<S> {
    type Output = Result<Response<ResponseBody<S::Body>>, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let connection = &this.counted.as_ref().expect("polled after it was ready").connection;
        let refuse = |rejection| refusal(rejection, this.grpc, *this.protocol).map(Either::Right);
        let mut response = match this.answer.project() {
            AnswerProjection::Refusal { rejection } => {
                let mut response = refuse(rejection.clone());
                say_that_nothing_ran(response.headers_mut(), this.grpc.is_some());
                response
            }
            AnswerProjection::App { call } => match call.poll(cx).map_err(Into::into)? {
                // Only a GET can be refused after its handler has run, since it changed nothing.
                Poll::Ready(response) if *this.is_get && !is_small(&response) => {
                    connection.admit_transfer().map_or_else(refuse, |()| response.map(Either::Left))
                }
                Poll::Ready(response) => response.map(Either::Left),
                Poll::Pending => {
                    let (Some(deadline), Some(call)) = (this.deadline, &this.grpc) else {
                        return Poll::Pending;
                    };
                    ready!(deadline.as_mut().poll(cx));
                    call.fail(Reason::Deadline).map(Either::Right)
                }
            },
        };
        if *this.may_say_close
            && !response.status().is_informational()
            && connection.retire_if_old()
        {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let counted = this.counted.take().expect("checked above");
        Poll::Ready(Ok(response.map(|body| ResponseBody::new(body, counted))))
    }
}

fn is_small(response: &Response<impl Body>) -> bool {
    let declared = || response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
    response.body().size_hint().upper().or_else(declared).is_some_and(|size| size <= SMALL_RESPONSE)
}

#[cold]
fn refusal(rejection: Rejection, grpc: &Option<grpc::Call>, protocol: Protocol) -> AxumResponse {
    let mut response = match grpc {
        Some(call) => call.fail(rejection.reason()),
        None => rejection.into_response(),
    };
    if protocol == Protocol::Http1 {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// A client may then send again even a request that must not run twice.
#[cold]
fn say_that_nothing_ran(headers: &mut HeaderMap, is_grpc: bool) {
    headers.remove(HANDLER_RAN);
    headers.extend(is_grpc.then_some(GRPC_REFUSAL));
}
