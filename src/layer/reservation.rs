//! A slot claimed in `poll_ready`, for the `call` that follows.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use crate::{
    Claim, Permit, Rejection,
    limiter::{Arrival, Engine, Waiter, Wants},
};

#[derive(Debug, Default)]
pub(crate) enum Reservation {
    #[default]
    None,
    Waiting(Waiter),
    Held(Permit),
    /// Kept for `call`: an error from `poll_ready` would tell Tower that the service is dead.
    Refused(Rejection),
}

impl Reservation {
    #[inline]
    pub(crate) fn poll(&mut self, engine: &Arc<Engine>, cx: &mut Context<'_>) -> Poll<()> {
        if matches!(self, Self::None) {
            *self = match engine.arrive(&Claim::new(), Wants::SLOT) {
                Arrival::Admitted(permit) => Self::Held(permit),
                Arrival::Waiting(waiter) => Self::Waiting(waiter),
                Arrival::Refused(rejection) => Self::Refused(rejection),
            };
        }
        if let Self::Waiting(waiter) = self {
            *self = ready!(waiter.poll_slot(cx)).map_or_else(Self::Refused, Self::Held);
        }
        Poll::Ready(())
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<Arrival> {
        if matches!(self, Self::None) {
            return None;
        }
        match std::mem::take(self) {
            Self::None => None,
            Self::Waiting(waiter) => Some(Arrival::Waiting(waiter)),
            Self::Held(permit) => Some(Arrival::Admitted(permit)),
            Self::Refused(rejection) => Some(Arrival::Refused(rejection)),
        }
    }
}
