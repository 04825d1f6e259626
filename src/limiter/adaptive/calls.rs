//! The life of a call that the adaptive limit counts: it starts, ends, may rest, and is released.

use super::{
    Adaptation, CallId, RouteId,
    history::Start,
    latencies::Sample,
    route::{Call, Ended, Stage, Verdict},
};
use crate::core::list::{End, Id, Links};
use crate::core::outcome::Ending;

/// A call that has lasted this many prompt ones, and this many seconds, is long by nature.
const LONG: (f64, f64) = (64.0, 1.0);
/// This many callers can leave in a row by chance.
const FEW_DEPARTURES: usize = 8;

impl Adaptation {
    /// `others_wait` says whether anyone else waits under the same limit.
    pub(in crate::limiter) fn start(
        &mut self,
        now: f64,
        id: RouteId,
        cost: usize,
        waited: f64,
        others_wait: bool,
    ) -> CallId {
        self.working += cost;
        let number = self.next_number;
        let route = self.route_mut(id);
        route.working += cost;
        route.starts += now;
        let ordinal = route.started;
        route.started += 1;
        (route.last_used, route.last_number) = (Some(now), number);
        let others_wait = others_wait || route.is_pressed(now);
        let (slots, newest, leader) = (route.working, route.running.end(End::Newest), route.leader);
        let leader = self.route_mut(leader);
        leader.led += cost;
        let is_full = others_wait || leader.led.saturating_add(cost) > leader.limit;
        let load = leader.bottleneck.as_mut().map(|shared| shared.start(now, leader.led, is_full));
        let start = Start { number, slots };
        self.next_number += 1;
        let (stage, links, all_slots) = (Stage::Running, Links::default(), self.working);
        let call = Call {
            route: id,
            cost,
            stage,
            started: now,
            waited,
            start,
            ordinal,
            all_slots,
            load,
            links,
        };
        let call = Id::new(self.calls.insert(call));
        let running = &mut self.routes[usize::from(id.0)].running;
        running.insert_after(&mut self.calls, |call| &mut call.links, newest, call);
        CallId(call)
    }

    /// How long the caller of a running call has been here, if it spent most of that in the queue.
    pub(in crate::limiter) fn age_if_mostly_queued(&self, now: f64, call: CallId) -> Option<f64> {
        let Call { stage, started, waited, .. } = self.calls[call.0.key()];
        (stage == Stage::Running && waited > now - started).then_some(waited + now - started)
    }

    pub(in crate::limiter) fn route_of(&self, call: CallId) -> RouteId {
        self.calls[call.0.key()].route
    }

    /// Counts a call's outcome, unless it has one already. Its slots stay taken. `waiting` is how many
    /// calls of its route wait.
    pub(in crate::limiter) fn end(
        &mut self,
        now: f64,
        CallId(id): CallId,
        ending: Ending,
        waiting: usize,
    ) {
        if !self.leave_running(id, Stage::Ended) {
            return;
        }
        self.sampling.note_call(now);
        let call = self.calls[id.key()];
        let (took, slack, next) = (now - call.started, self.slack, self.next_number);
        let leader = self.leader(call.route);
        let trial = self.trial_began_at(leader);
        let is_growing = !self.is_overloaded(leader);
        if ending == Ending::Cancelled && is_growing {
            self.note_departure(&call, took);
        }
        let route = self.route_mut(call.route);
        // A caller who ran out of time mostly in our queue says nothing of the dependency.
        // But if every slot has been lost like that since the last success, the dependency is to blame.
        route.departures += usize::from(ending == Ending::Cancelled);
        let is_hopeless = is_growing && route.departures > route.limit.max(FEW_DEPARTURES);
        let waited = if is_hopeless { 0.0 } else { call.waited };
        let is_our_doing = ending == Ending::Cancelled && waited > took;
        let ending = if is_our_doing { Ending::Ignored } else { ending };
        let verdict = route.judge(ending, (waited, took), slack);
        let sample = match ending {
            Ending::Success => Sample::Succeeded(took),
            Ending::Overload | Ending::Unavailable => Sample::Overloaded(took),
            Ending::Cancelled | Ending::Error => Sample::Stopped(took),
            Ending::Ignored => return self.note_unrelated(now, leader),
        };
        route.note(now, took, ending, verdict);
        let is_late = (verdict != Verdict::Unrelated).then_some(verdict != Verdict::Prompt);
        match &mut route.trial_history {
            Some(history) if trial.is_some_and(|first| call.start.number >= first) => {
                history.add(call.start, sample, is_late);
            }
            _ => route.history.add(call.start, sample, is_late),
        }
        if trial.is_none() {
            route.history.rotate_if_due(now, route.running.len(), waiting, next);
        }
        let ended = Ended { call: &call, ending, verdict, sample };
        if self.is_overloaded(leader) {
            self.follow_bottleneck(now, ended);
        } else {
            self.grow(now, &call, verdict, waiting);
            self.diagnose(now, ended, waiting > 0 || self.route(call.route).is_pressed(now));
        }
    }

    fn note_unrelated(&mut self, now: f64, leader: RouteId) {
        if let Some(bottleneck) = &mut self.route_mut(leader).bottleneck {
            bottleneck.note_ending(now);
        }
    }

    /// From now on the call is no load on a dependency, and takes up none of its route's limit.
    pub(in crate::limiter) fn rest(&mut self, now: f64, CallId(id): CallId) {
        self.leave_running(id, Stage::Ended);
        let call = &mut self.calls[id.key()];
        if std::mem::replace(&mut call.stage, Stage::Resting) != Stage::Resting {
            let (route, cost) = (call.route, call.cost);
            self.stop_working(now, route, cost);
            self.route_mut(route).resting += cost;
            self.resting += cost;
        }
    }

    /// Rests the calls of `route` that are long by nature, so that they crowd out no others.
    pub(super) fn rest_long_calls(&mut self, now: f64, route: RouteId) {
        let Some(prompt) = self.route(route).history.prompt() else { return };
        while let Some(id) = self.route(route).running.end(End::Oldest)
            && now - self.calls[id.key()].started > (LONG.0 * prompt).max(LONG.1)
        {
            let (call, leader) = (self.calls[id.key()], self.leader(route));
            self.route_mut(leader)
                .bottleneck
                .iter_mut()
                .for_each(|shared| shared.write_off(now, &call));
            self.rest(now, CallId(id));
        }
    }

    /// The call has [ended](Self::end), and gives its slots back.
    pub(in crate::limiter) fn release(&mut self, now: f64, CallId(id): CallId) {
        self.shrink(now, CallId(id), self.calls[id.key()].cost);
        self.calls.remove(id.key());
    }

    /// The call gives some of its slots back.
    pub(in crate::limiter) fn shrink(&mut self, now: f64, CallId(id): CallId, by: usize) {
        self.calls[id.key()].cost -= by;
        let Call { route, stage, .. } = self.calls[id.key()];
        if stage == Stage::Resting {
            self.route_mut(route).resting -= by;
            self.resting -= by;
        } else {
            self.stop_working(now, route, by);
        }
    }

    /// False if the call was not running.
    fn leave_running(&mut self, id: Id, next: Stage) -> bool {
        let call = &mut self.calls[id.key()];
        let is_running = call.stage == Stage::Running;
        if is_running {
            call.stage = next;
            let (route, started) = (&mut self.routes[usize::from(call.route.0)], call.started);
            route.running.remove(&mut self.calls, |call| &mut call.links, id);
            // Reset when it can be, so that rounding errors do not add up.
            route.starts = if route.running.len() == 0 { 0.0 } else { route.starts - started };
        }
        is_running
    }

    fn stop_working(&mut self, now: f64, route: RouteId, cost: usize) {
        self.working -= cost;
        let own = self.route_mut(route);
        own.working -= cost;
        own.freed = own.freed.wrapping_add(cost as u64);
        let leader = self.route_mut(self.leader(route));
        leader.led -= cost;
        if let Some(bottleneck) = &mut leader.bottleneck {
            bottleneck.count(now, leader.led);
        }
    }
}
