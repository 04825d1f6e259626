//! The HTTP service of anything that admits.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response};
use http_body::Body;
use tower::Service;

use super::{
    admit::{HttpAdmit, Incoming},
    body::ResponseBody,
    future::ResponseFuture,
    observer::Observer,
    protocol::Protocol,
    running::Running,
    settings::Settings,
    waiting::Waiting,
};
use crate::{
    core::admit::Arrival,
    layer::{Bounded, pending::PendingCall},
};

/// The service of [`HttpLayer`](super::HttpLayer). It answers a refusal with a response, so its error
/// type is the inner service's.
///
/// A ceiling's and a queue's are always ready, so that they see each request.
#[derive(Clone, Debug)]
pub struct Http<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
}

impl<A, S, B, ResBody> Service<Request<B>> for Http<Bounded<A, S>>
where
    A: HttpAdmit,
    S: Service<Request<B>, Response = Response<ResBody>, Future: Send + 'static, Error: 'static>,
    B: 'static,
    ResBody: Body + Send + 'static,
{
    type Response = Response<ResponseBody<ResBody, <A::Observer as Observer>::OfBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B, S::Future, S::Error, A::Observer>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        if !self.inner.tool.pushes_back(cx) {
            return Poll::Ready(Ok(()));
        }
        self.inner.poll_tool_and_inner(cx)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let Self { inner: Bounded { tool, inner, has_said_ready, .. }, settings } = self;
        *has_said_ready = false;
        let protocol = Protocol::of_request(&request);
        let mut incoming = Incoming {
            request: &mut request,
            protocol: &protocol,
            settings,
            queue_settings: None,
            timer: None,
            client: None,
        };
        let mut service = inner.access();
        let arrival = match incoming.find_client() {
            Ok(()) => tool.arrive_over_http(&mut incoming, &mut service),
            Err(rejection) => Arrival::Refused(rejection),
        };
        let Incoming { queue_settings, timer, .. } = incoming;
        match arrival {
            Arrival::Admitted(admitted) => {
                let running = Running::begin::<_, S::Error>(
                    admitted,
                    &mut request,
                    None,
                    &protocol,
                    settings,
                );
                ResponseFuture::running(service.call(request), running, protocol, timer)
            }
            Arrival::Waiting(wait) => {
                drop(service);
                let call = PendingCall::new(wait, inner.lend());
                let waiting = Waiting::new(call, request, settings.clone(), queue_settings);
                ResponseFuture::waiting(waiting, protocol, timer)
            }
            Arrival::Refused(rejection) => {
                let settings = queue_settings.unwrap_or_else(|| settings.clone());
                ResponseFuture::failed(service.explain(rejection), request, settings, protocol)
            }
        }
    }
}
