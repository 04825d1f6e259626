//! The Tower service of anything that admits.

use std::task::{Context, Poll, ready};

use tower::{BoxError, Service};

use super::{
    classify::{Classify, Errors},
    describe::{Alike, Describe},
    future::{ResponseFuture, Started, Unstarted},
    inner::Inner,
    pending::PendingCall,
};
use crate::{
    core::{
        admit::{Admit, Arrival, Backpressure, Settle, Wait},
        claim::Claim,
    },
    error::Reason,
};

/// A service behind one of this crate's tools: a ceiling, a queue, a rate or a breaker.
///
/// `A` is the tool, `S` the inner service, and `C` and `J` the layer's `claim` and `classify`. A
/// refusal always comes from the call's future, as a [`Rejection`](crate::Rejection), and never from
/// `poll_ready`.
#[derive(Debug)]
pub struct Bounded<A, S, C = Alike, J = Errors> {
    pub(crate) tool: A,
    pub(crate) inner: Inner<S>,
    /// It has said that it is ready without asking the inner service, and must not take that back.
    pub(crate) has_said_ready: bool,
    describe: C,
    classify: J,
}

/// A tool whose service is cloned by cloning the inner one. `pub` only because it bounds `Clone`.
pub trait ClonesInner: Clone {}

impl<A, S, C, J> Bounded<A, S, C, J> {
    #[inline]
    pub(super) fn new(tool: A, inner: Inner<S>, describe: C, classify: J) -> Self {
        Self { tool, inner, has_said_ready: false, describe, classify }
    }

    #[inline]
    pub(super) fn clone_around(&self, inner: Inner<S>) -> Self
    where
        A: Clone,
        C: Clone,
        J: Clone,
    {
        Self::new(self.tool.clone(), inner, self.describe.clone(), self.classify.clone())
    }

    #[inline(always)]
    pub(crate) fn poll_tool_and_inner<Req>(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), S::Error>>
    where
        A: Admit,
        S: Service<Req>,
    {
        if ready!(self.tool.poll_ready(cx)) == Backpressure::Inner && !self.has_said_ready {
            let readiness = self.inner.poll_ready(cx);
            if readiness.is_ready() || !self.tool.would_refuse() {
                return readiness.map_ok(|()| self.tool.promise());
            }
        }
        self.tool.promise();
        self.has_said_ready = true;
        Poll::Ready(Ok(()))
    }
}

impl<A, S, C, J, Req> Service<Req> for Bounded<A, S, C, J>
where
    A: Admit,
    S: Service<Req, Error: Into<BoxError>>,
    C: Describe<Req>,
    J: Classify<S::Response, S::Error> + Clone,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<A, S, Req, S::Future, J>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.poll_tool_and_inner(cx).map_err(Into::into)
    }

    // Out of line, the future would be built in memory and copied, at half the cost of a call.
    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        self.has_said_ready = false;
        let (claim, classify) = (self.describe.describe(&request), self.classify.clone());
        let mut error = None;
        if let Some(instance) = self.inner.own()
            && let Some(mut guard) = self.tool.try_admit(&claim, || instance.is_ready(&mut error))
        {
            guard.start();
            return ResponseFuture::new(Ok((instance.call(request), guard)), classify);
        }
        ResponseFuture::new(self.arrive(&{ claim }, request, error), classify)
    }
}

impl<A: Admit, S, C, J> Bounded<A, S, C, J> {
    /// `error` is the inner service's, if it has just failed to get ready.
    #[inline(never)]
    fn arrive<Req>(
        &mut self,
        claim: &Claim,
        request: Req,
        error: Option<S::Error>,
    ) -> Started<A, S, Req, S::Future>
    where
        S: Service<Req, Error: Into<BoxError>>,
    {
        let mut service = self.inner.access();
        service.error = error;
        match self.tool.arrive(claim, None, &mut service) {
            Arrival::Admitted(mut guard) => {
                guard.start();
                Ok((service.call(request), guard))
            }
            // Nobody else would get the error, since a service that has failed is not asked again.
            Arrival::Waiting(mut wait) if service.error.is_some() => {
                Err(Unstarted::Failed(service.explain(wait.give_up(Reason::Closed)).into()))
            }
            Arrival::Waiting(wait) => {
                drop(service);
                let call = PendingCall::new(wait, self.inner.lend());
                Err(Unstarted::Waiting(Box::new((call, Some(request)))))
            }
            Arrival::Refused(rejection) => {
                Err(Unstarted::Failed(service.explain(rejection).into()))
            }
        }
    }
}

impl<A: ClonesInner, S: Clone, C: Clone, J: Clone> Clone for Bounded<A, S, C, J> {
    /// The clone shares the tool, and has not been made ready.
    #[inline]
    fn clone(&self) -> Self {
        self.clone_around(self.inner.clone())
    }
}
