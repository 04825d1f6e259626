//! What `.http()` makes of statuses and streams.

use std::{cell::Cell, convert::Infallible, io};

use axum::{
    body::{Body, Bytes},
    http::{Request, Response},
};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_bounded::{CeilingLayer, Limiter, Outcome, Rejection, WhenFull, http::HttpLayer};

use crate::support::{Workers, adaptive, ms, offer, usual_limit};

type SetUp = fn(HttpLayer<CeilingLayer>) -> HttpLayer<CeilingLayer>;

/// Where a limit of 16 is after 20 such answers, on a server and on a client.
async fn limits_after(status: u16, grpc_status: Option<u8>, set_up: SetUp) -> [usize; 2] {
    let limiters = [adaptive(), adaptive()];
    let [server, client] = limiters.each_ref().map(|limiter| {
        limiter.set_limit(16).unwrap();
        set_up(CeilingLayer::new(limiter).http())
    });
    let answer = service_fn(move |_| async move {
        let mut response = Response::builder().status(status);
        if let Some(code) = grpc_status {
            response = response.header("grpc-status", u16::from(code));
        }
        response.body(Body::empty())
    });
    for _ in 0..20 {
        server.layer(answer).oneshot(Request::new(Body::empty())).await.unwrap();
        client.clone().client().layer(answer).oneshot(Request::new(Body::empty())).await.unwrap();
        sleep(ms(1)).await;
    }
    limiters.map(|limiter| limiter.stats().limit)
}

#[tokio::test(start_paused = true)]
async fn a_client_heeds_refusals_and_a_server_does_not_heed_its_own() {
    let (nobody, the_client, both) = ([16, 16], [16, 1], [1, 1]);
    for (status, limits) in [
        (200, nobody),
        (404, nobody),
        (500, nobody),
        (429, the_client),
        (503, the_client),
        (504, both),
    ] {
        assert_eq!(limits_after(status, None, |layer| layer).await, limits, "HTTP {status}");
    }
    for (code, limits) in
        [(0, nobody), (5, nobody), (13, nobody), (4, both), (8, the_client), (14, the_client)]
    {
        assert_eq!(limits_after(200, Some(code), |layer| layer).await, limits, "gRPC {code}");
    }
}

#[tokio::test(start_paused = true)]
async fn users_can_say_otherwise() {
    let set_up: SetUp = |layer| {
        layer.classify(|status, _| match status.as_u16() {
            429 => Some(Outcome::Ignored),
            500 => Some(Outcome::Overload),
            _ => None,
        })
    };
    for (status, limits) in [(429, [16, 16]), (500, [1, 1]), (503, [16, 1])] {
        assert_eq!(limits_after(status, None, set_up).await, limits, "HTTP {status}");
    }
}

/// 50 callers in a loop, on a server that resets calls beyond its tenth after 1 ms. Gives the usual
/// limit, and the failures for each success.
async fn against_resets(set_up: SetUp) -> (usize, f64) {
    let (limiter, server) = (adaptive(), Limiter::new("server", 10, WhenFull::Reject));
    let transport = service_fn(move |_| {
        let slot = server.try_acquire();
        async move {
            sleep(ms(if slot.is_ok() { 10 } else { 1 })).await;
            slot.map(|_| Response::new(Body::empty()))
                .map_err(|_| io::Error::from(io::ErrorKind::ConnectionReset))
        }
    });
    let client = set_up(CeilingLayer::new(&limiter).http()).client().layer(transport);
    let (until, counts) =
        (tokio::time::Instant::now() + ms(10_000), [Cell::new(0.0), Cell::new(0.0)]);
    let caller = async |_| {
        while tokio::time::Instant::now() < until {
            match client.clone().oneshot(Request::new(Body::empty())).await {
                Err(error) if error.is::<Rejection>() => {}
                result => counts[usize::from(result.is_ok())].update(|count| count + 1.0),
            }
        }
    };
    let limit = usual_limit(&limiter, futures::future::join_all((0..50).map(caller))).await;
    assert!(counts[1].get() >= 8000.0, "{counts:?}");
    (limit, counts[0].get() / counts[1].get())
}

#[tokio::test(start_paused = true)]
async fn a_client_finds_the_capacity_of_a_server_that_resets_its_excess() {
    let (limit, failures) = against_resets(|layer| layer).await;
    assert!(
        (8..=11).contains(&limit) && failures < 0.3,
        "limit {limit}, {failures} failures a success"
    );
}

#[tokio::test(start_paused = true)]
async fn users_can_say_that_an_error_is_no_overload() {
    let (_, failures) = against_resets(|layer| {
        layer.classify_error(|error| error.is::<io::Error>().then_some(Outcome::Ignored))
    })
    .await;
    assert!(failures > 5.0, "{failures}");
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
async fn nor_does_a_refusal_that_a_tonic_handler_passes_on() {
    let (limiter, inner) = (adaptive(), Limiter::new("inner", 1, WhenFull::Reject));
    let _full = inner.try_acquire();
    let handler = service_fn(move |_| {
        let status = tonic::Status::from(inner.try_acquire().unwrap_err());
        async { Ok::<_, Infallible>(status.into_http::<Body>()) }
    });
    let service = CeilingLayer::new(&limiter).http().layer(handler);
    for _ in 0..20 {
        service.clone().oneshot(Request::new(Body::empty())).await.unwrap();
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
