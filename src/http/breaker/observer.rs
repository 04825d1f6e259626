//! What a response, its body and its trailers tell a breaker.

use std::error::Error;

use bytes::Bytes;
use http::{
    HeaderMap, Method, Request, Response, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};
use http_body::{Body, Frame};

use super::web::{Scanner, Trailers};
use crate::{
    breaker::{circuit::BreakerCall, machine::CallEnd},
    error::{DeadlineExceeded, is_our_refusal, sources},
    http::{
        context::CallContext,
        observer::Observer,
        outcome::{Classify, grpc_code, is_local_refusal},
        pause::pause,
        protocol::Protocol,
    },
};

const CANCELLED: u8 = 1;
const DEADLINE_EXCEEDED: u8 = 4;

/// What the meaning of a response depends on in its request.
#[derive(Clone, Copy)]
pub(super) struct Asked {
    wire: Wire,
    /// Its callers are the user's own code. A server's are strangers, who must not be able to open
    /// the breaker on everyone else.
    is_client: bool,
    may_upload: bool,
    has_deadline: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wire {
    Http,
    Grpc,
    GrpcWeb,
}

impl Asked {
    #[inline]
    pub(super) fn of<B>(request: &Request<B>, protocol: &Protocol, is_client: bool) -> Self {
        let wire = match protocol {
            Protocol::Http | Protocol::Head => Wire::Http,
            Protocol::Grpc => Wire::Grpc,
            Protocol::GrpcWeb(_) => Wire::GrpcWeb,
        };
        let may_upload = !matches!(*request.method(), Method::GET | Method::HEAD);
        let has_deadline =
            (is_client || wire != Wire::Http) && CallContext::from(request).deadline().is_some();
        Self { wire, is_client, may_upload, has_deadline }
    }

    /// A server's caller can bring one about, with a short deadline or by cancelling its upload.
    fn grpc_timeout(self) -> CallEnd {
        if self.is_client { CallEnd::TimedOut } else { CallEnd::Abandoned }
    }

    /// A server's caller can bring one about, by sending gRPC to a route that does not speak it.
    fn not_grpc(self) -> CallEnd {
        if self.is_client { CallEnd::Failure } else { CallEnd::Unanswered }
    }
}

/// A call whose outcome is still to be read.
#[expect(missing_debug_implementations, reason = "no path outside the crate leads to it")]
pub struct BreakerObserver {
    /// The response's, once there is one.
    status: StatusCode,
    call: BreakerCall,
    classify: Option<Classify>,
    asked: Asked,
    /// The response is gRPC, and its status is still to come where we can read it.
    owes_status: bool,
    web: Option<Box<Scanner>>,
}

impl BreakerObserver {
    #[inline]
    pub(super) fn new(call: BreakerCall, asked: Asked, classify: Option<Classify>) -> Self {
        Self { status: StatusCode::OK, call, classify, asked, owes_status: false, web: None }
    }

    /// `fields` are the headers or the trailers.
    fn custom(&self, status: StatusCode, fields: &HeaderMap) -> Option<CallEnd> {
        self.classify.as_ref()?(status, fields).map(CallEnd::from)
    }

    fn standard(&self, status: StatusCode, fields: &HeaderMap) -> CallEnd {
        match grpc_code(fields) {
            Some(DEADLINE_EXCEEDED) if self.asked.has_deadline => self.asked.grpc_timeout(),
            Some(2 | DEADLINE_EXCEEDED | 13 | 14 | 15) => CallEnd::Failure,
            None if self.owes_status => CallEnd::Failure,
            _ if status.is_server_error() => CallEnd::Failure,
            Some(CANCELLED) => self.asked.grpc_timeout(),
            _ if status != StatusCode::REQUEST_TIMEOUT => CallEnd::Success,
            // A timeout layer says this of a handler that hangs, and of an upload that stalls.
            _ if self.asked.may_upload => CallEnd::Abandoned,
            _ => CallEnd::TimedOut,
        }
    }

    fn at_trailers(&self, status: StatusCode, trailers: &HeaderMap) -> CallEnd {
        self.custom(status, trailers).unwrap_or_else(|| self.standard(status, trailers))
    }

    fn expect_status(&mut self, headers: &HeaderMap) {
        self.owes_status = match (Protocol::of(headers), self.asked.wire) {
            // A page with no content type shows what it is only by ending with no trailers.
            (Protocol::Http | Protocol::Head, wire) => {
                wire == Wire::Grpc && self.asked.is_client && !headers.contains_key(CONTENT_TYPE)
            }
            (Protocol::GrpcWeb(_), Wire::GrpcWeb) if headers.contains_key(CONTENT_ENCODING) => {
                false
            }
            (Protocol::GrpcWeb(content_type), Wire::GrpcWeb) => {
                self.web = Some(Box::new(Scanner::new(&content_type)));
                true
            }
            // A client's translating layer gives real trailers, and leaves the content type as it is.
            // Early releases of tonic-web lose them, which is no fault of the server's.
            (Protocol::GrpcWeb(_), _) => false,
            (Protocol::Grpc, _) => true,
        };
    }

    #[inline]
    fn read(&mut self, status: StatusCode, frame: &Frame<Bytes>) -> Option<CallEnd> {
        let Some(data) = frame.data_ref() else {
            return Some(self.at_trailers(status, frame.trailers_ref()?));
        };
        Some(match self.web.as_mut()?.scan(data)? {
            Trailers::Fields(trailers) => self.at_trailers(status, &trailers),
            Trailers::Compressed => CallEnd::Success,
        })
    }
}

impl Observer for BreakerObserver {
    type OfBody = Self;

    fn see_head(mut self, response: &mut Response<impl Body>) -> Option<Self> {
        if is_local_refusal(response) {
            self.call.end(CallEnd::Ignored);
            return None;
        }
        let (status, headers) = (response.status(), response.headers());
        let is_grpc = self.asked.wire != Wire::Http;
        let may_be_a_refusal = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
        if (may_be_a_refusal || is_grpc && grpc_code(headers).is_some_and(|code| code != 0))
            && let Some(pause) = pause(headers)
        {
            self.call.hear_pause(pause);
        }
        let has_status = is_grpc && headers.contains_key("grpc-status");
        let end =
            self.custom(status, headers).unwrap_or_else(|| match self.standard(status, headers) {
                CallEnd::Success if is_grpc && !has_status && is_foreign(response) => {
                    self.asked.not_grpc()
                }
                end => end,
            });
        if end != CallEnd::Success || has_status {
            self.call.end(end);
            return None;
        }
        if is_grpc && status == StatusCode::OK {
            self.expect_status(headers);
        }
        if response.body().is_end_stream() {
            self.see_end();
            return None;
        }
        let ends_in_status = self.asked.wire == Wire::Grpc || self.owes_status;
        Some(Self { call: self.call.stream(ends_in_status)?, status, ..self })
    }

    #[inline]
    fn see_frame(mut self, frame: &Frame<Bytes>, is_last: impl FnOnce() -> bool) -> Option<Self> {
        match self.read(self.status, frame) {
            Some(end) => self.call.end(end),
            // tonic-web's client says that a body has ended while it still holds the trailers.
            None if self.asked.wire == Wire::Http && is_last() => self.see_end(),
            None => {
                self.call.deliver();
                return Some(self);
            }
        }
        None
    }

    #[inline]
    fn see_end(mut self) {
        self.call.end(if self.owes_status { CallEnd::Failure } else { CallEnd::Success });
    }

    fn see_error(mut self, error: Option<&(dyn Error + 'static)>) {
        self.call.end(match error {
            Some(error) if is_our_refusal(error) => CallEnd::Ignored,
            Some(error) if self.asked.has_deadline && is_own_timeout(error) => {
                self.asked.grpc_timeout()
            }
            _ => CallEnd::Failure,
        });
    }
}

/// Whether a response to a gRPC call, with no `grpc-status` in its headers, comes from something
/// that does not speak gRPC, and reaches the caller as one of the statuses of an unwell server.
fn is_foreign(response: &Response<impl Body>) -> bool {
    let headers = response.headers();
    match response.status().as_u16() {
        // gRPC maps these to `UNAUTHENTICATED`, `PERMISSION_DENIED` and `UNIMPLEMENTED`.
        401 | 403 | 404 => false,
        200 if headers.contains_key(CONTENT_TYPE) => Protocol::of(headers) == Protocol::Http,
        200 => response.body().is_end_stream(),
        _ => true,
    }
}

/// Whether a call ran into its own deadline. A tonic `Channel` has an error of its own for that.
fn is_own_timeout(error: &(dyn Error + 'static)) -> bool {
    sources(error).any(|error| {
        #[cfg(feature = "tonic")]
        if error.is::<tonic::TimeoutExpired>() {
            return true;
        }
        error.is::<DeadlineExceeded>()
    })
}
