//! What one process holds of a fleet's limit, and what it should ask for. It is handed `now`.
//!
//! The rule that keeps the ceiling: Redis never counts fewer slots for us than the last
//! [`Ask::keep`], and we use more than that only once a reply grants them. So slots go back in two
//! moves (stop using them, then say so), and a lost request or reply can only leave Redis counting
//! too many.
//!
//! A process counts nine tenths of a lease from when it sent the request, and renews at least four times a
//! lease. Slots move between processes by these rules, which `exchange.lua` applies:
//!
//! - A process asks as soon as it needs more, for its need and a spare block of a quarter more. Spares are lent
//!   only while nobody is short, and never take the last eighth of the limit. An idle process keeps one, if half
//!   the limit stays free.
//! - When needs sum past the limit, small needs are met and the rest is split evenly.
//! - Redis cannot call a process, so holders ask: every 100 ms, or 10 ms while slots are scarce. Past 100 and 20
//!   holders these stretch, to 1 ms and 0.5 ms for each.
//! - With fewer slots than processes, those with work take turns of ten of the shorter intervals. Whoever was
//!   served longest ago goes first. So does a request that costs more than a fair share.
//! - When work is refused because a slot came too late, the process keeps that slot for its next request. It
//!   keeps it for 250 ms, and while none of its work runs, for 2, 1, 4, 1, 2, 1, 8... times that. So no process
//!   starves, however rare its requests are.

use std::{task::Waker, time::Duration};

use tokio::time::Instant;

use super::without_redis::WithoutRedis;
use crate::limiter::lease::{Lease, LeaseTerms, Load};

/// How long work that the queue has no place for may wait for slots that this process is owed, and
/// the least time that a slot which came too late for refused work is kept for its next try.
const PATIENCE: Duration = Duration::from_millis(250);
/// Peaks of demand are kept for at least this long, or brief work would seem to be none.
const WINDOW: Duration = Duration::from_millis(8);
/// How long past demand is a reason to keep spare slots.
const MEMORY: Duration = Duration::from_secs(1);
/// Scripts count in floating point, where sums of these stay exact.
const MOST_SLOTS: u64 = 1 << 40;

/// One process's report to the fleet.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ask {
    pub(super) limit: usize,
    /// The slots of our lease, if it is still valid.
    pub(super) leased: usize,
    /// What we may be using until we hear otherwise.
    pub(super) keep: usize,
    pub(super) need: usize,
    /// The fewest slots that are of any use.
    pub(super) least: usize,
    /// The need, and spare slots for what may come.
    pub(super) want: usize,
}

/// The fleet's answer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grant {
    pub(super) slots: usize,
    /// What we are owed, of which others may still hold a part.
    pub(super) share: usize,
    pub(super) limit: usize,
    pub(super) until: Instant,
    /// Redis may have forgotten leases, and is waiting for them to end.
    pub(super) is_recovering: bool,
}

/// Demand that was refused before slots could come for it.
#[derive(Clone, Copy, Debug)]
struct Miss {
    demand: usize,
    cost: usize,
    /// Since when there have been slots enough for one try. Until then it keeps its place in the
    /// fleet's line.
    since: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct FleetLease {
    own_limit: usize,
    /// The lowest limit in the fleet.
    limit: usize,
    /// The same, if others have made it lower than our own. It holds while we are cut off.
    lowered_limit: Option<usize>,
    without_redis: WithoutRedis,
    /// The queue's own.
    capacity: usize,

    slots: usize,
    /// `None` once the lease has ended.
    until: Option<Instant>,
    /// The most slots that we can hope for.
    most_expected: usize,
    asked: Ask,
    /// What Redis counts for us.
    counted: usize,
    is_unanswered: bool,
    is_cut_off: bool,

    /// The highest demand since an instant, over a short time and a long one.
    peak: (usize, Instant),
    recent: (usize, Instant),
    demand: usize,
    missed: Option<Miss>,
    /// How often a slot has been sent for, for refused work, since any work last ran.
    tries: u32,
    overflowing_since: Option<Instant>,

    /// The renewing task, and whether it wants to hear of news for Redis.
    pub(super) waker: Option<Waker>,
    pub(super) listens: bool,
}

pub(super) fn countable(limit: usize) -> usize {
    (limit as u64).min(MOST_SLOTS) as usize
}

impl FleetLease {
    pub(super) fn new(
        limit: usize,
        without_redis: WithoutRedis,
        capacity: usize,
        now: Instant,
    ) -> Self {
        let limit = countable(limit);
        Self {
            own_limit: limit,
            limit,
            lowered_limit: None,
            without_redis,
            capacity,
            slots: 0,
            until: None,
            most_expected: limit,
            asked: Ask::default(),
            counted: 0,
            is_unanswered: false,
            is_cut_off: false,
            peak: (0, now),
            recent: (0, now),
            demand: 0,
            missed: None,
            tries: 0,
            overflowing_since: None,
            waker: None,
            listens: false,
        }
    }

    /// Ends the lease if its time has come. That alone cuts nobody off, since after a pause Redis
    /// may well answer.
    fn advance(&mut self, now: Instant) {
        if self.until.take_if(|until| *until <= now).is_some() {
            (self.slots, self.most_expected) = (0, self.limit);
        }
        self.is_cut_off |= self.until.is_none() && self.is_unanswered;
    }

    /// How much may run.
    fn usable(&self) -> usize {
        if self.is_cut_off { self.slots.max(self.fallback()) } else { self.slots }
    }

    fn fallback(&self) -> usize {
        self.without_redis.slots(self.own_limit.min(self.lowered_limit.unwrap_or(usize::MAX)))
    }

    /// How many may wait: the queue's own, and one for each slot that may be on its way.
    fn places(&self, in_flight: usize) -> usize {
        let most_expected = if self.is_cut_off { 0 } else { self.most_expected };
        self.capacity.saturating_add(most_expected.saturating_sub(self.slots.max(in_flight)))
    }

    /// How long to keep a slot for refused work: 1, 2, 1, 4, 1, 2, 1, 8… times [`PATIENCE`]. In time
    /// that spans any gap between requests, while the mean, which is idle time, hardly grows.
    fn keeps_for(&self) -> Duration {
        PATIENCE * (1 << self.tries.max(1).trailing_zeros())
    }

    /// True if the queue has just gone past its own capacity.
    fn count_waiters(&mut self, now: Instant, waiting: usize) -> bool {
        let was = self.overflowing_since;
        self.overflowing_since = (waiting > self.capacity).then(|| was.unwrap_or(now));
        was.is_none() && self.overflowing_since.is_some()
    }

    fn is_out_of_patience(&self, now: Instant) -> bool {
        self.overflowing_since.is_some_and(|since| since + PATIENCE <= now)
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.overflowing_since.map(|since| since + PATIENCE).into_iter().chain(self.until).min()
    }

    fn recent_miss(&self, now: Instant) -> Option<Miss> {
        let is_recent = |miss: &Miss| miss.since.is_none_or(|since| now < since + self.keeps_for());
        self.missed.filter(|miss| is_recent(miss) && miss.cost <= self.limit)
    }

    fn need(&self, now: Instant, demand: usize) -> usize {
        demand.max(self.recent_miss(now).map_or(0, |miss| miss.demand)).min(self.limit)
    }

    pub(super) fn has_news(&self, now: Instant, in_flight: usize) -> bool {
        // One that was refused part of its need is asking often already.
        let needs_more = self.asked.need <= self.slots && self.need(now, self.demand) > self.slots;
        let can_give_back = self.slots < self.counted && in_flight <= self.slots;
        let is_uncounted = in_flight > self.counted && !self.is_cut_off;
        let has_changed = self.until.is_none() || self.own_limit != self.asked.limit;
        needs_more || can_give_back || is_uncounted || has_changed
    }

    pub(super) fn ask(&mut self, now: Instant, load: Load, is_open: bool) -> Ask {
        self.note_demand(load.demand);
        // Holding slots for the peak idles them, and for this instant alone makes every rise wait.
        let (peak, dip) = (self.peak.0.min(self.limit), (self.peak.0 - load.demand) / 2);
        let need = self.need(now, self.peak.0 - dip);
        if now >= self.peak.1 + WINDOW {
            self.peak = (load.demand, now);
        }
        if peak >= self.recent.0 || now >= self.recent.1 + MEMORY {
            self.recent = (peak, now);
        }
        let block = self.recent.0 + self.recent.0 / 4 + 1;
        let missed_cost = self.recent_miss(now).map_or(1, |miss| miss.cost);
        self.asked = Ask {
            limit: self.own_limit,
            leased: self.slots,
            keep: countable(self.slots.max(load.in_flight)),
            need,
            least: load.next_cost.max(missed_cost).min(need),
            want: if is_open { block } else { need },
        };
        self.asked
    }

    pub(super) fn hear(&mut self, now: Instant, answer: Option<Grant>) {
        self.is_unanswered = answer.is_none();
        let Some(grant) = answer else { return };
        (self.slots, self.until, self.limit) = (grant.slots, Some(grant.until), grant.limit);
        self.lowered_limit = (grant.limit < self.asked.limit).then_some(grant.limit);
        self.counted = self.asked.keep.max(grant.slots);
        let is_met = grant.share >= self.asked.need;
        self.most_expected = if is_met { grant.limit } else { grant.share.max(1) };
        // A recovering Redis has next to nothing to lend, so a fallback stays in use.
        self.is_cut_off &= grant.is_recovering && self.fallback() > 0;
        if let Some(miss) = self.missed.as_mut().filter(|miss| grant.slots >= miss.cost) {
            miss.since.get_or_insert(now);
        }
    }
}

impl Lease for FleetLease {
    fn terms(&mut self, now: Instant, in_flight: usize) -> LeaseTerms {
        self.advance(now);
        let places = self.places(in_flight);
        let lasting_places = if self.is_out_of_patience(now) { self.capacity } else { places };
        LeaseTerms { slots: self.usable(), places, lasting_places }
    }

    fn highest_cost(&self) -> usize {
        self.limit
    }

    fn rules_out(&self, cost: usize) -> bool {
        self.is_cut_off && cost > self.usable()
    }

    fn propose(&mut self, limit: usize) {
        self.own_limit = countable(limit);
    }

    fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
    }

    fn note_demand(&mut self, demand: usize) {
        self.demand = demand;
        self.peak.0 = self.peak.0.max(demand);
    }

    /// The process then stays in the fleet's line, or one whose waits are shorter than that line
    /// would never reach its front.
    fn note_miss(&mut self, now: Instant, demand: usize, cost: usize) {
        if self.tries == 0 || self.recent_miss(now).is_none() {
            self.tries = self.tries.saturating_add(1);
        }
        self.missed = Some(Miss { demand, cost, since: (self.slots >= cost).then_some(now) });
    }

    fn note_load(&mut self, now: Instant, load: Load) -> Option<Waker> {
        self.note_demand(load.demand);
        if load.in_flight > 0 {
            // Work is running, so the process is not starving.
            self.tries = 0;
        }
        let has_begun_to_overflow = self.count_waiters(now, load.waiting);
        let is_due = has_begun_to_overflow || self.listens && self.has_news(now, load.in_flight);
        self.waker.take_if(|_| is_due)
    }
}
