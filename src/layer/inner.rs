//! The service beneath a layer: called at once if it can be, and lent to calls that have to wait.
//!
//! A waiting call takes a clone if the service is known to have one. Otherwise the calls share the
//! service under a lock, which is what spares it from being `Clone`.

use std::{
    marker::PhantomData,
    mem::replace,
    sync::{Arc, OnceLock},
    task::{Context, Poll, Waker},
};

use tower::{BoxError, Service};

use super::shared::{Instance, Shared, SharedAccess};
use crate::{
    core::admit::{Downstream, Readiness, Signal},
    error::Rejection,
};

/// Why the inner service was not called.
pub(crate) enum NotCalled<E> {
    Refused(Rejection),
    /// It failed to get ready.
    Failed(E),
}

impl<E: Into<BoxError>> From<NotCalled<E>> for BoxError {
    fn from(failure: NotCalled<E>) -> Self {
        match failure {
            NotCalled::Refused(rejection) => rejection.into(),
            NotCalled::Failed(error) => error.into(),
        }
    }
}

#[derive(Debug)]
enum Holder<S> {
    Own(Instance<S>),
    Shared(Arc<Shared<S>>),
    Moving,
}

/// How a waiting call gets the service.
#[derive(Debug)]
enum Lending<S> {
    /// It shares the service, which goes back to its owner when nobody waits. Once the layer's service
    /// has been cloned, this knows how to clone, and the call takes a clone instead.
    Original(OnceLock<fn(&S) -> S>),
    /// The layer's service is itself a clone, and the call takes another.
    Clone(fn(&S) -> S),
    /// All clones of the layer's service share it, always.
    AlwaysShared,
}

impl<S> Lending<S> {
    fn way_to_clone(&self) -> Option<fn(&S) -> S> {
        match self {
            Self::Original(clone) => clone.get().copied(),
            Self::Clone(clone) => Some(*clone),
            Self::AlwaysShared => None,
        }
    }
}

/// The inner service, as a layer's service holds it.
#[derive(Debug)]
pub(crate) struct Inner<S> {
    holder: Holder<S>,
    lending: Lending<S>,
}

impl<S> Inner<S> {
    #[inline]
    pub(super) fn new(service: S) -> Self {
        Self {
            holder: Holder::Own(Instance::new(service)),
            lending: Lending::Original(OnceLock::new()),
        }
    }

    pub(super) fn always_shared(service: S) -> Self {
        let holder = Holder::Shared(Shared::new(Instance::new(service)));
        Self { holder, lending: Lending::AlwaysShared }
    }

    /// Another handle on one that is [always shared](Self::always_shared).
    pub(super) fn share_again(&self) -> Self {
        let Holder::Shared(shared) = &self.holder else { unreachable!("it is always shared") };
        Self { holder: Holder::Shared(shared.clone()), lending: Lending::AlwaysShared }
    }

    #[inline]
    fn holder(&mut self) -> &mut Holder<S> {
        if matches!((&self.holder, &self.lending), (Holder::Shared(_), Lending::Original(_))) {
            self.try_reclaim();
        }
        &mut self.holder
    }

    #[cold]
    fn try_reclaim(&mut self) {
        if let Holder::Shared(shared) = replace(&mut self.holder, Holder::Moving) {
            self.holder = Arc::try_unwrap(shared)
                .map_or_else(Holder::Shared, |shared| Holder::Own(shared.into_instance()));
        }
    }

    /// While calls share the service they see to its readiness, and this says that it is ready.
    #[inline]
    pub(super) fn poll_ready<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        let Holder::Own(instance) = self.holder() else { return Poll::Ready(Ok(())) };
        match instance.poll(cx.waker())? {
            Readiness::Pending => Poll::Pending,
            _ => Poll::Ready(Ok(())),
        }
    }

    /// The service, unless waiting calls share it.
    #[inline]
    pub(super) fn own(&mut self) -> Option<&mut Instance<S>> {
        let Holder::Own(instance) = &mut self.holder else { return None };
        Some(instance)
    }

    /// For a newcomer.
    #[inline]
    pub(crate) fn access<Req>(&mut self) -> Access<'_, S, Req>
    where
        S: Service<Req>,
    {
        Access::new(self.holder(), None)
    }

    /// For a call that has to wait.
    pub(crate) fn lend(&mut self) -> Lent<S> {
        let holder = match (&mut self.holder, self.lending.way_to_clone()) {
            (Holder::Own(own), Some(clone)) => {
                // An instance that was asked may have reserved what the slots' holders are waiting for.
                if matches!(own.last_answer, Some(Readiness::Ready | Readiness::Pending)) {
                    *own = Instance::new(clone(&own.service));
                }
                Holder::Own(Instance::new(clone(&own.service)))
            }
            (holder, _) => {
                let shared = match replace(holder, Holder::Moving) {
                    Holder::Own(instance) => Shared::new(instance),
                    Holder::Shared(shared) => shared,
                    Holder::Moving => unreachable!("nothing can panic during a move"),
                };
                *holder = Holder::Shared(shared.clone());
                Holder::Shared(shared)
            }
        };
        Lent { holder, place: None }
    }
}

impl<S: Clone> Clone for Inner<S> {
    /// The clone has not been asked to get ready.
    #[inline]
    fn clone(&self) -> Self {
        let service = match &self.holder {
            Holder::Own(instance) => instance.service.clone(),
            Holder::Shared(shared) => shared.clone_service(),
            Holder::Moving => unreachable!("nothing can panic during a move"),
        };
        if let Lending::Original(clone) = &self.lending {
            clone.get_or_init(|| S::clone);
        }
        Self { holder: Holder::Own(Instance::new(service)), lending: Lending::Clone(S::clone) }
    }
}

/// The inner service, as a waiting call holds it.
pub(crate) struct Lent<S> {
    holder: Holder<S>,
    /// Its key among a shared service's listeners.
    place: Option<u64>,
}

impl<S> Lent<S> {
    pub(super) fn access<Req>(&mut self) -> Access<'_, S, Req>
    where
        S: Service<Req>,
    {
        Access::new(&mut self.holder, Some(&mut self.place))
    }

    pub(super) fn stop_listening(&mut self) {
        if let (Holder::Shared(shared), Some(place)) = (&self.holder, self.place.take()) {
            shared.stop_listening(place);
        }
    }
}

impl<S> Drop for Lent<S> {
    fn drop(&mut self) {
        self.stop_listening();
    }
}

/// One attempt to call the inner service.
pub(crate) struct Access<'a, S: Service<Req>, Req> {
    target: Target<'a, S>,
    /// Set once the service has failed to get ready.
    pub(super) error: Option<S::Error>,
    request: PhantomData<fn(Req)>,
}

enum Target<'a, S> {
    Own(&'a mut Instance<S>),
    Shared(SharedAccess<'a, S>),
}

impl<'a, S: Service<Req>, Req> Access<'a, S, Req> {
    #[inline]
    fn new(holder: &'a mut Holder<S>, place: Option<&'a mut Option<u64>>) -> Self {
        let target = match holder {
            Holder::Own(instance) => Target::Own(instance),
            Holder::Shared(shared) => Target::Shared(SharedAccess::new(shared, place)),
            Holder::Moving => unreachable!("nothing can panic during a move"),
        };
        Self { target, error: None, request: PhantomData }
    }

    /// For a service that has just said that it is ready.
    #[inline]
    pub(crate) fn call(&mut self, request: Req) -> S::Future {
        match &mut self.target {
            Target::Own(instance) => instance.call(request),
            Target::Shared(access) => access.call(request),
        }
    }

    /// The service's own error, if that is why the tool refused.
    pub(crate) fn explain(&mut self, rejection: Rejection) -> NotCalled<S::Error> {
        self.error.take().map_or(NotCalled::Refused(rejection), NotCalled::Failed)
    }

    /// Whether a shared service will wake the caller.
    pub(super) fn has_listened(&self) -> bool {
        matches!(&self.target, Target::Shared(access) if access.has_listened)
    }

    #[inline]
    fn keep_error(&mut self, answer: Result<Readiness, S::Error>) -> Readiness {
        answer.unwrap_or_else(|error| {
            self.error = Some(error);
            Readiness::Failed
        })
    }
}

impl<S: Service<Req>, Req> Downstream for Access<'_, S, Req> {
    #[inline(always)]
    fn check(&mut self, signal: Option<Signal>) -> Readiness {
        let answer = match &mut self.target {
            _ if self.error.is_some() => return Readiness::Failed,
            Target::Own(Instance { last_answer: Some(Readiness::Ready), .. }) => {
                return Readiness::Ready;
            }
            Target::Own(instance) => instance.poll(signal.unwrap_or(Signal::Check).waker()),
            Target::Shared(access) => access.check(signal),
        };
        self.keep_error(answer)
    }

    #[inline]
    fn poll(&mut self, waker: &Waker) -> Readiness {
        let answer = match &mut self.target {
            Target::Own(instance) => instance.poll(waker),
            Target::Shared(access) => access.poll(waker),
        };
        self.keep_error(answer)
    }
}
