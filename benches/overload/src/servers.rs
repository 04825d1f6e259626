//! A real axum server on loopback, in front of real work, at three times what it can do.

use std::{
    hint::black_box,
    net::TcpListener,
    process::Stdio,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Body,
    http::{StatusCode, Uri},
    routing::get,
};
use deadpool_redis::{Config, PoolConfig, redis};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{process::Command, runtime::Runtime, task::JoinSet};
use tower::{BoxError, ServiceExt, service_fn};
use tower_bounded::{CeilingLayer, Limiter, WhenFull};

use crate::{
    contenders::adaptive,
    model::{Crowding, Kind, Scenario, run},
};

const CONNECTIONS: usize = 8;
const RUN: Duration = Duration::from_secs(10);

pub fn compare(seed: u64) -> Result<(), BoxError> {
    println!("\n| Handler | In front | Answers in time, a second | Of capacity | p99 | Limit |");
    println!("|---|---|---|---|---|---|");
    let cores = std::thread::available_parallelism()?.get();
    bench("CPU-bound", cores, seed, || Ok(Router::new().route("/", get(compute))))?;

    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let runtime = Runtime::new()?;
    let _entered = runtime.enter();
    let _redis = Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--port", &port, "--save", "", "--hz", "500"])
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| format!("cannot start redis-server: {error}"))?;
    bench("Redis pool", CONNECTIONS, seed, || pooled(&port))
}

async fn compute() -> StatusCode {
    let work = || (0..8_000_000_u64).fold(1_u64, |sum, n| black_box(sum.rotate_left(5) ^ n));
    tokio::task::spawn_blocking(work).await.map_or(StatusCode::BAD_GATEWAY, |_| StatusCode::OK)
}

/// Each request holds a connection for a command that blocks for 20 ms.
fn pooled(port: &str) -> Result<Router, BoxError> {
    let mut config = Config::from_url(format!("redis://127.0.0.1:{port}"));
    config.pool = Some(PoolConfig::new(CONNECTIONS));
    let pool = config.create_pool(None)?;
    let query = async move || {
        let Ok(mut connection) = pool.get().await else { return StatusCode::BAD_GATEWAY };
        let popped = redis::cmd("BLPOP").arg("empty").arg(0.02).exec_async(&mut connection).await;
        popped.map_or(StatusCode::BAD_GATEWAY, |()| StatusCode::OK)
    };
    Ok(Router::new().route("/", get(query)))
}

fn bench(
    title: &str,
    workers: usize,
    seed: u64,
    app: impl Fn() -> Result<Router, BoxError>,
) -> Result<(), BoxError> {
    let service_time = Runtime::new()?.block_on(service_time(app()?, workers))?;
    let scenario = Scenario {
        workers,
        service_time,
        length: RUN.div_duration_f64(service_time),
        patience: 15.0,
        ..Scenario::draw(Kind::Steady, Crowding::Shares(0.0), seed)
    };
    let told = Limiter::new("told", workers, WhenFull::Reject);
    for (front, limiter) in
        [("Adaptive", Some(adaptive())), ("Told the capacity", Some(told)), ("Nothing", None)]
    {
        let app = match &limiter {
            Some(limiter) => app()?.layer(CeilingLayer::new(limiter).http()),
            None => app()?,
        };
        let runtime = Runtime::new()?;
        let tally = runtime.block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
            let uri: Uri = format!("http://{}/", listener.local_addr()?).parse()?;
            tokio::spawn(axum::serve(listener, app).into_future());
            let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
            let request = service_fn(move |_| {
                let response = client.get(uri.clone());
                async { succeeded(response.await?.status()) }
            });
            Ok::<_, BoxError>(run(scenario, request).await)
        })?;
        println!(
            "| {title}, {service_time:.0?} | {front} | {:.0} | {:.0}% | {:.0?} | {} |",
            tally.served.len() as f64 / RUN.as_secs_f64(),
            100.0 * tally.goodput,
            scenario.duration(tally.p99().min(scenario.patience)),
            limiter.map_or(String::new(), |limiter| limiter.stats().limit.to_string()),
        );
    }
    Ok(())
}

fn succeeded(status: StatusCode) -> Result<(), BoxError> {
    if status.is_success() { Ok(()) } else { Err(status.as_str().into()) }
}

/// The handler's mean time with every worker busy, and no HTTP to pay for.
async fn service_time(app: Router, workers: usize) -> Result<Duration, BoxError> {
    const CALLS: u32 = 100;
    let call = async |app: &Router| {
        succeeded(app.clone().oneshot(axum::http::Request::new(Body::empty())).await?.status())
    };
    let started = Instant::now();
    while let Err(error) = call(&app).await {
        if started.elapsed() > RUN {
            return Err(error);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let caller = |app: Router| async move {
        for _ in 0..CALLS {
            call(&app).await?;
        }
        Ok::<_, BoxError>(())
    };
    let started = Instant::now();
    let callers: JoinSet<_> = (0..workers).map(|_| caller(app.clone())).collect();
    callers.join_all().await.into_iter().collect::<Result<(), _>>()?;
    Ok(started.elapsed() / CALLS)
}
