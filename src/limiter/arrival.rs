//! Asking for a slot: without the lock if one is free, and otherwise by the scheduler's rules.

use std::{
    sync::Arc,
    task::{Poll, Waker},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    mode::Mode,
    permit::Permit,
    scheduler::{Decision, SlotQueue, SlotScheduler},
    slots::Take,
    terms::{Grant, Intent, Terms},
};
use crate::{
    core::{
        admit::Arrival,
        claim::Claim,
        queue::WhenFull,
        stalls::{Remedy, Stalls},
        waiter::{WaitPoll, Waiter},
    },
    error::{Reason, Rejection},
};

pub(crate) type SlotArrival = Arrival<Permit, SlotWaiter>;

impl SlotQueue {
    #[inline]
    pub(crate) fn mode(&self) -> Mode {
        self.unlocked.mode.get()
    }

    /// It takes the lock, so a usual call goes by the [`mode`](Self::mode).
    pub(crate) fn when_full(&self) -> WhenFull {
        self.lock().scheduler.when_full
    }

    pub(crate) fn max_wait(&self) -> Option<Duration> {
        self.when_full().queue().max_wait
    }

    #[inline]
    pub(crate) fn is_adaptive(&self) -> bool {
        self.unlocked.sampler.get().is_some()
    }

    /// Whether a slot is free and nobody waits for it. A route's limit may still hold a call back.
    #[inline]
    pub(crate) fn has_a_free_slot(&self) -> bool {
        self.unlocked.slots.has_a_free_slot()
    }

    /// Whether it is full, and lets nobody wait.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn is_refusing(&self) -> bool {
        self.mode() == Mode::Reject && !self.unlocked.slots.has_room_for(1)
    }

    /// A number for picking a sample of calls.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn sample(&self) -> u8 {
        self.unlocked.slots.sample()
    }

    /// An adaptive limit counts some calls, and those have to come through the lock.
    #[inline(always)]
    fn take_unlocked(&self, claim: &Claim) -> Take {
        let free = &self.unlocked;
        let is_counted = || free.sampler.get().is_some_and(|it| it.picks_next(&free.slots));
        if claim.is_simple() && !is_counted() { free.slots.take() } else { Take::Shut }
    }

    #[inline(always)]
    fn admit_unlocked(self: &Arc<Self>, claim: &Claim) -> Permit {
        self.account.meter.count_permits(0, 1);
        let permit = Permit::new(self, None, claim.site);
        self.account.report_admission();
        permit
    }

    /// Admits a call without the lock, if a slot is free. Callers try it apart from [`Self::arrive`],
    /// so that the permit stays in registers.
    #[inline(always)]
    pub(crate) fn take_free(self: &Arc<Self>, claim: &Claim) -> Option<Permit> {
        if self.take_unlocked(claim) == Take::Taken {
            Some(self.admit_unlocked(claim))
        } else {
            None
        }
    }

    /// As [`Self::take_free`], for a caller that reports several admissions at once.
    #[cfg(feature = "task")]
    #[inline]
    pub(crate) fn take_free_unreported(self: &Arc<Self>, claim: &Claim) -> Option<Permit> {
        (self.take_unlocked(claim) == Take::Taken).then(|| {
            self.account.meter.count_permits(0, 1);
            Permit::new(self, None, claim.site)
        })
    }

    pub(crate) fn arrive(self: &Arc<Self>, claim: &Claim, terms: Terms<'_>) -> SlotArrival {
        let is_plain = terms.route.is_none() && terms.cpu_micros == 0;
        let take = if is_plain { self.take_unlocked(claim) } else { Take::Shut };
        if take == Take::Taken {
            return Arrival::Admitted(self.admit_unlocked(claim));
        }
        let has_reclaimed = self.reclaim_for(claim);
        let cannot_wait = terms.intent == Intent::SlotNow || self.mode() == Mode::Reject;
        if take == Take::Full && cannot_wait && !has_reclaimed {
            return Arrival::Refused(self.account.refuse(Reason::Full));
        }
        match self.step(|scheduler, step| scheduler.arrive(step, claim, terms)) {
            Decision::Grant(grant) => {
                let permit = permit_of(self, grant);
                self.account.admit();
                Arrival::Admitted(permit)
            }
            Decision::Queue(id, since) => {
                Arrival::Waiting(SlotWaiter { waiter: Waiter::new(self.clone(), id), since })
            }
            Decision::Refuse(reason) => {
                // Slow uploads may be what fills its route's limit.
                let stalls = self.stalls().filter(|_| self.is_adaptive() && reason == Reason::Full);
                stalls.inspect(|stalls| {
                    _ = stalls.reclaim(usize::MAX, None, Remedy::MakeWayOnItsRoute)
                });
                Arrival::Refused(self.account.refuse(reason))
            }
        }
    }

    /// Takes slots from stalled work, if slots are all that a newcomer lacks. True if it freed any.
    pub(super) fn reclaim_for(&self, claim: &Claim) -> bool {
        let stalls = self.stalls().filter(|_| !self.unlocked.slots.has_room_for(claim.cost));
        stalls.is_some_and(Stalls::has_stalled_work)
            && self.lock().scheduler.would_give_slots_to(claim)
            && self.reclaim(claim.cost)
    }

    /// Takes slots from stalled work until `cost` are free. True if it freed any.
    pub(super) fn reclaim(&self, cost: usize) -> bool {
        let Some(stalls) = self.stalls() else { return false };
        let frees_one = |_: &usize| {
            !self.unlocked.slots.has_room_for(cost) && stalls.reclaim(1, None, Remedy::Stop)
        };
        (0..cost).take_while(frees_one).count() > 0
    }

    /// A slot now, or a refusal.
    #[inline]
    pub(crate) fn try_admit(self: &Arc<Self>, claim: &Claim) -> Result<Permit, Rejection> {
        if let Some(permit) = self.take_free(claim) {
            return Ok(permit);
        }
        match self.arrive(claim, Terms { intent: Intent::SlotNow, ..Terms::default() }) {
            Arrival::Admitted(permit) => Ok(permit),
            Arrival::Refused(rejection) => Err(rejection),
            Arrival::Waiting(_) => unreachable!("it asked not to wait"),
        }
    }
}

#[inline]
pub(super) fn permit_of(slots: &Arc<SlotQueue>, grant: Grant) -> Permit {
    let Grant::Slots(share, site) = grant else { unreachable!("it asked for slots") };
    Permit::new(slots, share, site)
}

/// A place in a limiter's queue. Dropping it gives up the place, or the slot if one was granted.
#[derive(Debug)]
pub(crate) struct SlotWaiter {
    waiter: Waiter<SlotScheduler>,
    pub(super) since: Instant,
}

impl SlotWaiter {
    #[inline]
    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Result<Permit, Rejection>> {
        self.poll_grant(waker).map_ok(|(slots, grant)| permit_of(&slots, grant))
    }

    /// The caller must turn the grant into a permit.
    #[inline]
    pub(super) fn poll_grant(
        &mut self,
        waker: &Waker,
    ) -> Poll<Result<(Arc<SlotQueue>, Grant), Rejection>> {
        match self.waiter.poll(waker) {
            WaitPoll::Answered(answer) => Poll::Ready(answer),
            WaitPoll::Waiting | WaitPoll::Front => Poll::Pending,
        }
    }

    /// Leaves the queue as dropped, unless it has just been given its slot.
    #[cfg(feature = "task")]
    pub(crate) fn leave(&mut self, reason: Reason) -> Result<Permit, Rejection> {
        use crate::core::dispatcher::Scheduler;
        let answer =
            self.waiter.decide(|scheduler, step, id| scheduler.drop_waiter(step, id, reason));
        answer.expect("it has just been answered").map(|(slots, grant)| permit_of(&slots, grant))
    }

    pub(crate) fn give_up(&mut self, reason: Reason) -> Rejection {
        self.waiter.give_up(reason)
    }
}
