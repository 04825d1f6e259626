//! How the limit of a route with no known bottleneck rises.
//!
//! While its calls can afford to wait, the limit rises with each prompt success. A crowded dependency
//! gives few of those, so it is never buried. A call that cannot wait any longer is admitted anyway,
//! since nothing has shown that refusing it would help.

use super::{
    Adaptation, RouteId,
    history::SOUND,
    latencies::Test,
    route::{Call, KNOWN, Verdict},
};
use crate::core::outcome::Ending;

/// While others wait, a prompt success makes room for this many more like it.
const GROWTH: usize = 3;
/// It shows only that the load at which it started was fine, so the limit stays within this of that.
const MOST_GROWTH: usize = 2;
/// A success says little of running calls that are this many times older: a cache hit proves nothing
/// about a database. It then raises the limit by one, and only this often, which is enough for long polls.
const UNLIKE: f64 = 4.0;
const CREEP_SECONDS: f64 = 0.01;
/// A call waits for a prompt success for this many usual latencies, within these bounds in seconds.
const WAIT_LATENCIES: f64 = 16.0;
const WAIT_BOUNDS: (f64, f64) = (0.25, 1.0);
/// The wait on a route whose latency is not known yet.
const FIRST_WAIT: f64 = 1.0;
/// A limit that is this many times too low takes a while to rise, so it starts after a shorter wait.
const FAR_SHORT: f64 = 2.0;
const EARLY_WAIT: f64 = 0.5;
/// The seconds in which a limit that is too low doubles.
const QUICK_DOUBLING: f64 = 1.0 / 16.0;
/// The slots that are admitted on trust each second. A flood looks like a wide, healthy service until
/// its calls fail to end, so trust has a bound.
const TRUSTED_SLOTS: f64 = 448.0;
/// With this much evidence of a slowdown, a route is trusted no further.
const DOUBT: f64 = 4.0;
/// The same holds for a new route, if this share of its last few successes were late.
const MOSTLY: f64 = 0.6;
/// While another route is crowded, a far smaller share is enough.
const SOMETIMES: f64 = 0.1;

/// What becomes of a call that is not admitted on trust.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Urgency {
    /// It waits on.
    Overdue,
    Refusal,
}

/// The calls that wait for one route's limit.
#[derive(Clone, Copy, Debug)]
pub(in crate::limiter) struct Line {
    /// The slots that the next one wants, and about how many all of them do.
    pub(in crate::limiter) cost: usize,
    pub(in crate::limiter) slots: usize,
    /// How long the oldest has waited, and how long the queue's own timeout lets it.
    pub(in crate::limiter) waited: f64,
    pub(in crate::limiter) most_wait: f64,
}

/// How much trust has been used, as of a time.
#[derive(Debug, Default)]
pub(super) struct Credit {
    used: f64,
    at: f64,
}

impl Adaptation {
    pub(super) fn grow(&mut self, now: f64, call: &Call, verdict: Verdict, waiting: usize) {
        let route = self.route(call.route);
        let is_as_good_as_it_gets =
            verdict == Verdict::Refused && route.fails_at_any_load && waiting > 0;
        if verdict != Verdict::Prompt && !is_as_good_as_it_gets {
            return;
        }
        // Some headroom, so that a route which is not growing does not make calls wait.
        let slots = call.start.slots;
        let is_tight = slots.saturating_add((slots / 4).saturating_add(call.cost)) > route.limit;
        let mut calls = match waiting {
            0 => is_tight.into(),
            _ => (2 * waiting / route.running.len().max(1)).clamp(1, GROWTH),
        };
        let mean_age = now - route.starts / route.running.len() as f64;
        if calls > 0
            && route.running.len() > 0
            && mean_age > UNLIKE * (now - call.started) + self.slack
        {
            if now - route.last_crept < CREEP_SECONDS {
                return;
            }
            (calls, self.route_mut(call.route).last_crept) = (1, now);
        }
        let route = self.route(call.route);
        let most = slots.saturating_mul(MOST_GROWTH).saturating_add(call.cost).max(route.limit);
        self.set_limit(
            call.route,
            route.limit.saturating_add(calls.saturating_mul(call.cost)).min(most),
        );
    }

    /// A dependency goes on with a call whose caller has left. On a route with too few successes to show
    /// a slowdown, another call in its place would only bury the dependency deeper.
    pub(super) fn note_departure(&mut self, call: &Call, took: f64) {
        let route = self.route(call.route);
        if route.history.successes() < KNOWN
            && route.history.prompt().is_some_and(|prompt| took > prompt)
            && route.judge(Ending::Cancelled, (0.0, took), self.slack) == Verdict::TimedOut
        {
            self.set_limit(call.route, route.limit.saturating_sub(call.cost).max(self.bounds.0));
        }
    }

    /// How long a call waits under its route's limit before [`Self::stretch_for_overdue`] is called for it.
    pub(in crate::limiter) fn longest_wait(&self, id: RouteId) -> Option<f64> {
        (!self.is_overloaded(id)).then(|| self.full_wait(id).min(EARLY_WAIT))
    }

    fn full_wait(&self, id: RouteId) -> f64 {
        let wait = |prompt: f64| (WAIT_LATENCIES * prompt).clamp(WAIT_BOUNDS.0, WAIT_BOUNDS.1);
        self.route(id).history.prompt().map_or(FIRST_WAIT, wait)
    }

    /// Raises a route's limit for a call that has waited its [longest](Self::longest_wait).
    ///
    /// By Little's law, a healthy route needs as many slots as calls arrive in one latency. Up to there
    /// the limit doubles quickly. More are needed only if calls have become slower, which may be our own
    /// doing, so from there each doubling leaves time for evidence to come in.
    pub(in crate::limiter) fn stretch_for_overdue(&mut self, now: f64, id: RouteId, line: Line) {
        let (wait, route) = (self.full_wait(id), self.route(id));
        let latency = route.history.uncrowded();
        let needed = line.slots as f64 / line.waited.max(1e-3) * latency;
        let limit = route.limit as f64;
        if line.waited < wait.min(line.most_wait) && FAR_SHORT * limit > needed {
            return;
        }
        let pause = match limit < needed {
            true => QUICK_DOUBLING,
            false => (wait / 4.0).max(WAIT_LATENCIES * latency),
        };
        let route = self.route_mut(id);
        if now - route.doubling.0 >= pause {
            route.doubling = (now, route.limit);
        }
        if route.limit < route.doubling.1.saturating_mul(2) {
            // Twice its cost, so that the line gets shorter and not only no longer.
            self.trust(now, id, line.cost.saturating_mul(2), Urgency::Overdue);
        }
    }

    /// Raises a route's limit for a call that cannot wait, unless there is reason not to.
    pub(in crate::limiter) fn stretch(&mut self, now: f64, id: RouteId, slots: usize) -> bool {
        self.route_mut(id).last_pressed = now;
        self.trust(now, id, slots, Urgency::Refusal)
    }

    fn trust(&mut self, now: f64, id: RouteId, slots: usize, urgency: Urgency) -> bool {
        let Credit { used, at } = self.credit;
        let used = (used - TRUSTED_SLOTS * (now - at)).max(0.0);
        // A route whose calls hang must leave some of the maximum to its neighbours.
        let most = self.bounds.1 - if self.names.len() > 1 { self.bounds.1 / 4 } else { 0 };
        let limit = self.route(id).limit.max(self.route(id).working);
        if self.is_overloaded(id)
            || used >= TRUSTED_SLOTS
            || limit >= most
            || self.is_doubted(now, id, urgency)
        {
            return false;
        }
        self.set_limit(id, limit.saturating_add(slots));
        self.credit = Credit { used: used + (slots as f64).min(TRUSTED_SLOTS / 8.0), at: now };
        true
    }

    /// Whether a route looks crowded, though not yet enough for a trial.
    fn is_doubted(&mut self, now: f64, id: RouteId, urgency: Urgency) -> bool {
        let route = &mut self.routes[usize::from(id.0)];
        let successes = route.history.successes();
        let is_unproven = successes < 3 || successes < SOUND && route.late_share > SOMETIMES;
        if now < self.failing_until && is_unproven {
            return true;
        }
        if route.timeouts >= 2 {
            // The calls that are running now may take as long to time out.
            let prompt = route.history.prompt().unwrap_or(0.0);
            return now - route.last_ending < FIRST_WAIT.max(4.0 * prompt).max(2.0 * route.timeout);
        }
        // A crowded dependency goes on ending calls. One that ends none has paused, or its calls are
        // long polls. That is believed sooner of a route that is known to be sound, to spare a refusal.
        let Some(prompt) = route.history.prompt() else { return false };
        let prompt = prompt.max(route.history.typical());
        let is_sound = urgency == Urgency::Refusal
            && route.history.successes() >= SOUND
            && !route.history.was_slow();
        let silence = if is_sound {
            2.0 * prompt + self.slack
        } else {
            (2.0 * WAIT_LATENCIES * prompt).min(FIRST_WAIT.max(4.0 * prompt))
        };
        if now - route.last_ending > silence {
            return false;
        }
        if now - route.suspected.0 > prompt / 16.0 {
            let finding = route.examine(&self.calls, now, u64::MAX, Test::Suspected(self.slack));
            route.suspected = (now, finding.slowdown.evidence);
        }
        // A short history may be crowded itself, and then shows no slowdown.
        let starts_badly = route.history.successes() < 4 * SOUND && route.late_share > MOSTLY;
        let is_doubted = route.suspected.1 >= DOUBT || starts_badly || route.history.was_slow();
        if is_doubted {
            self.distrust(now, WAIT_LATENCIES * prompt);
        }
        is_doubted
    }

    /// Some route is crowded, so those that have yet to prove themselves are not trusted for a while.
    pub(super) fn distrust(&mut self, now: f64, seconds: f64) {
        self.failing_until = self.failing_until.max(now + seconds.min(2.0 * FIRST_WAIT));
    }
}
