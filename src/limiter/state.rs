//! The rules of admission: who runs, who waits and who is dropped.
//!
//! Everything here runs under the engine's lock. It wakes nobody and emits nothing, but leaves
//! [`Notice`]s for the engine to deliver after unlocking.

use std::task::Waker;

use slab::Slab;
use tokio::time::Instant;

use super::{
    adapting::Adapting,
    adaptive::CallId,
    alarm::Alarms,
    claim::Claim,
    cpu::CpuBudget,
    forecast::{Holds, Pace},
    lane::Lane,
    list::Id,
    permit::Share,
    policy::{End, Order, Queue},
    step::{Notice, Step},
    tenants::TenantId,
    wait_list::{Entry, Shedding, Standing, WaitList},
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
    Admit(Option<Share>),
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
    pub(super) holds: Holds,
    pub(super) pace: Pace,
    /// Set if the limit is adaptive. `limit` is then its maximum.
    pub(super) adapting: Option<Box<Adapting>>,
    /// Set once a handler has been seen to compute.
    pub(super) cpu: Option<Box<CpuBudget>>,
    /// Someone could have a slot, were the budget not spent.
    pub(super) is_holding_for_cpu: bool,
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
        adapting: Option<Box<Adapting>>,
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
            holds: Holds::default(),
            pace: Pace::default(),
            adapting,
            cpu: None,
            is_holding_for_cpu: false,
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

    /// The limit as users see it.
    #[inline]
    pub(super) fn shown_limit(&self) -> usize {
        self.adapting.as_ref().map_or(self.limit, |adapting| adapting.limits.limit())
    }

    /// The highest cost that can ever be admitted.
    #[inline]
    fn most_cost(&self) -> usize {
        #[cfg(feature = "redis")]
        if let Some(lease) = &self.lease {
            return lease.limit;
        }
        self.limit
    }

    pub(super) fn common_held(&self, slots: &Slots) -> usize {
        self.in_flight(slots).saturating_sub(self.held_by_keys)
    }

    #[inline]
    pub(super) fn arrive(&mut self, step: &mut Step<'_>, claim: &Claim, wants: Wants) -> Decision {
        if let Some(reason) = self.turns_away(step, claim) {
            return Decision::Refuse(reason);
        }
        #[cfg(feature = "redis")]
        if let Some(reason) = self.lease.is_some().then(|| self.greet(step, claim, wants)).flatten()
        {
            return Decision::Refuse(reason);
        }
        let claim = &self.find_route(step.now, claim);
        if claim.cpu > 0 && self.is_short_of_cpu(step) {
            return self.join(step, claim, Lane::CPU);
        }
        self.spare_a_refusal(step, claim, wants);
        let front = if claim.is_exchange { None } else { self.dispatch(step) };
        let lane = if self.adapting.is_some() { claim.route.into() } else { wants.lane() };
        let own_front = self.adapting.as_ref().and_then(|_| self.front(step.slots, lane));
        let is_next = claim.is_exchange
            || front
                .iter()
                .chain(&own_front)
                .all(|&id| claim.priority > self.waiters[id].claim.priority);
        if wants.takes_a_free_slot()
            && is_next
            && let Some(call) = self.take(step, claim, lane, step.now, self.waiters.len_of(lane))
        {
            self.phantoms += u64::from(claim.is_exchange);
            return Decision::Admit(Share::of(claim, lane, step.now, call));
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
        self.join(step, claim, lane)
    }

    #[inline]
    fn join(&mut self, step: &mut Step<'_>, claim: &Claim, lane: Lane) -> Decision {
        if !self.make_place(step, claim, lane) {
            return Decision::Refuse(Reason::Full);
        }
        if self.waiters.len() == 0 {
            self.pace.resume(step.now);
        }
        self.note_joining(lane);
        Decision::Queue(self.waiters.push(*claim, lane, step.now), step.now)
    }

    /// Whether one more can wait for a slot.
    #[inline]
    pub(super) fn has_a_place(&self) -> bool {
        self.waiters.len() - self.waiters.len_of(Lane::CPU) < self.queue.capacity
    }

    /// Evicts someone if that is what it takes, and the policy allows it. False if there is no place.
    #[inline]
    pub(super) fn make_place(&mut self, step: &mut Step<'_>, claim: &Claim, lane: Lane) -> bool {
        if if lane == Lane::CPU { self.has_a_place_for_cpu(step) } else { self.has_a_place() } {
            return true;
        }
        let (overflow, common_held) = (self.queue.overflow, self.common_held(step.slots));
        let victim = self.waiters.victim(claim, lane, Shedding { overflow, common_held });
        // One who waits for the CPU has no place in the queue to give.
        let victim = match victim {
            Some(id) if lane != Lane::CPU && self.waiters[id].lane == Lane::CPU => {
                let oldest =
                    self.waiters.longest_lane().and_then(|lane| self.waiters.oldest_in(lane));
                let bar = i16::from(claim.priority) + i16::from(overflow == End::Oldest);
                oldest.filter(|&id| i16::from(self.waiters[id].claim.priority) < bar)
            }
            victim => victim,
        };
        victim.inspect(|&victim| self.answer(step, victim, Err(Reason::Evicted))).is_some()
    }

    /// The refusals that do not depend on who is waiting.
    #[inline]
    fn turns_away(&mut self, step: &Step<'_>, claim: &Claim) -> Option<Reason> {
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
        let (key_limit, key) = self.key_limit.zip(claim.key)?;
        let claimed = self.waiters.tenants.claimed_by(key);
        if claim.cost > key_limit {
            return Some(Reason::Cost);
        }
        (claimed + claim.cost as u128 > key_limit as u128).then_some(Reason::KeyLimit)
    }

    /// Drops those who have waited too long, and gives free slots to the rest. Returns who is
    /// next for one.
    #[inline(always)]
    pub(super) fn dispatch(&mut self, step: &mut Step<'_>) -> Option<Id> {
        if self.waiters.len() == 0 {
            return None;
        }
        self.expire(step);
        loop {
            let next = match self.adapting {
                None => self.front(step.slots, Lane::SLOTS),
                Some(_) => self.next_of_any_route(step),
            };
            let is_stuck = self.gate_shut && !step.slots.has_room_for(1);
            let has_moved = next.is_some_and(|id| {
                !(is_stuck && self.waiters[id].claim.is_one_slot()) && self.move_along(step, id)
            });
            if !(has_moved || self.cpu.is_some() && self.pass_one_for_cpu(step)) {
                return next;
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
        } else if step.slots.has_room_for(1) && self.holds_for_cpu(step, id) {
            return false;
        } else if !self.admit(step, id) {
            if cost > 1 && step.slots.has_room_for(1) {
                self.waiters.line_mut(self.waiters[id].lane).saving_for = Some(id);
            }
            return false;
        }
        true
    }

    /// The end of a lane's rows that is served.
    #[inline]
    pub(super) fn next_end(&self, lane: Lane) -> End {
        match self.waiters.line(lane).and_then(|line| line.backlog.as_ref()) {
            Some(backlog) if backlog.is_standing() => End::Newest,
            None if self.queue.order == Order::Lifo => End::Newest,
            _ => End::Oldest,
        }
    }

    #[inline(always)]
    pub(super) fn front(&self, slots: &Slots, lane: Lane) -> Option<Id> {
        let end = self.next_end(lane);
        let next =
            self.waiters.tenants.to_serve(lane, end, || self.common_held(slots))?.end(end)?;
        let priority = |id| self.waiters[id].claim.priority;
        let saved = self.waiters.line(lane)?.saving_for;
        Some(saved.filter(|&saved| priority(saved) >= priority(next)).unwrap_or(next))
    }

    /// Passes the front of a lane to the next in line.
    pub(super) fn nudge(&mut self, step: &mut Step<'_>, lane: Lane) {
        let waker = self.call_front(step.slots, lane);
        step.notices.push(Notice { waker, ended: None });
    }

    /// Gives a waiter its slots, if they are free.
    #[inline]
    pub(super) fn admit(&mut self, step: &mut Step<'_>, id: Id) -> bool {
        let Entry { claim, lane, since, .. } = self.waiters[id];
        let Some(call) = self.take(step, &claim, lane, since, self.waiters.len_of(lane) - 1) else {
            return false;
        };
        self.waiters[id].call = call;
        self.uncollected += claim.cost;
        self.answer(step, id, Ok(()));
        true
    }

    #[inline]
    pub(super) fn answer(&mut self, step: &mut Step<'_>, id: Id, answer: Result<(), Reason>) {
        if let Err(Reason::Cancelled | Reason::Timeout | Reason::Deadline) = answer {
            self.note_giving_up(step, id, answer == Err(Reason::Cancelled));
        }
        let was_trying = self.stand_down(id);
        self.waiters.answer(id, answer);
        #[cfg(feature = "redis")]
        if self.lease.is_some() && matches!(answer, Err(Reason::Timeout | Reason::Deadline)) {
            self.keep_place(step, self.waiters[id].claim.cost);
        }
        self.pace.depart(step.now, self.waiters.len(), self.shown_limit());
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

    /// Takes a claim's slots, if they are free. An adaptive limit then counts it as a call.
    #[inline]
    fn take(
        &mut self,
        step: &mut Step<'_>,
        claim: &Claim,
        lane: Lane,
        arrived: Instant,
        others_waiting: usize,
    ) -> Option<Option<CallId>> {
        let cost = claim.cost;
        if !self.route_has_room(lane, cost) {
            return None;
        }
        self.shut_gate(step.slots);
        if !step.slots.take_locked(cost) {
            return None;
        }
        step.taken += 1;
        if cost > 1 {
            self.surplus += cost - 1;
            self.publish_room(step.slots);
        }
        if claim.key.is_some() {
            self.held_by_keys += cost;
            self.waiters
                .tenants
                .update(TenantId { lane, key: claim.key }, |tenant| tenant.held += cost);
        }
        if let Some(cpu) = &mut self.cpu {
            cpu.charge(claim.cpu);
        }
        Some(self.adapting.as_deref_mut().map(|adapting| {
            let now = adapting.seconds(step.now);
            let waited = now - adapting.seconds(arrived);
            adapting.limits.start(now, claim.route, cost, waited, others_waiting > 0)
        }))
    }

    /// Returns the slots of a permit that is not simple.
    pub(super) fn give_back(&mut self, step: &Step<'_>, share: Share) {
        let Share { tenant, cost, term, call, unless_told } = share;
        term.inspect(|&(since, deadline)| self.holds.record(step.now, since, deadline));
        if let Some(call) = call {
            self.release_call(step, call, unless_told);
        }
        let _visiting_the_lock_already = step.slots.give_back();
        self.surplus -= cost - 1;
        self.publish_room(step.slots);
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
        if self.waiters.len() > 0 && (self.queue.order == Order::Adaptive || self.cpu.is_some()) {
            self.watch_backlogs(step);
        }
        // An uncounted call must not pass those who wait for their route's limit.
        let needs_the_gate = needs_the_gate || self.adapting.is_some() && self.waiters.len() > 0;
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
