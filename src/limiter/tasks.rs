//! What groups and pools need of the engine, and the other fronts do not.

use std::sync::Arc;

use super::{
    Acquire, Claim, Limit, Problem,
    berth::Home,
    engine::Engine,
    policy::{End, Order, WhenFull},
    state::Phase,
};
use crate::{ConfigError, Reason, observe::Meter, slots::Slots};

fn check_batch_limit(name: &Arc<str>, limit: usize) -> Result<(), ConfigError> {
    if limit == 0 { Err(ConfigError::new(name, Problem::ZeroBatchLimit)) } else { Ok(()) }
}

impl Engine {
    /// An engine that is cheap enough to make for each request: it takes no berth, and leaves its
    /// name's metric handles as they are.
    #[track_caller]
    pub(crate) fn for_batch(name: Arc<str>, limit: Limit) -> Result<Arc<Self>, ConfigError> {
        let limit = limit.check(crate::dump::Kind::Group).map_err(|problem| match problem {
            Problem::ZeroLimit => ConfigError::new(&name, Problem::ZeroBatchLimit),
            problem => ConfigError::new(&name, problem),
        })?;
        let meter = Meter::named(&name).for_batch(limit.initial);
        let home = |_: &_, limit, _: &_| Home::Own(Slots::new(limit));
        Ok(Self::assemble(crate::dump::Kind::Group, name, limit, WhenFull::Wait, meter, home))
    }

    pub(crate) fn set_batch_limit(&self, limit: usize) -> Result<(), ConfigError> {
        check_batch_limit(self.name(), limit).and_then(|()| self.set_limit(limit))
    }

    pub(crate) fn acquire(self: &Arc<Self>, claim: &Claim) -> Acquire {
        Acquire::new(self.clone(), *claim)
    }

    /// Whether its policy is a bounded queue that someone can wait in.
    pub(crate) fn has_places(&self) -> bool {
        matches!(self.when_full(), WhenFull::Queue(queue) if queue.capacity > 0)
    }

    /// As [`Self::close`], but those who wait are dropped for `reason`.
    pub(crate) fn close_for(&self, reason: Reason) {
        self.step(|state, step| {
            while let Some(id) = state.waiters.oldest() {
                state.answer(step, id, Err(reason));
            }
            state.enter(step, Phase::Closed);
        });
    }

    /// The queue's capacity, if it has places and never makes room by evicting.
    pub(crate) fn places_to_wait_for(&self) -> Option<usize> {
        let WhenFull::Queue(queue) = self.when_full() else { return None };
        (queue.order == Order::Fifo && queue.overflow == End::Newest && queue.capacity > 0)
            .then_some(queue.capacity)
    }

    /// Whether a waiter must be polled inside a runtime.
    pub(crate) fn times_its_waiters(&self) -> bool {
        self.needs_alarm()
    }
}
