//! The future of an HTTP request: waiting, running, and turning a refusal into a response.

use std::{
    any::Any,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::{
    ResponseBody,
    lease::Hold,
    outcome::{self, Refused},
    permit::{Pass, Passage},
    refusal::Protocol,
    relay::Relay,
    seizable::Seizable,
    settings::{Release, Settings},
    upload::{Appetite, Upload},
};
use crate::{
    Claim, Permit, Rejection,
    layer::{
        admission::{Admission, Called, Failure, Started},
        shared::Shared,
    },
    limiter::{Arrival, Provisional},
};

pin_project! {
    /// The future of [`Http`](super::Http). Dropping it frees its slot, or its place, at once.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, B, F, E> {
        #[pin]
        state: State<S, B, F, E>,
        protocol: Protocol,
    }
}

pin_project! {
    #[project = StateProj]
    #[project_replace = StateOwned]
    enum State<S, B, F, E> {
        // The handler comes first, so that it is dropped while its slot is still held.
        Running { #[pin] handler: Seizable<F>, entry: Entry },
        // Boxed, or every request would carry room for a second copy of itself.
        Waiting { waiting: Box<Waiting<S, B>> },
        Failed { failure: Failure<E>, settings: Arc<Settings> },
        Done,
    }
}

/// What an admitted request holds.
pub(super) struct Entry {
    hold: Hold,
    has_upload: bool,
}

/// On what ground a request has its slot.
pub(super) enum Ground {
    Admitted,
    /// It passed a queue that it may yet wait in.
    Unqueued(Provisional, Claim),
    /// It went round a queue, on an allowance.
    Allowed,
}

impl Entry {
    /// Gives `request` its slot.
    #[inline]
    pub(super) fn new<B: Any>(
        request: &mut Request<B>,
        read_ahead: Option<Upload>,
        settings: &Arc<Settings>,
        permit: Permit,
        ground: Ground,
    ) -> Self {
        let (provisional, passage) = match ground {
            Ground::Admitted => (None, Passage::Admitted),
            Ground::Allowed => (None, Passage::Allowed),
            Ground::Unqueued(provisional, claim) => (Some(provisional), Passage::Unqueued(claim)),
        };
        let is_outbound = settings.is_outbound(request);
        let hold = Hold::new(permit, provisional, settings, is_outbound);
        Pass::attach(request.extensions_mut(), &hold.0, passage);
        let upload =
            read_ahead.or_else(|| (!is_outbound).then(|| Upload::take(request.body_mut()))?);
        let has_upload =
            upload.map(|upload| upload.put_back(request.body_mut(), Some(&hold.0))).is_some();
        Self { hold, has_upload }
    }
}

pub(super) enum Gate<S> {
    Own(Admission<S>),
    /// In a queue above, after which it needs the service.
    Relay(Relay, Arc<Shared<S>>, Claim),
}

pub(super) struct Waiting<S, B> {
    gate: Gate<S>,
    request: Option<Request<B>>,
    upload: Option<Upload>,
    appetite: Appetite,
    pub(super) settings: Arc<Settings>,
    /// Those of the layer whose queue it is in.
    host: Arc<Settings>,
}

impl<S: Service<Request<B>>, B: Any> Waiting<S, B> {
    pub(super) fn new(
        gate: Gate<S>,
        mut request: Request<B>,
        host: Arc<Settings>,
        settings: Arc<Settings>,
    ) -> Box<Self> {
        // Reading a client's own upload ahead would only take away its backpressure.
        let is_served = !settings.is_outbound(&request);
        let upload = is_served.then(|| Upload::take(request.body_mut())).flatten();
        let appetite = Appetite::of(&request);
        Box::new(Self { gate, request: Some(request), upload, appetite, settings, host })
    }

    /// `enter` gives the request its permit, and back what was read of its upload.
    pub(super) fn poll<G>(
        &mut self,
        cx: &mut Context<'_>,
        enter: impl FnOnce(&mut Request<B>, Option<Upload>, &Arc<Settings>, Permit) -> G,
    ) -> Poll<Called<S::Future, G, S::Error>> {
        let settings = &self.settings;
        if let Gate::Relay(relay, service, claim) = &mut self.gate
            && let Poll::Ready(permit) = relay.poll(cx).map_err(Failure::Refused)?
        {
            let max_wait = settings.max_wait(&settings.engine);
            let arrival = settings.engine.exchange(Arrival::Admitted(permit), claim);
            let admission = Admission::for_arrival(service.clone(), arrival, max_wait);
            self.gate = Gate::Own(admission.map_err(Failure::Refused)?);
        }
        if let Gate::Own(admission) = &mut self.gate {
            let called = admission.poll_call(cx, |permit| {
                let mut request = self.request.take().expect("called once");
                let entry = enter(&mut request, self.upload.take(), settings, permit);
                (request, entry)
            });
            if called.is_ready() {
                return called;
            }
        }
        let Some(Err(reason)) = self
            .upload
            .as_mut()
            .map(|upload| upload.read_ahead(cx, &self.host.budget, self.appetite))
        else {
            return Poll::Pending;
        };
        Poll::Ready(Err(Failure::Refused(match &mut self.gate {
            Gate::Own(admission) => admission.give_up(reason),
            Gate::Relay(relay, ..) => relay.admission.give_up(reason),
        })))
    }
}

impl<S, B, F: Send + 'static, E> State<S, B, F, E> {
    #[inline]
    fn running(handler: F, entry: Entry) -> Self {
        if !entry.has_upload {
            return Self::Running { handler: Seizable::Inline { work: handler }, entry };
        }
        let (handler, handle) = Seizable::shared(handler);
        entry.hold.0.watch_upload(handle);
        Self::Running { handler, entry }
    }
}

impl<S, B> ResponseFuture<S, B, S::Future, S::Error>
where
    S: Service<Request<B>, Future: Send + 'static>,
    B: Any,
{
    #[inline]
    pub(super) fn new(
        started: Started<S, Request<B>, Entry>,
        settings: &Arc<Settings>,
        protocol: Protocol,
    ) -> Self {
        let state = match started {
            Started::Running(handler, entry) => State::running(handler, entry),
            Started::Failed(failure) => State::Failed { failure, settings: settings.clone() },
            Started::Waiting(admission, request) => {
                let (gate, host) = (Gate::Own(admission), settings.clone());
                return Self::waiting(gate, request, host, settings.clone(), protocol);
            }
        };
        Self { state, protocol }
    }

    pub(super) fn waiting(
        gate: Gate<S>,
        request: Request<B>,
        host: Arc<Settings>,
        settings: Arc<Settings>,
        protocol: Protocol,
    ) -> Self {
        let waiting = Waiting::new(gate, request, host, settings);
        Self { state: State::Waiting { waiting }, protocol }
    }
}

impl<S, B, F, E, ResBody> Future for ResponseFuture<S, B, F, E>
where
    S: Service<Request<B>, Response = Response<ResBody>, Future = F, Error = E>,
    B: Any,
    F: Future<Output = Result<Response<ResBody>, E>> + Send + 'static,
    E: Any,
    ResBody: Body + Send + 'static,
{
    type Output = Result<Response<ResponseBody<ResBody>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let StateProj::Waiting { waiting } = this.state.as_mut().project() {
            let enter = |request: &mut _, upload, settings: &_, permit| {
                Entry::new(request, upload, settings, permit, Ground::Admitted)
            };
            let next = match ready!(waiting.poll(cx, enter)) {
                Ok((handler, entry)) => State::running(handler, entry),
                Err(failure) => State::Failed { failure, settings: waiting.host.clone() },
            };
            this.state.set(next);
        }
        let mut output = None;
        if let StateProj::Running { handler, entry } = this.state.as_mut().project() {
            let lease = &entry.hold.0;
            if entry.has_upload {
                lease.set_responder(cx.waker());
            }
            let polled = if lease.revoked().is_none() {
                handler.with_pinned(|handler| handler.poll(cx))
            } else {
                None
            };
            if let Some(polled) = polled.filter(|_| lease.revoked().is_none()) {
                let result = ready!(polled);
                outcome::record(lease, &result);
                output = Some(result);
            }
        }
        let (rejection, settings) = match (this.state.project_replace(State::Done), output) {
            (StateOwned::Running { entry: Entry { hold, has_upload }, .. }, Some(Ok(response))) => {
                let hold = (hold.0.settings.release == Release::AtBodyEnd).then_some(hold);
                return Poll::Ready(Ok(
                    response.map(|body| ResponseBody::served(body, hold, has_upload))
                ));
            }
            (StateOwned::Running { entry: Entry { hold, .. }, .. }, output) => {
                let error = output.and_then(Result::err);
                (error.map_or_else(|| Ok(hold.0.stalled()), as_rejection)?, hold.0.settings.clone())
            }
            (StateOwned::Failed { failure, settings }, _) => match failure {
                Failure::Refused(rejection) => (rejection, settings),
                Failure::NotReady(error) => (as_rejection(error)?, settings),
            },
            _ => panic!("polled after completion"),
        };
        let mut refusal = settings.refusals.respond(&rejection, this.protocol);
        refusal.extensions_mut().insert(Refused);
        refusal.extensions_mut().insert(rejection);
        Poll::Ready(Ok(refusal.map(ResponseBody::refused)))
    }
}

/// A plain layer beneath refuses with an error, which a server would turn into a reset.
fn as_rejection<E: Any>(error: E) -> Result<Rejection, E> {
    let any: &dyn Any = &error;
    let boxed = any.downcast_ref::<BoxError>().and_then(|error| error.downcast_ref());
    boxed.or(any.downcast_ref()).cloned().ok_or(error)
}

impl<S, B, F, E> fmt::Debug for ResponseFuture<S, B, F, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
