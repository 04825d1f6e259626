//! A slot claimed in `poll_ready`, for the `call` that follows.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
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
        let arrival = self.unmet.get_or_insert_with(|| Box::new(engine.arrive(claim, Wants::SLOT)));
        if let Arrival::Waiting(waiter) = &mut **arrival {
            **arrival =
                ready!(waiter.poll_slot(cx)).map_or_else(Arrival::Refused, Arrival::Admitted);
        }
        let met = self.unmet.take_if(|arrival| matches!(**arrival, Arrival::Admitted(_)));
        self.held = met.and_then(|arrival| arrival.without_waiting().ok());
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
