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
    admit::AnyWait,
    linger::Linger,
    observer::Observer,
    protocol::Protocol,
    running::Running,
    settings::Settings,
    upload::{ReadAhead, Upload},
};
use crate::{
    core::admit::Wait,
    layer::{
        inner::NotCalled,
        pending::{Called, PendingCall},
    },
};

pub(super) struct Waiting<S, B, O> {
    call: PendingCall<AnyWait<O>, S>,
    request: Option<Request<B>>,
    /// With the time that it arrived.
    upload: Option<(Upload, Instant)>,
    read_ahead: ReadAhead,
    settings: Arc<Settings>,
    /// Those of a queue above, if it waits there.
    queue_settings: Option<Arc<Settings>>,
}

impl<S: Service<Request<B>, Error: Any>, B: Any, O: Observer> Waiting<S, B, O> {
    pub(super) fn new(
        call: PendingCall<AnyWait<O>, S>,
        mut request: Request<B>,
        settings: Arc<Settings>,
        queue_settings: Option<Arc<Settings>>,
    ) -> Box<Self> {
        // Reading a client's own upload ahead would only take away its backpressure.
        let is_served = !settings.is_outbound(&request);
        let upload = is_served.then(|| Upload::take(request.body_mut())).flatten();
        let (upload, read_ahead) = (upload.map(|it| (it, Instant::now())), ReadAhead::of(&request));
        Box::new(Self {
            call,
            request: Some(request),
            upload,
            read_ahead,
            settings,
            queue_settings,
        })
    }

    /// The settings of the layer whose queue it is in.
    pub(super) fn governing(&self) -> &Arc<Settings> {
        self.queue_settings.as_ref().unwrap_or(&self.settings)
    }

    /// For one whose wait has ended without a call.
    pub(super) fn linger(&mut self) -> Option<Box<Linger>> {
        Linger::of(self.request.take()?, self.upload.take(), &self.settings)
    }

    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        protocol: &Protocol,
    ) -> Poll<Called<S::Future, Running<O>, S::Error>> {
        let called = self.call.poll(cx, |admitted| {
            let mut request = self.request.take().expect("called once");
            let upload = self.upload.take().map(|(upload, _)| upload);
            let running = Running::begin::<_, S::Error>(
                admitted,
                &mut request,
                upload,
                protocol,
                &self.settings,
            );
            (request, running)
        });
        let Some((upload, _)) = self.upload.as_mut().filter(|_| called.is_pending()) else {
            return called;
        };
        let budget = &self.queue_settings.as_ref().unwrap_or(&self.settings).budget;
        match upload.read_ahead(cx, budget, self.read_ahead) {
            Ok(()) => Poll::Pending,
            Err(reason) => Poll::Ready(Err(NotCalled::Refused(self.call.wait.give_up(reason)))),
        }
    }
}
