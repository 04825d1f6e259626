//! A service that several futures wait to call. Sharing it is what spares it from being `Clone`.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
};

use tower::Service;

use super::drive::Drive;

#[derive(Debug)]
pub(crate) struct Shared<S>(Mutex<Desk<S>>);

#[derive(Debug)]
pub(crate) struct Desk<S> {
    pub(crate) service: S,
    /// It failed to get ready, and Tower's contract says not to use it again.
    pub(super) failed: bool,
    /// It was asked to get ready and has not been called since, so it may hold a reservation.
    /// This asks again, for those who cannot name its request type.
    asked: Option<fn(&mut Self)>,
    /// Requests that wait for it in a queue, which keeps their order and their wakers.
    pub(super) queued: usize,
    /// Requests that have a slot and wait for it. It remembers only the last to have polled it.
    pub(super) admitted: BTreeMap<u64, Waker>,
    pub(super) seats: u64,
}

impl<S> Shared<S> {
    pub(crate) fn new(service: S) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Desk {
            service,
            failed: false,
            asked: None,
            queued: 0,
            admitted: BTreeMap::new(),
            seats: 0,
        })))
    }

    /// Poison is ignored: one request's panic in `call` is no reason to refuse the next.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Desk<S>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The service, if nobody else has a claim on it and it still works.
    pub(super) fn try_reclaim(shared: Arc<Self>) -> Result<S, Arc<Self>> {
        if Arc::strong_count(&shared) > 1 || shared.lock().failed {
            return Err(shared);
        }
        Arc::try_unwrap(shared)
            .map(|shared| shared.0.into_inner().unwrap_or_else(PoisonError::into_inner).service)
    }
}

impl<S> Desk<S> {
    pub(crate) fn poll_ready<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        self.asked = Some(|desk| drop(desk.poll_ready(&mut Context::from_waker(Waker::noop()))));
        let readiness = self.service.poll_ready(cx);
        self.failed = matches!(readiness, Poll::Ready(Err(_)));
        readiness
    }

    pub(crate) fn call<Req>(&mut self, request: Req) -> S::Future
    where
        S: Service<Req>,
    {
        self.asked = None;
        self.service.call(request)
    }

    /// Returns who should poll the service next, since it may only know the one who is leaving.
    pub(super) fn leave_seat(&mut self, seat: u64) -> Option<Waker> {
        self.admitted.remove(&seat);
        self.admitted.values().next().cloned()
    }

    /// Frees what a ceiling beneath has reserved, if nobody is left to use it.
    pub(super) fn withdraw_if_idle(&mut self) {
        if let Some(ask) = self.asked
            && !self.failed
            && self.queued == 0
            && self.admitted.is_empty()
        {
            Drive::Withdraw.during(|| ask(self));
            self.asked = None;
        }
    }
}
