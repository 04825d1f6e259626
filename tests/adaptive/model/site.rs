//! An axum router with several routes, and open-loop load on each.

use std::{convert::Infallible, time::Duration};

use axum::{
    Extension, Router,
    body::{Body, Bytes},
    http::{Request, StatusCode},
    response::{IntoResponse, Response},
    routing::get,
};
use fastrand::Rng;
use futures::StreamExt;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tower::ServiceExt;
use tower_bounded::{CeilingLayer, Limiter, Rejection, WhenFull};

use super::{Dependency, Job, Scenario, Tail};

/// What a route's handler waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Backend {
    /// Something that serves any number of calls at once.
    Unbounded,
    /// The same, but it does nothing for the second many seconds of each first many.
    Pausing(f64, f64),
    /// The same, but so many times slower for the middle third of the run.
    Slowing(f64),
    /// An event that comes every `seconds`, and ends all calls at once.
    Broadcast,
    /// One of the site's dependencies.
    Shared(usize),
    /// A limiter of the route's own with this many slots, at which calls wait.
    OwnLimiter(usize),
}

/// Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Endpoint {
    /// Endpoints with the same number have the same path, so nothing tells them apart.
    pub(crate) route: usize,
    pub(crate) per_second: f64,
    /// From this time on, calls come so many times faster.
    pub(crate) jump: (f64, f64),
    pub(crate) seconds: f64,
    pub(crate) tail: Tail,
    pub(crate) backend: Backend,
    /// This share of its answers has this status.
    pub(crate) errors: (f64, u16),
    /// How long its response's body stays open.
    pub(crate) stream: Option<f64>,
    /// With none, callers wait for the work and 5 s more.
    pub(crate) patience: Option<f64>,
}

impl Endpoint {
    pub(crate) fn new(route: usize, per_second: f64, seconds: f64) -> Self {
        Self {
            route,
            per_second,
            jump: (0.0, 1.0),
            seconds,
            tail: Tail::USUAL,
            backend: Backend::Unbounded,
            errors: (0.0, 500),
            stream: None,
            patience: None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) dependencies: Vec<Scenario>,
    pub(crate) seconds: f64,
    pub(crate) seed: u64,
}

/// What became of one endpoint's calls.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Served {
    pub(crate) offered: usize,
    /// Those that the handler answered in time.
    pub(crate) answered: usize,
    /// The seconds of work in those, as far as they ended within the run.
    pub(crate) work: f64,
    /// The longest that one waited for its handler to start.
    pub(crate) longest_wait: f64,
}

impl Served {
    pub(crate) fn share(&self) -> f64 {
        if self.offered == 0 { 1.0 } else { self.answered as f64 / self.offered as f64 }
    }

    pub(crate) fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        all.into_iter().fold(Self::default(), |sum, one| Self {
            offered: sum.offered + one.offered,
            answered: sum.answered + one.answered,
            work: sum.work + one.work,
            longest_wait: sum.longest_wait.max(one.longest_wait),
        })
    }
}

#[derive(Clone)]
struct Work {
    endpoint: Endpoint,
    seconds: f64,
    is_error: bool,
    dependency: Option<(Dependency, Scenario)>,
    run: (Instant, f64),
}

/// When a handler started.
#[derive(Clone, Copy)]
struct Started(Instant);

fn span(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

async fn handle(Extension(work): Extension<Work>) -> Response {
    let Work { endpoint, seconds, is_error, dependency, run: (start, length) } = work;
    let (started, now) = (Started(Instant::now()), start.elapsed().as_secs_f64());
    match (endpoint.backend, dependency) {
        (_, Some((dependency, scenario))) => {
            let job = Job(seconds / scenario.service_time.as_secs_f64());
            dependency.oneshot(job).await.expect("it outlives its callers");
        }
        (Backend::Pausing(every, lasts), _) => {
            let end = now + seconds;
            let is_paused = end % every > every - lasts;
            sleep(span(seconds + if is_paused { every - end % every } else { 0.0 })).await;
        }
        (Backend::Slowing(times), _) if (1.0..2.0).contains(&(3.0 * now / length)) => {
            sleep(span(times * seconds)).await;
        }
        (Backend::Broadcast, _) => sleep(span(endpoint.seconds - now % endpoint.seconds)).await,
        _ if seconds > 0.0 => sleep(span(seconds)).await,
        _ => {}
    }
    let status = StatusCode::from_u16(if is_error { endpoint.errors.1 } else { 200 });
    let body = endpoint.stream.map_or_else(Body::empty, |seconds| {
        let last = futures::stream::once(sleep(span(seconds)));
        Body::from_stream(last.map(|()| Ok::<_, Infallible>(Bytes::from_static(b"."))))
    });
    (status.expect("a status"), Extension(started), body).into_response()
}

impl Site {
    pub(crate) fn new(seconds: f64, endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        let endpoints = endpoints.into_iter().collect();
        Self { endpoints, dependencies: Vec::new(), seconds, seed: 1 }
    }

    fn router(&self, limiter: &Limiter) -> Router {
        let mut routes: Vec<_> = self.endpoints.iter().collect();
        routes.sort_by_key(|endpoint| endpoint.route);
        routes.dedup_by_key(|endpoint| endpoint.route);
        let add = |router: Router, endpoint: &Endpoint| {
            let handler = match endpoint.backend {
                Backend::OwnLimiter(slots) => get(handle)
                    .layer(CeilingLayer::new(&Limiter::new("own", slots, WhenFull::Wait)).http()),
                _ => get(handle),
            };
            router.route(&format!("/route{}/{{id}}", endpoint.route), handler)
        };
        let router = routes.into_iter().fold(Router::new(), add);
        router.layer(CeilingLayer::new(limiter).http()).with_state(())
    }

    /// Runs it from a cold start, behind `limiter`. Gives the results in the order of the endpoints.
    pub(crate) async fn run(&self, limiter: &Limiter) -> Vec<Served> {
        let (router, run) = (self.router(limiter), (Instant::now(), self.seconds));
        let dependencies: Vec<_> = self
            .dependencies
            .iter()
            .map(|&scenario| (Dependency::start(scenario), scenario))
            .collect();
        let load = |(&endpoint, n): (&Endpoint, u64)| {
            let dependency = match endpoint.backend {
                Backend::Shared(at) => Some(dependencies[at].clone()),
                _ => None,
            };
            let work = Work { endpoint, seconds: 0.0, is_error: false, dependency, run };
            offer(router.clone(), work, Rng::with_seed(self.seed.wrapping_mul(7919) + n))
        };
        futures::future::join_all(self.endpoints.iter().zip(0..).map(load)).await
    }
}

async fn offer(router: Router, work: Work, mut rng: Rng) -> Served {
    let (endpoint, (start, length)) = (work.endpoint, work.run);
    let (mut total, mut callers, mut time) = (Served::default(), JoinSet::new(), 0.0);
    loop {
        let rate =
            endpoint.per_second * if time >= endpoint.jump.0 { endpoint.jump.1 } else { 1.0 };
        time -= (1.0 - rng.f64()).ln() / rate;
        if time >= length {
            return Served::sum(callers.join_all().await.iter().chain([&total]));
        }
        if start + span(time) > Instant::now() {
            sleep_until(start + span(time)).await;
        }
        let seconds = endpoint.seconds * endpoint.tail.sample(&mut rng);
        let work = Work { seconds, is_error: rng.f64() < endpoint.errors.0, ..work.clone() };
        let path = format!("/route{}/{}", endpoint.route, rng.u32(..));
        let request = Request::get(path).extension(work).body(Body::empty()).expect("a request");
        let (response, sent) = (router.clone().oneshot(request), Instant::now());
        let patience = endpoint.patience.unwrap_or(5.0 + 10.0 * seconds);
        callers.spawn(async move {
            // Nothing in front of a healthy route could save a call that is too slow by itself.
            let is_hopeless = endpoint.backend == Backend::Unbounded && seconds + 1.0 > patience;
            let lost = Served { offered: (!is_hopeless).into(), ..Served::default() };
            let Ok(Ok(response)) = timeout(span(patience), response).await else { return lost };
            let extensions = response.extensions();
            let Some(&Started(started)) =
                extensions.get().filter(|_| extensions.get::<Rejection>().is_none())
            else {
                return lost;
            };
            let work = if start.elapsed() <= span(length) { seconds } else { 0.0 };
            let is_whole = axum::body::to_bytes(response.into_body(), 1).await.is_ok();
            let longest_wait = (started - sent).as_secs_f64();
            Served { answered: (is_whole && !is_hopeless).into(), work, longest_wait, ..lost }
        });
        while let Some(ended) = callers.try_join_next() {
            total = Served::sum(&[total, ended.expect("no caller panics")]);
        }
    }
}
