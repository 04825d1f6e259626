//! A cut that is made to see whether it helps.
//!
//! Calls that become slower while more of them run may be crowding a dependency. Or the dependency may
//! have become slower for reasons of its own, and the calls pile up because of that. Only a cut tells
//! the two apart. The queue holds the excess meanwhile, so a healthy service is delayed, not refused.

use super::{
    controller::Opening,
    history::{Finding, SOUND},
    latencies::{Latencies, Sample, Test},
    occupancy::Occupancy,
    route::{Call, Ended, Verdict},
};
use crate::core::outcome::Ending;

/// A trial admits between these many times fewer calls than were running, by how late they were.
pub(super) const CUT: (f64, f64) = (2.5, 5.0);
/// While calls are being lost there is little to lose by cutting deeply.
const FAILING_CUT: usize = 8;
/// The evidence that shows that a cut helped, and the evidence below which it shows next to nothing.
pub(super) const HELPED: f64 = 5.0;
pub(super) const NEXT_TO_NOTHING: f64 = 1.5;
/// A trial that has not helped ends after this many calls if it shows next to nothing, and otherwise
/// after the second many.
const CALLS: (usize, usize) = (32, 256);

/// What was seen on a route, that calls for a trial.
#[derive(Clone, Copy, Debug)]
pub(super) struct Symptom {
    /// Its calls are timing out or all failing, and not merely slow.
    pub(super) is_failure: bool,
    /// The latency of the call that showed it, and the usual one. That is 0 if none is known.
    pub(super) took: f64,
    pub(super) usual: f64,
}

/// The calls that were overdue when a trial began. A crowded dependency cannot finish them quickly, so
/// if most of them end at once, it had only paused.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overdue {
    started: (f64, f64),
    /// This many must succeed within this many seconds.
    needed: usize,
    span: f64,
    /// How many have, in the span that ends at this time.
    ended: usize,
    by: f64,
}

impl Overdue {
    pub(super) fn among<'a>(
        running: impl Iterator<Item = &'a Call>,
        now: f64,
        Symptom { took, usual, .. }: Symptom,
        slack: f64,
    ) -> Option<Self> {
        // Older ones are long by nature, and younger ones may be on time yet.
        let started = (now - 2.0 * took, now - usual.min(took / 2.0));
        let count = running.filter(|call| (started.0..=started.1).contains(&call.started)).count();
        let (needed, span) = ((2 * count).div_ceil(3), (2.0 * usual + slack).min(took / 4.0));
        (count >= 2).then_some(Self { started, needed, span, ended: 0, by: now + span })
    }

    /// True if this success was the last that it takes.
    fn note_success(&mut self, now: f64, started: f64) -> bool {
        // A trial can begin before the pause is over. A few calls could end together by chance.
        if now > self.by && self.needed >= 8 {
            (self.ended, self.by) = (0, now + self.span);
        }
        let counts = now <= self.by && (self.started.0..=self.started.1).contains(&started);
        self.ended += usize::from(counts);
        self.ended >= self.needed
    }
}

/// Calls of several routes, and the slots that those routes had at work together.
#[derive(Debug, Default)]
struct Pooled {
    calls: Latencies,
    slots: f64,
}

/// The findings of all the routes in a trial.
#[derive(Debug, Default)]
pub(super) struct Crowd {
    lightest: Pooled,
    usual: Pooled,
    slow: Pooled,
    routes: usize,
    occupancy: Occupancy,
}

impl Crowd {
    /// `resting` is how many of the route's slots have turned out to be no load.
    pub(super) fn add(&mut self, finding: &Finding, occupancy: Occupancy, resting: usize) {
        self.occupancy += occupancy;
        self.routes += 1;
        let found = [&finding.lightest, &finding.usual, &finding.slow];
        for (pooled, calls) in
            [&mut self.lightest, &mut self.usual, &mut self.slow].into_iter().zip(found)
        {
            pooled.calls.merge(calls);
            pooled.slots += (calls.mean_slots() - resting as f64).max(0.0);
        }
    }

    fn uncrowded(&self, trial: &Pooled) -> Latencies {
        let mut calls = trial.calls.clone();
        calls.merge(&self.usual.calls);
        calls
    }

    /// Whether the calls that are still running are slow by nature. Crowded ones would far outnumber
    /// what is expected, once none has started for a latency. Routes that crowd each other may have no
    /// uncrowded calls to expect anything from.
    fn is_slow_by_nature(&self) -> bool {
        self.routes == 1 && self.usual.calls.is_mixed() && self.occupancy.ratio() <= 2.0
    }
}

/// What should become of a bottleneck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Continue,
    /// Compare the calls of a trial or a retest with those before it.
    Examine,
    /// The cut did not help, so the routes are as slow as they seemed at any load.
    Lift,
    /// The same, and they refuse calls at any load.
    LiftFailing,
    /// The slowdown was over anyway, as after a pause.
    Resume,
    /// The slowdown did not come back with the load.
    Clear,
}

#[derive(Debug)]
pub(super) struct Trial {
    pub(super) limit: usize,
    min: usize,
    /// The usual latency of the calls that slowed down.
    pub(super) usual: f64,
    /// The numbers of the first call after the crowding, and of the first under this limit.
    pub(super) first_uncrowded: u64,
    first: u64,
    overdue: Option<Overdue>,
    /// Callers gave up on many of the crowded calls, which the dependency may still be working on.
    had_timeouts: bool,
    crowded_timeouts: usize,
    /// The calls under this limit that have ended, those that were lost, and those whose callers left.
    calls: Latencies,
    losses: usize,
    timeouts: usize,
    unexamined: usize,
}

impl Trial {
    /// `(working, limit)` is how its routes stand, and `next` is the number of the next call.
    pub(super) fn new(
        symptom: Symptom,
        overdue: Option<Overdue>,
        (working, limit): (usize, usize),
        (min, max): (usize, usize),
        next: u64,
    ) -> Self {
        let limit = if symptom.is_failure {
            (limit / FAILING_CUT).min(working / 2)
        } else {
            let cut = (symptom.took / symptom.usual / 2.0).max(CUT.0).min(CUT.1);
            (working as f64 / cut).ceil() as usize
        };
        Self {
            limit: limit.clamp(min, max),
            min,
            usual: symptom.usual,
            first_uncrowded: next,
            first: next,
            overdue,
            had_timeouts: symptom.is_failure,
            crowded_timeouts: 0,
            calls: Latencies::default(),
            losses: 0,
            timeouts: 0,
            unexamined: 0,
        }
    }

    /// Successes faster than this, such as cache hits, do not show that the dependency is serving.
    pub(super) fn fastest(&self) -> f64 {
        self.usual / 8.0
    }

    /// Examining `routes` routes is costly, so it is asked for once in as many calls.
    pub(super) fn record(&mut self, now: f64, ended: Ended<'_>, routes: usize, next: u64) -> Next {
        let Ended { call, ending, verdict, sample } = ended;
        let timed_out = verdict == Verdict::TimedOut;
        if call.start.number < self.first_uncrowded {
            self.crowded_timeouts += usize::from(timed_out && ending != Ending::Error);
            self.had_timeouts |= self.crowded_timeouts > self.limit.max(6) / 2;
            let overdue = self.overdue.as_mut().filter(|_| ending == Ending::Success);
            let had_paused = overdue.is_some_and(|overdue| overdue.note_success(now, call.started));
            if had_paused {
                return Next::Resume;
            }
            return if self.calls.count() == 0 {
                self.examine_if_due(routes)
            } else {
                Next::Continue
            };
        }
        if call.start.number < self.first {
            return Next::Continue;
        }
        self.calls.add(sample, call.start.slots);
        self.losses += usize::from(timed_out || verdict == Verdict::Refused);
        self.timeouts += usize::from(timed_out && !matches!(sample, Sample::Overloaded(_)));
        if !self.is_failing() {
            return self.examine_if_due(routes);
        }
        if self.limit == self.min && verdict == Verdict::Refused {
            return Next::LiftFailing;
        }
        self.deepen(next);
        Next::Continue
    }

    fn examine_if_due(&mut self, routes: usize) -> Next {
        self.unexamined += 1;
        if self.unexamined < routes.max(self.limit / 8) {
            return Next::Continue;
        }
        self.unexamined = 0;
        Next::Examine
    }

    /// Whether four calls in five are lost. The dependency may then still be working through calls
    /// whose callers have left.
    fn is_failing(&self) -> bool {
        let successes = self.calls.successes_from(self.fastest());
        self.losses >= (self.limit / 4).max(4) && self.losses > 4 * successes
    }

    fn deepen(&mut self, next: u64) {
        self.limit = (self.limit / FAILING_CUT).max(self.min);
        (self.first, self.calls, self.losses, self.timeouts) = (next, Latencies::default(), 0, 0);
    }

    /// What a controller should start from, if the trial's calls are clearly faster than the crowded
    /// ones, and those calls if a retest should come first. Otherwise what to do instead. `working` is
    /// how many slots are at work.
    pub(super) fn conclude<'a>(
        &mut self,
        (began, now): (f64, f64),
        crowd: &Crowd,
        running: impl Iterator<Item = &'a Call>,
        working: f64,
        next: u64,
    ) -> Result<(Opening, Option<Latencies>), Next> {
        if self.calls.count() == 0 {
            // A cut that slow calls keep from taking hold shows nothing, and blocks every fast one.
            let is_blocked = working > self.limit as f64 && now - began >= self.usual;
            let is_over = is_blocked && !self.had_timeouts && crowd.is_slow_by_nature();
            return Err(if is_over { Next::Resume } else { Next::Continue });
        }
        let mut calls = self.calls.clone();
        for call in running.filter(|call| call.start.number >= self.first) {
            calls.add(Sample::Running(now - call.started), call.start.slots);
        }
        let help = crowd.slow.calls.slowdown_from(&calls, Test::Proven(0.0), f64::MAX);
        let successes = calls.successes_from(self.fastest());
        let ended = successes + self.losses;
        if help.evidence >= HELPED
            && ended >= (self.limit / 2).max(4)
            && successes > self.timeouts.max(2)
        {
            let trial = Pooled { calls, slots: working.min(self.limit as f64) };
            let opening = self.opening(crowd, &trial, help.seconds);
            let usual = &crowd.usual.calls;
            // If calls are still slow, the limit is too high as it is.
            let is_cured = !self.had_timeouts
                && trial.calls.slowdown_from(usual, Test::Proven(0.0), f64::MAX).evidence < HELPED;
            let is_doubtful = is_cured && crowd.uncrowded(&trial).is_mixed();
            return Ok((opening, is_doubtful.then_some(trial.calls)));
        }
        let enough = if help.evidence < NEXT_TO_NOTHING { CALLS.0 } else { CALLS.1 };
        let enough = enough.min(self.limit.saturating_mul(16)).max(self.limit);
        // The queue is filling meanwhile, so a cut that shows nothing at all is given half as long.
        // After a cold start all calls may have been crowded, and help takes longer to show.
        let is_useless = help.evidence < NEXT_TO_NOTHING / 2.0
            && !self.had_timeouts
            && crowd.usual.calls.successes() >= SOUND;
        let enough = if is_useless { enough / 2 } else { enough };
        if ended < enough && self.calls.count() / 6 < enough {
            return Err(Next::Continue);
        }
        let has_recovered =
            successes > self.timeouts.max(4) && (self.timeouts == 0 || self.limit == self.min);
        if self.had_timeouts && has_recovered {
            // Calls that timed out have no latencies to prove that it helped. Lifting the cut could bury
            // the dependency again, so a retest undoes it in steps.
            let trial = Pooled { calls, slots: working.min(self.limit as f64) };
            return Ok((self.opening(crowd, &trial, help.seconds), Some(trial.calls)));
        }
        let usual = &crowd.usual.calls;
        if usual.successes() >= 8
            && calls.slowdown_from(usual, Test::Suspected(0.0), f64::MAX).evidence < HELPED
        {
            return Err(Next::Resume);
        }
        let may_be_backed_up =
            4 * self.timeouts >= ended || self.had_timeouts && self.limit > self.min;
        if !may_be_backed_up {
            return Err(Next::Lift);
        }
        self.deepen(next);
        Err(Next::Continue)
    }

    /// `seconds` is the typical latency of the trial's calls.
    fn opening(&self, crowd: &Crowd, trial: &Pooled, seconds: f64) -> Opening {
        let seconds = if self.usual > 0.0 { self.usual.max(seconds / 4.0) } else { seconds };
        // The trial's slower calls may not have ended yet, and the usual ones may be few.
        let unaffected = |calls: &Latencies| calls.unaffected(&crowd.slow.calls, seconds);
        let fastest = unaffected(&trial.calls).max(unaffected(&crowd.uncrowded(trial)));
        let reading = |pooled: &Pooled| pooled.calls.reading(pooled.slots.max(1.0), fastest);
        let all = [&crowd.lightest, &crowd.usual, &crowd.slow, trial];
        let readings: Vec<_> = all.into_iter().filter_map(reading).collect();
        Opening {
            seconds: readings.last().map_or(seconds, |reading| reading.latency.exp()),
            readings,
            fastest,
            limit: self.limit,
            too_many: crowd.slow.slots,
            usual_failures: crowd
                .usual
                .calls
                .overloaded_share()
                .min(trial.calls.overloaded_share()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limiter::adaptive::tests::SLOW;

    #[test]
    fn a_cut_that_calls_which_are_slow_by_nature_keep_from_taking_hold_is_undone() {
        let mut crowd = Crowd { routes: 1, ..Crowd::default() };
        for took in [0.001, 1.0].repeat(32) {
            crowd.usual.calls.add(Sample::Succeeded(took), 1);
        }
        let mut trial = Trial::new(SLOW, None, (40, 40), (1, 100), 0);
        let next = |working| trial.conclude((0.0, 0.1), &crowd, [].into_iter(), working, 9).err();
        assert_eq!([16.0, 40.0].map(next), [Some(Next::Continue), Some(Next::Resume)]);
    }
}
