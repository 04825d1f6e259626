//! Wait, be admitted, then call: the one path that every waiting request takes, in every layer.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Instant, Sleep};
use tower::Service;

use super::{
    drive::Drive,
    shared::{Desk, Inner, Shared},
};
use crate::{
    Permit, Reason, Rejection,
    limiter::{Engine, Progress, Waiter},
    wake::discard,
};

/// Why the inner service was not called.
pub(crate) enum Failure<E> {
    Refused(Rejection),
    NotReady(E),
}

/// How far a request got during `call`. `G` is what holds its slot.
pub(crate) enum Started<S: Service<Req>, Req, G> {
    Running(S::Future, G),
    Waiting(Admission<S>, Req),
    Refused(Rejection, Req),
    NotReady(S::Error),
}

/// What [`Admission::poll_call`] ends with.
pub(crate) type Called<F, G, E> = Result<(F, G), Failure<E>>;

pub(crate) struct Admission<S> {
    service: Inner<S>,
    stage: Stage,
}

enum Stage {
    /// In a ceiling's queue. The service is left alone, so that it reserves nothing.
    Slot(Waiter),
    /// In a `QueueLayer`, waiting for the service itself.
    Turn(Waiter, Option<Drive>),
    /// In a rate's queue, until the rate and the service both allow it.
    #[cfg(feature = "rate")]
    Paced(Box<super::rate::Paced>),
    /// It has a slot, and waits for the service.
    Admitted(Box<Admitted>),
    Done,
}

struct Admitted {
    engine: Arc<Engine>,
    permit: Permit,
    /// Its key in [`Desk::admitted`].
    seat: u64,
    gives_up: Option<(Instant, Reason)>,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl<S> Admission<S> {
    #[inline]
    pub(super) fn for_slot(service: Inner<S>, waiter: Waiter) -> Self {
        Self { service, stage: Stage::Slot(waiter) }
    }

    /// For a request that has been let through a queue above, on a slot that was reserved for it.
    #[cfg(feature = "http")]
    pub(crate) fn for_arrival(
        shared: Arc<Shared<S>>,
        arrival: crate::limiter::Arrival,
        max_wait: Option<Duration>,
    ) -> Result<Self, Rejection> {
        match arrival {
            crate::limiter::Arrival::Waiting(mut waiter) => {
                waiter.wait_at_most(max_wait);
                Ok(Self::for_slot(Inner::Shared(shared), waiter))
            }
            settled => Ok(Self::for_service(shared, settled.without_waiting()?, max_wait)),
        }
    }

    /// The caller has counted it in [`Desk::queued`].
    pub(super) fn for_turn(shared: Arc<Shared<S>>, waiter: Waiter, drive: Option<Drive>) -> Self {
        Self { service: Inner::Shared(shared), stage: Stage::Turn(waiter, drive) }
    }

    #[cfg(feature = "rate")]
    pub(super) fn for_rate(service: Inner<S>, paced: super::rate::Paced) -> Self {
        Self { service, stage: Stage::Paced(Box::new(paced)) }
    }

    pub(crate) fn for_service(
        shared: Arc<Shared<S>>,
        permit: Permit,
        max_wait: Option<Duration>,
    ) -> Self {
        let at = max_wait.and_then(|max_wait| Instant::now().checked_add(max_wait));
        let ends = [(at, Reason::Timeout), (permit.deadline(), Reason::Deadline)];
        let ends = ends.into_iter().filter_map(|(at, reason)| Some((at?, reason)));
        let stage = Stage::admitted(&mut shared.lock(), permit, ends.min_by_key(|(at, _)| *at));
        Self { service: Inner::Shared(shared), stage }
    }

    /// Calls the service once it may be called. `prepare` gives the request, and what holds its slot.
    pub(crate) fn poll_call<Req, G>(
        &mut self,
        cx: &mut Context<'_>,
        prepare: impl FnOnce(Permit) -> (Req, G),
    ) -> Poll<Called<S::Future, G, S::Error>>
    where
        S: Service<Req>,
    {
        if let Stage::Slot(waiter) = &mut self.stage {
            let permit = ready!(waiter.poll_slot(cx)).map_err(Failure::Refused)?;
            if let Some(service) = self.service.own()
                && service.poll_ready(cx).map_err(Failure::NotReady)?.is_ready()
            {
                let (request, guard) = prepare(permit);
                return Poll::Ready(Ok((service.call(request), guard)));
            }
            let gives_up = waiter.gives_up(&permit.engine());
            self.stage = Stage::admitted(&mut self.service.share().lock(), permit, gives_up);
        }
        // Held from the poll to the call, so that nobody else uses up the readiness.
        let mut desk = self.service.share().lock();
        let permit = match &mut self.stage {
            Stage::Turn(waiter, drive) => {
                let permit = ready!(poll_turn(&mut desk, waiter, *drive, cx))?;
                (desk.queued, desk.in_line) = (desk.queued - 1, desk.in_line - 1);
                self.stage = Stage::Done;
                permit
            }
            #[cfg(feature = "rate")]
            Stage::Paced(paced) => {
                let permit = ready!(paced.poll(&mut desk, cx))?;
                self.stage = Stage::Done;
                permit
            }
            Stage::Admitted(admitted) => {
                ready!(admitted.poll(&mut desk, cx))?;
                let Stage::Admitted(admitted) = std::mem::replace(&mut self.stage, Stage::Done)
                else {
                    unreachable!("just matched")
                };
                desk.leave_seat(admitted.seat);
                admitted.permit
            }
            Stage::Slot(_) | Stage::Done => panic!("polled after completion"),
        };
        let (request, guard) = prepare(permit);
        Poll::Ready(Ok((desk.call(request), guard)))
    }

    /// Stops waiting, and counts that.
    #[cfg(feature = "http")]
    pub(crate) fn give_up(&mut self, reason: Reason) -> Rejection {
        match &mut self.stage {
            Stage::Slot(waiter) | Stage::Turn(waiter, _) => waiter
                .give_up(reason)
                .map_or_else(|refused| refused, |permit| permit.engine().abort(reason)),
            #[cfg(feature = "rate")]
            Stage::Paced(paced) => paced.give_up(reason),
            Stage::Admitted(admitted) => admitted.engine.abort(reason),
            Stage::Done => panic!("given up after completion"),
        }
    }
}

fn poll_turn<S: Service<Req>, Req>(
    desk: &mut Desk<S>,
    waiter: &mut Waiter,
    drive: Option<Drive>,
    cx: &mut Context<'_>,
) -> Poll<Result<Permit, Failure<S::Error>>> {
    desk.in_line += usize::from(!waiter.was_polled());
    let answer = match waiter.poll(cx) {
        Progress::Waiting => return Poll::Pending,
        Progress::Answered(answer) => answer,
        Progress::Front if desk.failed => waiter.give_up(Reason::Closed),
        Progress::Front => match ready!(Drive::maybe(drive, || desk.poll_for_queue())) {
            Ok(()) => waiter.take_turn(),
            Err(error) => {
                drop(waiter.give_up(Reason::Closed));
                return Poll::Ready(Err(Failure::NotReady(error)));
            }
        },
    };
    Poll::Ready(answer.map_err(Failure::Refused))
}

impl Stage {
    fn admitted<S>(
        desk: &mut Desk<S>,
        permit: Permit,
        gives_up: Option<(Instant, Reason)>,
    ) -> Self {
        desk.seats += 1;
        Self::Admitted(Box::new(Admitted {
            engine: permit.engine(),
            permit,
            seat: desk.seats,
            gives_up,
            sleep: None,
        }))
    }
}

impl Admitted {
    fn poll<S: Service<Req>, Req>(
        &mut self,
        desk: &mut Desk<S>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure<S::Error>>> {
        let abort = |reason| Poll::Ready(Err(Failure::Refused(self.engine.abort(reason))));
        if desk.failed {
            return abort(Reason::Closed);
        }
        if let Poll::Ready(readiness) = desk.poll_ready(cx) {
            return Poll::Ready(readiness.map_err(Failure::NotReady));
        }
        discard(desk.admitted.insert(self.seat, cx.waker().clone()));
        if let Some((at, reason)) = self.gives_up {
            let sleep = self.sleep.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(at)));
            ready!(sleep.as_mut().poll(cx));
            return abort(reason);
        }
        Poll::Pending
    }
}

impl<S> Drop for Admission<S> {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Slot(_) | Stage::Done) {
            self.leave_desk();
        }
    }
}

impl<S> Admission<S> {
    fn leave_desk(&mut self) {
        let mut desk = self.service.share().lock();
        match &mut self.stage {
            #[cfg(feature = "rate")]
            Stage::Paced(paced) => paced.leave_seat(&mut desk),
            Stage::Turn(waiter, _) => {
                desk.queued -= 1;
                desk.in_line -= usize::from(waiter.was_polled());
            }
            Stage::Admitted(admitted) => desk.leave_seat(admitted.seat),
            Stage::Slot(_) | Stage::Done => {}
        }
        desk.withdraw_if_idle();
    }
}

impl<S> fmt::Debug for Admission<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission").finish_non_exhaustive()
    }
}
