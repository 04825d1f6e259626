//! The adaptive limit. It is a state machine that is handed the time, and knows nothing of the queue.
//!
//! A service is healthy until shown otherwise, so each route passes through three stages:
//!
//! 1. **Growing** (`growth.rs`). Its limit rises whenever calls wait, and nobody is refused.
//! 2. **Trial** (`diagnosis.rs`, `trial.rs`). Its calls have become slower while more of them run, as
//!    its own `history.rs` shows. Its limit is cut, together with those of the routes that slowed
//!    down with it (`grouping.rs`). If that does not make calls faster, the cut is lifted.
//! 3. **Holding** (`controller.rs`, `belief.rs`). The cut helped, so those routes share a bottleneck.
//!    One limit follows its capacity, until nobody has had to wait for a while, or a much higher
//!    limit turns out to slow nothing (`retest.rs`).
//!
//! Times are seconds since the limiter was made.
//!
//! | Stage | The limit | It ends when |
//! |---|---|---|
//! | Growing | starts at 4 or less, and rises with each prompt success | calls become at least 1.4 times slower as they pile up, or time out |
//! | Trial | is cut, while the queue holds the excess | calls become faster, or they do not and the cut is undone |
//! | Holding | follows the dependency's capacity | nobody has waited for 128 latencies, or no call has ended for 32, and for a second at least; or a retest finds no crowding |
//!
//! - While growing, a call that would be refused, or has waited 0.25 to 1 s, is admitted on trust. That adds
//!   at most 448 slots a second, and stops while the route's calls look crowded. It is quick up to the limit
//!   that the route's traffic needs at its usual latency, and slow beyond that.
//! - If the overdue calls of a trial all end at once, the dependency had only paused, and the cut is undone.
//! - Up to a dependency's capacity, more concurrency adds no latency, and past it latency rises. The
//!   controller keeps a probability for each possible capacity, and holds the likeliest. It probes above or
//!   below once its doubt has cost more than a probe would. If many calls time out, it cuts at once, by up to
//!   three quarters.
//! - Where fast and slow calls are mixed, a cut can seem to help by chance. So a retest raises the limit 2.5
//!   times, and again, until the slowdown returns or nobody waits. It is repeated after 64 latencies, and then
//!   ever less often.
//! - A call that has run for a second and for 16 usual latencies, such as a long poll, stops counting against
//!   its route's limit. A cancelled call counts as a timeout if it had run for half a usual latency, unless it
//!   was such a call or had mostly waited in the queue.
//! - Every call is timed, up to some 30,000 a second. Above that a sample is.

mod audit;
mod belief;
mod bottleneck;
mod calls;
mod controller;
mod diagnosis;
mod grouping;
mod growth;
mod history;
mod latencies;
mod occupancy;
mod retest;
mod route;
mod sampling;
mod table;
#[cfg(test)]
mod tests;
mod trial;
mod window;

use std::collections::HashMap;

pub(super) use self::growth::Line;
use self::{
    bottleneck::Bottleneck,
    growth::Credit,
    route::{Call, Route},
    sampling::Sampling,
};
pub(crate) use self::{route::RouteId, sampling::EVERY_CALL, table::MOST_ROUTES};
use crate::core::{list::Id, paged_slab::PagedSlab};

/// Few enough not to bury a dependency with two workers.
const FIRST_LIMIT: usize = 4;
/// Timers and schedulers add this much to any latency.
const LEAST_SLACK: f64 = 0.002;

/// A call that the adaptive limit is counting.
#[derive(Clone, Copy, Debug)]
pub(super) struct CallId(Id);

#[derive(Debug)]
pub(super) struct Adaptation {
    /// The least for each route, and the most for all together.
    bounds: (usize, usize),
    /// What the user has told new routes to start from.
    first_limit: Option<usize>,
    /// The first is for calls that name none.
    routes: Vec<Route>,
    names: HashMap<Box<str>, RouteId>,
    calls: PagedSlab<Call>,
    next_number: u64,
    /// The sums over all routes.
    limits: usize,
    working: usize,
    resting: usize,
    bottlenecks: usize,
    /// The highest limit that a route has grown to.
    widest: usize,
    credit: Credit,
    /// Until then, a route that has yet to prove itself may be part of a failure, and is not trusted.
    failing_until: f64,
    /// When a mild slowdown was last let pass.
    last_slowdown: f64,
    sampling: Sampling,
    /// Latency that this process adds by itself, and that says nothing of a dependency.
    slack: f64,
}

impl Adaptation {
    pub(super) fn new(min: usize, max: usize) -> Self {
        let mut adaptation = Self {
            bounds: (min, max),
            first_limit: None,
            routes: vec![Route::new(RouteId::default(), "")],
            names: HashMap::new(),
            calls: PagedSlab::default(),
            next_number: 0,
            limits: 0,
            working: 0,
            resting: 0,
            bottlenecks: 0,
            widest: 0,
            credit: Credit::default(),
            failing_until: 0.0,
            last_slowdown: f64::NEG_INFINITY,
            sampling: Sampling::default(),
            slack: LEAST_SLACK,
        };
        adaptation.set_limit(RouteId::default(), FIRST_LIMIT.clamp(min, max));
        adaptation
    }

    pub(super) fn bounds(&self) -> (usize, usize) {
        self.bounds
    }

    /// The limits of all routes together, with the room made for streams.
    pub(super) fn limit(&self) -> usize {
        self.limit_with(self.resting)
    }

    /// The same without that room, which comes and goes with each stream.
    pub(super) fn limit_for_calls(&self) -> usize {
        self.limit_with(0)
    }

    fn limit_with(&self, streams: usize) -> usize {
        let unnamed = &self.routes[0];
        let unused =
            if unnamed.last_used.is_none() && self.routes.len() > 1 { unnamed.limit } else { 0 };
        self.limits
            .saturating_sub(unused)
            .saturating_add(streams)
            .clamp(self.bounds.0, self.bounds.1)
    }

    /// The route whose limit `route` runs under.
    fn leader(&self, route: RouteId) -> RouteId {
        self.route(route).leader
    }

    /// A route's slots at work, and the number of its last call. Of the routes that could use a
    /// slot, the one with the least gets it, so a small route is served in full beside a flooded one.
    pub(super) fn share(&self, route: RouteId) -> (usize, u64) {
        let audit = self.bottleneck(route).and_then(|shared| shared.audit.as_ref());
        let weight =
            if audit.is_some_and(|audit| audit.favours(route)) { 1 } else { audit::FAVOUR };
        (self.route(route).working.saturating_mul(weight), self.route(route).last_number)
    }

    pub(super) fn working(&self, route: RouteId) -> usize {
        self.route(route).working
    }

    /// The latency of a bottleneck that `route` shares. The route's own line may move too seldom
    /// to measure it.
    pub(super) fn shared_seconds(&self, route: RouteId) -> Option<f64> {
        let shared = self.bottleneck(route)?;
        let seconds = shared.seconds();
        let own = self.route(route).history.prompt().unwrap_or(0.0);
        (shared.routes > 1 && seconds > 0.0).then_some(seconds.max(own / 2.0))
    }

    /// How many of a route's slots have ever stopped working.
    pub(super) fn freed(&self, route: RouteId) -> u64 {
        self.route(route).freed
    }

    /// Whether a route's limit has room. What costs more than the limit runs alone.
    pub(super) fn has_room(&self, route: RouteId, cost: usize) -> bool {
        let Route { led, limit, .. } = *self.route(self.leader(route));
        led == 0 || led.saturating_add(cost) <= limit
    }

    /// Whether there is evidence that admitting more of a route's calls would not help.
    pub(super) fn is_overloaded(&self, route: RouteId) -> bool {
        self.bottleneck(route).is_some()
    }

    fn bottleneck(&self, route: RouteId) -> Option<&Bottleneck> {
        self.route(self.leader(route)).bottleneck.as_deref()
    }

    fn trial_began_at(&self, route: RouteId) -> Option<u64> {
        self.bottleneck(route)?.trial_began_at()
    }

    /// Tells it how long the runtime takes to get to a task that has been woken.
    pub(super) fn set_scheduling_delay(&mut self, seconds: f64) {
        // A call is woken several times.
        self.slack = LEAST_SLACK + 4.0 * seconds;
    }

    /// Forgets what it has learnt, and starts every route from `limit`.
    pub(super) fn restart_from(&mut self, limit: usize) {
        self.first_limit = Some(limit);
        for id in self.ids() {
            self.lift(id);
        }
        self.widest = 0;
        for id in self.ids() {
            self.start_afresh(id);
            self.set_limit(id, limit);
        }
    }

    /// Moves each limit that lies outside the new bounds to the nearer one, and keeps the rest.
    pub(super) fn set_bounds(&mut self, min: usize, max: usize) {
        self.bounds = (min, max);
        self.first_limit = self.first_limit.map(|limit| limit.clamp(min, max));
        for id in self.ids() {
            let bottleneck = self.route_mut(id).bottleneck.as_deref_mut();
            let limit = match bottleneck.map(|shared| shared.set_bounds(min, max)) {
                Some(Some(limit)) => limit,
                Some(None) => {
                    self.lift(id);
                    self.route(id).limit
                }
                None => self.route(id).limit,
            };
            // A route that runs under another's limit has none of its own.
            if self.leader(id) == id {
                self.set_limit(id, limit.clamp(min, max));
            }
        }
    }

    fn set_limit(&mut self, id: RouteId, limit: usize) {
        let limit = limit.min(self.bounds.1);
        let before = std::mem::replace(&mut self.route_mut(id).limit, limit);
        self.limits = self.limits.saturating_sub(before).saturating_add(limit);
        self.widest = self.widest.max(limit);
    }

    fn ids(&self) -> impl Iterator<Item = RouteId> + use<> {
        (0..self.routes.len() as u16).map(RouteId)
    }

    fn route(&self, id: RouteId) -> &Route {
        &self.routes[usize::from(id.0)]
    }

    fn route_mut(&mut self, id: RouteId) -> &mut Route {
        &mut self.routes[usize::from(id.0)]
    }
}
