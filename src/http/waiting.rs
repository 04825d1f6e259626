//! An HTTP request in a queue, with its upload being read ahead.

use std::{
    any::Any,
    sync::Arc,
    task::{Context, Poll},
};

use http::Request;
use tokio::time::Instant;
use tower::Service;

use super::{
    linger::Linger,
    relay::Relay,
    settings::Settings,
    upload::{Appetite, Upload},
};
use crate::{
    Claim, Permit,
    layer::{
        admission::{Admission, Called, Failure},
        shared::Shared,
    },
    limiter::Arrival,
};

pub(super) enum Gate<S> {
    Own(Admission<S>),
    /// In a queue above, after which it needs the service.
    Relay(Relay, Arc<Shared<S>>, Claim),
}

pub(super) struct Waiting<S, B> {
    gate: Gate<S>,
    request: Option<Request<B>>,
    upload: Option<Upload>,
    /// When it arrived, if it has an upload.
    since: Option<Instant>,
    appetite: Appetite,
    pub(super) settings: Arc<Settings>,
    /// Those of the layer whose queue it is in.
    pub(super) host: Arc<Settings>,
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
        let (since, appetite) = (upload.is_some().then(Instant::now), Appetite::of(&request));
        Box::new(Self { gate, request: Some(request), upload, since, appetite, settings, host })
    }

    /// For one whose wait has ended without a call.
    pub(super) fn linger(&mut self) -> Option<Box<Linger>> {
        Linger::of(self.request.take()?, self.upload.take().zip(self.since), &self.settings)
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
