//! Holds a bottleneck's limit at the likeliest capacity, but for a probe when doubt costs more than one.
//!
//! Times are seconds from any fixed moment. Steps are logarithms of ratios.

use super::{
    belief::{Belief, Reading},
    window::Window,
};
use crate::core::outcome::Ending;

/// Larger limits are not searched for.
const MOST_SLOTS: f64 = 1e6;

/// A window lasts this many latencies and calls, and more calls if they vary widely.
const WINDOW_LATENCIES: f64 = 1.35;
const WINDOW_CALLS: f64 = 7.0;
/// After a large step, fewer calls show its effect.
const QUICK_WINDOW_CALLS: f64 = 4.4;
/// Timers cannot tell latencies below this apart.
const TIMER_SECONDS: f64 = 0.002;
/// Bounds the time spent on readings.
const SHORTEST_WINDOW: f64 = 0.002;
/// The readings that it takes to get near the capacity.
const SETTLED: u64 = 8;
/// An overload is standing once the limit has been full for this many windows.
const SATURATED: u64 = 4;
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
/// A bold probe up is this large, and is called for if the dependency has done that much better
/// before. One down is called for if latency is this far above its best. Each comes after a quarter
/// of this many such windows, and then ever later. The first two down wait for no such sign.
const BOLD_PROBE: f64 = 1.6;
const BOLD_EXCESS: f64 = 0.2;
const BOLD_WINDOWS: u32 = 12;
const BOLD_DOWN: f64 = 1.3;
/// Latency that rises as the load does, give or take noise, means that calls only wait their turn.
const HARMLESS_RISE: f64 = 1.15;

const TELLING_RISE: f64 = 0.15;
/// Calls are piling up if slots are held this many times longer than the calls that ended explain.
const UNSEEN: f64 = 4.0;

// The largest steps, as ratios to the load.
const MOST_GROWTH: f64 = 1.75;
const MOST_REGROWTH: f64 = 2.84;
const MOST_SHRINKAGE: f64 = 2.6;
const MOST_CUT: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) started: f64,
    /// The slots at work when it started, and when it ended.
    pub(super) slots: [f64; 2],
    /// Their mean over its life, which is higher if calls start and end in waves.
    pub(super) mean_slots: f64,
    pub(super) cost: f64,
    pub(super) filled_the_limit: bool,
    pub(super) ending: Ending,
}

/// What a trial cut has shown.
pub(super) struct Opening {
    /// The oldest first.
    pub(super) readings: Vec<Reading>,
    /// Successes faster than this never reached the bottleneck.
    pub(super) fastest: f64,
    pub(super) limit: usize,
    /// The load at which calls were crowded.
    pub(super) too_many: f64,
    /// The mean latency under that limit.
    pub(super) seconds: f64,
    /// The share of calls that met overload before there was any crowding.
    pub(super) usual_failures: f64,
}

#[derive(Debug)]
pub(super) struct Controller {
    limit: f64,
    bounds: (f64, f64),
    belief: Belief,
    window: Window,
    readings: u64,
    /// For how many windows in a row the limit has been full throughout.
    saturated: u64,
    last_step: f64,
    last_latency: f64,
    /// The mean latency of recent windows, and one call's variance.
    seconds: f64,
    variance: f64,
    /// What recent calls cost. A smaller step would admit neither more nor fewer of them.
    cost: f64,
    longest_success: f64,
    usual_failures: f64,
    /// Calls that started before this belong to an episode that has been answered.
    last_cut: f64,
    /// Cuts in a row that found the limit at its minimum already.
    futile_cuts: u32,
    /// What not probing up, and down, is thought to have cost, and for how many windows.
    unprobed: [(f64, f64); 2],
    /// The windows that have called for a bold probe up, and down, and how many there have been.
    unboldened: [(u32, u32); 2],
    is_bold: bool,
}

impl Controller {
    pub(super) fn new(now: f64, (min, max): (usize, usize), opening: Opening) -> Self {
        let Opening { readings, limit, too_many, seconds, usual_failures, .. } = opening;
        let (bounds, limit) = ((min as f64, max as f64), limit as f64);
        // Past the bound, so that a capacity above it is told from one at it.
        let mut belief = Belief::new((2.0 * bounds.1).min(MOST_SLOTS));
        readings.iter().for_each(|&reading| belief.learn(reading, reading.slots.max(limit)));
        readings.iter().for_each(|&reading| belief.remember(reading));
        belief.overrule(limit, (too_many / 1.4).max(limit + 1.0));
        let mut controller = Self {
            limit,
            bounds,
            belief,
            window: Window::default(),
            readings: 0,
            saturated: SATURATED,
            last_step: 0.0,
            last_latency: readings.last().map_or(0.0, |reading| reading.latency),
            seconds,
            variance: 0.25,
            cost: 1.0,
            longest_success: 2.0 * seconds,
            usual_failures,
            last_cut: f64::NEG_INFINITY,
            futile_cuts: 0,
            unprobed: [(0.0, 0.0); 2],
            unboldened: [(0, 0), (BOLD_WINDOWS - 2, 0)],
            is_bold: false,
        };
        let first = controller.hold().clamp(limit / MOST_SHRINKAGE, MOST_GROWTH * limit);
        controller.step_to(first, now, SETTLING);
        controller
    }

    pub(super) fn limit(&self) -> usize {
        self.limit as usize
    }

    pub(super) fn set_bounds(&mut self, min: usize, max: usize) {
        self.bounds = (min as f64, max as f64);
        self.limit = self.limit.clamp(self.bounds.0, self.bounds.1);
    }

    pub(super) fn max(&self) -> usize {
        self.bounds.1 as usize
    }

    pub(super) fn seconds(&self) -> f64 {
        self.seconds
    }

    /// Whether the limit has been full for a while.
    pub(super) fn is_saturated(&self) -> bool {
        self.saturated >= SATURATED
    }

    pub(super) fn has_settled(&self) -> bool {
        self.readings >= SETTLED && self.last_step.abs() < 0.3
    }

    /// Starts a new window, after a spell in which its limit was used in another way.
    pub(super) fn resume(&mut self, now: f64) {
        self.window = Window::opening(now + self.seconds);
    }

    /// A retest found `passed` slots to be fine, and `too_many` not.
    pub(super) fn note_retest(&mut self, now: f64, passed: usize, too_many: usize) {
        if passed as f64 > 1.5 * self.limit {
            self.belief.overrule(passed as f64, too_many as f64);
            self.step_to(passed as f64, now, SETTLING);
        }
        self.resume(now);
    }

    /// Whether calls go on failing at the lowest limit, so that load is not the cause.
    pub(super) fn is_futile(&self) -> bool {
        self.futile_cuts >= 4
    }

    pub(super) fn record(&mut self, now: f64, call: Call) {
        let took = (now - call.started).max(1e-8);
        self.cost += (call.cost - self.cost) / 16.0;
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
        let window = &mut self.window;
        window.add_many(
            1.0,
            seconds.max(TIMER_SECONDS),
            call.slots[0].midpoint(call.slots[1]).max(call.mean_slots),
        );
        window.full += f64::from(call.filled_the_limit);
        if is_failure {
            window.failures += 1.0;
        } else {
            window.success_seconds += took;
            window.longest_success = window.longest_success.max(took);
        }
        if window.is_failing(self.usual_failures) && window.failures >= window.mean_slots() / 8.0 {
            self.cut(now);
        } else if self.is_window_over(now) {
            self.read(now);
        }
    }

    /// The latency that a call stands for, if it says anything about load.
    fn worth(&mut self, call: Call, took: f64) -> Option<f64> {
        match call.ending {
            _ if call.started < self.last_cut => None,
            Ending::Success => Some(took),
            Ending::Overload | Ending::Unavailable => Some(took.max(3.0 * self.seconds)),
            Ending::Cancelled if took >= self.seconds => Some(1.3 * took),
            Ending::Error if took > (1.001 * self.longest_success).max(1.2 * self.seconds) => {
                Some(1.3 * took)
            }
            Ending::Error => {
                self.window.errors += f64::from(took >= self.seconds / 4.0);
                None
            }
            Ending::Cancelled | Ending::Ignored => None,
        }
    }

    fn is_window_over(&self, now: f64) -> bool {
        let calls = match self.last_step.abs() > 0.5 {
            true => QUICK_WINDOW_CALLS,
            false => WINDOW_CALLS * (self.variance / 0.25).clamp(1.0, 2.8),
        };
        self.window.calls >= calls
            && now - self.window.opens >= (WINDOW_LATENCIES * self.seconds).max(SHORTEST_WINDOW)
    }

    /// When many calls fail, the latency of the rest says little. Keeps the slots that succeeded.
    fn cut(&mut self, now: f64) {
        let Self { window, .. } = *self;
        self.futile_cuts = if self.limit > self.bounds.0 { 0 } else { self.futile_cuts + 1 };
        if self.last_step > 0.0 {
            // It was fine before this step up, so that is where the capacity is.
            let before = (self.limit / self.last_step.exp()).round();
            self.belief.overrule(before, self.limit);
            self.step_to(before, now, 0.0);
            return self.last_cut = now.next_up();
        }
        let slots = window.mean_slots().min(self.limit);
        let rate = (window.calls - window.failures) / (now - window.opens).max(1e-8);
        let limit = (rate * self.seconds).min(0.75 * slots).max(self.limit / MOST_CUT).floor();
        self.unboldened[0] = (0, 0);
        self.belief.overrule(limit.max(1.0), slots.max(limit + 1.0));
        self.step_to(limit, now, 0.0);
        (self.last_cut, self.last_step) = (now.next_up(), -1.0);
    }

    fn read(&mut self, now: f64) {
        let Self { window, .. } = *self;
        let slots = window.mean_slots();
        let weight = |calls: f64| window.calls / (window.calls + calls);
        self.variance += (window.variance() - self.variance) * weight(60.0).min(0.5);
        self.longest_success = window.longest_success.max(0.9 * self.longest_success);
        if let Some(seconds) = window.mean_success() {
            self.seconds += (seconds - self.seconds) * weight(10.0);
        }
        let variance = OVERLAP * self.variance.max(window.variance() / 2.0) / window.calls
            + LEAST_ERROR.powi(2)
            + (STEP_ERROR * self.last_step).powi(2);
        // By Little's law, which also sees the calls that have not ended. Cache hits end first.
        let least_latency = (slots / self.cost * (now - window.opens) / window.calls / UNSEEN).ln();
        let is_piling_up = least_latency > window.mean_seconds().ln();
        let latency = if is_piling_up { least_latency } else { window.latency() };
        let reading = Reading { slots, latency, variance };
        self.belief.learn(reading, self.limit);
        self.readings += 1;

        let rise = reading.latency - std::mem::replace(&mut self.last_latency, reading.latency);
        self.saturated = if window.full >= 0.9 * window.calls { self.saturated + 1 } else { 0 };
        let was_bold = std::mem::take(&mut self.is_bold);
        if was_bold && self.last_step > 0.0 && rise < HARMLESS_RISE * self.last_step {
            // It cost no throughput, so the next need not come later. Lost workers are then found
            // soon after they are back, however long they were away.
            self.unboldened[0].1 = self.unboldened[0].1.saturating_sub(1);
        }
        let limit = if window.full == 0.0 {
            // A limit that is not reached harms nobody, and idling must not move it.
            self.limit
        } else if self.last_step < -0.1
            && rise < 0.6 * self.last_step
            && rise < -2.0 * variance.sqrt()
            && (was_bold || self.readings <= SETTLED)
        {
            // Latency fell in step with the limit, so the capacity is lower still.
            self.is_bold = true;
            (self.limit / BOLD_DOWN).floor()
        } else if self.last_step > 0.3 && rise > TELLING_RISE {
            // Latency is still climbing after a large step, so the reading flatters it.
            self.limit.min(self.hold())
        } else if !self.is_saturated()
            && reading.latency - self.belief.best_base() < 2.0 * BOLD_EXCESS + variance.sqrt()
        {
            // The queue still clears, so a lower limit could only turn a wait into a refusal.
            self.hold_or_probe(self.hold(), slots).max(self.limit.min(self.belief.quantile(0.95)))
        } else {
            self.hold_or_probe(self.hold(), slots)
        };
        let limit = if is_piling_up { limit.min(self.limit) } else { limit };
        self.step_to(limit.max(slots.min(self.limit) / MOST_SHRINKAGE), now, SETTLING);
    }

    fn hold(&self) -> f64 {
        let spare = (self.cost - 1.0) / 2.0;
        (self.belief.quantile(HOLD_QUANTILE) * (1.0 + HOLD_MARGIN) + spare).round()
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
        if let Some(bold) = self.bold_probe(hold) {
            self.is_bold = true;
            return bold;
        }
        if paid[side] > 1.0 {
            (limit, self.unprobed[side]) = ([up, down][side], (0.0, 0.0));
        }
        let regrown = self.belief.slots_for_best_throughput().min(MOST_REGROWTH * slots);
        limit.min((MOST_GROWTH * slots).max(regrown).max(self.limit + self.cost))
    }

    /// Small probes cannot move a limit that noise, or a pause, has left far from the capacity.
    fn bold_probe(&mut self, hold: f64) -> Option<f64> {
        let error = (self.variance / self.window.calls).sqrt();
        let excess = self.last_latency - self.belief.best_base() - 2.0 * error;
        let far_off =
            [self.belief.slots_for_best_throughput() > BOLD_PROBE * hold, excess > BOLD_EXCESS];
        let (up, down) =
            ((BOLD_PROBE * hold.max(self.limit)).ceil(), hold.min(self.limit) / BOLD_DOWN);
        for (side, (windows, probes)) in self.unboldened.iter_mut().enumerate() {
            *windows += if far_off[side] { 4 } else { u32::from(side == 1 && *probes < 2) };
            if *windows >= BOLD_WINDOWS << (*probes).min(4) {
                (*windows, *probes) = (0, *probes + 1);
                return Some([up, down.floor()][side]);
            }
        }
        None
    }

    /// Starts a window under a new limit, after up to `settling` latencies for it to show.
    fn step_to(&mut self, limit: f64, now: f64, settling: f64) {
        let limit = limit.round().clamp(self.bounds.0, self.bounds.1);
        (self.limit, self.last_step) = (limit, (limit / self.limit).ln());
        // Calls that all take as long move in waves, and a whole wave still shows the last limit.
        let lockstep = (0.2 / self.variance).clamp(1.0, 3.0);
        let settling = settling * lockstep * (self.last_step.abs() / 0.15).min(1.0);
        self.window = Window::opening(now + settling * self.seconds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_a_timeout_only_if_it_outlasts_the_slowest_recent_success() {
        let (readings, usual_failures) = (Vec::new(), 0.0);
        let opening = Opening {
            readings,
            fastest: 0.0,
            limit: 20,
            too_many: 60.0,
            seconds: 0.01,
            usual_failures,
        };
        let mut controller = Controller::new(0.0, (1, 1000), opening);
        let call = |started, ending| Call {
            started,
            slots: [1.0; 2],
            mean_slots: 1.0,
            cost: 1.0,
            filled_the_limit: false,
            ending,
        };
        for n in 100..400 {
            let (now, took) = (f64::from(n) / 100.0, if n % 20 == 0 { 0.1 } else { 0.01 });
            controller.record(now, call(now - took, Ending::Success));
        }
        let counts = |took| controller.worth(call(4.0, Ending::Error), took).is_some();
        assert_eq!([0.05, 0.2].map(counts), [false, true]);
    }
}
