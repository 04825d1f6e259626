//! How the engine applies an adaptive limit: each route's calls wait in a line of their own, so that
//! a route at its limit holds up no other.

use std::{
    cmp::Reverse,
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Claim, Problem,
    adaptive::{Adaptation, CallId, EVERY_CALL, Ending},
    engine::Engine,
    lane::Lane,
    list::Id,
    policy::End,
    state::{State, Wants},
    step::Step,
};
use crate::{ConfigError, dump, slots::Slots};

/// What an adaptive limiter keeps under its lock.
#[derive(Debug)]
pub(super) struct Adapting {
    pub(super) limits: Adaptation,
    born: Instant,
}

impl Adapting {
    pub(super) fn new(min: usize, max: usize) -> Self {
        Self { limits: Adaptation::new(min, max), born: Instant::now() }
    }

    pub(super) fn seconds(&self, now: Instant) -> f64 {
        now.saturating_duration_since(self.born).as_secs_f64()
    }
}

/// Picks the calls that an adaptive limit counts, without the lock. A hint, so it is not loom's.
#[derive(Debug)]
pub(super) struct Sampler {
    share: AtomicU32,
    uncounted_room: AtomicUsize,
}

impl Default for Sampler {
    fn default() -> Self {
        Self { share: EVERY_CALL.into(), uncounted_room: 0.into() }
    }
}

impl Sampler {
    #[inline]
    pub(super) fn picks_next(&self, slots: &Slots) -> bool {
        u32::from(slots.lot()) * EVERY_CALL / 256 < self.share.load(Relaxed)
            || slots.counts().1 >= self.uncounted_room.load(Relaxed)
    }

    pub(super) fn follow(&self, adapting: &Adapting) {
        let (share, room) = adapting.limits.sampling();
        // A store would take the cache line from every thread that reads it.
        if (share, room) != (self.share.load(Relaxed), self.uncounted_room.load(Relaxed)) {
            self.share.store(share, Relaxed);
            self.uncounted_room.store(room, Relaxed);
        }
    }
}

impl Engine {
    #[inline]
    pub(crate) fn is_adaptive(&self) -> bool {
        self.sampler.is_some()
    }

    /// Whether the next call has to come through the lock, to be counted.
    #[inline(always)]
    pub(super) fn counts_next(&self) -> bool {
        self.sampler.as_ref().is_some_and(|sampler| sampler.picks_next(&self.slots))
    }

    /// Gives `claim` the route of this name, unless the user has named one.
    #[cfg(feature = "http")]
    pub(crate) fn on_route(&self, claim: Claim, name: &str) -> Claim {
        let now = Instant::now();
        match &mut self.state.lock().adapting {
            Some(adapting) if claim.route_name.is_none() => {
                Claim { route: adapting.limits.find(adapting.seconds(now), name), ..claim }
            }
            _ => claim,
        }
    }

    /// Moves an adaptive limit to where the user wants it.
    pub(super) fn restart_from(&self, limit: usize) -> Result<(), ConfigError> {
        let result = self.step(|state, _| {
            let Some(Adapting { limits, .. }) = state.adapting.as_deref_mut() else {
                return Ok(());
            };
            let (min, max) = limits.bounds();
            if !(min..=max).contains(&limit) {
                return Err(Problem::OutOfBounds { limit, min, max });
            }
            limits.restart_from(limit);
            Ok(())
        });
        result.map_err(|problem| ConfigError::new(self.name(), problem))
    }

    /// Counts a call's outcome, and with `rests` makes room for what is left of it.
    #[inline(never)]
    pub(super) fn end_call(&self, call: CallId, ending: Ending, rests: bool) {
        self.step(|state, step| state.end_call(step, call, ending, rests));
    }
}

impl State {
    /// The claim with its route looked up.
    #[inline]
    pub(super) fn find_route(&mut self, now: Instant, claim: &Claim) -> Claim {
        match self.adapting.as_deref_mut().zip(claim.route_name) {
            Some((adapting, name)) => {
                Claim { route: adapting.limits.find(adapting.seconds(now), name), ..*claim }
            }
            None => *claim,
        }
    }

    pub(super) fn end_call(&mut self, step: &Step<'_>, call: CallId, ending: Ending, rests: bool) {
        let Some(adapting) = self.adapting.as_deref_mut() else { return };
        let now = adapting.seconds(step.now);
        let lane = adapting.limits.route_of(call).into();
        let waiting = self.waiters.len_of(lane);
        if ending == Ending::Cancelled
            && waiting > 0
            && let Some(age) = adapting.limits.age_if_mostly_queued(now, call)
            && let Some(backlog) = &mut self.waiters.line_mut(lane).backlog
        {
            backlog.lose_oldest(step.now, age, true);
        }
        adapting.limits.end(now, call, ending, waiting);
        if rests {
            adapting.limits.rest(now, call);
        }
    }

    pub(super) fn release_call(&mut self, step: &Step<'_>, call: CallId, unless_told: Ending) {
        self.end_call(step, call, unless_told, false);
        if let Some(adapting) = self.adapting.as_deref_mut() {
            adapting.limits.release(adapting.seconds(step.now), call);
        }
    }

    /// Makes room under a route's limit for whoever a newcomer would cost its place.
    #[inline]
    pub(super) fn spare_a_refusal(&mut self, step: &Step<'_>, claim: &Claim, wants: Wants) {
        let Some(adapting) = self.adapting.as_deref_mut() else { return };
        let (now, route) = (adapting.seconds(step.now), claim.route);
        let is_full =
            self.waiters.len_of(route.into()) > 0 || !adapting.limits.has_room(route, claim.cost);
        adapting.limits.review(now, route, is_full);
        let can_wait = matches!(wants, Wants::Turn(_)) && self.queue.capacity > 0;
        if !is_full || can_wait && self.has_a_place() {
            return;
        }
        // A full queue that evicts does so from its longest line.
        let evicts = can_wait && self.queue.overflow == End::Oldest;
        let loser = self.waiters.longest_lane().filter(|_| evicts);
        self.stretch(step, loser.unwrap_or(claim.route.into()), claim.cost);
    }

    /// Raises the limit of a lane's route, unless the maximum is what holds it back.
    pub(super) fn stretch(&mut self, step: &Step<'_>, lane: Lane, slots: usize) -> bool {
        let Some(adapting) = self.adapting.as_deref_mut() else { return false };
        let now = adapting.seconds(step.now);
        step.slots.has_room_for(1) && adapting.limits.stretch(now, lane.route(), slots)
    }

    /// When the oldest in a growing route's lane has waited long enough to be admitted on trust.
    pub(super) fn trust_at(&self, lane: Lane) -> Option<Instant> {
        let limits = &self.adapting.as_ref().filter(|_| lane != Lane::CPU)?.limits;
        let wait = Duration::from_secs_f64(limits.longest_wait(lane.route())?);
        let wait = self.queue.max_wait.map_or(wait, |max_wait| wait.min(max_wait / 2));
        self.waiters[self.waiters.oldest_in(lane)?].since.checked_add(wait)
    }

    /// Of the waiters whose routes have room, the one who should have the next slot.
    pub(super) fn next_of_any_route(&mut self, step: &Step<'_>) -> Option<Id> {
        let mut best = None;
        for lane in self.waiters.busy_lanes().into_iter().filter(|&lane| lane != Lane::CPU) {
            let Some(id) = self.front(step.slots, lane) else { continue };
            let Claim { cost, priority, .. } = self.waiters[id].claim;
            let has_room = |state: &Self| state.route_has_room(lane, cost);
            if !has_room(self)
                && step.slots.has_room_for(1)
                && self.trust_at(lane).is_some_and(|at| at <= step.now)
            {
                let adapting = self.adapting.as_deref_mut()?;
                adapting.limits.stretch_for_overdue(adapting.seconds(step.now), lane.route(), cost);
            }
            if has_room(self) && !(step.slots.has_room_for(1) && self.holds_for_cpu(step, id)) {
                let share = self.adapting.as_ref()?.limits.share(lane.route());
                best = best.max(Some((priority, Reverse(share), id.key())));
            } else if cost > 1 && !has_room(self) {
                self.waiters.line_mut(lane).saving_for = Some(id);
            }
        }
        best.map(|(.., key)| Id::new(key))
    }

    pub(super) fn route_has_room(&self, lane: Lane, cost: usize) -> bool {
        self.adapting.as_ref().is_none_or(|adapting| adapting.limits.has_room(lane.route(), cost))
    }

    /// Lifts the limits of routes whose calls have stopped ending.
    pub(super) fn review_routes(&mut self, step: &Step<'_>) {
        let Some(adapting) = self.adapting.as_deref_mut() else { return };
        for lane in self.waiters.busy_lanes().into_iter().filter(|&lane| lane != Lane::CPU) {
            adapting.limits.review(adapting.seconds(step.now), lane.route(), true);
        }
    }

    pub(super) fn describe_routes(&self) -> Vec<dump::Route> {
        let Some(adapting) = &self.adapting else { return Vec::new() };
        let mut queued = [0; super::adaptive::MOST_ROUTES];
        for entry in self.waiters.iter().filter(|entry| entry.is_waiting()) {
            queued[usize::from(entry.claim.route.0)] += 1;
        }
        adapting.limits.describe(|route| queued[usize::from(route.0)])
    }
}
