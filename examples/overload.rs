//! Overloads an axum server in front of a slow database, without and then with the layer.
//!
//! ```sh
//! cargo run --release --example overload
//! ```

mod support;

use std::{
    fmt::Display,
    io::{Write, stdout},
    time::Duration,
};

use axum::{Router, extract::State, routing::get};
use support::{
    database::{Database, QUERY_TIME, WORKERS},
    load::Load,
    net::{self, Client},
    prometheus,
};
use tower::BoxError;
use tower_bounded::{CeilingLayer, Limit, Limiter, Queue, WhenFull};

const LOAD: Load = Load { per_second: 800, seconds: 4, patience: Duration::from_millis(250) };

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let queue = Queue::fifo(32).max_wait(Duration::from_millis(100));
    let runs = [
        ("no layer", None),
        ("limit 8, refuse", Some(Limiter::new("refuse", WORKERS, WhenFull::Reject))),
        ("limit 8, queue 32", Some(Limiter::new("queue", WORKERS, queue))),
        ("adaptive", Some(Limiter::new("adaptive", Limit::adaptive(), Queue::adaptive(512)))),
    ];

    let Load { per_second, seconds, patience } = LOAD;
    let capacity = WORKERS as f64 / QUERY_TIME.as_secs_f64();
    println!(
        "The database has {WORKERS} workers and takes {QUERY_TIME:?} a query: {capacity:.0} a second at best."
    );
    println!(
        "Clients send {per_second} a second for {seconds} s, and each gives up after {patience:?}.\n"
    );

    let metrics = prometheus::install()?;
    let mut table =
        vec![row("", ["served in time", "refused", "gave up", "p99", "peak concurrency"])];
    let mut scrape = None;
    for (title, limiter) in &runs {
        let database = Database::new();
        let mut app = Router::new().route("/", get(home)).with_state(database.clone());
        if let Some(limiter) = limiter {
            app = app.layer(CeilingLayer::new(limiter).http());
        }
        // Merged after the layer, so that a scrape needs no slot.
        let server = net::spawn(app.merge(metrics.clone())).await?;

        progress(&format!("{title} "));
        let outcome = LOAD.send(server, || progress(".")).await?;
        println!(" done");

        let p99 = outcome.p99().map_or(format!(">{patience:?}"), |p99| format!("{p99:.0?}"));
        let (served, peak) = (outcome.served.len(), database.peak());
        table.push(row(
            title,
            [&served as &dyn Display, &outcome.refused, &outcome.gave_up, &p99, &peak],
        ));
        if let Some(limiter) = limiter {
            scrape = Some((limiter.name(), Client::new(server).get("/metrics").await?.1));
        }
    }
    println!("\n{}\n\np99 is of the requests that were not refused.", table.join("\n"));
    println!("The adaptive run was told nothing, and its figures include its cold start.");

    if let Some((name, text)) = scrape {
        let label = format!("name=\"{name}\"");
        let mut series: Vec<_> = text.lines().filter(|line| line.contains(&label)).collect();
        // By name alone, which keeps the buckets in order.
        series.sort_by_key(|line| line.split('{').next());
        println!("\nGET /metrics, the series of the last run:\n{}", series.join("\n"));
    }
    Ok(())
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
