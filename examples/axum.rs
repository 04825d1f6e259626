//! An axum server behind a ceiling, to overload by hand. Its argument is the port.
//!
//! ```sh
//! cargo run --example axum
//! wrk -c 200 -d 10 http://127.0.0.1:3000/rows/1 &
//! curl -i http://127.0.0.1:3000/rows/1     # mostly 503, with Retry-After
//! curl -i http://127.0.0.1:3000/healthz    # 200
//! curl http://127.0.0.1:3000/metrics
//! h2load -n 32 -c 1 -m 32 -d FILE http://127.0.0.1:3000/upload    # a FILE of up to 2 MB
//! ```

mod support;

use std::time::Duration;

use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    routing::{get, post},
};
use support::{
    database::{Database, WORKERS},
    net, prometheus,
};
use tower::BoxError;
use tower_bounded::{CeilingLayer, Limiter, Queue};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let metrics = prometheus::install()?;
    let api = Limiter::new("api", WORKERS, Queue::fifo(32).max_wait(Duration::from_millis(500)));

    let app = Router::new()
        .route("/rows/{id}", get(row))
        .route("/upload", post(upload))
        .route("/healthz", get(async || "ok\n"))
        // `/healthz` draws on a small allowance of its own, so it passes when the rest is full.
        .layer(CeilingLayer::new(&api).http().allow("/healthz"))
        .with_state(Database::new())
        // What is added after the layer is not behind it.
        .merge(metrics);

    let listener = net::listen_as_told(1, 3000).await?;
    println!("http://{} serves /rows/1, /upload, /healthz and /metrics", listener.local_addr()?);
    Ok(net::serve(listener, app).await?)
}

async fn row(State(database): State<Database>, Path(id): Path<u64>) -> String {
    database.row(id).await + "\n"
}

async fn upload(State(database): State<Database>, body: Bytes) -> String {
    format!("{} bytes for {}\n", body.len(), database.row(0).await)
}
