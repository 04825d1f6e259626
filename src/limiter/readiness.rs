//! Waiting for room without taking it, which is all that Tower's `poll_ready` can safely do.
//!
//! A service that is made ready may never be called, so a slot kept for it could idle for ever. It
//! stands in the queue like anyone else, but when its turn comes it is only told so. Its call then
//! takes a free slot, or waits for one.

use std::{
    sync::Arc,
    task::{Poll, Waker},
};

use super::{
    key_line::KEY_LINE,
    scheduler::{Decision, SlotQueue, SlotScheduler},
    terms::{Grant, Intent, Terms},
};
use crate::{
    core::{
        claim::Claim,
        queue::Counting,
        waiter::{WaitPoll, Waiter},
    },
    error::Reason,
    observe::Site,
};

#[derive(Debug, Default)]
pub(crate) struct RoomWait(Stage);

#[derive(Debug, Default)]
enum Stage {
    #[default]
    Unasked,
    /// The last call had a route, or had to wait with a key or a cost. The next asks for room of the same
    /// kind, or a producer would pile up calls for which there is none.
    After(Box<Claim>),
    Waiting(Waiter<SlotScheduler>),
    Found,
    /// A call would be refused, whatever the service beneath says.
    Closed,
    FoundAfterWaiting(#[expect(dead_code, reason = "it is kept for its drop")] Option<Expected>),
}

/// Keeps a drain from ending before the call that it has promised a turn to.
#[derive(Debug)]
struct Expected(Arc<SlotQueue>);

impl Drop for Expected {
    fn drop(&mut self) {
        self.0.step(|scheduler, _| scheduler.expected -= 1);
    }
}

impl Stage {
    fn likely_claim(self) -> Claim {
        if let Self::After(claim) = self { *claim } else { Claim::new() }
    }
}

impl RoomWait {
    /// Ready once there has been room, or once a call would be refused. It then stays ready.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        slots: &Arc<SlotQueue>,
        site: Site,
        counting: Counting,
        waker: &Waker,
    ) -> Poll<()> {
        match self.0 {
            Stage::Unasked if has_room_unlocked(slots) => self.0 = Stage::Found,
            Stage::Unasked | Stage::After(_) | Stage::Waiting(_) => {
                return self.wait(slots, site, counting, waker);
            }
            Stage::Found | Stage::FoundAfterWaiting(_) | Stage::Closed => {}
        }
        Poll::Ready(())
    }

    #[inline(never)]
    fn wait(
        &mut self,
        slots: &Arc<SlotQueue>,
        site: Site,
        counting: Counting,
        waker: &Waker,
    ) -> Poll<()> {
        // Out of `self` meanwhile, or a panic for want of a timer would leave it in the queue.
        let mut waiter = match std::mem::replace(&mut self.0, Stage::Found) {
            Stage::Waiting(waiter) => waiter,
            stage => match ask(slots, &stage.likely_claim().at(site), Intent::Room(counting)) {
                Decision::Queue(id, _) => Waiter::new(slots.clone(), id),
                Decision::Grant(_) => return Poll::Ready(()),
                Decision::Refuse(_) => {
                    self.0 = Stage::Closed;
                    return Poll::Ready(());
                }
            },
        };
        let WaitPoll::Answered(answer) = waiter.poll(waker) else {
            self.0 = Stage::Waiting(waiter);
            return Poll::Pending;
        };
        self.0 = match answer {
            Ok((slots, Grant::Room { is_expected: true })) => {
                Stage::FoundAfterWaiting(Some(Expected(slots)))
            }
            Ok(_) => Stage::FoundAfterWaiting(None),
            Err(_) => Stage::Closed,
        };
        Poll::Ready(())
    }

    /// Forgets what it knew, and says whether a call would go ahead or be refused at once.
    pub(crate) fn check(&mut self, slots: &Arc<SlotQueue>) -> bool {
        self.0 = Stage::Unasked;
        has_room_unlocked(slots)
            || !matches!(ask(slots, &Claim::new(), Intent::RoomNow), Decision::Refuse(Reason::Full))
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        matches!(self.0, Stage::Waiting(_))
    }

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.0, Stage::Closed)
    }

    /// How the call that follows arrives. Keep this value until it has.
    #[inline]
    pub(crate) fn intent(&self) -> Intent {
        match self.0 {
            Stage::FoundAfterWaiting(_) => Intent::SlotAfterRoom,
            _ => Intent::Slot,
        }
    }

    /// As [`Self::reset`], after a call with this claim that `waits` or not.
    pub(crate) fn reset_after(&mut self, claim: &Claim, waits: bool) {
        let Claim { route, key, key_limit, cost, .. } = *claim;
        let (key, cost) = if waits { (key, cost) } else { (None, 1) };
        let like = Claim { route, key, key_limit, cost, ..Claim::new() };
        self.0 = if like.is_simple() { Stage::Unasked } else { Stage::After(Box::new(like)) };
    }

    #[inline]
    pub(crate) fn reset(&mut self) {
        if !matches!(self.0, Stage::Unasked) {
            self.0 = Stage::Unasked;
        }
    }
}

#[inline]
fn has_room_unlocked(slots: &SlotQueue) -> bool {
    !slots.is_adaptive() && slots.has_a_free_slot()
}

fn ask(slots: &SlotQueue, claim: &Claim, intent: Intent) -> Decision {
    slots.reclaim_for(&Claim::new().cost(claim.cost));
    slots.step(|scheduler, step| {
        // One slow key holds back a producer only once a limit's worth of calls wait for their keys.
        let has_piled_up = scheduler.waiters.len_of(KEY_LINE) >= scheduler.limit();
        let claim = Claim { key: claim.key.filter(|_| has_piled_up), ..*claim };
        scheduler.arrive(step, &claim, Terms { intent, ..Terms::default() })
    })
}
