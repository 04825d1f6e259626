//! What all the services of one rate share.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{
            AtomicU64, AtomicUsize,
            Ordering::{Acquire, Relaxed},
        },
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    keys::{Denial, Keys},
    quota::{Pace, Rate, Ticks},
};
use crate::{Claim, ConfigError, Reason, Rejection, WhenFull, dump::Kind, limiter::Engine};

// Aligned away from the `Arc`'s count, which other threads write while this is read.
#[repr(align(64))]
#[derive(Debug)]
pub(crate) struct Buckets {
    /// It has the queue and the counters.
    pub(crate) engine: Arc<Engine>,
    pub(super) pace: Pace,
    born: Instant,
    max_keys: usize,
    /// Futures that are in the queue, or have yet to learn that they are not.
    pub(super) waiting: AtomicUsize,
    common: Common,
    keys: Mutex<Keys>,
}

/// The bucket of those with no key.
#[repr(align(64))]
#[derive(Debug, Default)]
struct Common(AtomicU64);

impl Buckets {
    #[track_caller]
    pub(super) fn new(
        name: Arc<str>,
        rate: Rate,
        when_full: WhenFull,
    ) -> Result<Self, ConfigError> {
        let pace = Pace::new(&name, rate)?;
        let unbounded = "a rate cannot push back, so `WhenFull::Wait` would have no bound; use `Queue::fifo(n)`";
        let queue = when_full.bounded().ok_or_else(|| ConfigError::new(&name, unbounded))?;
        Ok(Self {
            engine: Engine::without_slots(Kind::Rate, name, queue),
            pace,
            born: Instant::now(),
            max_keys: rate.max_keys,
            waiting: AtomicUsize::new(0),
            common: Common::default(),
            keys: Mutex::default(),
        })
    }

    #[inline]
    pub(super) fn keys(&self) -> MutexGuard<'_, Keys> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(super) fn ticks(&self, at: Instant) -> Ticks {
        self.pace.ticks(at.saturating_duration_since(self.born))
    }

    /// The refusals that no wait would help.
    #[inline]
    pub(super) fn rules_out(&self, claim: &Claim, now: Instant) -> Option<Reason> {
        if claim.units() > self.pace.most_cost {
            return Some(Reason::Cost);
        }
        claim.due_by().is_some_and(|deadline| deadline <= now).then_some(Reason::Deadline)
    }

    #[inline]
    pub(super) fn has_equals_waiting(&self, claim: &Claim) -> bool {
        self.waiting.load(Acquire) > 0 && self.engine.has_equals_waiting(claim)
    }

    /// Charges a newcomer and counts it as admitted, if the rate allows.
    #[inline]
    pub(super) fn pass(&self, claim: &Claim, now: Instant) -> bool {
        self.take(claim, self.ticks(now)).map(|()| self.engine.pass()).is_ok()
    }

    /// Charges a claim as of `now`.
    #[inline]
    pub(super) fn take(&self, claim: &Claim, now: Ticks) -> Result<(), Denial> {
        let charge = |full_at| self.pace.take(full_at, now, claim.units());
        if let Some(key) = claim.hashed_key() {
            return self.keys().charge(key, now, self.max_keys, charge);
        }
        let Common(full_at) = &self.common;
        let mut seen = full_at.load(Relaxed);
        while let Err(latest) =
            full_at.compare_exchange(seen, charge(seen).map_err(Denial::UsedUp)?, Relaxed, Relaxed)
        {
            seen = latest;
        }
        Ok(())
    }

    /// Whether a claim could be charged at `now`, if `ahead` were charged first.
    pub(super) fn peek(&self, claim: &Claim, now: Ticks, ahead: u128) -> Result<(), Denial> {
        let full_at = match claim.hashed_key() {
            None => self.common.0.load(Relaxed),
            Some(key) => {
                let mut keys = self.keys();
                let full_at = keys.full_at(key);
                if full_at == 0 {
                    keys.make_room(now, self.max_keys).map_err(Denial::NoRoom)?;
                }
                full_at
            }
        };
        let full_at = if ahead == 0 { full_at } else { self.pace.after(full_at.max(now), ahead) };
        self.pace.take(full_at, now, claim.units()).map(drop).map_err(Denial::UsedUp)
    }

    /// What would stop a newcomer from starting now, and for how long.
    pub(super) fn outlook(&self, claim: &Claim, now: Instant) -> Option<(Reason, Duration)> {
        let has_waiters = self.waiting.load(Acquire) > 0;
        let ahead = if has_waiters { self.engine.cost_ahead_of(claim) } else { 0 };
        let now = self.ticks(now);
        Some(self.explain(self.peek(claim, now, ahead).err()?, now))
    }

    pub(super) fn explain(&self, denial: Denial, now: Ticks) -> (Reason, Duration) {
        let (reason, until) = match denial {
            Denial::UsedUp(until) => (Reason::RateLimited, until),
            Denial::NoRoom(until) => (Reason::KeysFull, until),
        };
        (reason, self.pace.duration(until.saturating_sub(now)))
    }

    /// Adds to a refusal from the queue how long the rate will stay used up.
    pub(super) fn advise(&self, rejection: Rejection, claim: &Claim) -> Rejection {
        let wait = self.outlook(claim, Instant::now()).map(|(_, wait)| wait);
        rejection.for_another(wait.unwrap_or_default())
    }
}
