//! Which routes share a bottleneck: putting them under one limit, and letting them go again.

use super::{
    Adaptation, RouteId,
    audit::{Audit, Standing},
    bottleneck::Bottleneck,
    diagnosis::SLOWED_TOO,
    history::History,
    latencies::Test,
    occupancy::Occupancy,
    route::{Ended, Route},
    trial::{Crowd, Next, Overdue, Symptom, Trial},
};

/// The latencies between audits. A route's later ones come each this many times later.
const AUDIT_LATENCIES: (f64, f64) = (4.0, 8.0);
/// A route that has this many is failing, and need not wait for its share of timeouts to show it.
const TIMEOUTS_IN_A_ROW: usize = 8;
/// Each keeps some 20 kB. Past this many, routes share one whatever their dependencies.
const MOST_BOTTLENECKS: usize = 16;

impl Adaptation {
    /// Routes that slow down at the same time are taken to share the cause. So are those that already
    /// share a bottleneck with one of them.
    pub(super) fn begin_trial(&mut self, now: f64, id: RouteId, symptom: Symptom) {
        let mut leaders = vec![id];
        for other in self.ids().filter(|&other| other != id) {
            let must_share = self.bottlenecks >= MOST_BOTTLENECKS && leaders.len() == 1;
            let until = self.trial_began_at(other).unwrap_or(u64::MAX);
            if must_share && self.is_overloaded(other)
                || self.route(other).working > 0 && self.has_slowed_too(now, other, until)
            {
                leaders.push(self.leader(other));
            }
        }
        self.cut_together(now, &leaders, symptom);
    }

    /// Puts all routes of these leaders under the first, and starts a trial of them.
    fn cut_together(&mut self, now: f64, leaders: &[RouteId], symptom: Symptom) {
        let (leader, next) = (leaders[0], self.next_number);
        self.routes.iter_mut().for_each(|route| route.working_at_trial = route.working);
        let routes: Vec<_> = self.ids().filter(|&id| leaders.contains(&self.leader(id))).collect();
        let limit = routes.iter().map(|&id| self.route(id).limit).fold(0, usize::saturating_add);
        for &id in &routes {
            self.rest_long_calls(now, id);
            self.bottlenecks -= usize::from(self.route_mut(id).bottleneck.take().is_some());
            self.set_leader(id, leader);
            let route = self.route_mut(id);
            route.trial_history = Some(Box::new(History::starting_at(next)));
            route.harmless = 0;
            (route.evidence, route.audits, route.timeout_share) = (0.0, 0, 0.0);
        }
        // Calls that move in waves also end all at once, but do so every time.
        let may_be_a_pause =
            !symptom.is_failure && now - self.route(leader).last_resumed > 2.5 * symptom.took;
        let running = routes.iter().flat_map(|&id| self.route(id).running(&self.calls));
        let overdue = Overdue::among(running, now, symptom, self.slack).filter(|_| may_be_a_pause);
        let working = self.route(leader).led;
        let trial = Trial::new(symptom, overdue, (working, limit), self.bounds, next);
        let timeout = if symptom.is_failure { symptom.took } else { 0.0 };
        self.distrust(now, 2.0 * symptom.took);
        self.set_limit(leader, trial.limit);
        let bottleneck = Bottleneck::new(now, trial, routes.len(), working, timeout);
        self.route_mut(leader).bottleneck = Some(Box::new(bottleneck));
        self.bottlenecks += 1;
    }

    /// Tells a bottleneck of a call that has ended, and does what it then asks.
    pub(super) fn follow_bottleneck(&mut self, now: f64, ended: Ended<'_>) {
        let (id, leader) = (ended.call.route, self.leader(ended.call.route));
        let Some(mut bottleneck) = self.route_mut(leader).bottleneck.take() else { return };
        let mut next = bottleneck.record(now, ended, self.next_number);
        if next == Next::Examine {
            next = self.examine_trial(now, leader, &mut bottleneck);
        }
        let (took, usual) = (now - ended.call.started, bottleneck.seconds());
        self.set_limit(leader, bottleneck.limit());
        self.route_mut(leader).bottleneck = Some(bottleneck);
        self.rest_long_calls(now, id);
        match next {
            Next::Resume => self.resume(now, leader),
            Next::Clear => {
                for id in self.led_by(leader) {
                    let route = self.route_mut(id);
                    route.harmless = route.working_at_trial.saturating_mul(2);
                }
                self.resume(now, leader);
            }
            Next::Lift
                if self.widen_trial(now, leader, Symptom { is_failure: false, took, usual }) => {}
            Next::Lift | Next::LiftFailing => {
                for id in self.led_by(leader) {
                    self.start_afresh(id);
                    self.route_mut(id).fails_at_any_load = next == Next::LiftFailing;
                }
                self.lift(leader);
            }
            Next::Continue | Next::Examine if self.fails_alone(id) => {
                self.set_apart(now, id, Symptom { is_failure: true, took, usual });
            }
            Next::Continue | Next::Examine => {
                self.audit(now, leader, ended);
                self.review(now, id, false);
            }
        }
    }

    /// A cut does not help if other routes on the same dependency take the room that it made. True if
    /// any have grown since, and the trial has started again with them in it.
    fn widen_trial(&mut self, now: f64, leader: RouteId, symptom: Symptom) -> bool {
        let has_grown = |&id: &RouteId| {
            let Route { working, working_at_trial: before, .. } = *self.route(id);
            // Long polls pile up by nature, and would hold every slot of the trial.
            let prompt = self.route(id).history.prompt();
            let is_alike = prompt.is_some_and(|it| it <= 16.0 * symptom.usual.max(symptom.took));
            is_alike && !self.is_overloaded(id) && working > before.saturating_add(before / 4 + 1)
        };
        let leaders: Vec<_> = [leader].into_iter().chain(self.ids().filter(has_grown)).collect();
        let is_wider = leaders.len() > 1 && self.trial_began_at(leader).is_some();
        if is_wider {
            self.cut_together(now, &leaders, symptom);
        }
        is_wider
    }

    /// Puts every route back as it was before the trial.
    fn resume(&mut self, now: f64, leader: RouteId) {
        let (routes, next) = (self.led_by(leader), self.next_number);
        self.lift(leader);
        for id in routes {
            self.route_mut(id).last_resumed = now;
            self.route_mut(id).history.forget_recent(next);
            let Route { working, working_at_trial, limit, .. } = *self.route(id);
            self.set_limit(id, limit.max(working).max(working_at_trial));
        }
    }

    fn examine_trial(&mut self, now: f64, leader: RouteId, bottleneck: &mut Bottleneck) -> Next {
        let Some(until) = bottleneck.trial_began_at() else {
            return self.examine_retest(now, leader, bottleneck);
        };
        let (routes, mut crowd) = (self.led_by(leader), Crowd::default());
        for route in routes.iter().map(|&id| self.route(id)) {
            let finding = route.examine(&self.calls, now, until, Test::Proven(self.slack));
            let occupancy = route.occupancy(&self.calls, now, bottleneck.began, &finding.usual);
            crowd.add(&finding, occupancy, route.resting);
        }
        let running = routes.iter().flat_map(|&id| self.route(id).running(&self.calls));
        let next = bottleneck.conclude(now, &crowd, running, self.bounds, self.next_number);
        if bottleneck.trial_began_at().is_none() {
            bottleneck.routes = self.settle_members(now, leader, until);
        }
        next
    }

    fn examine_retest(&self, now: f64, leader: RouteId, bottleneck: &mut Bottleneck) -> Next {
        let routes = || self.routes.iter().filter(|route| route.leader == leader);
        // Each route is compared with itself, since a higher limit changes their shares.
        let is_piling_up = || {
            let mut sum = Occupancy::default();
            for route in routes() {
                let finding =
                    route.examine(&self.calls, now, u64::MAX, Test::Suspected(self.slack));
                sum += route.occupancy(&self.calls, now, now, &finding.usual);
            }
            sum.is_raised()
        };
        let running = routes().flat_map(|route| route.running(&self.calls));
        bottleneck.conclude_retest(now, running, is_piling_up, self.next_number)
    }

    /// By the end of a trial the crowded calls, those before number `until`, have ended, so it is
    /// clearer which routes they were on. Returns how many those are.
    fn settle_members(&mut self, now: f64, leader: RouteId, until: u64) -> usize {
        for id in self.ids().filter(|&id| id != leader) {
            let route = self.route(id);
            let is_clear = || {
                let finding = route.examine(&self.calls, now, until, Test::Suspected(self.slack));
                finding.slow.successes() >= 8 && finding.slowdown.evidence < SLOWED_TOO
            };
            if route.leader == leader && route.timeout_share == 0.0 && is_clear() {
                self.set_leader(id, id);
                self.set_limit(id, self.route(id).working_at_trial.max(self.bounds.0));
                self.route_mut(id).trial_history = None;
            } else if route.leader == id
                && !self.is_overloaded(id)
                && self.has_slowed_too(now, id, until)
            {
                self.set_leader(id, leader);
            }
        }
        let (members, next) = (self.led_by(leader), self.next_number);
        for &id in &members {
            self.route_mut(id).trial_history = None;
            self.route_mut(id).history.forget_recent(next);
        }
        members.len()
    }

    /// Routes that slowed down at the same time by chance would share a limit for no reason, so each
    /// that holds between a fifth and four fifths of it is audited in turn.
    fn audit(&mut self, now: f64, leader: RouteId, ended: Ended<'_>) {
        let next = self.next_number;
        let Some(shared) = self.route_mut(leader).bottleneck.as_deref_mut() else { return };
        let (seconds, limit) = (shared.seconds(), shared.limit() as f64);
        let since = (now - shared.last_audit) / seconds;
        if let Some(audit) = &mut shared.audit {
            let (id, standing) = (audit.route, audit.record(now, ended, seconds, next));
            if standing != Standing::Unknown {
                shared.end_audit(now);
            }
            if standing == Standing::Apart {
                self.set_apart(
                    now,
                    id,
                    Symptom { is_failure: false, took: seconds, usual: seconds },
                );
            }
        } else if shared.routes > 1 && shared.has_settled() && since >= AUDIT_LATENCIES.0 {
            let is_due = |&id: &RouteId| {
                let route = self.route(id);
                let wait = AUDIT_LATENCIES.0 * AUDIT_LATENCIES.1.powi(route.audits.min(2).into());
                route.leader == leader
                    && (0.2..=0.8).contains(&(route.working as f64 / limit))
                    && since >= wait
            };
            let Some(id) = self.ids().find(is_due) else { return };
            let route = self.route_mut(id);
            route.audits = route.audits.saturating_add(1);
            route.history.forget_recent(next);
            let shared = self.route_mut(leader).bottleneck.iter_mut();
            shared.for_each(|shared| shared.audit = Some(Audit::new(now, id, next)));
        }
    }

    /// Whether most of a route's calls time out, while those of another under the same limit do not.
    fn fails_alone(&self, id: RouteId) -> bool {
        let thrives = |other: &Route| {
            other.leader == self.leader(id) && other.working > 0 && other.timeout_share < 0.02
        };
        let route = self.route(id);
        (route.timeout_share > 0.7 || route.timeouts >= TIMEOUTS_IN_A_ROW)
            && self.trial_began_at(id).is_none()
            && self.routes.iter().any(thrives)
    }

    /// Gives a route a trial of its own. The others keep the bottleneck that it shared with them.
    fn set_apart(&mut self, now: f64, id: RouteId, symptom: Symptom) {
        let mut others = self.led_by(self.leader(id));
        others.retain(|&other| other != id);
        let Some(&heir) = others.first() else { return };
        let Some(mut shared) = self.route_mut(self.leader(id)).bottleneck.take() else { return };
        (shared.routes, shared.audit) = (others.len(), None);
        others.iter().for_each(|&other| self.set_leader(other, heir));
        self.set_limit(heir, shared.limit());
        self.route_mut(heir).bottleneck = Some(shared);
        self.set_leader(id, id);
        self.set_limit(id, self.route(id).working);
        self.cut_together(now, &[id], symptom);
    }

    /// Lifts a bottleneck whose evidence has expired. `is_full` says that calls wait for it now.
    pub(in crate::limiter) fn review(&mut self, now: f64, route: RouteId, is_full: bool) {
        if self.bottleneck(route).is_some_and(|shared| shared.has_expired(now, is_full)) {
            let (leader, next) = (self.leader(route), self.next_number);
            for id in self.led_by(leader) {
                let route = self.route_mut(id);
                route.history.forget_recent(next);
                route.clear_suspicion();
            }
            self.lift(leader);
        }
    }

    /// Lets a bottleneck's routes grow again, each from an equal part of its limit.
    pub(super) fn lift(&mut self, leader: RouteId) {
        if self.route_mut(leader).bottleneck.take().is_none() {
            return;
        }
        self.bottlenecks -= 1;
        let routes = self.led_by(leader);
        let part = self.route(leader).limit.div_ceil(routes.len()).max(self.bounds.0);
        for id in routes {
            self.route_mut(id).trial_history = None;
            self.set_leader(id, id);
            self.set_limit(id, part);
        }
        self.widest = self.routes.iter().map(|route| route.limit).max().unwrap_or(0);
    }

    /// Replaces a route's history with its calls during a trial, or else with none.
    pub(super) fn start_afresh(&mut self, id: RouteId) {
        let next = self.next_number;
        let route = self.route_mut(id);
        route.history = route.trial_history.take().map_or(History::starting_at(next), |new| *new);
        route.history.rotate(next);
        route.fails_at_any_load = false;
        route.clear_suspicion();
    }

    pub(super) fn led_by(&self, leader: RouteId) -> Vec<RouteId> {
        self.ids().filter(|&id| self.leader(id) == leader).collect()
    }

    fn set_leader(&mut self, id: RouteId, leader: RouteId) {
        let route = self.route_mut(id);
        let (working, before) = (route.working, std::mem::replace(&mut route.leader, leader));
        self.route_mut(before).led -= working;
        self.route_mut(leader).led += working;
        if id != leader {
            self.set_limit(id, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        core::outcome::Ending,
        limiter::adaptive::tests::{SLOW, finish, start},
    };

    /// Each has 20 calls running.
    fn two_routes() -> (Adaptation, [RouteId; 2]) {
        let mut limit = Adaptation::new(1, 1000);
        let routes = ["a", "b"].map(|name| limit.find(0.0, name));
        for route in routes {
            limit.set_limit(route, 20);
            (0..20).for_each(|_| _ = start(&mut limit, 0.0, route));
        }
        (limit, routes)
    }

    #[test]
    fn a_cut_that_fails_spreads_only_to_routes_that_have_grown_since_it_began() {
        let (mut limit, [a, b]) = two_routes();
        limit.cut_together(0.0, &[a], SLOW);
        assert!(!limit.widen_trial(0.1, a, SLOW));
        (0..10).for_each(|_| _ = start(&mut limit, 0.1, b));
        assert!(!limit.widen_trial(0.1, a, SLOW), "its calls may be long polls");
        let call = start(&mut limit, 0.1, b);
        finish(&mut limit, 0.11, call, Ending::Success);
        assert!(limit.widen_trial(0.2, a, SLOW));
        assert_eq!(limit.leader(b), a);
    }

    #[test]
    fn only_a_trial_spreads() {
        let (mut limit, [a, b]) = two_routes();
        assert!(!limit.widen_trial(0.1, a, SLOW) && !limit.is_overloaded(b));
    }

    #[test]
    fn a_route_fails_alone_only_beside_one_that_is_at_work_and_well() {
        let (mut limit, [a, b]) = two_routes();
        let idle = limit.find(0.0, "idle");
        [b, idle].into_iter().for_each(|route| limit.set_leader(route, a));
        limit.route_mut(b).timeout_share = 0.9;
        assert!(limit.fails_alone(b));
        limit.route_mut(a).timeout_share = 0.5;
        assert!(!limit.fails_alone(b));
    }

    #[test]
    fn whichever_route_is_set_apart_each_then_has_a_bottleneck_of_its_own() {
        for apart in 0..2 {
            let (mut limit, routes) = two_routes();
            limit.cut_together(0.0, &routes, SLOW);
            limit.set_apart(0.1, routes[apart], SLOW);
            assert_eq!((routes.map(|route| limit.leader(route)), limit.bottlenecks), (routes, 2));
            assert!(routes.iter().all(|&route| limit.is_overloaded(route)));
        }
    }

    #[test]
    fn an_overload_that_has_expired_leaves_neither_its_slow_calls_nor_its_high_limit() {
        let mut limit = Adaptation::new(1, 1000);
        let route = limit.find(0.0, "a");
        let call = start(&mut limit, 0.0, route);
        limit.set_limit(route, 500);
        limit.cut_together(0.0, &[route], SLOW);
        finish(&mut limit, 0.5, call, Ending::Success);
        let slow_calls = |limit: &Adaptation| {
            limit.route(route).history.examine([].into_iter(), Test::Proven(0.0)).slow.count()
        };
        assert_eq!((limit.is_overloaded(route), slow_calls(&limit)), (true, 1));
        limit.review(60.0, route, false);
        assert_eq!((limit.is_overloaded(route), slow_calls(&limit)), (false, 0));
        assert!(limit.widest < 10, "{}", limit.widest);
    }
}
