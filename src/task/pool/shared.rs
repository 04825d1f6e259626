//! What a pool's jobs and submitters share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use tokio::sync::{Notify, Semaphore};

use super::waits::Waits;
use crate::{
    limiter::SlotQueue,
    sync::Mutex,
    task::set::{TaskSet, Tool},
};

pub(super) type PoolSet = TaskSet<PoolShared>;

pub(super) struct PoolShared {
    /// The free places of a queue that never evicts. Submitters wait here, outside the queue, where
    /// the limiter would have refused them.
    pub(super) places: Option<Semaphore>,
    /// How many of those there are in all.
    pub(super) capacity: usize,
    /// Reservations can hold every place while no job is queued. A slot that comes free then frees
    /// no place, and is offered to those who wait for one.
    pub(super) slot_offered: Notify,
    /// Spares a pool that never reserves the cost of those offers.
    has_reservations: AtomicBool,
    /// Locked before the registry.
    pub(super) waits: Mutex<Waits>,
    /// Whether `waits` has anything in it.
    pub(super) has_waits: AtomicBool,
}

impl PoolShared {
    pub(super) fn new(slots: &SlotQueue) -> Self {
        let places = slots.when_full().places_to_wait_for().map(|n| n.min(Semaphore::MAX_PERMITS));
        Self {
            places: places.map(Semaphore::new),
            capacity: places.unwrap_or(0),
            slot_offered: Notify::new(),
            has_reservations: AtomicBool::new(false),
            waits: Mutex::new(Waits::default()),
            has_waits: AtomicBool::new(false),
        }
    }

    pub(super) fn expect_reservations(&self) {
        if self.places.is_some() && !self.has_reservations() {
            self.has_reservations.store(true, SeqCst);
        }
    }

    pub(super) fn has_reservations(&self) -> bool {
        self.has_reservations.load(SeqCst)
    }
}

impl Tool for PoolShared {
    fn left_the_queue(&self) {
        self.places.as_ref().inspect(|places| places.add_permits(1));
    }

    fn closed(&self) {
        self.places.as_ref().inspect(|places| places.close());
    }

    /// The pool stays open, for a caller on another runtime. One may have moved it there already.
    fn runtime_ended(set: &Arc<PoolSet>) {
        if set.runtime.has_ended() {
            set.abandon_queue();
        }
    }
}
