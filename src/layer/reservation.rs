//! A slot claimed in `poll_ready`, for the `call` that follows.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use crate::{
    Claim, Permit,
    limiter::{Arrival, Engine, Wants},
};

#[derive(Debug, Default)]
pub(crate) enum Reservation {
    #[default]
    None,
    Held(Permit),
    /// Waiting, or refused. A refusal is kept for `call`: an error from `poll_ready` would tell
    /// Tower that the service is dead. Boxed, so that a service stays cheap to clone and move.
    Unmet(Box<Arrival>),
}

impl Reservation {
    #[inline]
    pub(crate) fn poll(
        &mut self,
        engine: &Arc<Engine>,
        claim: &Claim,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        if self.is_none() {
            *self = match engine.take_free(claim) {
                Some(permit) => Self::Held(permit),
                None => Self::Unmet(Box::new(engine.arrive(claim, Wants::SLOT))),
            };
        }
        if matches!(self, Self::Held(_)) { Poll::Ready(()) } else { self.poll_unmet(cx) }
    }

    fn poll_unmet(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Self::Unmet(arrival) = self
            && let Arrival::Waiting(waiter) = &mut **arrival
        {
            **arrival =
                ready!(waiter.poll_slot(cx)).map_or_else(Arrival::Refused, Arrival::Admitted);
        }
        if matches!(self, Self::Unmet(arrival) if matches!(**arrival, Arrival::Admitted(_)))
            && let Some(Arrival::Admitted(permit)) = self.take()
        {
            *self = Self::Held(permit);
        }
        Poll::Ready(())
    }

    #[inline]
    pub(crate) fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    #[inline]
    pub(crate) fn take_held(&mut self) -> Option<Permit> {
        match std::mem::take(self) {
            Self::Held(permit) => return Some(permit),
            other => *self = other,
        }
        None
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<Arrival> {
        match std::mem::take(self) {
            Self::None => None,
            Self::Held(permit) => Some(Arrival::Admitted(permit)),
            Self::Unmet(arrival) => Some(*arrival),
        }
    }
}
