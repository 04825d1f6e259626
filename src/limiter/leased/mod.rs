//! An engine whose slots are leased from a fleet. Nothing here knows Redis.
//!
//! Its gate never opens, so every admission visits the lock, where the lease is checked against the
//! clock. That holds even if the task that renews the lease has not run.

mod lease;

use std::{sync::Arc, task::Waker};

use tokio::time::Instant;

pub(super) use self::lease::Lease;
pub(crate) use self::lease::{Ask, Grant};
use super::{
    Claim, Engine, Lane, Wants, WhenFull,
    policy::End,
    state::{Phase, State},
    step::{Notice, Step},
    wait_list::Shedding,
};
use crate::{Reason, observe::Report};

/// What the renewing task should do next.
pub(crate) struct Due {
    /// Redis should hear from us now.
    pub(crate) has_news: bool,
    /// When to call [`Engine::tend`] again.
    pub(crate) at: Option<Instant>,
}

impl Engine {
    /// It has no slots until it is granted some. `fallback` is its limit while it is cut off.
    #[track_caller]
    pub(crate) fn leased(
        name: Arc<str>,
        limit: usize,
        when_full: WhenFull,
        fallback: usize,
    ) -> Arc<Self> {
        let engine = Self::new(name, 0, when_full);
        let lease = Lease::new(limit, fallback, when_full.queue().capacity, Instant::now());
        let mut state = engine.state.lock();
        state.lease = Some(Box::new(lease));
        state.shut_gate(&engine.slots);
        drop(state);
        engine
    }

    /// Changes what this process says that the fleet's limit is. False if it is in no fleet.
    pub(super) fn propose_limit(&self, limit: usize) -> bool {
        let is_leased = self.state.lock().lease.is_some();
        if is_leased {
            self.with_lease(|lease, _| lease.propose(limit));
        }
        is_leased
    }

    /// What to tell Redis now.
    pub(crate) fn ask(&self) -> Ask {
        self.step(|state, step| {
            let (load, is_open) = (state.load(step), state.phase == Phase::Open);
            state.lease().ask(step.now, load, is_open)
        })
    }

    /// Takes Redis's answer to the last [`Self::ask`], if there was one.
    pub(crate) fn hear(&self, answer: Option<Grant>) {
        self.with_lease(|lease, now| lease.hear(now, answer));
    }

    /// Does what the passing of time calls for. `waker` is woken when that may change, and if it
    /// `listens`, when there is news for Redis.
    pub(crate) fn tend(&self, waker: &Waker, listens: bool) -> Due {
        self.with_lease(|_, _| ());
        let (waker, now) = (waker.clone(), Instant::now());
        let mut state = self.state.lock();
        let in_flight = state.in_flight(&self.slots);
        let lease = state.lease();
        let _stale = lease.waker.replace(waker);
        lease.listens = listens;
        let due = Due { has_news: listens && lease.has_news(now, in_flight), at: lease.next_due() };
        drop(state);
        due
    }

    fn with_lease(&self, change: impl FnOnce(&mut Lease, Instant)) {
        let has_moved = self.step(|state, step| {
            change(state.lease(), step.now);
            state.follow_lease(step);
            state.dispatch(step);
            state.shed_excess(step);
            let limit = state.limit;
            let has_moved = std::mem::replace(&mut state.lease().shown, limit) != limit;
            if has_moved {
                self.meter.set_limit(limit);
            }
            has_moved
        });
        if has_moved {
            self.meter.report(Report::SETTINGS);
        }
    }
}

/// The work that is here.
#[derive(Clone, Copy)]
struct Load {
    in_flight: usize,
    /// The slots that running and waiting work could use.
    demand: usize,
    /// The cost of the waiter that is next.
    next_cost: usize,
}

impl State {
    fn lease(&mut self) -> &mut Lease {
        self.lease.as_mut().expect("only a fleet's engine comes here")
    }

    fn load(&self, step: &Step<'_>) -> Load {
        let in_flight = self.in_flight(step.slots);
        let next = self.front(step.slots, Lane::SLOTS);
        let next_cost = next.map_or(0, |id| self.waiters[id].claim.cost);
        let demand = in_flight.saturating_add(self.waiters.len().saturating_mul(next_cost));
        Load { in_flight, demand, next_cost }
    }

    /// Begins every step: makes the limit and the queue what the lease allows at this instant.
    #[inline(never)]
    pub(super) fn follow_lease(&mut self, step: &mut Step<'_>) {
        let in_flight = self.in_flight(step.slots);
        let lease = self.lease();
        lease.advance(step.now);
        let (limit, places) = (lease.usable(), lease.places(in_flight));
        self.queue.capacity = places;
        if limit != self.limit {
            self.set_limit(step.slots, limit);
        }
        while let Some(id) = self.front(step.slots, Lane::SLOTS) {
            let cost = self.waiters[id].claim.cost;
            if !self.lease().rules_out(cost) {
                break;
            }
            self.answer(step, id, Err(Reason::NoLease));
        }
    }

    /// Notes a newcomer's demand, which no later look would see if it is refused.
    #[inline(never)]
    pub(super) fn greet(&mut self, step: &Step<'_>, claim: &Claim, wants: Wants) -> Option<Reason> {
        let demand = self.load(step).demand.saturating_add(claim.cost);
        let is_short = demand > self.limit;
        let lease = self.lease();
        lease.note(demand);
        if is_short && matches!(wants, Wants::Now(_)) {
            lease.miss(step.now, demand, claim.cost);
        }
        lease.rules_out(claim.cost).then_some(Reason::NoLease)
    }

    /// A waiter ran out of time. If no slot ever came for it, the process stays in the fleet's line,
    /// or one whose waits are shorter than the line would never reach the front.
    #[cold]
    pub(super) fn keep_place(&mut self, step: &Step<'_>, cost: usize) {
        if self.limit < cost {
            self.lease().miss(step.now, cost, cost);
        }
    }

    /// Drops those who waited beyond the queue's capacity for slots that are not coming.
    fn shed_excess(&mut self, step: &mut Step<'_>) {
        let load = self.load(step);
        let lease = self.lease();
        let places = if lease.is_out_of_patience(step.now) {
            lease.capacity
        } else {
            lease.places(load.in_flight)
        };
        let overflow = self.queue.overflow;
        let reason = if overflow == End::Newest { Reason::Full } else { Reason::Evicted };
        while let Some(oldest) = self.waiters.oldest().filter(|_| self.waiters.len() > places) {
            let common_held = self.common_held(step.slots);
            let shedding = Shedding { overflow, common_held };
            let victim =
                self.waiters.victim(&Claim::new().priority(i8::MAX), Lane::SLOTS, shedding);
            self.answer(step, victim.unwrap_or(oldest), Err(reason));
            self.lease().miss(
                step.now,
                load.in_flight.saturating_add(load.next_cost),
                load.next_cost,
            );
        }
    }

    /// Ends every step: wakes the renewing task if it has something to do.
    #[inline(never)]
    pub(super) fn watch_lease(&mut self, step: &mut Step<'_>) {
        let (load, waiting) = (self.load(step), self.waiters.len());
        let lease = self.lease();
        lease.note(load.demand);
        if load.in_flight > 0 {
            lease.note_service();
        }
        let has_begun_to_overflow = lease.count_waiters(step.now, waiting);
        if has_begun_to_overflow || lease.listens && lease.has_news(step.now, load.in_flight) {
            step.notices
                .extend(lease.waker.take().map(|waker| Notice { waker: Some(waker), ended: None }));
        }
    }
}
