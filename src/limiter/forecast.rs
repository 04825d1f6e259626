//! Whether a deadline can be met, judged from recent work.
//!
//! Every estimate here leans toward admitting, goes stale, and keeps letting through the work that
//! would correct it.

use std::time::Duration;

use tokio::time::Instant;

use super::{claim::Claim, lane::Lane, list::Id, policy::End, state::State};

/// Fewer samples than this decide nothing.
const ENOUGH: usize = 8;
/// After a pause this long, on top of the time being estimated, the estimate is forgotten.
const SHELF_LIFE: Duration = Duration::from_secs(1);

/// How long work with a deadline holds its slot.
#[derive(Debug, Default)]
pub(super) struct Holds(Option<Box<Seen>>);

#[derive(Debug)]
struct Seen {
    count: usize,
    latest: Instant,
    mean: Duration,
    deviation: Duration,
    /// The shortest that ended in time, of this window and of the last. A fast endpoint is
    /// remembered among slow ones.
    fastest: [Duration; 2],
    window: (Instant, usize),
    /// When work last ran out of time, by the [`magnitude`] of the time that it had.
    misses: [Option<Instant>; MAGNITUDES],
    refused: usize,
}

const MAGNITUDES: usize = 32;

fn magnitude(time: Duration) -> usize {
    ((time.as_micros() | 1).ilog2() as usize).min(MAGNITUDES - 1)
}

impl Holds {
    const WINDOW: (Duration, usize) = (Duration::from_secs(5), 32);
    /// One in this many is admitted against the estimate, in case it is a faster kind of work.
    const PROBE_EVERY: usize = 16;
    /// A slot held for less did no work: its request was refused or sent back further down.
    const NO_WORK: Duration = Duration::from_micros(100);

    /// Work that was admitted at `since` has ended, or was dropped.
    pub(super) fn record(&mut self, now: Instant, since: Instant, deadline: Instant) {
        let (took, had) = (now - since, deadline - since);
        self.0.take_if(|seen| seen.is_stale(since));
        let seen = self.0.get_or_insert_with(|| Box::new(Seen::new(now)));
        // A caller's own timer runs a little ahead of ours. Work that it cut short is not fast.
        if took >= had - had / 16 {
            seen.misses[magnitude(had)] = Some(now);
        } else {
            seen.fastest[0] = seen.fastest[0].min(took);
        }
        if took >= Self::NO_WORK {
            seen.average_in(took);
        }
        seen.latest = now;
        if now - seen.window.0 >= Self::WINDOW.0 && seen.count - seen.window.1 >= Self::WINDOW.1 {
            (seen.fastest, seen.window) = ([Duration::MAX, seen.fastest[0]], (now, seen.count));
        }
    }

    fn fresh(&self, now: Instant) -> Option<&Seen> {
        self.0.as_deref().filter(|seen| seen.count >= ENOUGH && !seen.is_stale(now))
    }

    fn fastest(&self, now: Instant) -> Duration {
        let fastest = |seen: &Seen| seen.fastest[0].min(seen.fastest[1]).min(seen.mean);
        self.fresh(now).map_or(Duration::ZERO, fastest)
    }

    /// The least that work which came with `budget` can be expected to take. If that was too
    /// short from the start, it is here as a probe, and nothing is known of it.
    pub(super) fn least(&self, now: Instant, budget: Duration) -> Duration {
        Some(self.fastest(now)).filter(|&least| least <= budget).unwrap_or_default()
    }

    /// Whether to refuse a newcomer that has `budget` in all. That others were slower is not
    /// enough, since it may be a rare, fast kind: work with about as long must just have run out.
    pub(super) fn rules_out(&mut self, now: Instant, budget: Duration) -> bool {
        let is_too_short = budget < self.fastest(now);
        let Some(seen) = self.0.as_mut().filter(|_| is_too_short) else { return false };
        if seen.misses[magnitude(budget)].is_none_or(|missed| now - missed > SHELF_LIFE) {
            return false;
        }
        seen.refused = (seen.refused + 1) % Self::PROBE_EVERY;
        seen.refused != 0
    }

    /// The time that a waiter, which came with `budget`, must have left to be worth a slot.
    pub(super) fn needed(&self, now: Instant, budget: Duration, rivals: usize) -> Duration {
        // With others who could use the slot, a poor chance is not enough. It may be faster than
        // the rest, though, so half its time is its own, and all of it if it is plainly unlike them.
        let alike = self.fresh(now).filter(|seen| rivals > 0 && seen.mean <= budget);
        let likely = alike.map_or(Duration::ZERO, |seen| seen.mean + 3 * seen.deviation);
        self.least(now, budget).max(likely.min(budget / 2))
    }
}

impl Seen {
    fn new(now: Instant) -> Self {
        Self {
            count: 0,
            latest: now,
            mean: Duration::ZERO,
            deviation: Duration::ZERO,
            fastest: [Duration::MAX; 2],
            window: (now, 0),
            misses: [None; MAGNITUDES],
            refused: 0,
        }
    }

    fn average_in(&mut self, took: Duration) {
        if self.count == 0 {
            self.mean = took;
        }
        // Capped, so that the odd long stream does not pass for a slowdown.
        let took = took.min(4 * self.mean);
        let toward = |mean: Duration, sample: Duration| mean - mean / 16 + sample / 16;
        self.deviation = toward(self.deviation, took.abs_diff(self.mean));
        self.mean = toward(self.mean, took);
        self.count = self.count.saturating_add(1);
    }

    fn is_stale(&self, now: Instant) -> bool {
        now - self.latest > SHELF_LIFE + 2 * self.mean
    }
}

/// How fast the queue moves while anyone is in it.
#[derive(Debug, Default)]
pub(super) struct Pace {
    /// When the queue last filled or emptied, or the window began.
    mark: Option<Instant>,
    /// This window's time before `mark` with anyone waiting.
    busy: Duration,
    departures: usize,
    last_window: Option<Duration>,
}

impl Pace {
    /// Someone has joined an empty queue.
    pub(super) fn resume(&mut self, now: Instant) {
        let shelf_life = SHELF_LIFE + self.last_window.unwrap_or_default();
        if self.mark.is_some_and(|emptied| now - emptied > shelf_life) {
            *self = Self::default();
        }
        self.mark = Some(now);
    }

    /// Someone has left, and `left` remain. Slots can come free in waves as large as `limit`.
    #[inline]
    pub(super) fn depart(&mut self, now: Instant, left: usize, limit: usize) {
        self.departures += 1;
        let is_over = self.departures >= 2 * limit.clamp(32, 1024);
        if left == 0 || is_over {
            self.busy += self.mark.replace(now).map_or(Duration::ZERO, |mark| now - mark);
        }
        if is_over {
            self.last_window = Some(self.busy / self.departures as u32);
            (self.busy, self.departures) = (Duration::ZERO, 0);
        }
    }

    /// How long it should take `ahead` waiters to leave. With none ahead anyone may wait, which
    /// keeps the pace measured.
    pub(super) fn time_for(&self, now: Instant, ahead: usize) -> Duration {
        let mark = self.mark.filter(|_| self.departures >= ENOUGH);
        let current = mark.map(|mark| (self.busy + (now - mark)) / self.departures as u32);
        let each = current.into_iter().chain(self.last_window).min().unwrap_or_default();
        each.saturating_mul(ahead.try_into().unwrap_or(u32::MAX))
    }
}

impl State {
    /// Whether those ahead of a newcomer would use up its time.
    pub(super) fn cannot_get_through(
        &self,
        now: Instant,
        deadline: Instant,
        claim: &Claim,
        lane: Lane,
    ) -> bool {
        let ahead =
            if self.next_end(lane) == End::Oldest { self.waiters.ahead_of(claim, lane) } else { 0 };
        let wait = self.pace.time_for(now, ahead);
        ahead > 0 && wait.saturating_add(self.holds.least(now, deadline - now)) > deadline - now
    }

    /// Whether a waiter has too little time left to be worth a slot.
    #[inline]
    pub(super) fn is_too_late(&self, now: Instant, id: Id) -> bool {
        let entry = &self.waiters[id];
        entry.claim.deadline.is_some_and(|at| {
            at <= now || at - now < self.holds.needed(now, at - entry.since, self.waiters.len() - 1)
        })
    }
}
