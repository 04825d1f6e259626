//! Which HTTP requests are repeated, and what is kept of them meanwhile.

use std::{
    error::Error,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use http::{HeaderMap, Request, Response, StatusCode, header::AUTHORIZATION, request::Parts};
use tokio::time::Instant;
use tower::BoxError;

use super::{advice::Advice, bodies::SpareBody, transport};
use crate::{
    core::claim::Claim,
    error::{DeadlineExceeded, sources},
    http::{
        client::Outgoing, context::CallContext, headers, host, outcome::Refused, protocol::Protocol,
    },
    layer::retry::rules::Rules,
    retry::{
        Denial,
        retrier::{Failure, Target, Verdict},
    },
};

type IsIdempotent = Arc<dyn Fn(&Parts) -> Option<bool> + Send + Sync>;
type ShouldRepeat = Arc<dyn Fn(StatusCode, &HeaderMap) -> Option<bool> + Send + Sync>;

/// What a [`RetryClientLayer`](super::RetryClientLayer) knows of HTTP and gRPC.
#[derive(Clone)]
pub struct HttpRules {
    pub(super) is_idempotent: Option<IsIdempotent>,
    pub(super) should_repeat: Option<ShouldRepeat>,
    pub(super) max_body: usize,
}

impl Default for HttpRules {
    fn default() -> Self {
        Self { is_idempotent: None, should_repeat: None, max_body: 64 << 10 }
    }
}

impl fmt::Debug for HttpRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpRules").field("max_body", &self.max_body).finish_non_exhaustive()
    }
}

#[expect(missing_debug_implementations, reason = "no path outside the crate leads to it")]
pub struct SpareRequest<B> {
    head: Parts,
    body: SpareBody<B>,
}

/// The headers that say whose quota a request uses.
struct Credentials<'a>(&'a HeaderMap);

impl Hash for Credentials<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for (name, value) in self.0 {
            if name == AUTHORIZATION || name.as_str().ends_with("api-key") {
                value.hash(state);
            }
        }
    }
}

impl HttpRules {
    fn is_idempotent(&self, head: &Parts) -> bool {
        self.is_idempotent.as_ref().and_then(|custom| custom(head)).unwrap_or_else(|| {
            let has_key = |name| head.headers.get(name).is_some_and(|key| !key.is_empty());
            head.method.is_idempotent()
                || ["idempotency-key", "x-idempotency-key"].into_iter().any(has_key)
                || head.uri.path().starts_with("/grpc.health.v1.Health/")
        })
    }

    #[inline]
    fn judge_response<B>(&self, head: &Parts, response: &Response<B>) -> Verdict {
        let (status, fields) = (response.status(), response.headers());
        let custom = self.should_repeat.as_ref().and_then(|custom| custom(status, fields));
        if custom != Some(true) && status.is_success() && !fields.contains_key("grpc-status") {
            return Verdict::Served;
        }
        if response.extensions().get::<Refused>().is_some() {
            return Verdict::Ignored;
        }
        let advice = Advice::of(status, fields);
        if custom != Some(true) && !advice.is_failure {
            return Verdict::Served;
        }
        let is_safe = advice.is_safe && !transport::was_redirected(head, response.extensions());
        Verdict::Failed(Failure {
            should_repeat: custom.unwrap_or_else(|| is_safe || self.is_idempotent(head)),
            pause: advice.pause,
            obstacle: advice.forbids_retries.then_some(Denial::Server),
        })
    }

    #[cold]
    fn judge_error(&self, head: &Parts, error: &(dyn Error + 'static)) -> Verdict {
        if sources(error)
            .any(|error| error.is::<DeadlineExceeded>() || transport::is_lasting(error))
        {
            return Verdict::Ignored;
        }
        let should_repeat = sources(error).any(transport::never_left)
            || Protocol::of(&head.headers).is_grpc() && sources(error).any(transport::sent_no_body)
            || self.is_idempotent(head);
        Verdict::Failed(Failure { should_repeat, pause: None, obstacle: None })
    }
}

impl<B: 'static, Via, ResBody> Rules<Request<Outgoing<B, Via>>, Response<ResBody>, BoxError>
    for HttpRules
{
    type Spare = SpareRequest<B>;

    #[inline]
    fn keep(&self, request: &mut Request<Outgoing<B, Via>>) -> SpareRequest<B> {
        // Every attempt must count down to the same deadline.
        if let timeout @ Some(_) =
            headers::timeout(request.headers(), &Protocol::of_request(request))
        {
            let _claim = CallContext::merge(request.extensions_mut(), Claim::new(), timeout);
        }
        let mut head = Request::new(()).into_parts().0;
        (head.method, head.version) = (request.method().clone(), request.version());
        (head.uri, head.headers) = (request.uri().clone(), request.headers().clone());
        head.extensions = request.extensions().clone();
        SpareRequest { head, body: SpareBody::of(&mut request.body_mut().body, self.max_body) }
    }

    #[inline]
    fn judge(
        &self,
        spare: &SpareRequest<B>,
        result: &Result<Response<ResBody>, BoxError>,
    ) -> Verdict {
        let verdict = match result {
            Ok(response) => self.judge_response(&spare.head, response),
            Err(error) => self.judge_error(&spare.head, &**error),
        };
        match verdict {
            Verdict::Failed(failure @ Failure { obstacle: None, .. }) if !spare.body.is_whole() => {
                Verdict::Failed(Failure { obstacle: Some(Denial::Body), ..failure })
            }
            verdict => verdict,
        }
    }

    fn copy(spare: &SpareRequest<B>) -> Option<Request<Outgoing<B, Via>>> {
        Some(Request::from_parts(spare.head.clone(), Outgoing::new(spare.body.copy()?)))
    }

    /// One path's pause, or that of one user's credentials, need not be the others'.
    fn target(SpareRequest { head, .. }: &SpareRequest<B>) -> Target {
        let route = Claim::new().key((head.uri.path(), Credentials(&head.headers))).key;
        Target { server: host::key(&head.uri).0.get(), route: route.map_or(0, |key| key.0.get()) }
    }

    fn deadline(spare: &SpareRequest<B>) -> Option<Instant> {
        spare.head.extensions.get::<CallContext>()?.deadline()
    }

    fn mark_spent(spare: &SpareRequest<B>, result: &mut Result<Response<ResBody>, BoxError>) {
        if let Some(context) = spare.head.extensions.get::<CallContext>() {
            context.mark_retries_spent();
        }
        // A handler that passes on the response, or its gRPC status, passes this on with it.
        if let Ok(response) = result {
            headers::forbid_retries(response.headers_mut());
        }
    }
}
