//! The layers around reqwest, directly and as middleware.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{
    Router,
    body::{Body, Bytes},
    response::Redirect,
    routing::any,
};
use futures::{StreamExt, future::join_all, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware};
use tokio::sync::Semaphore;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_bounded::{
    Breaker, BreakerLayer, BreakerState, CeilingLayer, Limit, Limiter, Outcome, Queue, QueueLayer,
    Reason, Rejection, WhenFull,
    http::{CallContext, DeadlineExceeded},
};

use crate::{
    layers::{once_an_hour, opens_after},
    server::*,
    support::{dead_end, ms, panic_of, secs, serve, soon, until},
};

fn bare() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

fn with(layer: impl Middleware) -> ClientWithMiddleware {
    ClientBuilder::new(bare()).with(layer).build()
}

fn get(address: SocketAddr) -> reqwest::Request {
    bare().get(format!("http://{address}/")).build().unwrap()
}

fn reason(error: &(dyn std::error::Error + 'static)) -> Option<Reason> {
    Rejection::find(error).map(Rejection::reason)
}

#[tokio::test]
async fn a_ceiling_of_8_allows_8_of_300_streams_at_once() {
    for is_middleware in [false, true] {
        // Each response has sent its headers, and ends when it gets a permit.
        let (open, ends) = (Arc::new(AtomicUsize::new(0)), Arc::new(Semaphore::new(0)));
        let (opened, may_end) = (open.clone(), ends.clone());
        let handler = async move || {
            assert!(opened.fetch_add(1, SeqCst) < 8);
            let end = async move {
                may_end.acquire().await.unwrap().forget();
                opened.fetch_sub(1, SeqCst);
                Ok::<_, Infallible>("end")
            };
            Body::from_stream(stream::once(end))
        };
        let address = serve(Router::new().fallback(handler)).await;
        let limiter = Limiter::new("streams", 8, Queue::fifo(300));
        let layer = CeilingLayer::new(&limiter).http().client();
        let (direct, middleware, begun) = (layer.layer(bare()), with(layer), AtomicUsize::new(0));
        let call = async |_| {
            let response = match is_middleware {
                true => middleware.execute(get(address)).await.unwrap(),
                false => direct.clone().oneshot(get(address)).await.unwrap(),
            };
            begun.fetch_add(1, SeqCst);
            response.text().await.unwrap()
        };
        let watch = async {
            until(|| begun.load(SeqCst) == 8).await;
            assert_eq!((open.load(SeqCst), limiter.stats().queued), (8, 292));
            ends.add_permits(300);
        };
        assert_eq!(
            soon(async { tokio::join!(join_all((0..300).map(call)), watch).0 }).await,
            ["end"; 300]
        );
        assert_eq!(limiter.stats().in_flight, 0);
    }
}

#[tokio::test]
async fn a_default_breaker_opens_on_5xx_and_its_refusal_can_be_recognised() {
    let server = Server::always(500, &[]);
    let (address, breaker) = (server.listen().await, BreakerLayer::new("api", Breaker::new()));
    let middleware = with(breaker.clone().http().client());
    for _ in 0..20 {
        assert_eq!(soon(middleware.execute(get(address))).await.unwrap().status(), 500);
    }
    assert_eq!((breaker.state(), server.count()), (BreakerState::Open, 20));
    breaker.handle().hold_open();

    let error = middleware.execute(get(address)).await.unwrap_err();
    assert_eq!(reason(&error), Some(Reason::BreakerOpen));
    assert!(
        matches!(error, reqwest_middleware::Error::Middleware(error) if error.is::<Rejection>())
    );
    let error = breaker.http().client().layer(bare()).oneshot(get(address)).await.unwrap_err();
    assert!(error.is::<Rejection>());
}

#[tokio::test]
async fn statuses_reach_an_adaptive_limit() {
    let (told, address) = (Arc::new(AtomicUsize::new(0)), Server::always(429, &[]).listen().await);
    let (limiter, status) = (Limiter::new("api", Limit::adaptive(), Queue::fifo(8)), told.clone());
    let layer = CeilingLayer::new(&limiter).http().classify(move |seen, _| {
        status.store(seen.as_u16().into(), SeqCst);
        None
    });
    soon(with(layer.client()).execute(get(address))).await.unwrap();
    assert_eq!(told.load(SeqCst), 429);
}

#[tokio::test]
async fn a_middleware_sees_the_errors_beneath_it_as_the_direct_form_does() {
    let ((_socket, nowhere), seen) = (dead_end(), Arc::new(std::sync::Mutex::new(Vec::new())));
    let (limiter, kinds) = (Limiter::new("api", Limit::adaptive(), Queue::fifo(8)), seen.clone());
    let ceiling = CeilingLayer::new(&limiter).http().classify_error(move |error| {
        kinds.lock().unwrap().push((error.is::<reqwest::Error>(), error.is::<Rejection>()));
        None
    });
    let client = ClientBuilder::new(bare()).with(ceiling.client());
    let client = client.with(once_an_hour().http().client()).build();
    assert!(soon(client.execute(get(nowhere))).await.unwrap_err().is_connect());
    let error = soon(client.execute(get(nowhere))).await.unwrap_err();
    assert_eq!(reason(&error), Some(Reason::RateLimited));
    // An adaptive limit takes any error but a `Rejection` for overload.
    assert_eq!(*seen.lock().unwrap(), [(true, false), (false, true)]);
}

#[test]
fn the_form_that_protects_nothing_fails_where_it_is_written() {
    let limiter = Limiter::new("api", 8, WhenFull::Reject);
    for message in [
        panic_of(|| CeilingLayer::new(&limiter).layer(bare())),
        panic_of(|| CeilingLayer::new(&limiter).layer(ClientWithMiddleware::from(bare()))),
        panic_of(|| QueueLayer::new("api", Queue::fifo(8)).layer(bare())),
        panic_of(|| BreakerLayer::new("api", Breaker::new()).layer(bare())),
    ] {
        assert!(message.contains("\"api\"") && message.contains(".http().client()"), "{message}");
    }
    // These two do what they say.
    let _rate = once_an_hour().layer(bare());
    let judge = |_: &reqwest::Result<reqwest::Response>| Outcome::Success;
    let _breaker = opens_after(1).classify(judge).layer(bare());
}

#[tokio::test]
async fn a_whole_stack_keeps_the_request_and_the_response_as_they_were() {
    let server = Server::new(|n, _| {
        let status = if n % 2 == 0 { 503 } else { 201 };
        http::Response::builder().status(status).body("made".into()).unwrap()
    });
    let address = server.listen().await;
    let moved = any(async move || Redirect::temporary(&format!("http://{address}/new?q=1")));
    let url = format!("http://{}/old", serve(Router::new().route("/old", moved)).await);
    let ceiling = CeilingLayer::new(&Limiter::new("api", 1, WhenFull::Wait)).http().client();
    let queue = QueueLayer::new("queue", Queue::fifo(8)).http().client();
    let breaker = opens_after(5).http().client();
    let direct = ServiceBuilder::new()
        .layer(retries())
        .layer(breaker.clone())
        .layer(queue.clone())
        .layer(ceiling.clone())
        .timeout(secs(20))
        .service(bare());
    let middleware =
        ClientBuilder::new(bare()).with(retries()).with(breaker).with(queue).with(ceiling).build();
    let put = || bare().put(&url).header("x-mine", "1").body("an order").build().unwrap();
    for is_middleware in [false, true] {
        let response = match is_middleware {
            true => soon(middleware.execute(put())).await.unwrap(),
            false => soon(tokio::spawn(direct.clone().oneshot(put()))).await.unwrap().unwrap(),
        };
        assert_eq!(response.url().as_str(), format!("http://{address}/new?q=1"));
        assert_eq!((response.remote_addr(), response.content_length()), (Some(address), Some(4)));
        assert_eq!(response.text().await.unwrap(), "made");
    }
    let is_whole = |seen: &Seen| seen.body == "an order" && seen.head.headers["x-mine"] == "1";
    assert_eq!(server.seen().into_iter().filter(is_whole).count(), 4);
}

#[tokio::test]
async fn a_streaming_body_is_replayed() {
    let server = Server::once(429, &[]);
    let frames =
        stream::iter(["a", "b"]).map(|it| Ok::<_, Infallible>(Frame::data(Bytes::from(it))));
    let post = with(retries()).post(format!("http://{}/", server.listen().await));
    let response = soon(post.body(reqwest::Body::wrap(StreamBody::new(frames))).send()).await;
    assert_eq!(
        (response.unwrap().status().as_u16(), &server.seen()[1].body[..]),
        (200, &b"ab"[..])
    );
}

#[tokio::test]
async fn reqwests_own_errors_keep_their_kinds_and_only_some_are_repeated() {
    let ((_socket, nowhere), layer) = (dead_end(), retries());
    let client =
        ClientBuilder::new(bare()).with(layer.clone()).with(opens_after(50).http().client());
    let client = client.build();
    let error = soon(client.post(format!("http://{nowhere}/")).send()).await.unwrap_err();
    assert!(error.is_connect() && layer.stats().retries == 2, "{error:?}");

    assert!(client.get(format!("ftp://{nowhere}/")).send().await.unwrap_err().is_builder());
    let slow = Server::always(200, &[]).taking(secs(60)).listen().await;
    let error = client.post(format!("http://{slow}/")).timeout(ms(20)).send().await.unwrap_err();
    assert!(error.is_timeout() && layer.stats().retries == 2, "{error:?}");
}

#[tokio::test]
async fn a_context_is_sent_and_ends_the_call() {
    let (quick, slow) = (Server::always(200, &[]), Server::always(200, &[]).taking(secs(60)));
    let (address, context) = (quick.listen().await, CallContext::new().with_priority(2));
    let patient = context.clone().with_timeout(secs(30));
    let (direct, middleware) = (retries().layer(bare()), with(retries()));
    soon(direct.oneshot(patient.reqwest_request(get(address)).unwrap())).await.unwrap();
    soon(middleware.get(format!("http://{address}/")).with_extension(patient).send())
        .await
        .unwrap();
    for Seen { head, .. } in quick.seen() {
        let left: u32 = head.headers["x-timeout-ms"].to_str().unwrap().parse().unwrap();
        assert!(left <= 30_000 && head.headers["x-priority"] == "2");
    }

    let call = middleware.get(format!("http://{}/", slow.listen().await));
    let error = soon(call.with_extension(context.with_timeout(ms(20))).send()).await.unwrap_err();
    assert!(
        matches!(error, reqwest_middleware::Error::Middleware(it) if it.is::<DeadlineExceeded>())
    );
}

#[tokio::test]
async fn a_claim_outranks_the_context_for_the_middleware_beneath_it() {
    let server = Server::always(200, &[]);
    let ceiling = CeilingLayer::new(&Limiter::new("api", 1, WhenFull::Wait)).http();
    let urgent = ceiling.claim(|_| tower_bounded::Claim::new().priority(5)).client();
    let client = ClientBuilder::new(bare()).with(urgent).with(retries()).build();
    let call = client.get(format!("http://{}/", server.listen().await));
    soon(call.with_extension(CallContext::new().with_priority(2)).send()).await.unwrap();
    assert_eq!(server.seen()[0].head.headers["x-priority"], "5");
}

#[tokio::test]
async fn a_post_is_not_repeated_when_the_page_that_it_redirects_to_is_refused() {
    let receipts = Server::always(429, &[]);
    let address = receipts.listen().await;
    let paid = any(async move || Redirect::to(&format!("http://{address}/receipt")));
    let shop = serve(Router::new().route("/pay", paid)).await;
    let client = with(retries());
    assert_eq!(soon(client.post(format!("http://{shop}/pay")).send()).await.unwrap().status(), 429);
    assert_eq!(receipts.seen().len(), 1);

    soon(client.post(format!("http://me:secret@{address}/a b?c|d#e")).send()).await.unwrap();
    assert_eq!(receipts.seen().len(), 1 + 3);
}
