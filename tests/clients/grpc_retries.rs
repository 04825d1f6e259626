//! Retries around a tonic `Channel`, and what travels back up a chain of services.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::Router;
use tonic::{Code, Request, Status};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::{Layer, ServiceExt, service_fn};
use tower_bounded::{
    CeilingLayer, Claim, Limiter, Retry, RetryLayer, WhenFull,
    http::{CallContext, ContextLayer, RetryClientLayer},
};

use crate::{
    server::*,
    support::{dead_end, serve, soon, until},
};

fn hello() -> Request<String> {
    Request::new("hello".into())
}

fn retries_of_anything() -> RetryClientLayer {
    RetryLayer::new("test", Retry::new()).http().idempotent(|_| Some(true)).client()
}

#[tokio::test]
async fn a_generated_client_is_retried() {
    let (health, calls) =
        (tonic_health::server::health_reporter().1, Arc::new(AtomicUsize::new(0)));
    let flaky = service_fn(move |request: axum::extract::Request| {
        let (health, is_up) = (health.clone(), calls.fetch_add(1, Relaxed) == 2);
        async move {
            if is_up {
                health.oneshot(request).await
            } else {
                Ok(Status::unavailable("").into_http())
            }
        }
    });
    let channel = lazy_channel(serve(Router::new().fallback_service(flaky)).await);
    let mut client = HealthClient::with_interceptor(retries().layer(channel), Ok);
    // Spawned, since a generated client's futures must stay `Send`.
    let check = tokio::spawn(async move { client.check(HealthCheckRequest::default()).await });
    assert_eq!(soon(check).await.unwrap().unwrap().into_inner().status, 1);
}

#[tokio::test]
async fn a_call_that_ran_is_repeated_only_if_it_is_idempotent_and_then_with_its_message() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let app = grpc_router(move |request| {
        log.lock().unwrap().push(request.into_inner());
        async { Err(Status::unavailable("half done")) }
    });
    let channel = lazy_channel(serve(app).await);
    let status = say(retries().layer(channel.clone()), hello()).await.unwrap_err();
    assert_eq!((status.message(), seen.lock().unwrap().len()), ("half done", 1));
    let status = say(retries_of_anything().layer(channel), hello()).await.unwrap_err();
    assert_eq!(
        (status.code(), &*seen.lock().unwrap()),
        (Code::Unavailable, &vec!["hello".into(); 4])
    );
}

#[tokio::test]
async fn a_call_that_could_not_connect_is_repeated() {
    let ((_socket, address), layer) = (dead_end(), retries());
    let status = say(layer.layer(lazy_channel(address)), hello()).await.unwrap_err();
    assert_eq!((status.code(), layer.stats().retries), (Code::Unavailable, 2));
}

#[tokio::test]
async fn a_call_that_can_never_fit_is_not_repeated() {
    let limiter = Limiter::new("back", 1, WhenFull::Reject);
    let ceiling = CeilingLayer::new(&limiter).http().claim(|_| Claim::new().cost(2));
    let app = grpc_router(async |request| Ok(request.into_inner())).layer(ceiling);
    let (channel, layer) = (lazy_channel(serve(app).await), retries_of_anything());
    let status = say(layer.layer(channel), hello()).await.unwrap_err();
    assert_eq!((status.code(), layer.stats().retries), (Code::ResourceExhausted, 0));
}

#[tokio::test]
async fn a_ceilings_refusal_is_repeated_but_not_once_a_handler_has_passed_it_on() {
    let limiter = Limiter::new("back", 1, WhenFull::Reject);
    let busy = limiter.try_acquire().unwrap();
    let back = grpc_router(async |request| Ok(request.into_inner()));
    let back = lazy_channel(serve(back.layer(CeilingLayer::new(&limiter).http())).await);

    let to_back = back.clone();
    let middle = grpc_router(move |_| say(to_back.clone(), hello()));
    let status =
        say(retries().layer(lazy_channel(serve(middle).await)), hello()).await.unwrap_err();
    assert_eq!((status.code(), limiter.stats().dropped), (Code::Unavailable, 1));

    let slow = Retry::new().attempts(10);
    let make_room = async {
        until(|| limiter.stats().dropped >= 2).await;
        drop(busy);
    };
    let call = say(RetryLayer::new("test", slow).http().client().layer(back), hello());
    assert_eq!(tokio::join!(call, make_room).0.unwrap(), "hello");
}

#[tokio::test]
async fn spent_retries_are_not_multiplied_up_a_chain_whatever_the_handlers_answer() {
    let back = Server::always(503, &[]);
    let (uri, to_back) =
        (format!("http://{}/", back.listen().await), retries().layer(hyper_client()));
    let middle = grpc_router(move |incoming| {
        let (mut call, to_back) = (request("GET", &uri), to_back.clone());
        call.extensions_mut().insert(CallContext::from(&incoming));
        async move { Err(Status::internal(format!("{:?}", send(&to_back, call).await))) }
    });
    let to_middle = lazy_channel(serve(middle.layer(ContextLayer::new())).await);
    let to_middle = retries_of_anything().layer(to_middle);
    let front = async move |context: CallContext| {
        let status = say(to_middle, context.grpc_request("hello".into())).await.unwrap_err();
        assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "-1");
        http::StatusCode::BAD_GATEWAY
    };
    let front = serve(Router::new().fallback(front).layer(ContextLayer::new())).await;

    let (layer, call) = (retries(), request("GET", format!("http://{front}/")));
    assert_eq!(soon(send(&layer.layer(hyper_client()), call)).await, Ok(502));
    assert_eq!((back.count(), layer.stats().retries, layer.stats().denied), (3, 0, 1));
}

#[tokio::test]
async fn a_status_that_is_passed_on_says_that_its_retries_are_spent() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let back = grpc_router(move |_| {
        counter.fetch_add(1, Relaxed);
        async { Err(Status::unavailable("down")) }
    });
    let to_back = retries_of_anything().layer(lazy_channel(serve(back).await));
    let middle = lazy_channel(serve(grpc_router(move |_| say(to_back.clone(), hello()))).await);
    say(retries_of_anything().layer(middle), hello()).await.unwrap_err();
    assert_eq!(calls.load(Relaxed), 3);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_does_without_a_failed_call_answers_as_usual() {
    let to_back = retries().layer(Server::always(503, &[]));
    let page = async move |context: CallContext| {
        let mut call = request("GET", "/");
        call.extensions_mut().insert(context);
        format!("{:?}", send(&to_back, call).await)
    };
    let app = Router::new().fallback(page).layer(ContextLayer::new());
    let response = app.oneshot(request("GET", "/")).await.unwrap();
    assert!(response.status() == 200 && !response.headers().contains_key("x-should-retry"));
}

#[tokio::test(start_paused = true)]
async fn spent_retries_pass_through_a_hop_that_would_not_have_retried() {
    for (method, attempts) in [("POST", 3), ("GET", 1)] {
        let back = Server::always(500, &[("x-should-retry", "false")]);
        let layer = RetryLayer::new("back", Retry::new().attempts(attempts)).http().client();
        let to_back = layer.layer(back.clone());
        let page = async move |context: CallContext| {
            let mut call = request(method, "/");
            call.extensions_mut().insert(context);
            send(&to_back, call).await.map(|_| http::StatusCode::BAD_GATEWAY).unwrap()
        };
        let middle = Router::new().fallback(page).layer(ContextLayer::new());
        assert_eq!(send(&retries().layer(middle), request("GET", "/")).await, Ok(502));
        assert_eq!(back.count(), 1, "{method}");
    }
}

#[tokio::test]
async fn a_call_that_a_closing_connection_never_sent_is_repeated() {
    use hyper_util::rt::{TokioExecutor, TokioIo};

    let attempts = Arc::new(AtomicUsize::new(0));
    let count = attempts.clone();
    let closing = service_fn(move |request: http::Request<_>| {
        count.fetch_add(1, Relaxed);
        async move {
            let (io, _server) = tokio::io::duplex(1024);
            let (mut sender, connection) =
                hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(io))
                    .await?;
            let queued = sender.send_request(request);
            drop(connection);
            queued.await
        }
    });
    soon(say(retries().layer(closing), hello())).await.unwrap_err();
    assert_eq!(attempts.load(Relaxed), 3);
}
