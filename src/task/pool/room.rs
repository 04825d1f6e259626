//! Room in a pool, which is a slot or a place in the queue, and how a submitter waits for some.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Poll, ready},
};

use tokio::sync::Semaphore;

use super::{deadlock::OwnPoolUse, shared::PoolSet};
use crate::{
    Claim, Permit, Reason, Rejection,
    core::{account::TrackedHolder, admit::Arrival},
    dump::Role,
    limiter::{Mode, SlotArrival, Terms},
    task::set::Tool,
};

/// What lets one job in.
pub(super) enum Room {
    Slot(Permit),
    /// A free place, or a queue that makes room. It must be used or given back.
    Queue,
}

impl Room {
    pub(super) fn try_take(set: &PoolSet, claim: &Claim) -> Result<Self, Rejection> {
        if let Some(room) = Self::if_free(set, claim)? {
            return Ok(room);
        }
        match &set.tool.places {
            Some(places) if places.is_closed() => Err(set.slots.account.refuse(Reason::Closed)),
            None if set.slots.mode() == Mode::Queue => Ok(Self::Queue),
            _ => set.slots.try_admit(claim).map(Self::Slot),
        }
    }

    /// Waits for room, if the pool's policy is one that waits.
    pub(super) async fn take(set: &Arc<PoolSet>, claim: &Claim) -> Result<Self, Rejection> {
        // A producer that always finds room would otherwise never let its jobs run.
        tokio::task::coop::consume_budget().await;
        if set.tool.places.is_none() && set.slots.mode() != Mode::Wait {
            return Self::try_take(set, claim);
        }
        if let Some(room) = Self::if_free(set, claim)? {
            return Ok(room);
        }
        let Some(places) = &set.tool.places else { return Self::slot(set, claim).await };
        let _shown = TrackedHolder::new(&set.slots, Role::Waiting, claim.site);
        let room = Self::place_or_slot(set, places, claim);
        let Some(max_wait) = set.slots.max_wait() else { return room.await };
        // Boxed, or every submitter would carry room for a timer.
        let in_time = set.runtime.with_timer(|| Box::pin(tokio::time::timeout(max_wait, room)));
        in_time.await.unwrap_or_else(|_| Err(set.slots.account.refuse(Reason::Timeout)))
    }

    #[inline(always)]
    fn if_free(set: &PoolSet, claim: &Claim) -> Result<Option<Self>, Rejection> {
        if !set.runtime.bind_or_replace() {
            return Err(set.slots.account.refuse(Reason::Closed));
        }
        set.check_open()?;
        Ok(set.slots.take_free(claim).map(Self::Slot).or_else(|| {
            set.tool.places.as_ref()?.try_acquire().ok()?.forget();
            Some(Self::Queue)
        }))
    }

    async fn slot(set: &Arc<PoolSet>, claim: &Claim) -> Result<Self, Rejection> {
        let mut waiter = match set.slots.arrive(claim, Terms::default()) {
            Arrival::Admitted(permit) => return Ok(Self::Slot(permit)),
            Arrival::Waiting(waiter) => waiter,
            Arrival::Refused(rejection) => return Err(rejection),
        };
        let mut own_wait = None;
        let answer = poll_fn(|cx| match waiter.poll(cx.waker()) {
            Poll::Pending => OwnPoolUse::poll_for_room(&mut own_wait, set, cx)
                .map(|()| waiter.leave(Reason::Full)),
            answer => answer,
        });
        answer.await.map(Self::Slot)
    }

    /// Waits for a place, or for a slot that nobody in the queue wants.
    async fn place_or_slot(
        set: &Arc<PoolSet>,
        places: &Semaphore,
        claim: &Claim,
    ) -> Result<Self, Rejection> {
        let (mut place, mut offer) =
            (pin!(places.acquire()), pin!(set.tool.slot_offered.notified()));
        let mut own_wait = None;
        let room = poll_fn(|cx| {
            if let Poll::Ready(place) = place.as_mut().poll(cx) {
                place.map_err(|_| set.slots.account.refuse(Reason::Closed))?.forget();
                return Poll::Ready(Ok(Self::Queue));
            }
            // Places go in turn, so a reservation that comes later cannot keep this one waiting.
            while set.tool.has_reservations() {
                if let Some(permit) = set.slots.take_free(claim) {
                    return Poll::Ready(Ok(Self::Slot(permit)));
                }
                if offer.as_mut().poll(cx).is_pending() {
                    break;
                }
                offer.set(set.tool.slot_offered.notified());
            }
            ready!(OwnPoolUse::poll_for_room(&mut own_wait, set, cx));
            Poll::Ready(Err(set.slots.account.refuse(Reason::Full)))
        })
        .await;
        offer_a_slot(set);
        room
    }

    /// Uses the room for a job.
    #[inline(always)]
    pub(super) fn arrive(self, set: &PoolSet, claim: &Claim) -> SlotArrival {
        if let Self::Slot(permit) = self {
            return Arrival::Admitted(permit);
        }
        let arrival = match set.check_open() {
            Ok(()) => set.slots.arrive(claim, Terms::default()),
            Err(rejection) => Arrival::Refused(rejection),
        };
        if !matches!(arrival, Arrival::Waiting(_)) {
            set.tool.left_the_queue();
        }
        arrival
    }

    pub(super) fn give_back(self, set: &PoolSet) {
        match self {
            Self::Queue => set.tool.left_the_queue(),
            Self::Slot(permit) => {
                drop(permit);
                offer_a_slot(set);
            }
        }
    }
}

/// Follows whatever may have left a slot idle.
#[inline]
pub(super) fn offer_a_slot(set: &PoolSet) {
    if set.tool.has_reservations() && set.slots.has_a_free_slot() {
        set.tool.slot_offered.notify_one();
    }
}
