//! Heads, idleness and age.

use axum::{body::Body, extract::Request};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::Instant,
};

use crate::{server::*, support::*};

#[tokio::test]
async fn a_head_that_never_ends_is_closed() {
    let server = Server::start(|serve| serve.head_timeout(ms(300))).await;
    let start = Instant::now();
    let mut clients = vec![server.idle_client().await];
    clients[0].write_all(b"GET / HTTP/1.1\r\nhos").await.unwrap();
    for opening in ["", "PRI * HT", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "GET / HTTP/1.1\r\nhos"] {
        clients.push(write_raw(server.address, opening).await);
    }
    for client in &mut clients {
        closed(client).await;
        assert!(start.elapsed() >= ms(300));
    }
    server.has_open(0).await;
}

#[tokio::test]
async fn an_idle_connection_is_closed_on_both_protocols() {
    let server = Server::start(|serve| serve.idle_timeout(ms(300))).await;
    let start = Instant::now();
    let mut http2 = connect_http2(server.address).await;
    http2.send_request(get_of("/peer")).await.unwrap();
    closed(&mut server.idle_client().await).await;
    assert!(start.elapsed() >= ms(300));
    until(|| http2.is_closed()).await;
    server.has_open(0).await;
    assert_eq!(server.stats().aborted, 0);
}

#[tokio::test]
async fn handlers_streams_and_websockets_that_wait_for_themselves_outlast_every_timeout() {
    let server = Server::start(|serve| {
        serve.head_timeout(ms(500)).idle_timeout(ms(100)).min_rate(1_000_000, ms(100))
    })
    .await;
    let mut answers = Vec::new();
    for version in VERSIONS {
        let unread = Request::post("/hold").body(Body::from("an upload that is not read"));
        for request in [unread.unwrap(), Request::get("/events").body(Body::empty()).unwrap()] {
            answers.push(start_fetch(server.address, version, request));
        }
    }
    let mut websocket = server.websocket().await;
    server.has_held(4).await;

    // A later connection that runs into the longest of those timeouts, and its linger.
    closed(&mut write_raw(server.address, "GET").await).await;
    assert_echoes(&mut websocket).await;
    server.release();
    for (answer, expected) in answers.into_iter().zip(["", "first last"].repeat(2)) {
        let (status, body) = answer.await.unwrap();
        assert_eq!((status.as_u16(), &*body), (200, expected));
    }
}

#[tokio::test]
async fn a_websocket_over_http2_is_not_idle() {
    use futures::{SinkExt, StreamExt};
    use tokio_tungstenite::{WebSocketStream, tungstenite::protocol::Role};

    let server = Server::start(|serve| serve.head_timeout(ms(500)).idle_timeout(ms(300))).await;
    let mut client = connect_http2(server.address).await;
    client.send_request(get_of("/")).await.unwrap();
    let request = Request::connect("http://test/echo")
        .extension(hyper::ext::Protocol::from_static("websocket"))
        .header("sec-websocket-version", "13");
    let response = client.send_request(request.body(Body::empty()).unwrap()).await.unwrap();
    let tunnel = hyper_util::rt::TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    let mut websocket = WebSocketStream::from_raw_socket(tunnel, Role::Client, None).await;

    closed(&mut write_raw(server.address, "GET").await).await;
    websocket.send("hello".into()).await.unwrap();
    assert_eq!(soon(websocket.next()).await.unwrap().unwrap(), "hello".into());
    drop(websocket);
    server.has_open(0).await;
}

#[tokio::test]
async fn an_old_connection_finishes_its_requests_and_takes_no_more() {
    let server = Server::start(|serve| serve.max_age(ms(500))).await;
    let start = Instant::now();
    let mut client = connect_http2(server.address).await;
    let held = tokio::spawn(client.send_request(get_of("/hold")));
    server.has_held(1).await;
    while client.send_request(get_of("/")).await.is_ok() {
        assert!(start.elapsed() < secs(30));
    }
    assert!(start.elapsed() >= ms(400));
    server.release();
    assert_eq!(held.await.unwrap().unwrap().status(), 200);
    server.has_open(0).await;
}

#[tokio::test]
async fn an_old_http1_connection_says_so_in_its_last_response() {
    let server = Server::start(|serve| serve.max_age(ms(100))).await;
    let mut client = server.idle_client().await;
    let (start, mut head) = (Instant::now(), Vec::new());
    while !String::from_utf8_lossy(&head).contains("connection: close") {
        assert!(start.elapsed() < secs(30));
        head.clear();
        client.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(client.read_u8().await.unwrap());
        }
    }
    assert_eq!(closed(&mut client).await, b"");
}
