//! A service that several futures wait to call. Sharing it is what spares it from being `Clone`.

use std::{
    collections::BTreeMap,
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
};

use tower::Service;

use super::drive::Drive;
use crate::wake::{Hold, discard, wake};

/// A service that has one owner until others have to wait for it too.
#[derive(Debug)]
pub(super) enum Inner<S> {
    Own(S),
    Shared(Arc<Shared<S>>),
    Moving,
}

impl<S> Inner<S> {
    #[inline]
    pub(super) fn own(&mut self) -> Option<&mut S> {
        if matches!(self, Self::Shared(_)) {
            self.try_reclaim();
        }
        if let Self::Own(service) = self { Some(service) } else { None }
    }

    #[cold]
    fn try_reclaim(&mut self) {
        if let Self::Shared(shared) = std::mem::replace(self, Self::Moving) {
            *self = Shared::try_reclaim(shared).map_or_else(Self::Shared, Self::Own);
        }
    }

    pub(super) fn share(&mut self) -> &Arc<Shared<S>> {
        if matches!(self, Self::Own(_))
            && let Self::Own(service) = std::mem::replace(self, Self::Moving)
        {
            *self = Self::Shared(Shared::new(service));
        }
        let Self::Shared(shared) = self else { unreachable!("nothing can panic during a move") };
        shared
    }
}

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
    /// The part of `queued` that has been polled. The rest cannot use the service, and bar nobody.
    pub(super) in_line: usize,
    /// The waker of the lane that those wait in, once there have been any.
    pub(super) usher: Option<Waker>,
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
            in_line: 0,
            usher: None,
            admitted: BTreeMap::new(),
            seats: 0,
        })))
    }

    /// Poison is ignored: one request's panic in `call` is no reason to refuse the next.
    pub(crate) fn lock(&self) -> Locked<'_, S> {
        Locked { desk: self.0.lock().unwrap_or_else(PoisonError::into_inner), _wakers: Hold::new() }
    }

    /// The service, if nobody else has a claim on it and it still works.
    fn try_reclaim(shared: Arc<Self>) -> Result<S, Arc<Self>> {
        if Arc::strong_count(&shared) > 1 || shared.lock().failed {
            return Err(shared);
        }
        Arc::try_unwrap(shared)
            .map(|shared| shared.0.into_inner().unwrap_or_else(PoisonError::into_inner).service)
    }
}

pub(crate) struct Locked<'a, S> {
    desk: MutexGuard<'a, Desk<S>>,
    // After `desk`, so that the wakers run once it is unlocked.
    _wakers: Hold,
}

impl<S> Deref for Locked<'_, S> {
    type Target = Desk<S>;

    fn deref(&self) -> &Desk<S> {
        &self.desk
    }
}

impl<S> DerefMut for Locked<'_, S> {
    fn deref_mut(&mut self) -> &mut Desk<S> {
        &mut self.desk
    }
}

impl<S> Desk<S> {
    /// Asks on behalf of the queue, which is told when to ask again.
    pub(super) fn poll_for_queue<Req>(&mut self) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        self.note_asked();
        let waker = self.usher.as_ref().unwrap_or(Waker::noop());
        let readiness = self.service.poll_ready(&mut Context::from_waker(waker));
        self.failed = matches!(readiness, Poll::Ready(Err(_)));
        readiness
    }

    pub(super) fn note_asked<Req>(&mut self)
    where
        S: Service<Req>,
    {
        self.asked = Some(|desk| drop(desk.poll_for_queue()));
    }

    pub(crate) fn poll_ready<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        self.note_asked();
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

    /// Has the next poll the service, since that may know only the one who is leaving.
    pub(super) fn leave_seat(&mut self, seat: u64) {
        discard(self.admitted.remove(&seat));
        wake(self.admitted.values().next().cloned());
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
