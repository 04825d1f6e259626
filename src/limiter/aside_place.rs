//! A request's own side of [standing aside](super::aside).

use std::{
    sync::Arc,
    task::{Poll, Waker},
};

use super::{
    adaptive::CallId,
    aside::{AsideMember, Return, Want},
    permit::Permit,
    scheduler::SlotQueue,
    terms::Share,
};
use crate::{
    core::{
        claim::Claim,
        outcome::Ending,
        queue::{Holding, LineId, Step},
    },
    observe::Report,
};

const PLACES_PER_SLOT: usize = 16;
const FEWEST_PLACES: usize = 64;

/// One request's place in the set. It lasts until the request ends, whether or not that has a slot.
#[derive(Debug)]
pub(crate) struct AsidePlace {
    slots: Arc<SlotQueue>,
    key: usize,
    holding: Option<Holding>,
}

impl AsidePlace {
    /// A place for work that has `holding`. `None` if `most` are taken, or the usual number.
    pub(crate) fn new(
        slots: &Arc<SlotQueue>,
        holding: Option<Holding>,
        most: Option<usize>,
    ) -> Option<Self> {
        let holding = holding.map(Holding::without_deadline);
        let mut locked = slots.lock();
        let scheduler = &mut locked.scheduler;
        let usual = scheduler.highest_cost().saturating_mul(PLACES_PER_SLOT).max(FEWEST_PLACES);
        if scheduler.aside.len() >= most.unwrap_or(usual) {
            return None;
        }
        holding.inspect(|it| scheduler.waiters.hold(it.line(), it.key(), it.cost));
        let cost = holding.map_or(1, |holding| holding.cost);
        let key = scheduler.aside.members.insert(AsideMember { cost, want: Want::Nothing });
        slots.account.meter.shift_slow_clients(0, 1);
        drop(locked);
        slots.account.meter.report(&Report::SETTINGS);
        slots.keep_looking_at_stalls();
        Some(Self { slots: slots.clone(), key, holding })
    }

    /// With `is_call`, it has work to do that its route's adaptive limit must bound and time.
    pub(crate) fn poll_slots(&self, waker: &Waker, is_call: bool) -> Poll<Permit> {
        let mut waker = Some(waker.clone());
        self.slots.reclaim(1);
        let share = self.slots.step(|scheduler, step| {
            let aside = &mut scheduler.aside;
            if matches!(aside.members[self.key].want, Want::Nothing) {
                let route = self.holding.filter(|_| is_call).map(|holding| holding.line());
                // With no waker, since it may be served at once.
                aside.members[self.key].want =
                    Want::Returning(Return { waker: None, route, since: step.now });
                aside.returning.push_back(self.key);
                scheduler.serve_returning(step);
            }
            let want = &mut scheduler.aside.members[self.key].want;
            if let Want::Granted(cost, call) = *want {
                *want = Want::Nothing;
                return Poll::Ready(share_of(cost, call, step));
            }
            if let Want::Returning(asked) = want {
                std::mem::swap(&mut asked.waker, &mut waker);
            }
            Poll::Pending
        });
        if share.is_pending() {
            self.slots.keep_looking_at_stalls();
        }
        share.map(|share| Permit::new(&self.slots, share, None).timed(Ending::Cancelled))
    }

    /// Returns slots that have been granted and not collected. False if there are none.
    pub(crate) fn decline_slots(&self) -> bool {
        self.slots.step(|scheduler, step| {
            let want = &mut scheduler.aside.members[self.key].want;
            let Want::Granted(cost, call) = *want else { return false };
            *want = Want::Nothing;
            let share = share_of(cost, call, step);
            scheduler.give_back(step, share);
            true
        })
    }
}

fn share_of(cost: usize, call: Option<CallId>, step: &Step) -> Option<Share> {
    let holding = Holding::of(&Claim::new().cost(cost), LineId::FIRST, step.now);
    let share = Share { holding, call, ending_if_dropped: Ending::Ignored, in_dry_run: None };
    (cost > 1 || call.is_some()).then_some(share)
}

impl Drop for AsidePlace {
    fn drop(&mut self) {
        let _waker = self.slots.step(|scheduler, step| {
            let member = scheduler.aside.members.remove(self.key);
            match member.want {
                Want::Nothing => {}
                Want::Returning(_) => {
                    scheduler.aside.withdraw(self.key);
                    scheduler.slots.wanted_back = 0;
                }
                Want::Granted(cost, call) => {
                    let share = share_of(cost, call, step);
                    scheduler.give_back(step, share);
                }
            }
            self.holding.inspect(|&holding| scheduler.release_key(step.now, holding));
            self.slots.account.meter.shift_slow_clients(1, 0);
            member
        });
        self.slots.account.meter.report(&Report::SETTINGS);
    }
}
