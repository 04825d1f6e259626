//! Real clients: a closed loop that finds the capacity, and an open loop whose callers hang up.

use std::{net::SocketAddr, time::Duration};

use axum::{body::Body, http::Request};
use fastrand::Rng;
use http_body_util::BodyExt;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};

use super::Protocol;

const PATIENCE: Duration = Duration::from_millis(300);
/// Enough that the server's cap on streams for each connection limits nothing.
const HTTP2_CONNECTIONS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Usual,
    Critical,
    Health,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub offered: f64,
    pub served: f64,
    /// Callers who had neither an answer nor a refusal in time.
    pub unanswered: f64,
    pub urgent: f64,
    pub urgent_served: f64,
}

#[derive(Clone)]
struct Client(legacy::Client<HttpConnector, Body>, SocketAddr, Protocol);

fn clients(server: SocketAddr, protocol: Protocol) -> impl Iterator<Item = Client> {
    let is_http2 = protocol != Protocol::Http1;
    let client = |_| {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client =
            legacy::Client::builder(TokioExecutor::new()).http2_only(is_http2).build(connector);
        Client(client, server, protocol)
    };
    Vec::from_iter((0..if is_http2 { HTTP2_CONNECTIONS } else { 1 }).map(client))
        .into_iter()
        .cycle()
}

impl Client {
    /// Whether it was served. `None` if the connection failed.
    async fn call(&self, kind: Kind) -> Option<bool> {
        let Self(client, server, protocol) = self;
        let (request, body) = match (protocol, kind) {
            (Protocol::Tonic, _) => {
                let path = if kind == Kind::Health {
                    "grpc.health.v1.Health/Check"
                } else {
                    "bench.Work/Do"
                };
                let request = Request::post(format!("http://{server}/{path}"));
                (request.header("content-type", "application/grpc"), Body::from(&[0_u8; 5][..]))
            }
            (_, Kind::Health) => (Request::get(format!("http://{server}/healthz")), Body::empty()),
            _ => (Request::get(format!("http://{server}/")), Body::empty()),
        };
        let request =
            if kind == Kind::Critical { request.header("critical", "1") } else { request };
        let response = client.request(request.body(body).ok()?).await.ok()?;
        let is_served =
            response.status().is_success() && !response.headers().contains_key("grpc-status");
        response.into_body().collect().await.ok().map(|_| is_served)
    }
}

/// Answers a second, to this many callers who each wait for theirs.
pub async fn closed_loop(server: SocketAddr, protocol: Protocol, callers: usize) -> f64 {
    let (from, run) = (Instant::now() + Duration::from_millis(300), Duration::from_millis(1500));
    let caller = |client: Client| async move {
        let mut answers = 0;
        while Instant::now() < from + run {
            let is_served = client.call(Kind::Usual).await == Some(true);
            answers += u32::from(is_served && (from..from + run).contains(&Instant::now()));
        }
        answers
    };
    let callers: JoinSet<_> = clients(server, protocol).take(callers).map(caller).collect();
    f64::from(callers.join_all().await.iter().sum::<u32>()) / run.as_secs_f64()
}

/// Poisson arrivals. Each second about 20 are health checks, and one call in 30 is critical.
pub async fn open_loop(
    server: SocketAddr,
    protocol: Protocol,
    per_second: f64,
    run: Duration,
    seed: u64,
) -> Tally {
    let (mut rng, mut calls, start) = (Rng::with_seed(seed), JoinSet::new(), Instant::now());
    let mut due = start;
    for client in clients(server, protocol) {
        due += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / (per_second + 20.0));
        if due > start + run {
            break;
        }
        if due > Instant::now() {
            sleep_until(due).await;
        }
        let kind = match rng.f64() < 20.0 / (per_second + 20.0) {
            true => Kind::Health,
            false if rng.u8(..30) == 0 => Kind::Critical,
            false => Kind::Usual,
        };
        // Patience counts from when a call was due, so a late sender hides no delay.
        calls.spawn(async move {
            (kind, timeout_at(due + PATIENCE, client.call(kind)).await.ok().flatten())
        });
    }
    let mut tally = Tally::default();
    for (kind, answer) in calls.join_all().await {
        let (is_urgent, is_served) = (kind != Kind::Usual, answer == Some(true));
        tally.offered += f64::from(kind != Kind::Health);
        tally.served += f64::from(is_served && kind != Kind::Health);
        tally.unanswered += f64::from(answer.is_none() && kind != Kind::Health);
        tally.urgent += f64::from(is_urgent);
        tally.urgent_served += f64::from(is_urgent && is_served);
    }
    tally
}
