//! A limit that is lent from outside the process, for a time.
//!
//! Such a limiter's gate never opens, so every admission visits the lock, where the lease is checked
//! against the clock. That holds even if whatever renews the lease has not run.
#![cfg_attr(not(feature = "redis"), allow(dead_code))]

use std::{any::Any, fmt::Debug, task::Waker};

use tokio::time::Instant;

use super::slots::LockedSlots;
use crate::{
    core::{
        claim::{Claim, Key},
        list::{End, Id},
        queue::{
            LineId, Step, WaitList,
            eviction::{self, Newcomer},
        },
    },
    error::Reason,
};

/// What lends a limiter its slots. It runs under the queue's lock.
pub(crate) trait Lease: Any + Debug + Send {
    /// What may run and wait at this instant.
    fn terms(&mut self, now: Instant, in_flight: usize) -> LeaseTerms;

    /// The highest cost that it could ever lend slots for.
    fn highest_cost(&self) -> usize;

    /// Whether work of this cost cannot run until the lender is back.
    fn rules_out(&self, cost: usize) -> bool;

    /// The user has set the limit.
    fn propose(&mut self, limit: usize);

    /// The user has set the queue's own places.
    fn set_capacity(&mut self, capacity: usize);

    /// This many slots are wanted.
    fn note_demand(&mut self, demand: usize);

    /// Work was refused before slots could come for it.
    fn note_miss(&mut self, now: Instant, demand: usize, cost: usize);

    /// Ends every step. Returns the waker of whatever renews it, if that has something to do.
    fn note_load(&mut self, now: Instant, load: Load) -> Option<Waker>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseTerms {
    pub(crate) slots: usize,
    /// The queue's own places, and one for each slot that may be on its way.
    pub(crate) places: usize,
    /// How many may go on waiting. It is less once those slots have taken too long.
    pub(crate) lasting_places: usize,
}

/// The work that is here.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub(crate) in_flight: usize,
    pub(crate) waiting: usize,
    /// The slots that running and waiting work could use.
    pub(crate) demand: usize,
    /// The cost of the waiter that is next.
    pub(crate) next_cost: usize,
}

impl Load {
    pub(super) fn of<T>(slots: &LockedSlots, waiters: &WaitList<T>) -> Self {
        let (in_flight, waiting) = (slots.in_flight(), waiters.len());
        let next_cost =
            waiters.front(LineId::FIRST, || in_flight).map_or(0, |id| waiters[id].claim.cost);
        let (waiting, next_cost) =
            (waiting + usize::from(slots.wanted_back > 0), next_cost.max(slots.wanted_back));
        let demand = in_flight.saturating_add(waiting.saturating_mul(next_cost));
        Self { in_flight, waiting, demand, next_cost }
    }
}

/// Makes the limit and the queue what the lease allows at this instant.
pub(super) fn follow<T>(
    lease: &mut dyn Lease,
    now: Instant,
    slots: &mut LockedSlots,
    waiters: &mut WaitList<T>,
) {
    let terms = lease.terms(now, slots.in_flight());
    waiters.policy.capacity = terms.places;
    if terms.slots != slots.limit() {
        slots.set_limit(terms.slots);
    }
}

/// The next waiter, if it cannot run until the lender is back.
pub(super) fn ruled_out<T>(
    lease: &dyn Lease,
    slots: &LockedSlots,
    waiters: &WaitList<T>,
) -> Option<Id> {
    let front = waiters.front(LineId::FIRST, || slots.in_flight());
    front.filter(|&id| lease.rules_out(waiters[id].claim.cost))
}

/// Drops those who waited beyond the queue's own places for slots that are not coming. Returns their keys.
pub(super) fn shed_excess<T>(
    lease: &mut dyn Lease,
    step: &mut Step,
    slots: &LockedSlots,
    waiters: &mut WaitList<T>,
) -> Vec<Key> {
    let Load { in_flight, next_cost, .. } = Load::of(slots, waiters);
    let places = lease.terms(step.now, in_flight).lasting_places;
    let reason =
        if waiters.policy.overflow == End::Newest { Reason::Full } else { Reason::Evicted };
    let strongest = Newcomer { claim: &Claim::new().priority(i8::MAX), line: LineId::FIRST };
    let mut keys = Vec::new();
    while let Some(oldest) = waiters.oldest().filter(|_| waiters.len() > places) {
        let victim =
            eviction::victim(waiters, strongest, LineId::FIRST, in_flight).unwrap_or(oldest);
        waiters.answer(step, victim, Err(reason));
        keys.extend(waiters[victim].claim.key);
        lease.note_miss(step.now, in_flight.saturating_add(next_cost), next_cost);
    }
    keys
}
