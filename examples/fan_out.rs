//! Fan-out inside an axum handler and inside a tonic handler. It calls both and shows the answers.
//!
//! ```sh
//! cargo run --example fan_out
//! ```

mod support;

use std::time::{Duration, Instant};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use support::{
    catalog::{self, Catalog, CatalogServer, Query, Rows},
    database::{Database, WORKERS},
    net::{self, Client},
};
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};
use tower::{BoxError, Layer, service_fn};
use tower_bounded::{FanOutLayer, Limiter, Queue};

const LAST_ROW: u64 = 20;

#[derive(Clone)]
struct App {
    database: Database,
    /// The bound on the database, shared by all requests.
    connections: Limiter,
    /// The bound on one request, so that a large one leaves room for others.
    fan_out: FanOutLayer,
}

impl App {
    async fn row(&self, id: u64) -> Result<String, Status> {
        if id > LAST_ROW {
            return Err(Status::not_found(format!("no row {id}")));
        }
        Ok(self.connections.run(self.database.row(id)).await?)
    }
}

/// axum: a page is useful with gaps in it, so every result and every error is kept.
async fn page(
    State(app): State<App>,
    Path((first, last)): Path<(u64, u64)>,
) -> (StatusCode, String) {
    let fan_out = app.fan_out.clone().collecting().deadline(Duration::from_millis(200));
    let ids = (first..=last).take(100);
    let Ok(page) = fan_out.layer(service_fn(|id| app.row(id))).run(ids).await;

    let rows: Vec<_> = page.values.iter().map(|(_index, row)| row).collect();
    let gaps: Vec<_> = page.errors.iter().map(|(_index, error)| error.message()).collect();
    let status =
        if page.cut_short.is_some() { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::OK };
    (status, format!("{rows:?}, gaps {gaps:?}"))
}

/// tonic: all or nothing. The first error drops the running lookups, and is the answer.
impl Catalog for App {
    async fn lookup(&self, request: Request<Query>) -> Result<Response<Rows>, Status> {
        let ids = request.into_inner().ids;
        let rows = self.fan_out.layer(service_fn(|id| self.row(id))).run(ids).await?;
        Ok(Response::new(Rows { rows }))
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let app = App {
        database: Database::new(),
        connections: Limiter::new("db", WORKERS, Queue::fifo(64).max_wait(Duration::from_secs(1))),
        fan_out: FanOutLayer::new("rows", 4),
    };

    let router = Router::new().route("/rows/{first}/{last}", get(page)).with_state(app.clone());
    let client = Client::new(net::spawn(router).await?);
    for path in ["/rows/1/8", "/rows/19/22"] {
        let start = Instant::now();
        let (status, body) = client.get(path).await?;
        println!("axum   GET {path}, {:.0?}\n       {status}: {body}", start.elapsed());
    }

    let incoming = TcpIncoming::from(net::listen(0).await?).with_nodelay(Some(true));
    let address = incoming.local_addr()?;
    tokio::spawn(Server::builder().serve_with_incoming(CatalogServer(app.clone()), incoming));
    for ids in [vec![8, 7, 6, 5, 4, 3, 2, 1], vec![1, 2, 99, 3, 4, 5, 6, 7]] {
        let start = Instant::now();
        let answer = match catalog::lookup(address, ids.clone()).await? {
            Ok(Rows { rows }) => format!("Ok: {rows:?}"),
            Err(status) => format!("{:?}: {}", status.code(), status.message()),
        };
        println!("tonic  Lookup {ids:?}, {:.0?}\n       {answer}", start.elapsed());
    }
    println!("Most queries open at once: {}", app.database.peak());

    futures::future::try_join_all((0..5).map(|_| client.get("/rows/1/8"))).await?;
    println!("After five pages at the same time: {}", app.database.peak());
    Ok(())
}
