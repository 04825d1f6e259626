//! Sites of which some part is overloaded.

use fastrand::Rng;

use super::{Backend, Crowding, Endpoint, Kind, Scenario, Served, Site, Tail, tail::between};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// One overloaded route beside cache hits, slow calls and long polls.
    OneRoute,
    /// A route with a limiter of 2, flooded by callers who hang up, beside healthy ones.
    OwnLimiter,
    FiveRoutes,
    ThirtyRoutes,
    TwoDependencies,
    /// One route whose calls are cache hits, long polls or queries of an overloaded database.
    MixedRoute,
    MixedRouteFromCold,
    /// Light traffic until a third of the run, and then the overload.
    Sudden,
    ColdStartAt10x,
}

impl Shape {
    pub(crate) const ALL: [Self; 9] = {
        use Shape::*;
        [
            OneRoute,
            OwnLimiter,
            FiveRoutes,
            ThirtyRoutes,
            TwoDependencies,
            MixedRoute,
            MixedRouteFromCold,
            Sudden,
            ColdStartAt10x,
        ]
    };

    pub(crate) fn draw(self, seed: u64) -> Site {
        let rng = &mut Rng::with_seed(seed.wrapping_mul(31) + self as u64);
        let dependency = |n: u64| {
            let crowding = Crowding::ALL[(seed + n) as usize % Crowding::ALL.len()];
            Scenario::draw(Kind::Steady, crowding, 2 * seed + n + 100 * self as u64)
        };
        let dependencies = vec![dependency(0), dependency(1)];
        // An endpoint that offers this share of a dependency's capacity.
        let query = |rng: &mut Rng, route, at: usize, load: f64, spread: f64| {
            let Scenario { workers, service_time, patience, .. } = dependencies[at];
            let seconds = service_time.as_secs_f64() * between(rng, 1.0 / spread, spread);
            Endpoint {
                backend: Backend::Shared(at),
                patience: Some(patience * service_time.as_secs_f64().max(seconds)),
                ..Endpoint::new(route, load * workers as f64 / seconds, seconds)
            }
        };
        let neighbours = |rng: &mut Rng| {
            let hits = Endpoint::new(1, between(rng, 200.0, 3000.0), between(rng, 0.0002, 0.002));
            let slow = Endpoint::new(2, between(rng, 10.0, 200.0), between(rng, 0.05, 1.0));
            let polls = Endpoint::new(3, between(rng, 0.5, 5.0), between(rng, 5.0, 25.0));
            [hits, Endpoint { tail: Tail::draw_heavy(rng), ..slow }, polls]
        };
        let load = between(rng, 1.5, 4.0);
        let mut spread_over = |routes: usize| {
            let weights: Vec<_> = (0..routes).map(|_| between(rng, 1.0, 10.0)).collect();
            let sum: f64 = weights.iter().sum();
            (0..routes)
                .map(|route| query(rng, route, 0, load * weights[route] / sum, 2.0))
                .collect()
        };
        let endpoints: Vec<_> = match self {
            Self::FiveRoutes => spread_over(5),
            Self::ThirtyRoutes => spread_over(30),
            Self::OneRoute => {
                [query(rng, 0, 0, load, 1.0)].into_iter().chain(neighbours(rng)).collect()
            }
            Self::OwnLimiter => {
                let report = Endpoint {
                    backend: Backend::OwnLimiter(2),
                    patience: Some(1.0),
                    ..Endpoint::new(0, between(rng, 50.0, 1000.0), 0.1)
                };
                [report].into_iter().chain(neighbours(rng)).collect()
            }
            Self::TwoDependencies => {
                let other = between(rng, 1.5, 4.0);
                vec![query(rng, 0, 0, load, 1.0), query(rng, 1, 1, other, 1.0)]
            }
            Self::MixedRoute | Self::MixedRouteFromCold => {
                let [hits, _, polls] = neighbours(rng).map(|other| Endpoint { route: 0, ..other });
                let jump =
                    if self == Self::MixedRoute { (10.0, 10.0 * load) } else { (0.0, 10.0 * load) };
                vec![Endpoint { jump, ..query(rng, 0, 0, 0.1, 1.0) }, hits, polls]
            }
            Self::Sudden => {
                vec![Endpoint { jump: (10.0, 10.0 * load), ..query(rng, 0, 0, 0.1, 1.0) }]
            }
            Self::ColdStartAt10x => vec![query(rng, 0, 0, 10.0, 1.0)],
        };
        Site { dependencies, seed, ..Site::new(30.0, endpoints) }
    }
}

impl Site {
    /// For the dependency that did worst, the work that was answered in time as a share of the most
    /// that it could have done.
    pub(crate) fn goodput(&self, served: &[Served]) -> f64 {
        let of = |backend, workers: usize| {
            let on_it =
                || self.endpoints.iter().zip(served).filter(|(at, _)| at.backend == backend);
            let most = |(endpoint, _): (&Endpoint, _)| {
                let light = endpoint.jump.0 * endpoint.per_second * endpoint.seconds;
                light + workers as f64 * (self.seconds - endpoint.jump.0)
            };
            let most = on_it().map(most).next()?;
            Some(on_it().map(|(_, served)| served.work).sum::<f64>() / most)
        };
        let shared = self.dependencies.iter().enumerate();
        let shared = shared.filter_map(|(at, scenario)| of(Backend::Shared(at), scenario.workers));
        shared.chain(of(Backend::OwnLimiter(2), 2)).fold(1.0, f64::min)
    }

    /// The share that was served on the healthy route that did worst, if there is one.
    pub(crate) fn neighbours(&self, served: &[Served]) -> Option<f64> {
        let is_healthy =
            |endpoint: &Endpoint| endpoint.backend == Backend::Unbounded && endpoint.route > 0;
        let healthy =
            self.endpoints.iter().zip(served).filter(|(endpoint, _)| is_healthy(endpoint));
        healthy.map(|(_, served)| served.share()).reduce(f64::min)
    }
}
