//! Routes by name, in bounded memory whatever names clients send.

use super::{Adaptation, FIRST_LIMIT, RouteId, route::Route};
use crate::dump::{self, RouteState};

/// With the one for calls that name none, which also takes those that find the table full.
pub(crate) const MOST_ROUTES: usize = 256;
const LONGEST_NAME: usize = 200;
/// A route that has been idle this long gives its place to a new one.
const IDLE_SECONDS: f64 = 60.0;

impl Adaptation {
    pub(in crate::limiter) fn find(&mut self, now: f64, name: &str) -> RouteId {
        if let Some(&id) = self.names.get(name) {
            return id;
        }
        let Some(id) = self.vacancy(now).filter(|_| (1..=LONGEST_NAME).contains(&name.len()))
        else {
            return RouteId::default();
        };
        let route = Route::new(id, name);
        if usize::from(id.0) == self.routes.len() {
            self.routes.push(route);
        } else {
            self.set_limit(id, 0);
            let old = std::mem::replace(self.route_mut(id), route);
            self.names.remove(&old.name);
        }
        self.names.insert(name.into(), id);
        // Many routes may share one small dependency, so the later ones start lower.
        let share = (2 * FIRST_LIMIT / self.names.len()).clamp(1, FIRST_LIMIT);
        self.set_limit(id, self.first_limit.unwrap_or(share.clamp(self.bounds.0, self.bounds.1)));
        id
    }

    /// A route that never succeeded goes at once: it is most likely a method that does not exist.
    fn vacancy(&self, now: f64) -> Option<RouteId> {
        if self.routes.len() < MOST_ROUTES {
            return Some(RouteId(self.routes.len() as u16));
        }
        self.ids().skip(1).find(|&id| {
            let route = self.route(id);
            let is_stale = route.last_used.is_none_or(|used| now - used > IDLE_SECONDS);
            route.leader == id
                && route.bottleneck.is_none()
                && route.working + route.resting == 0
                && (is_stale || route.history.successes() == 0)
        })
    }

    /// Every route that has had a call. `queued` gives how many of a route's calls wait.
    pub(in crate::limiter) fn describe(
        &self,
        queued: impl Fn(RouteId) -> usize,
    ) -> Vec<dump::Route> {
        let describe = |id| {
            let route = self.route(id);
            let leader = self.route(route.leader);
            let state = match &leader.bottleneck {
                None => RouteState::Healthy,
                Some(shared) if shared.trial_began_at().is_some() => RouteState::Trial,
                Some(_) => RouteState::Overloaded,
            };
            let others = self.led_by(route.leader).into_iter().filter(|&other| other != id);
            route.last_used.map(|_| dump::Route {
                name: route.name.to_string(),
                state,
                limit: leader.limit,
                shared_with: others.map(|other| self.route(other).name.to_string()).collect(),
                in_flight: route.working + route.resting,
                long_lived: route.resting,
                queued: queued(id),
            })
        };
        let mut routes: Vec<_> = self.ids().filter_map(describe).collect();
        routes.sort_by(|a, b| a.name.cmp(&b.name));
        routes
    }
}
