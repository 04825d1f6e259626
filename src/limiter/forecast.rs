//! Whether a deadline can be met, judged from recent work.
//!
//! Every estimate here leans toward admitting, goes stale, and keeps letting through the work that
//! would correct it.

use std::time::Duration;

use tokio::time::Instant;

/// Fewer samples than this decide nothing.
const ENOUGH: usize = 8;
/// After a pause this long, on top of the time being estimated, the estimate is forgotten.
const SHELF_LIFE: Duration = Duration::from_secs(1);

/// How long work with a deadline holds its slot.
#[derive(Debug, Default)]
pub(super) struct Holds(Option<Seen>);

#[derive(Debug)]
struct Seen {
    count: usize,
    latest: Instant,
    mean: Duration,
    deviation: Duration,
    /// The shortest of this window and of the last. A fast endpoint is remembered among slow ones.
    fastest: [Duration; 2],
    window: (Instant, usize),
    refused: usize,
}

impl Holds {
    const WINDOW: (Duration, usize) = (Duration::from_secs(5), 32);
    /// One in this many is admitted against the estimate, in case it is a faster kind of work.
    const PROBE_EVERY: usize = 16;

    pub(super) fn record(&mut self, now: Instant, took: Duration) {
        self.0.take_if(|seen| seen.is_stale(now - took));
        let seen = self.0.get_or_insert(Seen {
            count: 0,
            latest: now,
            mean: took,
            deviation: Duration::ZERO,
            fastest: [took; 2],
            window: (now, 0),
            refused: 0,
        });
        let toward = |mean: Duration, sample: Duration| mean - mean / 16 + sample / 16;
        seen.deviation = toward(seen.deviation, took.abs_diff(seen.mean));
        seen.mean = toward(seen.mean, took);
        seen.fastest[0] = seen.fastest[0].min(took);
        (seen.count, seen.latest) = (seen.count.saturating_add(1), now);
        if now - seen.window.0 >= Self::WINDOW.0 && seen.count - seen.window.1 >= Self::WINDOW.1 {
            (seen.fastest, seen.window) = ([took, seen.fastest[0]], (now, seen.count));
        }
    }

    fn fresh(&self, now: Instant) -> Option<&Seen> {
        self.0.as_ref().filter(|seen| seen.count >= ENOUGH && !seen.is_stale(now))
    }

    /// The least that work can be expected to take.
    pub(super) fn fastest(&self, now: Instant) -> Duration {
        self.fresh(now).map_or(Duration::ZERO, |seen| seen.fastest[0].min(seen.fastest[1]))
    }

    /// Whether to refuse a newcomer that has `budget` in all.
    pub(super) fn rules_out(&mut self, now: Instant, budget: Duration) -> bool {
        let is_too_short = budget < self.fastest(now);
        self.0.as_mut().filter(|_| is_too_short).is_some_and(|seen| {
            seen.refused = (seen.refused + 1) % Self::PROBE_EVERY;
            seen.refused != 0
        })
    }

    /// The time that a waiter, which came with `budget`, must have left to be worth a slot.
    pub(super) fn needed(&self, now: Instant, budget: Duration, rivals: usize) -> Duration {
        // If it was too short from the start, it is here as a probe.
        let least = Some(self.fastest(now)).filter(|&least| least <= budget).unwrap_or_default();
        // With others who could use the slot, a poor chance is not enough. It may be faster than
        // the rest, though, so half its time is its own.
        let likely = self.fresh(now).filter(|_| rivals > 0).map(|seen| seen.mean + seen.deviation);
        least.max(likely.unwrap_or_default().min(budget / 2))
    }
}

impl Seen {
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
