//! The rules of admission: who runs, who waits and who is dropped.
//!
//! Everything here runs under the engine's lock. It wakes nobody and emits nothing, but leaves
//! [`Notice`]s for the engine to deliver after unlocking.

use std::task::Waker;

use slab::Slab;
use tokio::time::Instant;

use super::{
    adaptive::{Adaptation, Backlog},
    alarm::Alarms,
    claim::Claim,
    forecast::{Holds, Pace},
    lane::Lane,
    list::Id,
    policy::{End, Order, Queue},
    step::{Notice, Step},
    tenants::TenantId,
    wait_list::{Shedding, Standing, WaitList},
};
use crate::{Reason, slots::Slots};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// Newcomers are refused; those in the queue still get their turn.
    Draining,
    Closed,
}

/// What a newcomer is willing to wait for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wants {
    /// A slot now, or a refusal. The lane says whose share it counts toward.
    Now(Lane),
    /// Its turn in a lane.
    Turn(Lane),
}

impl Wants {
    pub(crate) const SLOT: Self = Self::Turn(Lane::SLOTS);

    pub(super) fn lane(self) -> Lane {
        let (Self::Now(lane) | Self::Turn(lane)) = self;
        lane
    }

    /// Whether a free slot ends its wait. In another lane only the resource can.
    #[inline]
    pub(super) fn takes_a_free_slot(self) -> bool {
        matches!(self, Self::Now(_) | Self::Turn(Lane::SLOTS))
    }
}

pub(super) enum Decision {
    Admit(Instant),
    Queue(Id, Instant),
    Refuse(Reason),
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) limit: usize,
    pub(super) queue: Queue,
    pub(super) key_limit: Option<usize>,
    pub(super) phase: Phase,
    gate_shut: bool,
    /// What costly permits hold beyond the one slot that [`Slots`] counts for each.
    pub(super) surplus: usize,
    held_by_keys: usize,
    /// Permits that [`Slots`] counted, but that stood for no admission.
    pub(super) phantoms: u64,
    /// Slots granted to futures that have yet to be polled and collect them.
    pub(super) uncollected: usize,
    /// Waiters that are [`Standing::Called`].
    pub(super) called: usize,
    /// A costly waiter whose turn has come. Slots are saved for it, or small ones would starve it.
    saving_for: Option<Id>,
    /// Nobody expires before this, which spares most steps from working it out.
    no_expiry_before: Option<Instant>,
    pub(super) holds: Holds,
    pub(super) pace: Pace,
    pub(super) adaptation: Option<Box<Adaptation>>,
    /// Set if the queue is adaptive.
    pub(super) backlog: Option<Box<Backlog>>,
    /// Set if the slots are a fleet's.
    #[cfg(feature = "redis")]
    pub(super) lease: Option<Box<super::leased::Lease>>,
    pub(super) waiters: WaitList,
    pub(super) drains: Slab<Option<Waker>>,
    pub(super) alarms: Alarms,
}

impl State {
    pub(super) fn new(
        limit: usize,
        queue: Queue,
        phantoms: u64,
        adaptation: Option<Box<Adaptation>>,
    ) -> Self {
        Self {
            limit,
            queue,
            key_limit: None,
            phase: Phase::Open,
            gate_shut: false,
            surplus: 0,
            held_by_keys: 0,
            phantoms,
            uncollected: 0,
            called: 0,
            saving_for: None,
            no_expiry_before: None,
            holds: Holds::default(),
            pace: Pace::default(),
            adaptation,
            backlog: (queue.order == Order::Adaptive).then(Box::default),
            #[cfg(feature = "redis")]
            lease: None,
            waiters: WaitList::default(),
            drains: Slab::new(),
            alarms: Alarms::default(),
        }
    }

    pub(super) fn in_flight(&self, slots: &Slots) -> usize {
        slots.counts().1 + self.surplus
    }

    pub(super) fn common_held(&self, slots: &Slots) -> usize {
        self.in_flight(slots).saturating_sub(self.held_by_keys)
    }

    #[inline]
    pub(super) fn arrive(&mut self, step: &mut Step<'_>, claim: &Claim, wants: Wants) -> Decision {
        let lane = wants.lane();
        if let Some(reason) = self.turns_away(step, claim, lane) {
            return Decision::Refuse(reason);
        }
        #[cfg(feature = "redis")]
        if let Some(reason) = self.lease.is_some().then(|| self.greet(step, claim, wants)).flatten()
        {
            return Decision::Refuse(reason);
        }
        let front = if claim.is_exchange { None } else { self.dispatch(step) };
        let is_next = front.is_none_or(|front| claim.priority > self.waiters[front].claim.priority);
        if wants.takes_a_free_slot()
            && is_next
            && self.take(step, claim.cost, TenantId { lane, key: claim.key })
        {
            self.phantoms += u64::from(claim.is_exchange);
            return Decision::Admit(step.now);
        }
        if self.phase == Phase::Closed {
            return Decision::Refuse(Reason::Closed);
        }
        if matches!(wants, Wants::Now(_)) {
            return Decision::Refuse(Reason::Full);
        }
        if claim.deadline.is_some_and(|at| self.cannot_get_through(step.now, at, claim, lane)) {
            return Decision::Refuse(Reason::Deadline);
        }
        if self.waiters.len() >= self.queue.capacity {
            let (overflow, common_held) = (self.queue.overflow, self.common_held(step.slots));
            let shedding = Shedding { overflow, spared: self.saving_for, common_held };
            match self.waiters.victim(claim, lane, shedding) {
                Some(victim) => self.answer(step, victim, Err(Reason::Evicted)),
                None => return Decision::Refuse(Reason::Full),
            }
        }
        if self.waiters.len() == 0 {
            self.pace.resume(step.now);
        }
        if let Some(backlog) = &mut self.backlog {
            backlog.join();
        }
        Decision::Queue(self.waiters.push(*claim, lane, step.now), step.now)
    }

    /// The refusals that do not depend on who is waiting.
    #[inline]
    fn turns_away(&mut self, step: &Step<'_>, claim: &Claim, lane: Lane) -> Option<Reason> {
        // An exchange is no newcomer.
        if self.phase != Phase::Open && !claim.is_exchange {
            return Some(Reason::Closed);
        }
        if claim.cost > self.most_cost() {
            return Some(Reason::Cost);
        }
        if claim
            .deadline
            .is_some_and(|at| at <= step.now || self.holds.rules_out(step.now, at - step.now))
        {
            return Some(Reason::Deadline);
        }
        let key_limit = self.key_limit.filter(|_| claim.key.is_some())?;
        let tenant = self.waiters.tenants.get(TenantId { lane, key: claim.key });
        let claimed = tenant.map_or(0, |tenant| tenant.wanted + tenant.held as u128);
        if claim.cost > key_limit {
            return Some(Reason::Cost);
        }
        (claimed + claim.cost as u128 > key_limit as u128).then_some(Reason::KeyLimit)
    }

    /// Drops those who have waited too long, and gives free slots to the rest. Returns who is
    /// left at the front.
    #[inline(always)]
    pub(super) fn dispatch(&mut self, step: &mut Step<'_>) -> Option<Id> {
        let is_due = || self.no_expiry_before.is_none_or(|at| at <= step.now);
        if (self.queue.max_wait.is_some() || self.backlog.is_some()) && is_due() {
            self.expire(step);
        }
        loop {
            let id = self.front(step.slots, Lane::SLOTS)?;
            let is_stuck = self.gate_shut && !step.slots.has_room_for(1);
            if is_stuck && self.waiters[id].claim.is_simple() || !self.move_along(step, id) {
                return Some(id);
            }
        }
    }

    /// Admits, drops or sets aside the front. False if it has to stay.
    fn move_along(&mut self, step: &mut Step<'_>, id: Id) -> bool {
        let cost = self.waiters[id].claim.cost;
        if cost > self.most_cost() {
            self.answer(step, id, Err(Reason::Cost));
        } else if self.is_too_late(step.now, id) {
            self.answer(step, id, Err(Reason::Deadline));
        } else if self.waiters[id].standing == Standing::Unpolled {
            self.shut_gate(step.slots);
            if !step.slots.has_room_for(1) {
                return false;
            }
            self.waiters.set_aside(id);
        } else if !self.admit(step, id) {
            if cost > 1 && step.slots.has_room_for(1) {
                self.saving_for = Some(id);
            }
            return false;
        }
        true
    }

    #[inline(never)]
    fn expire(&mut self, step: &mut Step<'_>) {
        self.no_expiry_before = None;
        while let Some((oldest, expiry)) = self.next_expiry() {
            if step.now < expiry {
                let since = self.waiters.oldest().map(|oldest| self.waiters[oldest].since);
                let soonest = self.backlog.as_ref().zip(since);
                let soonest =
                    soonest.map(|(backlog, since)| backlog.soonest_expiry(step.now, since));
                self.no_expiry_before = Some(expiry.min(soonest.unwrap_or(expiry)));
                return;
            }
            self.answer(step, oldest, Err(Reason::Timeout));
        }
    }

    /// The oldest waiter, and when the queue gives up on it.
    #[inline]
    pub(super) fn next_expiry(&self) -> Option<(Id, Instant)> {
        let oldest = self.waiters.oldest()?;
        let (max_wait, since) = (self.queue.max_wait, |id| self.waiters[id].since);
        let Some(backlog) = &self.backlog else {
            return Some((oldest, since(oldest).checked_add(max_wait?)?));
        };
        // One that slots are saved for is never stale: saving up takes that long.
        let is_saved = |id| self.saving_for == Some(id);
        let next = self.waiters.next_oldest(oldest).filter(|_| is_saved(oldest));
        let expiry = |id| Some((id, backlog.expiry(since(id), max_wait, !is_saved(id))?));
        [oldest].into_iter().chain(next).filter_map(expiry).min_by_key(|&(_, at)| at)
    }

    /// The end of a row that is served.
    #[inline]
    pub(super) fn next_end(&self) -> End {
        let is_standing = || self.backlog.as_ref().is_some_and(|backlog| backlog.is_standing());
        match self.queue.order {
            Order::Lifo => End::Newest,
            Order::Adaptive if is_standing() => End::Newest,
            Order::Fifo | Order::Adaptive => End::Oldest,
        }
    }

    #[inline(always)]
    pub(super) fn front(&self, slots: &Slots, lane: Lane) -> Option<Id> {
        let end = self.next_end();
        let next =
            self.waiters.tenants.to_serve(lane, end, || self.common_held(slots))?.end(end)?;
        let priority = |id| self.waiters[id].claim.priority;
        Some(self.saving_for.filter(|&saved| priority(saved) >= priority(next)).unwrap_or(next))
    }

    /// Passes the front of a lane to the next in line.
    pub(super) fn nudge(&mut self, step: &mut Step<'_>, lane: Lane) {
        let waker = self.call_front(step.slots, lane);
        step.notices.push(Notice { waker, ended: None });
    }

    /// Gives a waiter its slots, if they are free.
    #[inline]
    pub(super) fn admit(&mut self, step: &mut Step<'_>, id: Id) -> bool {
        let (cost, tenant) = (self.waiters[id].claim.cost, self.waiters[id].tenant());
        let fits = self.take(step, cost, tenant);
        if fits {
            self.uncollected += cost;
            self.answer(step, id, Ok(()));
        }
        fits
    }

    #[inline]
    pub(super) fn answer(&mut self, step: &mut Step<'_>, id: Id, answer: Result<(), Reason>) {
        if let Err(Reason::Cancelled | Reason::Timeout | Reason::Deadline) = answer {
            self.note_giving_up(step.now, id);
        }
        let was_trying = self.stand_down(id);
        self.waiters.answer(id, answer);
        self.saving_for.take_if(|saved| *saved == id);
        #[cfg(feature = "redis")]
        if self.lease.is_some() && matches!(answer, Err(Reason::Timeout | Reason::Deadline)) {
            self.keep_place(step, self.waiters[id].claim.cost);
        }
        self.pace.depart(step.now, self.waiters.len(), self.limit);
        let entry = &mut self.waiters[id];
        let since = std::mem::replace(&mut entry.since, step.now);
        let ended = if entry.claim.is_exchange {
            self.phantoms += u64::from(answer.is_ok());
            step.aborted += u64::from(answer.is_err());
            None
        } else {
            Some((answer, since))
        };
        step.notices.push(Notice { waker: entry.waker.take(), ended });
        if was_trying {
            let lane = entry.lane;
            self.nudge(step, lane);
        }
    }

    #[inline]
    fn take(&mut self, step: &mut Step<'_>, cost: usize, tenant: TenantId) -> bool {
        self.shut_gate(step.slots);
        let room = self
            .adaptation
            .as_ref()
            .map_or(cost, |adaptation| adaptation.room_for(cost, self.limit));
        if !step.slots.take_locked(room) {
            return false;
        }
        step.taken += 1;
        if cost > 1 {
            self.surplus += cost - 1;
            self.publish_room(step.slots);
        }
        if tenant.key.is_some() {
            self.held_by_keys += cost;
            self.waiters.tenants.update(tenant, |tenant| tenant.held += cost);
        }
        true
    }

    /// Returns the slots of a permit that is not simple.
    pub(super) fn give_back(&mut self, slots: &Slots, tenant: TenantId, cost: usize) {
        let _visiting_the_lock_already = slots.give_back();
        self.surplus -= cost - 1;
        self.publish_room(slots);
        if tenant.key.is_some() {
            self.held_by_keys -= cost;
            self.waiters.tenants.update(tenant, |tenant| tenant.held -= cost);
        }
    }

    pub(super) fn set_limit(&mut self, slots: &Slots, limit: usize) {
        self.stop_takers(slots);
        self.limit = limit;
        self.publish_room(slots);
    }

    /// Moves on to a later phase. Returns how many were waiting.
    pub(super) fn enter(&mut self, step: &mut Step<'_>, phase: Phase) -> usize {
        self.stop_takers(step.slots);
        self.phase = self.phase.max(phase);
        let queued = self.waiters.len();
        while let Some(id) = self.waiters.oldest().filter(|_| phase == Phase::Closed) {
            self.answer(step, id, Err(Reason::Closed));
        }
        queued
    }

    /// Ends every step: hands out what the step freed, and opens the gate if nobody needs it shut.
    #[inline]
    pub(super) fn settle(&mut self, step: &mut Step<'_>) {
        let needs_the_gate = self.dispatch(step).is_some();
        if self.backlog.is_some() {
            self.watch_backlog(step);
        }
        #[cfg(feature = "redis")]
        let needs_the_gate =
            self.lease.is_some().then(|| self.watch_lease(step)).is_some() || needs_the_gate;
        if self.phase != Phase::Open {
            if self.is_idle(step.slots) {
                let drains = self.drains.iter_mut().map(|(_, waker)| waker.take());
                step.notices.extend(drains.map(|waker| Notice { waker, ended: None }));
            }
        } else if self.gate_shut && !needs_the_gate {
            self.gate_shut = false;
            step.slots.open();
        }
    }

    pub(super) fn is_idle(&self, slots: &Slots) -> bool {
        self.waiters.len() == 0 && self.in_flight(slots) == 0
    }

    #[inline]
    pub(super) fn shut_gate(&mut self, slots: &Slots) {
        if !self.gate_shut {
            self.gate_shut = true;
            slots.shut();
        }
    }

    fn stop_takers(&mut self, slots: &Slots) {
        self.shut_gate(slots);
        slots.turn_back_takers();
        self.phantoms += 1;
    }

    fn publish_room(&self, slots: &Slots) {
        slots.set_room(self.limit.saturating_sub(self.surplus));
    }
}
