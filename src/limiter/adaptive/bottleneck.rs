//! The limit of routes that have slowed down together: first a trial, then a controller.

use super::{
    audit::Audit,
    controller::{self, Controller},
    retest::{Conclusion, Retest, Schedule},
    route::{Call, Ended, Load, Verdict},
    trial::{Crowd, Next, Trial},
};
use crate::core::outcome::Ending;

/// When no call ends for this many latencies, the dependency has paused, which says nothing of its
/// capacity.
const PAUSE: f64 = 8.0;
/// Evidence expires after this many latencies in which nobody waited, or no call ended, and never
/// within this many seconds.
const CALM: (f64, f64) = (128.0, 1.0);
const SILENCE: (f64, f64) = (32.0, 1.0);

#[derive(Debug)]
enum Stage {
    Trial(Box<Trial>),
    Holding(Box<Controller>),
}

#[derive(Debug)]
pub(super) struct Bottleneck {
    stage: Stage,
    /// While there is one, it sets the limit in place of the controller.
    retest: Option<Box<Retest>>,
    schedule: Schedule,
    pub(super) began: f64,
    /// How many routes share it.
    pub(super) routes: usize,
    pub(super) audit: Option<Audit>,
    pub(super) last_audit: f64,
    /// Successes faster than this never reached it, and are left out.
    fastest: f64,
    /// The usual latency of the calls that slowed down. Fast calls can hide it from the controller.
    usual: f64,
    /// How long the last call that timed out had lasted.
    timeout: f64,
    last_full: f64,
    last_ending: f64,
    /// Whether a pause came before the last ending, and when the last pause ended.
    was_silent: bool,
    resumed: f64,
    /// The sum over time of the slots at work, up to `changed`, and how many they have been since.
    slot_seconds: f64,
    changed: f64,
    working: f64,
}

impl Bottleneck {
    pub(super) fn new(now: f64, trial: Trial, routes: usize, working: usize, timeout: f64) -> Self {
        Self {
            retest: None,
            began: now,
            schedule: Schedule::default(),
            routes,
            audit: None,
            last_audit: now,
            fastest: trial.fastest(),
            usual: trial.usual,
            stage: Stage::Trial(Box::new(trial)),
            timeout,
            last_full: now,
            last_ending: now,
            was_silent: false,
            resumed: now,
            slot_seconds: 0.0,
            changed: now,
            working: working as f64,
        }
    }

    pub(super) fn limit(&self) -> usize {
        match &self.stage {
            Stage::Trial(trial) => trial.limit,
            Stage::Holding(controller) => {
                self.retest.as_ref().map_or(controller.limit(), |retest| retest.limit)
            }
        }
    }

    /// Returns its limit within them. A trial gives `None`: it would be judged by a cut that is no longer in force.
    pub(super) fn set_bounds(&mut self, min: usize, max: usize) -> Option<usize> {
        let Stage::Holding(controller) = &mut self.stage else { return None };
        self.retest = None;
        controller.set_bounds(min, max);
        Some(controller.limit())
    }

    /// The latency of the calls that it slows. If none has ever succeeded, it is a guess from how
    /// long their callers wait, or 0.
    pub(super) fn seconds(&self) -> f64 {
        match &self.stage {
            Stage::Trial(_) if self.usual == 0.0 => self.timeout / 16.0,
            Stage::Trial(_) => self.usual,
            Stage::Holding(controller) => controller.seconds().max(self.usual / 2.0),
        }
    }

    /// During a trial, the number of the first call that started after the crowding.
    pub(super) fn trial_began_at(&self) -> Option<u64> {
        match &self.stage {
            Stage::Trial(trial) => Some(trial.first_uncrowded),
            Stage::Holding(_) => None,
        }
    }

    /// Whether its limit has had time to find the capacity.
    pub(super) fn has_settled(&self) -> bool {
        matches!(&self.stage, Stage::Holding(controller) if controller.has_settled())
            && self.retest.is_none()
    }

    /// Whether its evidence is too old to refuse anyone by. Calls that never end give none, and must
    /// not lock everyone else out.
    pub(super) fn has_expired(&self, now: f64, is_full: bool) -> bool {
        let span = |(latencies, least): (f64, f64)| (latencies * self.seconds()).max(least);
        match is_full {
            true => now - self.last_ending > span(SILENCE).max(2.0 * self.timeout),
            false => now - self.last_full > span(CALM),
        }
    }

    /// Notes how many slots are at work from `now` on.
    pub(super) fn count(&mut self, now: f64, working: usize) {
        self.slot_seconds += self.working * (now - self.changed).max(0.0);
        (self.changed, self.working) = (self.changed.max(now), working as f64);
    }

    pub(super) fn start(&mut self, now: f64, working: usize, filled_the_limit: bool) -> Load {
        self.count(now, working);
        if filled_the_limit {
            self.last_full = now;
        } else {
            // A quiet spell is not a silence of the dependency's.
            self.last_ending = now;
        }
        Load { slots: self.working, slot_seconds: self.slot_seconds, filled_the_limit }
    }

    /// A call has ended that says nothing of the load.
    pub(super) fn note_ending(&mut self, now: f64) {
        self.last_ending = now;
    }

    /// `next` is the number of the next call.
    pub(super) fn record(&mut self, now: f64, ended: Ended<'_>, next: u64) -> Next {
        let Ended { call, ending, verdict, .. } = ended;
        let (took, is_success) = (now - call.started, ending == Ending::Success);
        if verdict == Verdict::TimedOut {
            self.timeout = took;
        }
        let reached_it = !is_success || took >= self.fastest;
        if reached_it {
            let was_silent = now - self.last_ending > PAUSE * self.seconds();
            // Twice in a row, it is just slower than it was.
            if was_silent && !self.was_silent {
                self.resumed = now;
            }
            (self.last_ending, self.was_silent) = (now, was_silent);
        }
        self.count(now, self.working as usize);
        if self.working >= self.limit() as f64 {
            self.last_full = now;
        }
        if let Stage::Trial(trial) = &mut self.stage {
            return trial.record(now, ended, self.routes, next);
        }
        if let Some(retest) = &mut self.retest {
            return if retest.record(ended) { Next::Examine } else { Next::Continue };
        }
        self.schedule.record(ended);
        // While the queue still clears, a higher limit would go unused, and so seem harmless.
        if let Stage::Holding(controller) = &self.stage
            && controller.is_saturated()
            && self.last_full == now
            && self.audit.is_none()
            && let Some(calls) = self.schedule.take_if_due(now, self.seconds())
        {
            let limits = (controller.limit(), controller.max());
            self.retest = Some(Box::new(Retest::new(now, limits, calls, self.seconds(), next)));
            return Next::Continue;
        }
        let sat_through_a_pause = is_success && call.started < self.resumed;
        let is_futile =
            reached_it && !sat_through_a_pause && self.tell_controller(now, call, ending);
        if is_futile && verdict == Verdict::Refused { Next::Lift } else { Next::Continue }
    }

    /// A call is about to rest. If most do, they are not long by nature but stuck. On a route with
    /// cache hits even an ordinary call can come to rest, and that is no failure.
    pub(super) fn write_off(&mut self, now: f64, call: &Call) {
        if now - call.started >= PAUSE * self.seconds() {
            self.tell_controller(now, call, Ending::Cancelled);
        }
    }

    /// True if the controller's cuts have proved futile.
    fn tell_controller(&mut self, now: f64, call: &Call, ending: Ending) -> bool {
        let (Stage::Holding(controller), Some(load)) = (&mut self.stage, call.load) else {
            return false;
        };
        if self.retest.is_none() && !self.audit.as_ref().is_some_and(Audit::is_favouring) {
            let took = (now - call.started).max(1e-6);
            let call = controller::Call {
                started: call.started,
                slots: [load.slots, self.working],
                mean_slots: (self.slot_seconds - load.slot_seconds) / took,
                cost: call.cost as f64,
                filled_the_limit: load.filled_the_limit,
                ending,
            };
            controller.record(now, call);
        }
        controller.is_futile()
    }

    /// Hands over to a controller, if the trial has helped.
    pub(super) fn conclude<'a>(
        &mut self,
        now: f64,
        crowd: &Crowd,
        running: impl Iterator<Item = &'a Call>,
        bounds: (usize, usize),
        next: u64,
    ) -> Next {
        let Stage::Trial(trial) = &mut self.stage else { return Next::Continue };
        match trial.conclude((self.began, now), crowd, running, self.working, next) {
            Ok((opening, doubtful)) => {
                self.schedule.restart(now);
                let seconds = opening.seconds.max(self.usual / 2.0);
                self.retest = doubtful.map(|calls| {
                    Box::new(Retest::new(now, (opening.limit, bounds.1), calls, seconds, next))
                });
                self.fastest = opening.fastest;
                self.stage = Stage::Holding(Box::new(Controller::new(now, bounds, opening)));
                Next::Continue
            }
            Err(next) => next,
        }
    }

    /// Hands back to the controller, if the slowdown has returned.
    pub(super) fn conclude_retest<'a>(
        &mut self,
        now: f64,
        running: impl Iterator<Item = &'a Call>,
        is_piling_up: impl FnOnce() -> bool,
        next: u64,
    ) -> Next {
        let is_full = now - self.last_full < self.seconds() / 2.0;
        let (Some(retest), Stage::Holding(controller)) = (&mut self.retest, &mut self.stage) else {
            return Next::Continue;
        };
        match retest.conclude(now, running, is_piling_up, is_full, next) {
            Conclusion::Open => {}
            Conclusion::Healthy => return Next::Clear,
            Conclusion::Crowded => {
                controller.note_retest(now, retest.passed, retest.limit);
                self.retest = None;
                self.schedule.restart(now);
            }
        }
        Next::Continue
    }

    pub(super) fn end_audit(&mut self, now: f64) {
        (self.audit, self.last_audit) = (None, now);
        if let Stage::Holding(controller) = &mut self.stage {
            controller.resume(now);
        }
    }
}
