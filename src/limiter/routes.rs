//! How a limiter applies an adaptive limit: each route's calls wait in a line of their own, so that
//! a route at its limit holds up no other.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    adaptive::{Adaptation, CallId, EVERY_CALL, Line, MOST_ROUTES, RouteId},
    limit::Problem,
    slots::Slots,
};
use crate::{
    core::{
        outcome::Ending,
        queue::{LineId, Throughput, WaitList},
    },
    observe::{Permits, dump},
};

impl From<RouteId> for LineId {
    fn from(route: RouteId) -> Self {
        Self(route.0.into())
    }
}

fn route_of(line: LineId) -> RouteId {
    RouteId(line.0 as u16)
}

/// The wait after which a call is admitted on trust at the latest, so that the queue does not time it out.
fn most_wait<T>(waiters: &WaitList<T>) -> Duration {
    waiters.policy.max_wait.map_or(Duration::MAX, |max_wait| max_wait / 2)
}

/// Picks the calls that an adaptive limit counts, without the lock. A hint, so it is not loom's.
#[derive(Debug)]
pub(super) struct Sampler {
    share: AtomicU32,
    uncounted_room: AtomicUsize,
}

impl Sampler {
    #[inline]
    pub(super) fn picks_next(&self, slots: &Slots) -> bool {
        u32::from(slots.sample()) * EVERY_CALL / 256 < self.share.load(Relaxed)
            || slots.out() >= self.uncounted_room.load(Relaxed)
    }
}

/// The limit of each route, in the queue's terms of lines and instants.
#[derive(Debug)]
pub(super) struct RouteLimits {
    limits: Adaptation,
    born: Instant,
    /// The user has since fixed the limit, which is then both bounds.
    pub(super) is_fixed: bool,
    pub(super) sampler: Arc<Sampler>,
}

impl RouteLimits {
    pub(super) fn new(min: usize, max: usize) -> Self {
        let sampler = Arc::new(Sampler { share: EVERY_CALL.into(), uncounted_room: 0.into() });
        Self { limits: Adaptation::new(min, max), born: Instant::now(), is_fixed: false, sampler }
    }

    fn seconds(&self, now: Instant) -> f64 {
        now.saturating_duration_since(self.born).as_secs_f64()
    }

    /// The sum that users see.
    pub(super) fn limit(&self) -> usize {
        self.limits.limit()
    }

    pub(super) fn limit_for_calls(&self) -> usize {
        self.limits.limit_for_calls()
    }

    pub(super) fn can_move(&self) -> bool {
        let (min, max) = self.limits.bounds();
        min < max
    }

    pub(super) fn update_sampler(&self) {
        let (Sampler { share, uncounted_room }, wanted) = (&*self.sampler, self.limits.sampling());
        // A store would take the cache line from every thread that reads it.
        if wanted != (share.load(Relaxed), uncounted_room.load(Relaxed)) {
            share.store(wanted.0, Relaxed);
            uncounted_room.store(wanted.1, Relaxed);
        }
    }

    /// Moves the limit to where the user wants it.
    pub(super) fn restart_from(&mut self, limit: usize) -> Result<(), Problem> {
        let (min, max) = self.limits.bounds();
        if !(min..=max).contains(&limit) {
            return Err(Problem::OutOfBounds { limit, min, max });
        }
        self.limits.restart_from(limit);
        Ok(())
    }

    pub(super) fn set_bounds(&mut self, min: usize, max: usize) {
        if (min, max) != self.limits.bounds() {
            self.limits.set_bounds(min, max);
        }
    }

    pub(super) fn line_of(&mut self, now: Instant, name: &str) -> LineId {
        self.limits.find(self.seconds(now), name).into()
    }

    pub(super) fn has_room(&self, line: LineId, cost: usize) -> bool {
        self.limits.has_room(route_of(line), cost)
    }

    /// Whether there is evidence that admitting more of a line's calls would not help.
    pub(super) fn is_overloaded(&self, line: LineId) -> bool {
        self.limits.is_overloaded(route_of(line))
    }

    /// Of the routes that could use a slot, the one with the least share gets it.
    pub(super) fn share(&self, line: LineId) -> impl Ord + use<> {
        self.limits.share(route_of(line))
    }

    pub(super) fn throughput(&self, line: LineId) -> Throughput {
        let (limits, route) = (&self.limits, route_of(line));
        let service_seconds = limits.shared_seconds(route);
        Throughput { in_flight: limits.working(route), ended: limits.freed(route), service_seconds }
    }

    pub(super) fn set_scheduling_delay(&mut self, seconds: f64) {
        self.limits.set_scheduling_delay(seconds);
    }

    /// Lifts the limit of a route whose calls have stopped ending.
    pub(super) fn review(&mut self, now: Instant, line: LineId, is_full: bool) {
        self.limits.review(self.seconds(now), route_of(line), is_full);
    }

    /// Raises a route's limit, so that it does not cost a healthy route a request.
    pub(super) fn stretch(&mut self, now: Instant, line: LineId, cost: usize) {
        self.limits.stretch(self.seconds(now), route_of(line), cost);
    }

    /// When the oldest in a growing route's line has waited long enough to be admitted on trust.
    pub(super) fn trust_at<T>(&self, waiters: &WaitList<T>, line: LineId) -> Option<Instant> {
        let wait = Duration::from_secs_f64(self.limits.longest_wait(route_of(line))?);
        waiters[waiters.oldest_in(line)?].since.checked_add(wait.min(most_wait(waiters)))
    }

    pub(super) fn admit_on_trust<T>(
        &mut self,
        now: Instant,
        waiters: &WaitList<T>,
        line: LineId,
        cost: usize,
    ) {
        let Some(oldest) = waiters.oldest_in(line) else { return };
        let overdue = Line {
            cost,
            slots: waiters.len_of(line).saturating_mul(cost),
            waited: now.saturating_duration_since(waiters[oldest].since).as_secs_f64(),
            most_wait: most_wait(waiters).as_secs_f64(),
        };
        self.limits.stretch_for_overdue(self.seconds(now), route_of(line), overdue);
    }

    pub(super) fn start_call(&mut self, now: Instant, call: NewCall) -> CallId {
        let NewCall { line, cost, arrived, has_others_waiting } = call;
        let now = self.seconds(now);
        self.limits.start(
            now,
            route_of(line),
            cost,
            now - self.seconds(arrived),
            has_others_waiting,
        )
    }

    /// Counts a call's outcome. Only the first counts.
    pub(super) fn end_call<T>(
        &mut self,
        now: Instant,
        waiters: &mut WaitList<T>,
        call: CallId,
        ending: Ending,
    ) {
        let (seconds, line) = (self.seconds(now), self.limits.route_of(call).into());
        let waiting = waiters.len_of(line);
        if ending == Ending::Cancelled
            && waiting > 0
            && let Some(age) = self.limits.age_if_mostly_queued(seconds, call)
            && let Some(backlog) = &mut waiters.line_mut(line).backlog
        {
            backlog.lose_oldest(now, age, true);
        }
        self.limits.end(seconds, call, ending, waiting);
    }

    /// What is left of a call is no load on what the limit protects.
    pub(super) fn exempt_call(&mut self, now: Instant, call: CallId) {
        self.limits.rest(self.seconds(now), call);
    }

    pub(super) fn shrink_call(&mut self, now: Instant, call: CallId, by: usize) {
        self.limits.shrink(self.seconds(now), call, by);
    }

    pub(super) fn release_call(&mut self, now: Instant, call: CallId) {
        self.limits.release(self.seconds(now), call);
    }

    /// `waiting` has the route's line of each waiter.
    pub(super) fn describe(&self, waiting: impl Iterator<Item = LineId>) -> Vec<dump::Route> {
        let mut queued = [0; MOST_ROUTES];
        waiting.for_each(|line| queued[line.index()] += 1);
        self.limits.describe(|route| queued[usize::from(route.0)])
    }
}

/// A call that is being given its slots.
pub(super) struct NewCall {
    pub(super) line: LineId,
    pub(super) cost: usize,
    pub(super) arrived: Instant,
    pub(super) has_others_waiting: bool,
}
