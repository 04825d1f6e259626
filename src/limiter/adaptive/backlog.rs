//! Tells a burst from standing overload, in the time scale of the work itself.

use std::time::Duration;

use tokio::time::Instant;

/// A queue that does not shrink is standing once its oldest has waited this many service times.
const LONGEST_FRESH: f64 = 0.5;
/// Once it has stood this many service times, it sheds whoever has waited the other many. Until
/// then it may be a burst, whose backlog will be served when it is over.
const GRACE: (f64, Duration) = (32.0, Duration::from_millis(100));
/// The same, for a queue that is served nearly as fast as it is joined, and may well clear.
const MILD_GRACE: (f64, Duration) = (128.0, Duration::from_millis(400));
const STALE: (f64, Duration) = (3.0, Duration::from_millis(5));
/// The longest wait of all, for when nothing ends.
const BACKSTOP: (f64, Duration) = (64.0, Duration::from_secs(30));

/// A burst is over once endings outnumber this many times the arrivals, by more than chance would.
const EBB_RATIO: f64 = 1.15;
const EBB_CALLS: f64 = 10.0;

/// The engine's levels at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Levels {
    pub(super) now: Instant,
    pub(super) queued: usize,
    pub(super) in_flight: usize,
    /// How many permits have ever been returned.
    pub(super) ended: u64,
}

#[derive(Debug, Default)]
pub(in crate::limiter) struct Backlog {
    /// The last levels, if anyone was waiting.
    last: Option<Levels>,
    /// Recent slot time and endings. By Little's law their ratio is the service time, with no call
    /// being timed.
    slot_seconds: f64,
    endings: f64,
    service_seconds: Option<f64>,
    /// The last check of the depth, and whether anyone has joined since.
    check: Option<(Instant, usize)>,
    has_grown: bool,
    standing_since: Option<Instant>,
    /// How many have joined, and how many have ended, while it has stood.
    joined: u64,
    served: u64,
    /// How far endings have lately outrun arrivals while it has stood, and how far is enough.
    ebb: f64,
    enough_ebb: f64,
    /// Whether its oldest has given up, or been about to, since it was last empty.
    has_lost: bool,
    /// How long the last to give up at the front had waited, unless it was shed as stale.
    patience: Option<f64>,
}

impl Backlog {
    /// Whether to serve the newest first. The backlog of a burst that is over goes oldest first
    /// again, for as long as its oldest still wait.
    pub(in crate::limiter) fn is_standing(&self) -> bool {
        self.has_stood() && (self.has_lost || self.ebb <= self.enough_ebb)
    }

    fn has_stood(&self) -> bool {
        self.standing_since.is_some()
    }

    pub(in crate::limiter) fn join(&mut self) {
        self.has_grown = true;
        self.joined += u64::from(self.has_stood());
        self.ebb = (self.ebb - EBB_RATIO).max(0.0);
    }

    /// The oldest gave up. If that took a while, those behind it are about to as well.
    pub(in crate::limiter) fn lose_oldest(&mut self, now: Instant, since: Instant) {
        let (Some(one), waited) = (self.service_seconds, (now - since).as_secs_f64()) else {
            return;
        };
        if waited > 2.0 * STALE.0 * one {
            self.patience = Some(waited);
        }
        if waited > 2.0 * one {
            self.standing_since.get_or_insert(now);
            self.has_lost = true;
        }
    }

    /// `oldest` is when the oldest waiter came.
    pub(super) fn observe(&mut self, levels: Levels, oldest: Option<Instant>) {
        if let Some(last) = std::mem::replace(&mut self.last, oldest.and(Some(levels))) {
            self.measure(last, levels);
        }
        let Some(oldest) = oldest else {
            (self.check, self.standing_since, self.joined, self.served) = (None, None, 0, 0);
            (self.ebb, self.has_lost) = (0.0, false);
            return;
        };
        if let Some((one, patience)) = self.service_seconds.zip(self.patience) {
            self.has_lost |= (levels.now - oldest).as_secs_f64() + STALE.0 * one > patience;
        }
        let Some(one) = self.service_seconds.filter(|_| !self.has_stood()) else { return };
        let Levels { now, queued, in_flight, .. } = levels;
        // Long enough for a few to leave, so that a queue that is draining is seen to.
        let interval = one * (3.0 / in_flight.max(1) as f64).max(0.5);
        if let Some((at, depth)) = self.check {
            if (now - at).as_secs_f64() < interval {
                return;
            }
            let is_slow = (now - oldest).as_secs_f64() > LONGEST_FRESH * one;
            self.standing_since = (self.has_grown && queued >= depth && is_slow).then_some(now);
        }
        // The first check waits too, since a burst takes a moment to arrive.
        if self.check.is_some() || (now - oldest).as_secs_f64() >= interval / 2.0 {
            (self.check, self.has_grown) = (Some((now, queued)), false);
        }
    }

    fn measure(&mut self, last: Levels, levels: Levels) {
        // What pushes back on a queue need not keep any call running.
        let slots = last.in_flight.max(1) as f64;
        self.slot_seconds += slots * (levels.now - last.now).as_secs_f64();
        let ended = levels.ended.saturating_sub(last.ended);
        self.endings += ended as f64;
        if self.has_stood() {
            self.served += ended;
            // Calls may end in waves, and one whole wave proves nothing.
            self.enough_ebb = EBB_CALLS + slots;
            self.ebb = (self.ebb + ended as f64).min(2.0 * self.enough_ebb);
        }
        if ended > 0 && self.endings >= 3.0 {
            self.service_seconds = Some(self.slot_seconds / self.endings);
            if self.endings > (2.0 * slots).max(32.0) {
                (self.slot_seconds, self.endings) = (self.slot_seconds / 2.0, self.endings / 2.0);
            }
        }
    }

    /// Expiries move as the service time does, but never to before this.
    pub(in crate::limiter) fn soonest_expiry(&self, now: Instant, oldest: Instant) -> Instant {
        (self.standing_since.unwrap_or(now) + GRACE.1)
            .max(oldest + STALE.1)
            .min(oldest + BACKSTOP.1)
    }

    /// When to shed one who came at `since`. The user's longest wait replaces the backstop.
    pub(in crate::limiter) fn expiry(
        &self,
        since: Instant,
        max_wait: Option<Duration>,
        can_go_stale: bool,
    ) -> Option<Instant> {
        let span = |(service_times, least): (f64, Duration)| {
            let seconds = service_times * self.service_seconds.unwrap_or(0.0);
            Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).max(least)
        };
        let is_mild = (1..self.served + self.served / 3).contains(&self.joined);
        let grace = span(if is_mild { MILD_GRACE } else { GRACE });
        let stale = self.standing_since.filter(|_| can_go_stale).and_then(|standing| {
            Some(since.checked_add(span(STALE))?.max(standing.checked_add(grace)?))
        });
        let latest = since.checked_add(max_wait.unwrap_or_else(|| span(BACKSTOP)));
        stale.into_iter().chain(latest).min()
    }
}
