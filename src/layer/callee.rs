//! The service beneath a layer that admits: called at once if it can be, and lent to those who wait.

use std::{
    mem::take,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tower::Service;

use super::{
    admission::{Admission, Started},
    shared::{Inner, Shared},
};
use crate::{
    Permit, Rejection,
    limiter::{Arrival, Waiter},
};

#[derive(Debug)]
pub(crate) struct Callee<S> {
    inner: Inner<S>,
    readiness: Readiness,
    /// Known once it has been cloned. A waiting call can then take a clone, and share nothing.
    clone_inner: Option<fn(&S) -> S>,
}

/// What the inner service has said since it was last called, while it is ours alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Readiness {
    #[default]
    Unasked,
    Pending,
    Ready,
}

impl<S> Callee<S> {
    #[inline]
    pub(super) fn new(inner: S) -> Self {
        Self { inner: Inner::Own(inner), readiness: Readiness::Unasked, clone_inner: None }
    }

    #[inline]
    pub(super) fn was_ready(&self) -> bool {
        self.readiness == Readiness::Ready
    }

    #[inline]
    pub(super) fn is_own(&self) -> bool {
        matches!(self.inner, Inner::Own(_))
    }

    /// The service, for a call that has to wait.
    #[inline]
    pub(super) fn lend<Req>(&mut self) -> Inner<S>
    where
        S: Service<Req>,
    {
        self.withdraw();
        match (&self.inner, self.clone_inner) {
            (Inner::Own(service), Some(clone)) => Inner::Own(clone(service)),
            _ => Inner::Shared(self.share()),
        }
    }

    pub(crate) fn share<Req>(&mut self) -> Arc<Shared<S>>
    where
        S: Service<Req>,
    {
        let shared = self.inner.share().clone();
        if take(&mut self.readiness) != Readiness::Unasked {
            shared.lock().note_asked();
        }
        shared
    }

    /// Frees whatever the inner service has reserved for a call that will not come.
    #[inline]
    pub(crate) fn withdraw<Req>(&mut self)
    where
        S: Service<Req>,
    {
        if self.readiness != Readiness::Unasked {
            self.withdraw_slowly();
        }
    }

    #[inline(never)]
    fn withdraw_slowly<Req>(&mut self)
    where
        S: Service<Req>,
    {
        self.share().lock().withdraw_if_idle();
    }

    /// While futures share the service they see to its readiness, and this says that it is ready.
    #[inline]
    pub(crate) fn poll_inner<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        if let Some(inner) = self.inner.own() {
            self.readiness = Readiness::Pending;
            let readiness = ready!(inner.poll_ready(cx));
            self.readiness = if readiness.is_ok() { Readiness::Ready } else { Readiness::Unasked };
            readiness?;
        }
        Poll::Ready(Ok(()))
    }

    /// The inner service, if it can be called this instant. Otherwise its error, if it has failed.
    #[inline]
    pub(crate) fn ready_now<Req>(&mut self) -> Result<&mut S, Option<S::Error>>
    where
        S: Service<Req>,
    {
        let inner = self.inner.own().ok_or(None)?;
        if take(&mut self.readiness) == Readiness::Ready {
            return Ok(inner);
        }
        match inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Ok(inner),
            Poll::Ready(Err(error)) => Err(Some(error)),
            Poll::Pending => {
                self.readiness = Readiness::Pending;
                Err(None)
            }
        }
    }

    /// As [`Self::ready_now`], for a slot that may have been taken from stalled work. While the drop
    /// of that is put off, the call waits for its first poll.
    #[inline]
    pub(crate) fn ready_for_a_slot<Req>(&mut self) -> Result<&mut S, Option<S::Error>>
    where
        S: Service<Req>,
    {
        if crate::wake::has_errands() { Err(None) } else { self.ready_now() }
    }

    /// As [`Self::ready_now`], if `admit` then agrees. Nothing is spent on a call that would still
    /// have to wait.
    #[cfg(feature = "rate")]
    #[inline]
    pub(super) fn ready_if<Req>(
        &mut self,
        admit: impl FnOnce() -> bool,
    ) -> Result<&mut S, Option<S::Error>>
    where
        S: Service<Req>,
    {
        self.ready_now()?;
        if !admit() {
            self.readiness = Readiness::Ready;
            return Err(None);
        }
        self.inner.own().ok_or(None)
    }

    /// What [`Self::ready_if`] cannot do: the same for a service that waiting calls share. It hands
    /// the request back if it makes no call.
    #[cfg(feature = "rate")]
    pub(super) fn call_shared_if<Req>(
        &self,
        request: Req,
        admit: impl FnOnce() -> bool,
    ) -> Result<S::Future, (Req, Option<S::Error>)>
    where
        S: Service<Req>,
    {
        let Inner::Shared(shared) = &self.inner else { return Err((request, None)) };
        let mut desk = shared.lock();
        // Polling it would take its wake-up from those who wait for it.
        if desk.failed || !desk.admitted.is_empty() {
            return Err((request, None));
        }
        match desk.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) if admit() => return Ok(desk.call(request)),
            Poll::Ready(Err(error)) => return Err((request, Some(error))),
            Poll::Ready(Ok(())) | Poll::Pending => desk.withdraw_if_idle(),
        }
        Err((request, None))
    }

    /// The service has failed to get ready, and must not be used again.
    #[cold]
    pub(crate) fn fail<Req, G>(&mut self, error: S::Error) -> Started<S, Req, G>
    where
        S: Service<Req>,
    {
        self.share().lock().failed = true;
        Started::NotReady(error)
    }

    /// Calls the inner service now if it can be. `max_wait` bounds the wait of one that has a slot
    /// for a service that is not ready.
    #[inline]
    pub(super) fn start<Req>(
        &mut self,
        arrival: Arrival,
        max_wait: impl FnOnce() -> Option<Duration>,
        request: Req,
        keep: impl FnOnce(Permit) -> Option<Permit>,
    ) -> Started<S, Req, Option<Permit>>
    where
        S: Service<Req>,
    {
        match arrival {
            Arrival::Refused(rejection) => self.refuse(rejection, request),
            Arrival::Waiting(waiter) => self.wait(waiter, request),
            Arrival::Admitted(permit) => match self.ready_for_a_slot() {
                Ok(inner) => {
                    let permit = keep(permit);
                    Started::Running(inner.call(request), permit)
                }
                Err(error) => self.start_unready(error, permit, max_wait(), request),
            },
        }
    }

    #[inline]
    pub(crate) fn refuse<Req, G>(
        &mut self,
        rejection: Rejection,
        request: Req,
    ) -> Started<S, Req, G>
    where
        S: Service<Req>,
    {
        self.withdraw();
        Started::Refused(rejection, request)
    }

    #[inline]
    pub(crate) fn wait<Req, G>(&mut self, waiter: Waiter, request: Req) -> Started<S, Req, G>
    where
        S: Service<Req>,
    {
        Started::Waiting(Admission::for_slot(self.lend(), waiter), request)
    }

    #[cold]
    pub(crate) fn start_unready<Req, G>(
        &mut self,
        error: Option<S::Error>,
        permit: Permit,
        max_wait: Option<Duration>,
        request: Req,
    ) -> Started<S, Req, G>
    where
        S: Service<Req>,
    {
        if let Some(error) = error {
            return self.fail(error);
        }
        Started::Waiting(Admission::for_service(self.share(), permit, max_wait), request)
    }
}

impl<S: Clone> Clone for Callee<S> {
    /// The clone has not been asked to get ready.
    #[inline]
    fn clone(&self) -> Self {
        let inner = match &self.inner {
            Inner::Own(service) => service.clone(),
            Inner::Shared(shared) => shared.lock().service.clone(),
            Inner::Moving => unreachable!("nothing can panic during a move"),
        };
        Self { clone_inner: Some(S::clone), ..Self::new(inner) }
    }
}
