//! Callers who arrive whatever happens, and leave when their patience runs out.

use axum::{Extension, Router, body::Body, http::Request, routing::get};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tower::{Service, ServiceExt};
use tower_bounded::{CeilingLayer, Limiter};

use super::{Dependency, Job, Scenario};

/// What became of a run's requests. Times are in mean service times.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) offered: usize,
    pub(crate) refused: usize,
    /// When each answer came, and how long after its request.
    pub(crate) served: Vec<(f64, f64)>,
    /// Answers in time and within the run, as a share of the most possible.
    pub(crate) goodput: f64,
}

impl Tally {
    pub(crate) fn refused_share(&self) -> f64 {
        self.refused as f64 / self.offered as f64
    }

    pub(crate) fn p99(&self) -> f64 {
        let mut latencies: Vec<f64> = self.served.iter().map(|(_, latency)| *latency).collect();
        latencies.sort_by(f64::total_cmp);
        latencies.get(latencies.len() * 99 / 100).copied().unwrap_or(f64::INFINITY)
    }
}

/// The dependency as the one route of an axum router, with `.http()` on it.
pub(crate) fn behind_a_router(
    limiter: &Limiter,
    dependency: Dependency,
) -> impl Service<Job, Future: Send> + Clone + Send + use<> {
    let handler =
        async move |Extension(job): Extension<Job>| dependency.oneshot(job).await.map_err(drop);
    let router = Router::new().route("/", get(handler)).layer(CeilingLayer::new(limiter).http());
    let router: Router = router.with_state(());
    tower::service_fn(move |job| {
        let request = Request::get("/").extension(job).body(Body::empty()).expect("a request");
        let response = router.clone().oneshot(request);
        async {
            let Ok(response) = response.await;
            if response.status().is_success() { Ok(()) } else { Err(()) }
        }
    })
}

/// Any error counts as a refusal.
pub(crate) async fn run<S>(scenario: Scenario, service: S) -> Tally
where
    S: Service<Job, Future: Send> + Clone + Send + 'static,
{
    let start = Instant::now();
    let clock = move || start.elapsed().div_duration_f64(scenario.service_time);
    let (mut tally, mut callers) = (Tally::default(), JoinSet::new());
    let mut count = |ended| {
        tally.offered += 1;
        match ended {
            Some(Ok(served)) => tally.served.push(served),
            Some(Err(())) => tally.refused += 1,
            None => {}
        }
    };
    for (at, work) in scenario.requests() {
        if at > clock() {
            sleep_until(start + scenario.duration(at)).await;
        }
        let call = service.clone().oneshot(Job(work));
        callers.spawn(async move {
            let sent = clock();
            let answer = timeout(scenario.duration(scenario.patience), call).await.ok()?;
            Some(answer.map(|_| (clock(), clock() - sent)).map_err(drop))
        });
        while let Some(ended) = callers.try_join_next() {
            count(ended.expect("no caller panics"));
        }
    }
    callers.join_all().await.into_iter().for_each(count);
    let in_time = tally.served.iter().filter(|(at, _)| *at <= scenario.length).count();
    tally.goodput = (in_time as f64 / scenario.most_possible()).min(1.0);
    tally
}
