//! The adaptive limit and the adaptive queue.
//!
//! A front asks for its permit to be timed, and a sample of them are. What they find goes to the
//! [`Controller`], which knows nothing of the engine.

mod backlog;
mod belief;
mod controller;
mod stopwatch;
mod window;

use std::{ops::RangeInclusive, sync::atomic::Ordering::Relaxed};

use tokio::time::Instant;

pub(crate) use self::controller::Ending;
pub use self::stopwatch::Outcome;
pub(super) use self::{backlog::Backlog, stopwatch::Stopwatch};
use self::{
    backlog::Levels,
    controller::{Call, Controller},
};
use super::{engine::Engine, list::Id, state::State, step::Step};
use crate::{
    ConfigError,
    limiter::Problem,
    observe::Report,
    slots::{EVERY_CALL, Slots},
};

/// A queue with more places than this is no reason to be slower in making room.
const MOST_PLACES: usize = 512;
/// The sampling rate is reviewed after this many timed calls, and aims for them to take this long.
const BATCH: u64 = 64;
const BATCH_SECONDS: RangeInclusive<f64> = 0.002..=0.008;

/// What an adaptive limiter keeps under its lock.
#[derive(Debug)]
pub(super) struct Adaptation {
    controller: Controller,
    bounds: RangeInclusive<usize>,
    born: Instant,
    /// Slots whose work is no load on the dependency, such as streams. The limit is this much higher.
    resting: usize,
    /// The sum over time of the slots at work, up to `changed`, and how many they have been since.
    slot_seconds: f64,
    changed: f64,
    working: f64,
    timed: u64,
    batch_began: f64,
}

impl Adaptation {
    pub(super) fn new(bounds: RangeInclusive<usize>) -> Self {
        let controller = Controller::new(*bounds.start(), *bounds.end());
        Self {
            controller,
            bounds,
            born: Instant::now(),
            resting: 0,
            slot_seconds: 0.0,
            changed: 0.0,
            working: 0.0,
            timed: 0,
            batch_began: 0.0,
        }
    }

    pub(super) fn limit(&self) -> usize {
        let limit = self.controller.limit().saturating_add(self.resting);
        limit.clamp(*self.bounds.start(), *self.bounds.end())
    }

    pub(super) fn can_move(&self) -> bool {
        self.bounds.start() < self.bounds.end()
    }

    /// The free slots that work of this cost needs. What costs more than the limit runs alone, as
    /// long as that keeps within the maximum. `in_force` is the engine's limit, which can lag ours.
    pub(super) fn room_for(&self, cost: usize, in_force: usize) -> usize {
        let spare = self.bounds.end() - in_force;
        cost.min(self.controller.limit()).max(cost.saturating_sub(spare))
    }

    /// Notes how many slots are taken from `now` on, and returns how many of them are at work.
    fn count(&mut self, now: f64, in_flight: usize) -> f64 {
        self.slot_seconds += self.working * (now - self.changed).max(0.0);
        self.changed = self.changed.max(now);
        self.working = in_flight.saturating_sub(self.resting) as f64;
        self.working
    }

    fn pace(&mut self, slots: &Slots, now: f64) {
        self.timed += 1;
        let took = now - self.batch_began;
        // After a peak, a whole batch at the peak's rate of sampling could take hours.
        if self.timed < BATCH && took <= *BATCH_SECONDS.end() {
            return;
        }
        if !BATCH_SECONDS.contains(&took) {
            let share = f64::from(slots.timed_share.load(Relaxed));
            let share = share * 2.0 * took / BATCH_SECONDS.end();
            slots.timed_share.store((share as u32).clamp(1, EVERY_CALL), Relaxed);
        }
        (self.timed, self.batch_began) = (0, now);
    }
}

/// How things stood when a timed call started.
#[derive(Clone, Copy, Debug, Default)]
struct Start {
    at: f64,
    slots: f64,
    slot_seconds: f64,
    filled_the_limit: bool,
}

/// What the engine knows when something happens.
struct Moment {
    now: f64,
    queued: f64,
    in_flight: usize,
    /// The mean cost of the work in flight.
    cost: f64,
}

impl Engine {
    pub(crate) fn is_adaptive(&self) -> bool {
        self.is_adaptive
    }

    /// Someone is waiting for a slot, or has been refused one.
    #[cold]
    pub(super) fn press(&self) {
        let places = self.when_full().queue().capacity.min(MOST_PLACES) as f64;
        self.adapt(|adaptation, at| adaptation.controller.press(at.now, at.queued, places));
    }

    /// Moves an adaptive limit to where the user wants it.
    pub(super) fn resume_from(&self, limit: usize) -> Result<(), ConfigError> {
        let mut result = Ok(());
        self.adapt(|adaptation, at| {
            let (min, max) = adaptation.bounds.clone().into_inner();
            if adaptation.bounds.contains(&limit) {
                adaptation.controller.resume_from(at.now, limit.saturating_sub(adaptation.resting));
            } else {
                result = Err(Problem::OutOfBounds { limit, min, max });
            }
        });
        result.map_err(|problem| ConfigError::new(self.name(), problem))
    }

    fn start(&self) -> Start {
        let mut start = Start::default();
        self.adapt(|adaptation, at| {
            let slots = adaptation.count(at.now, at.in_flight).max(1.0);
            let filled_the_limit =
                at.in_flight as f64 + at.cost > adaptation.limit() as f64 || at.queued > 0.0;
            start = Start {
                at: at.now,
                slots,
                slot_seconds: adaptation.slot_seconds,
                filled_the_limit,
            };
        });
        start
    }

    fn record(&self, start: Start, ending: Ending) {
        self.adapt(|adaptation, at| {
            let others = adaptation.count(at.now, at.in_flight.saturating_sub(at.cost as usize));
            let slot_seconds = adaptation.slot_seconds - start.slot_seconds;
            let call = Call {
                started: start.at,
                slots: [start.slots, others + at.cost.floor()],
                cost: at.cost,
                mean_slots: slot_seconds / (at.now - start.at).max(1e-6),
                filled_the_limit: start.filled_the_limit,
                ending,
            };
            adaptation.controller.record(at.now, call, at.queued);
            adaptation.pace(&self.slots, at.now);
        });
    }

    /// Tells the adaptation something, and applies the limit that it then wants.
    fn adapt(&self, tell: impl FnOnce(&mut Adaptation, Moment)) {
        let now = Instant::now();
        let mut state = self.state.lock();
        let (queued, in_flight) = (state.waiters.len() as f64, state.in_flight(&self.slots));
        let cost =
            1.0 + state.surplus as f64 / in_flight.saturating_sub(state.surplus).max(1) as f64;
        let Some(adaptation) = &mut state.adaptation else { return };
        let now = now.saturating_duration_since(adaptation.born).as_secs_f64();
        tell(adaptation, Moment { now, queued, in_flight, cost });
        if adaptation.limit() == state.limit {
            return;
        }
        drop(state);
        self.step(|state, step| self.meter.set_limit(state.follow_adaptation(step.slots)));
        self.meter.report(Report::SETTINGS);
    }
}

impl State {
    fn follow_adaptation(&mut self, slots: &Slots) -> usize {
        let limit = self.adaptation.as_ref().map_or(self.limit, |adaptation| adaptation.limit());
        self.set_limit(slots, limit);
        limit
    }

    #[inline(never)]
    pub(super) fn watch_backlog(&mut self, step: &Step<'_>) {
        let (taken, in_flight) = step.slots.counts();
        let ended = (taken - in_flight as u64).saturating_sub(self.phantoms);
        let levels = Levels { now: step.now, queued: self.waiters.len(), in_flight, ended };
        let oldest = self.waiters.oldest().map(|oldest| self.waiters[oldest].since);
        if let Some(backlog) = &mut self.backlog {
            backlog.observe(levels, oldest);
        }
    }

    #[inline]
    pub(super) fn note_giving_up(&mut self, now: Instant, id: Id) {
        if let Some(backlog) = &mut self.backlog
            && self.waiters.oldest() == Some(id)
        {
            backlog.lose_oldest(now, self.waiters[id].since);
        }
    }

    /// The highest cost that can ever be admitted.
    #[inline]
    pub(super) fn most_cost(&self) -> usize {
        #[cfg(feature = "redis")]
        if let Some(lease) = &self.lease {
            return lease.limit;
        }
        self.adaptation.as_ref().map_or(self.limit, |adaptation| *adaptation.bounds.end())
    }
}
