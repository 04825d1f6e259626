//! Waiting in the queue for something other than a slot.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Wake, Waker},
};

use super::{
    adaptive::{MOST_ROUTES, RouteId},
    engine::Engine,
    list::Id,
    state::State,
    wait_list::Standing,
};
use crate::{slots::Slots, wake::wake};

/// What a waiter waits for: one of the limiter's slots, or its turn at one outside resource.
///
/// Lanes share the queue's capacity but not its order, so a service that is not ready holds up
/// nobody who wants another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lane(pub(super) u64);

impl Lane {
    /// Under an adaptive limit, the first of a lane for each route.
    pub(crate) const SLOTS: Self = Self(0);
    /// For those who wait for the runtime to catch up, before they ask for a slot.
    pub(super) const CPU: Self = Self(MOST_ROUTES as u64);

    /// Whether the engine ends its waits, and not an outside resource.
    #[inline]
    pub(super) fn is_for_slots(self) -> bool {
        self <= Self::CPU
    }

    /// The lanes of outside resources are kept in one line, with the first.
    #[inline]
    pub(super) fn line(self) -> Self {
        if self.is_for_slots() { self } else { Self::SLOTS }
    }

    pub(super) fn route(self) -> RouteId {
        RouteId(self.0 as u16)
    }

    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(Lane::CPU.0 + 1);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// The waker to give the lane's resource. It calls whoever is at the front by then.
    pub(crate) fn usher(self, engine: &Arc<Engine>) -> Waker {
        Arc::new(Usher { engine: Arc::downgrade(engine), lane: self }).into()
    }
}

impl From<RouteId> for Lane {
    fn from(route: RouteId) -> Self {
        Self(route.0.into())
    }
}

struct Usher {
    engine: Weak<Engine>,
    lane: Lane,
}

impl Wake for Usher {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let Some(engine) = self.engine.upgrade() {
            let front = { engine.state.lock().call_front(&engine.slots, self.lane) };
            wake(front);
        }
    }
}

impl State {
    /// Who should try a lane's resource: the first in line that has ever been polled.
    pub(super) fn polled_front(&mut self, slots: &Slots, lane: Lane) -> Option<Id> {
        loop {
            let id = self.front(slots, lane)?;
            if self.waiters[id].standing != Standing::Unpolled {
                return Some(id);
            }
            self.waiters.set_aside(id);
        }
    }

    /// Asks the front of a lane to try its resource. Returns its waker.
    #[must_use]
    pub(super) fn call_front(&mut self, slots: &Slots, lane: Lane) -> Option<Waker> {
        let id = self.polled_front(slots, lane)?;
        let entry = &mut self.waiters[id];
        self.called += usize::from(entry.standing != Standing::Called);
        entry.standing = Standing::Called;
        entry.waker.take()
    }

    /// Ends a waiter's spell at the front. False if it was not there.
    #[inline]
    pub(super) fn stand_down(&mut self, id: Id) -> bool {
        let standing = self.waiters[id].standing;
        self.called -= usize::from(standing == Standing::Called);
        matches!(standing, Standing::Called | Standing::Trying)
    }
}
