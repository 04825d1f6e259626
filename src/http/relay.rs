//! Waiting in a queue for a ceiling further down, when readiness does not pass between them.
//!
//! The queue sees a service that is always ready, and passes the request on. The ceiling finds the
//! queue in the request's extensions, and sends the request back to wait there, in a lane whose
//! resource is the ceiling's next slot.

use std::{
    future::{Ready, ready},
    sync::{
        Arc, Mutex, PoisonError, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use http::Extensions;
use tower::Service;
use tower_layer::Layer;

use super::{
    lease::Lease,
    permit::{Pass, Passage},
    settings::Settings,
};
use crate::{
    Claim, Permit, QueueLayer, Rejection,
    layer::{
        Queued,
        admission::{Admission, Failure, Started},
        drive::Drive,
        queue::Terms,
        reservation::Reservation,
    },
    limiter::{Arrival, Engine},
};

/// A queue's lanes, one for each ceiling found beneath it.
#[derive(Default)]
pub(super) struct Relays {
    lanes: Mutex<Vec<(Weak<Engine>, Queued<NextSlot>)>>,
    has_lanes: AtomicBool,
    was_pushed_back: AtomicBool,
}

impl Relays {
    /// The queue's own service was not ready.
    pub(super) fn note_push_back(&self) {
        self.was_pushed_back.store(true, Relaxed);
    }

    /// False if requests wait only for ceilings, which see to their own stalled clients. One that
    /// passed no ceiling is then in nobody's way.
    pub(super) fn has_own_waiters(&self) -> bool {
        self.was_pushed_back.load(Relaxed) || !self.has_lanes.load(Relaxed)
    }

    fn lane(&self, queue: &Arc<Engine>, ceiling: &Arc<Engine>) -> Queued<NextSlot> {
        let mut lanes = self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, lane)) =
            lanes.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(ceiling))
        {
            return lane.clone();
        }
        self.has_lanes.store(true, Relaxed);
        lanes.retain(|(known, _)| known.strong_count() > 0);
        let next_slot =
            NextSlot { ceiling: Arc::downgrade(ceiling), reservation: Reservation::default() };
        let lane = QueueLayer::on(queue.clone()).layer(next_slot);
        lanes.push((Arc::downgrade(ceiling), lane.clone()));
        lane
    }
}

/// A ceiling's slots as a service, which is ready when it has one.
pub(super) struct NextSlot {
    /// The requests in the lane keep it alive.
    ceiling: Weak<Engine>,
    reservation: Reservation,
}

impl Service<()> for NextSlot {
    type Response = Arrival;
    type Error = std::convert::Infallible;
    type Future = Ready<Result<Arrival, Self::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        match self.ceiling.upgrade().filter(|_| Drive::current() != Some(Drive::Withdraw)) {
            Some(ceiling) => self.reservation.poll(&ceiling, &Claim::new(), cx).map(Ok),
            None => {
                self.reservation = Reservation::default();
                Poll::Pending
            }
        }
    }

    fn call(&mut self, (): ()) -> Self::Future {
        ready(Ok(self.reservation.take().expect("called when ready")))
    }
}

/// A request that waits in the queue above.
pub(super) struct Relay {
    pub(super) admission: Admission<NextSlot>,
    queue_lease: Arc<Lease>,
    _ceiling: Arc<Engine>,
}

pub(super) enum Relayed {
    Now(Arrival),
    Later(Relay),
}

impl Relay {
    /// Sends the request back to the nearest queue that it has not waited in. Also gives that
    /// queue's settings, which then govern its wait.
    pub(super) fn begin(
        extensions: &Extensions,
        ceiling: &Arc<Engine>,
    ) -> Option<(Relayed, Arc<Settings>)> {
        let (queue_lease, claim) = Pass::all(extensions).find_map(|pass| {
            let Passage::Unqueued(claim) = &pass.passage else { return None };
            Some((pass.lease.upgrade().filter(|lease| lease.retract())?, claim))
        })?;
        let settings = queue_lease.settings.clone();
        let lane = settings.relays.lane(&settings.engine, ceiling);
        let terms = Terms { claim, max_wait: settings.own_max_wait(&settings.engine), drive: None };
        let relayed = match lane.start(terms, (), |()| lane.engine.try_admit(claim, lane.lane)) {
            Started::Running(slot, permit) => Relayed::Now(passed(&queue_lease, slot, permit)),
            Started::Waiting(admission, ()) => {
                Relayed::Later(Self { admission, queue_lease, _ceiling: ceiling.clone() })
            }
            Started::Refused(rejection, ()) => Relayed::Now(Arrival::Refused(rejection)),
        };
        Some((relayed, settings))
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Permit, Rejection>> {
        self.admission.poll_call(cx, |permit| ((), permit)).map(|called| match called {
            Ok((slot, permit)) => passed(&self.queue_lease, slot, permit).without_waiting(),
            Err(Failure::Refused(rejection)) => Err(rejection),
        })
    }
}

fn passed(queue_lease: &Lease, slot: <NextSlot as Service<()>>::Future, permit: Permit) -> Arrival {
    queue_lease.readmit(permit);
    let Ok(arrival) = slot.into_inner();
    arrival
}
