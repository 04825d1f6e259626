//! When a growing route is given a trial.

use super::{
    Adaptation, RouteId,
    history::{Finding, SOUND},
    latencies::Test,
    route::{Ended, KNOWN, Route, Verdict},
    trial::Symptom,
};
use crate::core::outcome::Ending;

/// The evidence of a slowdown that starts a trial, and the least that makes another route part of it.
const SLOWED: f64 = 7.0;
pub(super) const SLOWED_TOO: f64 = 2.0;
/// The evidence of more failures that does so while nothing piles up. Every failure is a new chance to
/// be fooled, and prompt ones cost little to wait for.
const FAILING: f64 = 2.0 * SLOWED;
/// A slowdown of less than this many times must be seen twice in a row.
const MILD: f64 = 3.0;
/// The success that starts a trial has itself taken at least this many times as long as is usual. In a
/// pause of one dependency, calls to others go on ending on time.
const LEAST_LATE: f64 = 1.4;
/// And at most this many times the longest latency that counts as evidence, or it is a long poll.
const MOST_LATE: f64 = 4.0;
/// This many losses start a trial on a route that has had no success to compare them with.
const ONLY_LOSSES: usize = 8;
/// So do this many timeouts with no success in between, on all routes together.
const ONLY_TIMEOUTS: usize = 4;
/// And so does this share of timeouts among cache hits, unless they took this many seconds, as long
/// polls do.
const MANY_TIMEOUTS: (f64, f64) = (0.25, 2.5);

impl Adaptation {
    /// `is_wanted` says that other calls of the route wait, or are being refused.
    pub(super) fn diagnose(&mut self, now: f64, ended: Ended<'_>, is_wanted: bool) {
        let Ended { call, verdict, .. } = ended;
        // A service that has only become slower needs more slots, and settles at a new level.
        let is_piling_up =
            is_wanted || self.working > call.all_slots.saturating_add(call.all_slots / 4).max(16);
        let route = self.route_mut(call.route);
        route.unexamined += 1;
        match verdict {
            Verdict::Refused | Verdict::TimedOut => {}
            Verdict::Late if is_piling_up => {}
            Verdict::Prompt | Verdict::Late | Verdict::Unrelated => return route.evidence *= 0.9,
        }
        if let Some(symptom) =
            self.failure(now, ended).or_else(|| self.slowdown(now, ended, is_wanted))
        {
            self.begin_trial(now, call.route, symptom);
        }
    }

    /// A route on which nothing that reaches the dependency succeeds gives no latencies to compare.
    fn failure(&self, now: f64, Ended { call, ending, verdict, .. }: Ended<'_>) -> Option<Symptom> {
        let route = self.route(call.route);
        let (took, usual) = (now - call.started, route.history.prompt().unwrap_or(0.0));
        let timed_out = verdict == Verdict::TimedOut;
        let only_hits_succeed = timed_out
            && matches!(ending, Ending::Cancelled | Ending::Overload)
            && route.timeout_share > MANY_TIMEOUTS.0
            && (16.0 * route.mean_success..MANY_TIMEOUTS.1).contains(&took)
            && route.working >= 16;
        if only_hits_succeed {
            return Some(Symptom { is_failure: true, took, usual: usual.max(took / 16.0) });
        }
        let none_succeeds = route.last_success < call.started && !route.fails_at_any_load;
        let has_only_lost = route.history.successes() == 0 && route.losses >= ONLY_LOSSES;
        let timeouts = || self.routes.iter().map(|route| route.timeouts).sum::<usize>();
        (none_succeeds && (has_only_lost || timed_out && timeouts() >= ONLY_TIMEOUTS))
            .then_some(Symptom { is_failure: true, took, usual })
    }

    fn slowdown(
        &mut self,
        now: f64,
        Ended { call, verdict, .. }: Ended<'_>,
        is_wanted: bool,
    ) -> Option<Symptom> {
        let (took, is_success) = (now - call.started, verdict == Verdict::Late);
        let route = &mut self.routes[usize::from(call.route.0)];
        // Examining walks the running calls, so it is done once in a share of as many.
        if is_success && took > MOST_LATE * route.history.longest()
            || route.unexamined <= route.running.len() / 16
        {
            return None;
        }
        let finding = route.examine(&self.calls, now, u64::MAX, Test::Proven(self.slack));
        let slowdown = finding.slowdown;
        (route.unexamined, route.evidence) = (0, slowdown.evidence);

        // Routes that have few calls each can still be sure together.
        let beyond_chance = |route: &Route| (route.evidence - SLOWED_TOO).max(0.0);
        let together = || self.routes.iter().map(beyond_chance).sum::<f64>() + SLOWED_TOO;
        let route = self.route(call.route);
        if slowdown.evidence < SLOWED_TOO
            || together() < SLOWED
            || is_success && (took < LEAST_LATE * slowdown.seconds || self.is_on_time(now, route))
        {
            return None;
        }
        // A call that is slow by nature proves nothing of far faster ones, which may only have paused.
        let has_company = || {
            let as_late = Test::Suspected(took / 3.0);
            finding.slow.slowdown_from(&finding.usual, as_late, f64::MAX).evidence >= SLOWED_TOO
        };
        if is_success && route.history.successes() >= SOUND && !has_company() {
            return None;
        }
        let is_failure = verdict == Verdict::TimedOut
            && (route.timeout_share > MANY_TIMEOUTS.0 || route.timeouts >= ONLY_TIMEOUTS);
        let occupancy = route.occupancy(&self.calls, now, now, &finding.usual);
        let piles_up = occupancy.is_raised() && (is_wanted || route.working >= route.harmless);
        if !is_failure && !piles_up && finding.slow.failing_beside(&finding.usual) < FAILING {
            return None;
        }
        // The call may be slow by nature, and must not make the slowdown seem worse than it is.
        let most = 2.0 * occupancy.ratio().max(1.0) * slowdown.seconds;
        let took = if is_failure { took } else { took.min(most) };
        let symptom = Symptom { is_failure, took, usual: slowdown.seconds };
        self.is_more_than_a_hiccup(now, call.route, symptom).then_some(symptom)
    }

    /// Whether the calls that are running now are on time, so that whatever it was is over.
    fn is_on_time(&self, now: f64, route: &Route) -> bool {
        let prompt = route.history.prompt().unwrap_or(0.0);
        let overdue = route.running(&self.calls).take_while(|call| now - call.started > prompt);
        5 * overdue.count() < route.running.len()
    }

    /// A mild slowdown does little harm while the next calls show whether it lasts.
    fn is_more_than_a_hiccup(&mut self, now: f64, id: RouteId, symptom: Symptom) -> bool {
        let severe = Test::Proven(self.slack + (MILD - 1.0) * symptom.usual);
        if self.route(id).examine(&self.calls, now, u64::MAX, severe).slowdown.evidence >= SLOWED
            || self.routes.iter().any(|route| route.history.was_slow())
            || now - self.last_slowdown <= 4.0 * symptom.took
        {
            return true;
        }
        let next = self.next_number;
        self.last_slowdown = now;
        self.route_mut(id).history.note_slowdown(next);
        self.routes.iter_mut().for_each(|route| route.evidence = 0.0);
        false
    }

    /// Whether a route's calls before number `until` slowed down along with another's.
    pub(super) fn has_slowed_too(&self, now: f64, id: RouteId, until: u64) -> bool {
        let route = self.route(id);
        let Finding { slowdown, slow, .. } =
            route.examine(&self.calls, now, until, Test::Proven(self.slack));
        // A route with many calls would show it clearly.
        let enough = (slow.count() as f64 / 8.0).clamp(SLOWED_TOO, SLOWED);
        // A new route has too few calls to prove it, and would take the room that a cut makes. Less
        // evidence will do once a slowdown is spreading from route to route.
        let seems_to = || {
            let finding = route.examine(&self.calls, now, until, Test::Suspected(self.slack));
            finding.slowdown.evidence >= SLOWED_TOO
                && route.occupancy(&self.calls, now, now, &finding.usual).is_raised()
        };
        // Some calls of a healthy route may always time out.
        let telling = if route.history.successes() < 2 * KNOWN { 1 } else { ONLY_TIMEOUTS };
        route.timeouts >= telling
            || slowdown.evidence >= enough
            || route.history.successes() < SOUND && self.bottlenecks > 0 && seems_to()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limiter::adaptive::tests::SLOW;

    #[test]
    fn a_hiccup_is_let_pass_once_and_leaves_no_evidence_against_any_route() {
        let mut limit = Adaptation::new(1, 100);
        let [a, b] = ["a", "b"].map(|name| limit.find(0.0, name));
        limit.route_mut(b).evidence = SLOWED;
        assert!(!limit.is_more_than_a_hiccup(1.0, a, SLOW));
        assert_eq!(limit.route(b).evidence, 0.0);
        assert!(limit.is_more_than_a_hiccup(1.1, a, SLOW));
    }
}
