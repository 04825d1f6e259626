//! The HTTP form of a breaker, and what a response tells it.

mod web;

use std::{
    any::Any,
    error::Error,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, header::CONTENT_ENCODING};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use self::web::{Scanner, Trailers};
use super::{
    Http, HttpLayer, PassingFuture, ResponseBody,
    outcome::{Classify, grpc_code},
    refusal::Protocol,
};
use crate::{
    BreakerLayer, Outcome, Rejection,
    layer::{
        Guarded,
        breaker::circuit::{Ticket, is_our_refusal},
    },
};

impl BreakerLayer {
    /// The same breaker for HTTP and gRPC. A refusal is 503, with a `Retry-After` that says when the
    /// next probe is due, or `UNAVAILABLE`. See [`HttpLayer`].
    ///
    /// | A call ends in | It is |
    /// |---|---|
    /// | An error from the service or the response's body | a failure |
    /// | 5xx | a failure |
    /// | `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `UNAVAILABLE` or `DATA_LOSS`, in headers or trailers, gRPC-Web's included | a failure |
    /// | A gRPC response with no status, or one that is no code, which clients take for `UNKNOWN` | a failure |
    /// | A refusal by one of this crate's layers, in this process | ignored |
    /// | Anything else | a success |
    ///
    /// gRPC health checks are never refused for an open breaker, and never counted.
    #[track_caller]
    pub fn http(self) -> HttpLayer<Self> {
        HttpLayer::new(self.circuit.engine.clone(), self)
    }
}

impl HttpLayer<BreakerLayer> {
    /// Tells the breaker what a response means. `None` leaves it to [the table](BreakerLayer::http).
    /// After a success it is asked again, with the trailers, if there are any.
    ///
    /// ```
    /// # use {http::StatusCode, tower_bounded::{Breaker, BreakerLayer, Outcome}};
    /// let layer = BreakerLayer::new("search", Breaker::new()).http().classify(|status, _headers| {
    ///     (status == StatusCode::TOO_MANY_REQUESTS).then_some(Outcome::Failure)
    /// });
    /// ```
    pub fn classify(
        self,
        classify: impl Fn(StatusCode, &HeaderMap) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.classify = Some(Arc::new(classify)))
    }
}

impl<S, B, ResBody> Service<Request<B>> for Http<Guarded<S>>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future: Send + 'static, Error: 'static>,
    B: 'static,
    ResBody: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<GuardedBody<ResBody>>;
    type Error = S::Error;
    type Future = GuardedFuture<PassingFuture<S, B, S::Future, S::Error>>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_inner(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { inner: guarded, settings } = self;
        let protocol = Protocol::of_request(&request);
        let asked = match protocol {
            Protocol::Http | Protocol::Head => Asked::Http,
            Protocol::Grpc => Asked::Grpc,
            Protocol::GrpcWeb(_) => Asked::GrpcWeb,
        };
        if let Some(allowance) = settings.allowance(request.uri().path(), &protocol) {
            let callee = &mut guarded.callee;
            let call = PassingFuture::allowed(allowance, callee, request, settings, protocol);
            return GuardedFuture { call, trial: None };
        }
        let (started, ticket) = guarded.start(|| settings.max_wait(&settings.engine), request);
        let trial = ticket.map(|ticket| Trial {
            ticket,
            classify: settings.classify.clone(),
            asked,
            owes_status: false,
            web: None,
        });
        GuardedFuture { call: PassingFuture::new(started, settings, protocol), trial }
    }
}

/// The request's protocol.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Asked {
    Http,
    Grpc,
    GrpcWeb,
}

struct Trial {
    ticket: Ticket,
    classify: Option<Classify>,
    asked: Asked,
    /// The response is gRPC, and its status is still to come where we can read it.
    owes_status: bool,
    web: Option<Box<Scanner>>,
}

impl Trial {
    /// `fields` are the headers or the trailers.
    fn outcome(&self, status: StatusCode, fields: &HeaderMap) -> Outcome {
        let custom = self.classify.as_ref().and_then(|classify| classify(status, fields));
        custom.unwrap_or_else(|| match grpc_code(fields) {
            Some(2 | 4 | 13 | 14 | 15) => Outcome::Failure,
            None if self.owes_status => Outcome::Failure,
            _ if status.is_server_error() => Outcome::Failure,
            _ => Outcome::Success,
        })
    }

    /// Gives itself back if the body has more to tell.
    fn see_head(mut self, response: &Response<impl Body>) -> Option<Self> {
        let extensions = response.extensions();
        #[cfg(feature = "tonic")]
        if extensions.get::<tonic::Status>().is_some_and(|status| is_our_refusal(status)) {
            return None;
        }
        if extensions.get::<Rejection>().is_some() {
            return None;
        }
        let outcome = self.outcome(response.status(), response.headers());
        let has_status =
            self.asked != Asked::Http && response.headers().contains_key("grpc-status");
        if outcome != Outcome::Success || has_status {
            self.ticket.end(outcome);
            return None;
        }
        if self.asked != Asked::Http && response.status() == StatusCode::OK {
            self.expect_status(response.headers());
        }
        if response.body().is_end_stream() {
            self.see_end();
            return None;
        }
        let ends_in_status = self.asked == Asked::Grpc || self.owes_status;
        Some(Self { ticket: self.ticket.stream(ends_in_status)?, ..self })
    }

    fn expect_status(&mut self, headers: &HeaderMap) {
        match (Protocol::of(headers), self.asked) {
            (Protocol::Http | Protocol::Head, _) => return,
            (Protocol::GrpcWeb(_), Asked::GrpcWeb) if headers.contains_key(CONTENT_ENCODING) => {
                return;
            }
            (Protocol::GrpcWeb(content_type), Asked::GrpcWeb) => {
                self.web = Some(Box::new(Scanner::new(&content_type)));
            }
            // A client's translating layer gives real trailers, and leaves the content type as it is.
            // Early releases of tonic-web lose them, which is no fault of the server's.
            (Protocol::GrpcWeb(_), _) => return,
            (Protocol::Grpc, _) => {}
        }
        self.owes_status = true;
    }

    /// The call's outcome, if this frame settles it.
    #[inline]
    fn see_frame(&mut self, status: StatusCode, frame: &Frame<Bytes>) -> Option<Outcome> {
        let Some(data) = frame.data_ref() else {
            return Some(self.outcome(status, frame.trailers_ref()?));
        };
        Some(match self.web.as_mut()?.scan(data)? {
            Trailers::Fields(trailers) => self.outcome(status, &trailers),
            Trailers::Compressed => Outcome::Success,
        })
    }

    /// The body has ended with no trailers.
    #[inline]
    fn see_end(self) {
        self.ticket.end(if self.owes_status { Outcome::Failure } else { Outcome::Success });
    }

    fn see_error(self, error: Option<&(dyn Error + 'static)>) {
        let is_ours = error.is_some_and(is_our_refusal);
        self.ticket.end(if is_ours { Outcome::Ignored } else { Outcome::Failure });
    }
}

/// `.http()` asks nothing of an error's type, so it can look into only those that it knows.
fn as_error(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
    #[cfg(feature = "tonic")]
    if let Some(status) = error.downcast_ref::<tonic::Status>() {
        return Some(status);
    }
    match error.downcast_ref::<BoxError>() {
        Some(boxed) => Some(&**boxed),
        None => Some(error.downcast_ref::<std::io::Error>()?),
    }
}

pin_project! {
    /// The future of a breaker's [`Http`]. Dropping it counts as neither a success nor a failure.
    #[must_use = "futures do nothing unless polled"]
    pub struct GuardedFuture<F> {
        #[pin]
        call: F,
        trial: Option<Trial>,
    }
}

impl<F, B, E: Any> Future for GuardedFuture<F>
where
    F: Future<Output = Result<Response<ResponseBody<B>>, E>>,
    ResponseBody<B>: Body,
{
    type Output = Result<Response<GuardedBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = ready!(this.call.poll(cx));
        let trial = this.trial.take();
        Poll::Ready(match result {
            Ok(response) => {
                let trial = trial.and_then(|trial| trial.see_head(&response));
                let status = response.status();
                Ok(response.map(|body| GuardedBody { body, trial, status }))
            }
            Err(error) => {
                trial.into_iter().for_each(|trial| trial.see_error(as_error(&error)));
                Err(error)
            }
        })
    }
}

pin_project! {
    /// The body of a response through a breaker. It reports an error, or a failure in the trailers.
    pub struct GuardedBody<B> {
        #[pin]
        body: ResponseBody<B>,
        trial: Option<Trial>,
        status: StatusCode,
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for GuardedBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut this = self.project();
        let frame = ready!(this.body.as_mut().poll_frame(cx));
        let Some(mut trial) = this.trial.take() else { return Poll::Ready(frame) };
        match &frame {
            None => trial.see_end(),
            Some(Err(error)) => trial.see_error(Some(&**error)),
            Some(Ok(frame)) => match trial.see_frame(*this.status, frame) {
                Some(outcome) => trial.ticket.end(outcome),
                // tonic-web's client says that a body has ended while it still holds the trailers.
                None if trial.asked == Asked::Http && this.body.is_end_stream() => trial.see_end(),
                None => this.trial.insert(trial).ticket.deliver(),
            },
        }
        Poll::Ready(frame)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// An empty body. tonic's interceptors ask for one.
impl<B> Default for GuardedBody<B> {
    fn default() -> Self {
        Self { body: ResponseBody::default(), trial: None, status: StatusCode::OK }
    }
}

impl<F> fmt::Debug for GuardedFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuardedFuture").finish_non_exhaustive()
    }
}

impl<B> fmt::Debug for GuardedBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuardedBody").finish_non_exhaustive()
    }
}
