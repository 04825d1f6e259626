//! What `.http()` makes of statuses and streams.

use std::convert::Infallible;

use axum::{
    body::{Body, Bytes},
    http::{Request, Response},
};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_bounded::{CeilingLayer, Limiter, Outcome, WhenFull, http::HttpLayer};

use crate::support::{Workers, adaptive, ms, offer, usual_limit};

/// Where a limit of 16 is after 20 such answers.
async fn limit_after(
    status: u16,
    grpc_status: Option<u8>,
    set_up: fn(HttpLayer<CeilingLayer>) -> HttpLayer<CeilingLayer>,
) -> usize {
    let limiter = adaptive();
    limiter.set_limit(16).unwrap();
    let service =
        set_up(CeilingLayer::new(&limiter).http()).layer(service_fn(move |_| async move {
            let mut response = Response::builder().status(status);
            if let Some(code) = grpc_status {
                response = response.header("grpc-status", u16::from(code));
            }
            response.body(Body::empty())
        }));
    for _ in 0..20 {
        service.clone().oneshot(Request::new(Body::empty())).await.unwrap();
        sleep(ms(1)).await;
    }
    limiter.stats().limit
}

#[tokio::test(start_paused = true)]
async fn only_the_statuses_of_overload_lower_the_limit() {
    for (status, limit) in [(200, 16), (404, 16), (500, 16), (429, 1), (503, 1), (504, 1)] {
        assert_eq!(limit_after(status, None, |layer| layer).await, limit, "HTTP {status}");
    }
    for (code, limit) in [(0, 16), (5, 16), (13, 16), (4, 1), (8, 1), (14, 1)] {
        assert_eq!(limit_after(200, Some(code), |layer| layer).await, limit, "gRPC {code}");
    }
}

#[tokio::test(start_paused = true)]
async fn users_can_say_otherwise() {
    let set_up = |layer: HttpLayer<CeilingLayer>| {
        layer.classify(|status, _| match status.as_u16() {
            429 => Some(Outcome::Ignored),
            500 => Some(Outcome::Overload),
            _ => None,
        })
    };
    for (status, limit) in [(429, 16), (500, 1), (503, 1)] {
        assert_eq!(limit_after(status, None, set_up).await, limit, "HTTP {status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_route_beneath_does_not_lower_the_limit() {
    let (limiter, route) = (adaptive(), Limiter::new("route", 1, WhenFull::Reject));
    let _full = route.try_acquire();
    let hello = service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
    let service =
        CeilingLayer::new(&limiter).http().layer(CeilingLayer::new(&route).http().layer(hello));
    for _ in 0..20 {
        let response = service.clone().oneshot(Request::new(Body::empty())).await.unwrap();
        assert_eq!(response.status(), 503);
        sleep(ms(1)).await;
    }
    assert_eq!(limiter.stats().limit, 4);
}

#[tokio::test(start_paused = true)]
async fn long_streams_neither_fool_it_nor_crowd_out_other_calls() {
    let (limiter, workers) = (adaptive(), Workers::new(20));
    let handler = service_fn(move |request: Request<Body>| {
        let workers = workers.clone();
        async move {
            workers.serve().await;
            let endless =
                Body::from_stream(futures::stream::pending::<Result<Bytes, Infallible>>());
            let is_stream = request.uri() == "/events";
            Ok::<_, Infallible>(Response::new(if is_stream { endless } else { Body::empty() }))
        }
    });
    let service = CeilingLayer::new(&limiter).http().layer(handler);
    let get = |path| service.clone().oneshot(Request::get(path).body(Body::empty()).unwrap());
    let streams = offer(1, 100, |_| get("/events")).await;
    assert!(streams.iter().flatten().all(|response| response.status() == 200));
    assert_eq!(limiter.stats().in_flight, 100);

    let limit = usual_limit(&limiter, offer(4, 1500, |_| get("/"))).await;
    assert!((120..=124).contains(&limit), "{limit}");
    drop(streams);
    assert!(limiter.stats().limit <= 30, "{limiter:?}");
}

/// A WebSocket begins with a 101 on HTTP/1, and with a 200 to a `CONNECT` on HTTP/2.
#[tokio::test(start_paused = true)]
async fn websockets_do_not_crowd_out_other_calls() {
    for (method, status) in [("GET", 101), ("CONNECT", 200)] {
        let limiter = adaptive();
        let service = CeilingLayer::new(&limiter).http().layer(service_fn(
            move |request: Request<Body>| async move {
                let socket = tower_bounded::http::RequestPermit::keep(request.extensions());
                Response::builder().status(status).extension(socket).body(Body::empty())
            },
        ));
        let (mut sockets, since) = (Vec::new(), tokio::time::Instant::now());
        for _ in 0..100 {
            let request = Request::builder().method(method).body(Body::empty()).unwrap();
            sockets.push(service.clone().oneshot(request).await.unwrap());
            sleep(ms(1)).await;
        }
        assert_eq!((limiter.stats().in_flight, since.elapsed()), (100, ms(100)), "{method}");
    }
}
