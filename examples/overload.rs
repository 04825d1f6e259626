//! Overloads an axum server, without and then with the layer: first its database, and then its CPU.
//!
//! ```sh
//! cargo run --release --example overload
//! ```

mod support;

use std::{
    fmt::Display,
    io::{Write, stdout},
    net::SocketAddr,
    time::{Duration, Instant},
};

use axum::{Router, extract::State, routing::get};
use support::{
    database::{Database, QUERY_TIME, WORKERS},
    load::Load,
    net::{self, Client},
    prometheus,
};
use tokio::runtime;
use tower::BoxError;
use tower_bounded::{CeilingLayer, Limit, Limiter, Queue, WhenFull};

const LOAD: Load = Load { per_second: 800, seconds: 4, patience: Duration::from_millis(250) };
const COMPUTING_TIME: Duration = Duration::from_millis(4);
const HEADINGS: [&str; 5] = ["served in time", "refused", "gave up", "p99", "peak concurrency"];

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Load { per_second, seconds, patience } = LOAD;
    println!(
        "Clients send {per_second} a second for {seconds} s, and each gives up after {patience:?}."
    );
    println!("p99 is of the requests that were not refused.");
    println!("The adaptive runs are told nothing, and their figures include a cold start.\n");

    let series = short_of_database().await?;
    short_of_cpu().await?;
    println!("GET /metrics, after the adaptive run in front of the database:\n{series}");
    Ok(())
}

/// Returns the metrics of the last run.
async fn short_of_database() -> Result<String, BoxError> {
    let queue = Queue::fifo(32).max_wait(Duration::from_millis(100));
    let runs = [
        ("no layer", None),
        ("limit 8, refuse", Some(Limiter::new("refuse", WORKERS, WhenFull::Reject))),
        ("limit 8, queue 32", Some(Limiter::new("queue", WORKERS, queue))),
        ("adaptive", Some(Limiter::new("adaptive", Limit::adaptive(), Queue::adaptive(512)))),
    ];

    let capacity = WORKERS as f64 / QUERY_TIME.as_secs_f64();
    println!(
        "The database has {WORKERS} workers and takes {QUERY_TIME:?} a query: {capacity:.0} a second at best."
    );

    let metrics = prometheus::install()?;
    let (mut table, mut series) = (vec![row("", HEADINGS)], String::new());
    for (title, limiter) in &runs {
        let database = Database::new();
        let mut app = Router::new().route("/", get(home)).with_state(database.clone());
        if let Some(limiter) = limiter {
            app = app.layer(CeilingLayer::new(limiter).http());
        }
        // Merged after the layer, so that a scrape needs no slot.
        let server = net::spawn(app.merge(metrics.clone())).await?;
        table.push(measure(title, server, || database.peak()).await?);
        if let Some(limiter) = limiter {
            series = series_of(limiter, &Client::new(server).get("/metrics").await?.1);
        }
    }
    println!("\n{}\n", table.join("\n"));
    Ok(series)
}

async fn short_of_cpu() -> Result<(), BoxError> {
    let capacity = 1.0 / COMPUTING_TIME.as_secs_f64();
    println!(
        "The server has one thread and computes for {COMPUTING_TIME:?} a request: {capacity:.0} a second at best."
    );
    let adaptive = Limiter::new("cpu", Limit::adaptive(), Queue::adaptive(512));
    let mut table = vec![row("", HEADINGS)];
    for (title, limiter) in [("no layer", None), ("adaptive", Some(adaptive))] {
        let mut app = Router::new().route("/", get(compute));
        if let Some(limiter) = &limiter {
            app = app.layer(CeilingLayer::new(limiter).http());
        }
        // A runtime of its own, so that the clients do not wait for the server's thread.
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let server = runtime.spawn(net::spawn(app)).await??;
        let measured = measure(title, server, || 1).await;
        runtime.shutdown_background();
        table.push(measured?);
    }
    println!("\n{}\n", table.join("\n"));
    Ok(())
}

/// Sends the load, and returns a row of the table.
async fn measure(
    title: &str,
    server: SocketAddr,
    peak: impl Fn() -> usize,
) -> Result<String, BoxError> {
    progress(&format!("{title} "));
    let outcome = LOAD.send(server, || progress(".")).await?;
    println!(" done");
    let p99 = outcome.p99().map_or(format!(">{:?}", LOAD.patience), |p99| format!("{p99:.0?}"));
    let served = outcome.served.len();
    Ok(row(title, [&served as &dyn Display, &outcome.refused, &outcome.gave_up, &p99, &peak()]))
}

fn series_of(limiter: &Limiter, scrape: &str) -> String {
    let label = format!("name=\"{}\"", limiter.name());
    let mut series: Vec<_> = scrape.lines().filter(|line| line.contains(&label)).collect();
    // By name alone, which keeps the buckets in order.
    series.sort_by_key(|line| line.split('{').next());
    series.join("\n")
}

async fn compute() -> &'static str {
    let start = Instant::now();
    while start.elapsed() < COMPUTING_TIME {
        std::hint::spin_loop();
    }
    "done"
}

async fn home(State(database): State<Database>) -> String {
    database.row(1).await
}

fn row(title: &str, [served, refused, gave_up, p99, peak]: [impl Display; 5]) -> String {
    format!("{title:<20}{served:>14}{refused:>9}{gave_up:>9}{p99:>8}{peak:>18}")
}

fn progress(text: &str) {
    print!("{text}");
    // Unflushed progress only shows later.
    let _ = stdout().flush();
}
