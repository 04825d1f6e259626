//! A slot claimed in `poll_ready`, for the `call` that follows.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use crate::{
    Claim, Permit,
    limiter::{Arrival, Engine, Wants},
};

/// A refusal is kept for `call`: an error from `poll_ready` would tell Tower that the service is dead.
#[derive(Debug, Default)]
pub(crate) struct Reservation {
    held: Option<Permit>,
    /// Waiting, or refused. Boxed, so that a service stays cheap to clone and move.
    unmet: Option<Box<Arrival>>,
}

impl Reservation {
    #[inline(always)]
    pub(crate) fn poll(
        &mut self,
        engine: &Arc<Engine>,
        claim: &Claim,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        if self.is_none() {
            self.held = engine.take_free(claim);
        }
        if self.is_held() { Poll::Ready(()) } else { self.poll_unmet(engine, &{ *claim }, cx) }
    }

    #[inline(never)]
    fn poll_unmet(
        &mut self,
        engine: &Arc<Engine>,
        claim: &Claim,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        // Out of `self` meanwhile, or a panic for want of a timer would leave it to be granted a slot.
        let mut arrival =
            self.unmet.take().unwrap_or_else(|| Box::new(engine.arrive(claim, Wants::SLOT)));
        if let Arrival::Waiting(waiter) = &mut *arrival {
            let Poll::Ready(answer) = waiter.poll_slot(cx) else {
                self.unmet = Some(arrival);
                return Poll::Pending;
            };
            *arrival = answer.map_or_else(Arrival::Refused, Arrival::Admitted);
        }
        match *arrival {
            Arrival::Admitted(permit) => self.held = Some(permit),
            _ => self.unmet = Some(arrival),
        }
        Poll::Ready(())
    }

    #[inline]
    pub(crate) fn is_none(&self) -> bool {
        self.held.is_none() && self.unmet.is_none()
    }

    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.held.is_some()
    }

    #[inline]
    pub(crate) fn take_held(&mut self) -> Option<Permit> {
        self.held.take()
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<Arrival> {
        self.take_held().map(Arrival::Admitted).or_else(|| self.unmet.take().map(|unmet| *unmet))
    }
}
