//! A server whose own CPU is the bottleneck.

use std::{
    convert::Infallible,
    hint::black_box,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    Router,
    error_handling::HandleErrorLayer,
    extract::Request,
    http::{self, StatusCode, request::Parts},
    middleware::{Next, from_fn},
    response::IntoResponse,
    routing::get,
    serve::ListenerExt,
};
use futures::future::BoxFuture;
use tokio::net::TcpListener;
use tokio_too_busy::TooBusy;
use tonic::{server::NamedService, service::Routes, transport::server::TcpIncoming};
use tower::{BoxError, Service, ServiceBuilder, limit::GlobalConcurrencyLimitLayer};
use tower_bounded::{CeilingLayer, Claim, Limiter, Queue, WhenFull};

use super::{Case, Front, Handler, Protocol};
use crate::contenders::adaptive;

/// The turns of [`compute`] that take a millisecond.
pub fn turns_per_ms() -> f64 {
    let time = |_| {
        let start = std::time::Instant::now();
        compute(4e6);
        start.elapsed()
    };
    4e6 / (0..20).map(time).min().expect("twenty").as_secs_f64() / 1e3
}

fn compute(turns: f64) {
    black_box((0..turns as u64).fold(1_u64, |sum, n| black_box(sum.rotate_left(5) ^ n)));
}

async fn work(Handler { before, waits, after }: Handler, turns_per_ms: f64) {
    compute(before * turns_per_ms);
    if waits > 0.0 {
        tokio::time::sleep(Duration::from_secs_f64(waits / 1e3)).await;
    }
    compute(after * turns_per_ms);
}

/// A gRPC service whose every method takes and returns an empty message.
#[derive(Clone)]
struct Work(Handler, f64);

impl NamedService for Work {
    const NAME: &str = "bench.Work";
}

impl Service<http::Request<tonic::body::Body>> for Work {
    type Response = http::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        let Self(handler, turns_per_ms) = *self;
        let method = tower::service_fn(move |_: tonic::Request<()>| async move {
            work(handler, turns_per_ms).await;
            Ok::<_, tonic::Status>(tonic::Response::new(()))
        });
        let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::<(), ()>::default());
        Box::pin(async move { Ok(grpc.unary(method, request).await) })
    }
}

fn claim(request: &Parts) -> Claim {
    Claim::new().priority(request.headers.contains_key("critical").into())
}

pub async fn serve(listener: TcpListener, case: Case, turns_per_ms: f64) -> Result<(), BoxError> {
    let Case { handler, protocol, front, workers } = case;
    let limiter = match front {
        Front::Adaptive => Some(adaptive()),
        Front::Queue => {
            Some(Limiter::new("fixed", 64, Queue::fifo(256).max_wait(Duration::from_millis(200))))
        }
        Front::Reject => Some(Limiter::new("fixed", 64, WhenFull::Reject)),
        Front::Nothing | Front::Tower | Front::TooBusy => None,
    };
    let ours = limiter.map(|limiter| CeilingLayer::new(&limiter).http().claim(claim));
    let (_, health) = tonic_health::server::health_reporter();
    let routes = Routes::new(Work(handler, turns_per_ms)).add_service(health);
    let app = match protocol {
        Protocol::Tonic => routes.into_axum_router(),
        // No setting tells the layer that this is a health check.
        _ => Router::new()
            .route("/", get(move || work(handler, turns_per_ms)))
            .route("/healthz", get(async || "ok")),
    };
    let app = match front {
        Front::Tower => app.layer(
            ServiceBuilder::new()
                .layer(HandleErrorLayer::new(async |_| StatusCode::SERVICE_UNAVAILABLE))
                .load_shed()
                .layer(GlobalConcurrencyLimitLayer::new(workers * handler.calls_to_fill_a_core())),
        ),
        Front::TooBusy => {
            let too_busy = TooBusy::builder().build();
            app.layer(from_fn(move |request: Request, next: Next| {
                let is_busy = too_busy.eval();
                async move {
                    match is_busy {
                        true => StatusCode::SERVICE_UNAVAILABLE.into_response(),
                        false => next.run(request).await,
                    }
                }
            }))
        }
        _ => app,
    };
    if protocol == Protocol::Tonic {
        let (mut server, routes) = (tonic::transport::Server::builder(), Routes::from(app));
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        match ours {
            Some(ours) => {
                server.layer(ours).add_routes(routes).serve_with_incoming(incoming).await?
            }
            None => server.add_routes(routes).serve_with_incoming(incoming).await?,
        }
        return Ok(());
    }
    let app = ours.into_iter().fold(app, Router::layer).with_state(());
    Ok(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), app).await?)
}
