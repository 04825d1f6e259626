//! Chooses the limit: at the likeliest capacity, but for a probe when doubt costs more than one.
//!
//! Times are seconds from any fixed moment. Steps are logarithms of ratios.

use super::{
    belief::{Belief, Reading},
    window::Window,
};

/// Few enough not to bury a dependency with two workers.
const FIRST_LIMIT: f64 = 4.0;
/// Larger limits are not searched for.
const MOST_SLOTS: f64 = 1e6;

/// The first step goes to this share of the demand, up to this many slots.
const FIRST_SHARE: f64 = 0.5;
const FIRST_STEP_SLOTS: f64 = 46.0;
/// How far too low the first reading is, and how much less certain, in standard deviations.
const FIRST_BIAS: f64 = 0.4;
const FIRST_DOUBT: f64 = 0.6;
/// For this many latencies from the start, each success lets a filling queue have this many slots.
const RUSH_LATENCIES: f64 = 3.1;
const RUSH_SLOTS: f64 = 20.0;
/// The first few latencies are short, and later ones may be crowded.
const RUSH_STRETCH: f64 = 1.5;
const RUSH_DEMAND: f64 = 1.1;
const RUSH_DEPTH: f64 = 0.6;
/// A call this many times faster than the first few shows that they were not typical.
const RUSH_SPREAD: f64 = 12.0;
/// A flood looks like a wide dependency until its calls fail to end, so it is trusted only so far.
const RUSH_MOST: f64 = 512.0;

/// A window lasts this many latencies and calls, and more calls if they vary widely.
const WINDOW_LATENCIES: f64 = 1.35;
const WINDOW_CALLS: f64 = 7.0;
/// After a large step, fewer calls show its effect.
const QUICK_WINDOW_CALLS: f64 = 4.4;
/// No call counts for more latencies than this, or the end of one stream would stretch the next
/// window to minutes.
const LONGEST_CALL: f64 = 32.0;
/// Bounds the time spent on readings.
const SHORTEST_WINDOW: f64 = 0.002;
/// The latencies that a step takes to show.
const SETTLING: f64 = 0.45;

// A reading's error, beyond what independent calls would give: they overlap, the model is rough,
// and the last step has not quite settled.
const OVERLAP: f64 = 1.24;
const LEAST_ERROR: f64 = 0.02;
const STEP_ERROR: f64 = 0.07;

/// Above a half, since a slot too many costs less than a slot too few.
const HOLD_QUANTILE: f64 = 0.67;
const HOLD_MARGIN: f64 = 0.015;
/// A probe is this large, and larger by a reading's error.
const PROBE_UP: f64 = 0.064;
const PROBE_DOWN: f64 = 0.11;
const PROBE_ERRORS: f64 = 0.9;
const SMALL_PROBE: f64 = 0.5;
/// The regret that pays for a probe, by its size.
const PRICE_UP: f64 = 1.5;
const PRICE_DOWN: f64 = 0.97;
const REGRET_FADING: f64 = 0.084;
/// However sure the belief is, it is tested after this many windows.
const LONGEST_UNPROBED: f64 = 100.0;

const TELLING_RISE: f64 = 0.15;

// The largest steps, as ratios to the load.
const MOST_GROWTH: f64 = 1.75;
const MOST_REGROWTH: f64 = 2.84;
const MOST_SHRINKAGE: f64 = 2.6;
const MOST_CUT: f64 = 4.0;

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Success,
    Overload,
    /// Its caller left. It would have taken longer than it did.
    Cancelled,
    /// An error of no known meaning, which may be a timeout.
    Error,
    Ignored,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) started: f64,
    /// The slots at work when it started, and when it ended.
    pub(super) slots: [f64; 2],
    /// Their mean over its life, which is higher if calls start and end in waves.
    pub(super) mean_slots: f64,
    /// The mean cost of the work in flight when it ended.
    pub(super) cost: f64,
    pub(super) filled_the_limit: bool,
    pub(super) ending: Ending,
}

#[derive(Debug)]
pub(super) struct Controller {
    limit: f64,
    bounds: (f64, f64),
    belief: Belief,
    window: Window,
    readings: u64,
    last_step: f64,
    last_latency: f64,
    /// The mean latency of recent windows, and one call's variance.
    seconds: f64,
    variance: f64,
    /// The mean latency of recent successes, however fast.
    usual_seconds: f64,
    /// What recent calls cost. A smaller step would admit neither more nor fewer of them.
    cost: f64,
    was_pressed: bool,
    longest_success: f64,
    successes: f64,
    /// When the first success started, and the mean latency of the first few.
    start: Option<(f64, f64)>,
    /// Calls that started before this belong to an episode that has been answered.
    last_cut: f64,
    /// What not probing up, and down, is thought to have cost, and for how many windows.
    unprobed: [(f64, f64); 2],
    /// Since when the limit has been full, with no call ending.
    stuck_since: Option<f64>,
}

impl Controller {
    pub(super) fn new(min: usize, max: usize) -> Self {
        let bounds = (min as f64, max as f64);
        Self {
            limit: FIRST_LIMIT.clamp(bounds.0, bounds.1),
            bounds,
            // Past the bound, so that a capacity above it is told from one at it.
            belief: Belief::new((2.0 * bounds.1).min(MOST_SLOTS)),
            window: Window::default(),
            readings: 0,
            last_step: 0.0,
            last_latency: 0.0,
            seconds: 0.0,
            variance: 0.25,
            usual_seconds: 0.005,
            cost: 1.0,
            was_pressed: false,
            longest_success: 0.005,
            successes: 0.0,
            start: None,
            last_cut: f64::NEG_INFINITY,
            unprobed: [(0.0, 0.0); 2],
            stuck_since: None,
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit as usize
    }

    /// Goes on from a limit that the user chose.
    pub(super) fn resume_from(&mut self, now: f64, limit: usize) {
        self.belief.restart_near(limit as f64);
        self.step_to(limit as f64, now, SETTLING);
    }

    /// Someone found no slot.
    pub(super) fn press(&mut self, now: f64, queued: f64, places: f64) {
        // A health check or two may come long before the traffic, and say nothing about it.
        if !std::mem::replace(&mut self.was_pressed, true)
            && self.readings == 0
            && self.start.is_some_and(|(start, first)| now - start > RUSH_LATENCIES * first)
        {
            (self.start, self.successes, self.window) = (None, 0.0, Window::default());
        }
        // Work that never ends gives no readings, and must not lock everyone else out.
        if now - *self.stuck_since.get_or_insert(now) > (32.0 * self.usual_seconds).max(1.0) {
            (self.limit, self.stuck_since) = ((self.limit + 1.0).min(self.bounds.1), None);
        }
        // A wide dependency would overflow its queue before the first few readings were in.
        let Some((start, first)) = self.start else { return };
        let seconds = self.usual_seconds.clamp(first, RUSH_STRETCH * first);
        if queued >= RUSH_DEPTH * places
            && now - start < RUSH_LATENCIES * first
            && self.last_cut < start
            && self.limit < RUSH_MOST
            && self.limit
                < (RUSH_DEMAND * self.demand(now, queued, seconds)).min(RUSH_SLOTS * self.successes)
        {
            (self.limit, self.last_step) = ((self.limit + 2.0).min(self.bounds.1), 1.0);
            if self.readings > 0 {
                self.window = Window::opening(now + seconds);
            }
        }
    }

    /// The slots that everyone who has come so far would keep busy, by Little's law.
    fn demand(&self, now: f64, queued: f64, seconds: f64) -> f64 {
        let elapsed = self.start.map_or(0.0, |(start, _)| now - start);
        (queued + self.limit + self.successes) * seconds / elapsed.max(seconds)
    }

    pub(super) fn record(&mut self, now: f64, call: Call, queued: f64) {
        let took = (now - call.started).max(1e-8);
        self.stuck_since = None;
        self.cost += (call.cost - self.cost) / 4.0;
        if call.ending == Ending::Success {
            self.note_success(call.started, took);
        }
        let Some(seconds) = self.worth(call, took) else { return };
        let is_failure = call.ending != Ending::Success;
        if !is_failure && call.slots[1] > self.limit.max(call.cost) && self.last_step < -0.15 {
            // The last step down has yet to take hold.
            self.window.opens = self.window.opens.max(now + 0.35 * self.seconds);
            return;
        }
        if now < self.window.opens {
            return;
        }
        // The first calls to end were not slowed by those that a rush let in after them.
        let slots = match self.readings {
            0 => call.slots[0],
            _ => call.slots[0].midpoint(call.slots[1]).max(call.mean_slots),
        };
        let window = &mut self.window;
        window.add(seconds.min(LONGEST_CALL * self.usual_seconds.max(self.seconds)), slots);
        window.was_full |= call.filled_the_limit;
        if is_failure {
            window.failures += 1.0;
        } else {
            window.longest_success = window.longest_success.max(took);
        }
        if window.is_failing() && window.failures >= window.mean_slots() / 8.0 {
            self.cut(now);
        } else if self.is_window_over(now) {
            self.read(now, queued);
        }
    }

    fn note_success(&mut self, started: f64, took: f64) {
        self.successes += 1.0;
        let most = if self.successes > 4.0 { 100.0 * self.usual_seconds } else { took };
        self.usual_seconds += (took.min(most) - self.usual_seconds) / self.successes.min(32.0);
        if self.successes <= 4.0 {
            self.start = Some((self.start.map_or(started, |(at, _)| at), self.usual_seconds));
        } else if let Some((_, first)) = &mut self.start
            && took > *first / 500.0
        {
            // The first calls may have paid for connecting. One that took no time is a cache hit.
            *first = first.min(RUSH_SPREAD * took);
        }
    }

    /// The latency that a call stands for, if it says anything about load.
    fn worth(&mut self, call: Call, took: f64) -> Option<f64> {
        match call.ending {
            _ if call.started < self.last_cut => None,
            // Far faster calls, such as cache hits, never reached whatever is crowded.
            Ending::Success => (took >= self.usual_seconds / 32.0).then_some(took),
            Ending::Overload => Some(took.max(3.0 * self.usual_seconds)),
            Ending::Cancelled if took >= self.usual_seconds => Some(1.3 * took),
            Ending::Error
                if took > (1.001 * self.longest_success).max(1.2 * self.usual_seconds) =>
            {
                Some(1.3 * took)
            }
            Ending::Error => {
                self.window.errors += f64::from(took >= self.usual_seconds / 4.0);
                None
            }
            Ending::Cancelled | Ending::Ignored => None,
        }
    }

    fn is_window_over(&self, now: f64) -> bool {
        let Self { window, .. } = self;
        let calls = match self.readings == 0 || self.last_step.abs() > 0.5 {
            true => QUICK_WINDOW_CALLS,
            false => WINDOW_CALLS * (self.variance / 0.25).clamp(1.0, 2.8),
        };
        let seconds = if self.readings == 0 { window.mean_seconds() } else { self.seconds };
        window.calls >= calls.max(3.0)
            && now - window.opens >= (WINDOW_LATENCIES * seconds).max(SHORTEST_WINDOW)
    }

    /// When many calls fail, the latency of the rest says little. Keeps the slots that succeeded.
    fn cut(&mut self, now: f64) {
        let Self { window, .. } = *self;
        let slots = window.mean_slots().min(self.limit);
        let rate = (window.calls - window.failures) / (now - window.opens).max(1e-8);
        let limit = (rate * self.seconds).min(0.75 * slots).max(self.limit / MOST_CUT).floor();
        self.belief.overrule(limit.max(1.0), slots.max(limit + 1.0));
        self.step_to(limit, now, 0.0);
        (self.last_cut, self.last_step) = (now.next_up(), -1.0);
    }

    fn read(&mut self, now: f64, queued: f64) {
        let Self { window, .. } = *self;
        let (slots, seconds) = (window.mean_slots(), window.mean_seconds());
        let weight = |calls: f64| window.calls / (window.calls + calls);
        self.variance += (window.variance() - self.variance) * weight(60.0).min(0.5);
        self.longest_success = window.longest_success.max(0.9 * self.longest_success);
        let variance = OVERLAP * self.variance.max(window.variance() / 2.0) / window.calls
            + LEAST_ERROR.powi(2)
            + (STEP_ERROR * self.last_step).powi(2);
        let mut reading = Reading { slots, latency: window.latency(), variance };
        if self.readings == 0 {
            // The first calls to end are the quick ones, by as much as calls differ.
            let spread = window.variance().sqrt().min(0.5);
            reading.latency += FIRST_BIAS * spread;
            reading.variance += (FIRST_DOUBT * spread).powi(2);
        }
        // A limit that is far from being reached is left as it is, so that idling cannot move it.
        let is_idle = !window.was_full && 2.5 * slots < self.limit;

        self.belief.learn(reading, self.limit);
        self.readings += 1;
        let rise = reading.latency - std::mem::replace(&mut self.last_latency, reading.latency);
        let is_first = self.readings == 1;
        self.seconds += (seconds - self.seconds) * if is_first { 1.0 } else { weight(10.0) };

        let spare = (self.cost - 1.0) / 2.0;
        let hold = (self.belief.quantile(HOLD_QUANTILE) * (1.0 + HOLD_MARGIN) + spare).round();
        let limit = if is_first {
            self.first_step(now, queued)
        } else if window.was_full && self.last_step > 0.3 && rise > TELLING_RISE {
            // Latency is still climbing after a large step up, so the reading flatters it.
            self.limit.min(hold)
        } else if window.was_full {
            self.hold_or_probe(hold, slots)
        } else if is_idle || hold > 2.0 * slots {
            self.limit
        } else {
            self.limit.min(hold)
        };
        self.step_to(limit.max(slots.min(self.limit) / MOST_SHRINKAGE), now, SETTLING);
    }

    /// One reading says nothing of the capacity, but the queue says how much is wanted.
    fn first_step(&self, now: f64, queued: f64) -> f64 {
        let demand = self.demand(now, queued, self.seconds);
        let least = if self.window.was_full { 1.5 * self.limit } else { self.limit };
        match self.limit > 4.0 * FIRST_LIMIT {
            true => self.limit,
            false if queued == 0.0 => least,
            false => (FIRST_SHARE * demand).min(FIRST_STEP_SLOTS).max(demand.min(least)),
        }
    }

    fn hold_or_probe(&mut self, hold: f64, slots: f64) -> f64 {
        let capacity = self.belief.quantile(HOLD_QUANTILE);
        // A probe costs as much as its size, and tells as much as its square.
        let error = PROBE_ERRORS * (self.variance / self.window.calls).sqrt();
        // Probes of one size could not tell a near knee and a gentle rise from a far and a steep.
        let size = if self.readings.is_multiple_of(2) { 1.0 } else { SMALL_PROBE };
        let up = (hold * (size * (PROBE_UP + error)).exp()).round().max(hold + self.cost);
        let down =
            (capacity / (PROBE_DOWN + error).exp()).round().min(capacity - self.cost).max(1.0);
        let prices = [
            PRICE_UP * (PROBE_UP + error).max((self.cost / hold).ln_1p()).min(0.4),
            PRICE_DOWN * (capacity / down).ln().max(0.01),
        ];
        for ((regret, windows), more) in self.unprobed.iter_mut().zip(self.belief.regrets(capacity))
        {
            *regret += more - REGRET_FADING * *regret;
            *windows += 1.0;
        }
        let paid = [0, 1].map(|side| {
            let (regret, windows) = self.unprobed[side];
            regret / prices[side] + windows / LONGEST_UNPROBED
        });
        let side = usize::from(paid[1] > paid[0]);
        let mut limit = hold;
        if paid[side] > 1.0 {
            (limit, self.unprobed[side]) = ([up, down][side], (0.0, 0.0));
        }
        let regrown = self.belief.slots_for_best_throughput().min(MOST_REGROWTH * slots);
        limit.min((MOST_GROWTH * slots).max(regrown).max(self.limit + self.cost))
    }

    /// Starts a window under a new limit, after up to `settling` latencies for it to show.
    fn step_to(&mut self, limit: f64, now: f64, settling: f64) {
        let limit = limit.round().clamp(self.bounds.0, self.bounds.1);
        // A rush may have raised the limit during the first window.
        let was_rushed = self.readings == 1 && self.window.calls > 0.0;
        let before = if was_rushed { self.window.mean_slots() } else { self.limit };
        (self.limit, self.last_step) = (limit, (limit / before).ln());
        // Calls that all take as long move in waves, and a whole wave still shows the last limit.
        let lockstep = (0.2 / self.variance).clamp(1.0, 3.0);
        let settling = settling * lockstep * (self.last_step.abs() / 0.15).min(1.0);
        self.window = Window::opening(now + settling * self.seconds);
    }
}
