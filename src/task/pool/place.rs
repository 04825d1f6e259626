//! Room that is held for a job that is not yet made.

use std::{fmt, sync::Arc};

use super::{deadlock::OwnPoolUse, job::Job, room::Room, shared::PoolSet, waits::Dependency};
use crate::{Claim, core::account::TrackedHolder, dump::Role};

/// Room for one job, from [`Pool::reserve`](crate::Pool::reserve): a slot, or a place in the queue. Dropping it gives
/// the room back.
#[must_use = "dropping a place gives it back at once"]
pub struct Place {
    set: Arc<PoolSet>,
    room: Option<Room>,
    /// Set if one of the pool's own jobs reserved it.
    own_use: Option<Box<OwnPoolUse>>,
    _shown: Option<TrackedHolder>,
}

impl Place {
    pub(super) fn new(set: &Arc<PoolSet>, room: Room, claim: &Claim) -> Self {
        let shown = matches!(room, Room::Queue)
            .then(|| TrackedHolder::new(&set.slots, Role::Reserved, claim.site));
        let own_use = OwnPoolUse::begin(set, || match room {
            Room::Slot(_) => Dependency::ReservedSlot,
            Room::Queue => Dependency::ReservedPlace,
        });
        Self { set: set.clone(), room: Some(room), own_use, _shown: shown.flatten() }
    }

    fn take(&mut self) -> Option<Room> {
        self.own_use = None;
        self.room.take()
    }

    /// Submits `job`, without waiting. If the pool has begun to shut down since the place was
    /// reserved, the answer says so.
    #[track_caller]
    pub fn submit<F>(mut self, job: F) -> Job<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let room = self.take().expect("a place is used once");
        Job::submit(&self.set, Ok(room), &Claim::here(), job).unwrap_or_else(Job::refused)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(room) = self.take() {
            room.give_back(&self.set);
        }
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Place").field("pool", self.set.slots.account.name()).finish_non_exhaustive()
    }
}
