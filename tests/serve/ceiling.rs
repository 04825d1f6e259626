//! The ceilings, and who makes way.

use axum::{body::Body, extract::Request};
use futures::future::join_all;
use tokio::{io::AsyncWriteExt, net::TcpSocket};
use tower::{Layer, ServiceExt, service_fn};
use tower_bounded::{Reason, Retry, RetryLayer, dump::Role};

use crate::{server::*, support::*};

#[tokio::test]
async fn the_longest_idle_connection_makes_way() {
    let server = Server::start(|serve| serve.max_connections(2)).await;
    let (mut older, mut newer) = (server.idle_client().await, server.idle_client().await);
    assert_eq!(ask_again(&mut older).await, 200);
    assert_eq!(server.status().await, 200);
    closed(&mut newer).await;
    assert_eq!(ask_again(&mut older).await, 200);
    assert_eq!((server.stats().dropped, server.stats().aborted), (0, 0));
}

#[tokio::test]
async fn silent_and_half_sent_connections_cannot_lock_a_newcomer_out() {
    let server = Server::start(|serve| serve.max_connections(32)).await;
    let mut silent = Vec::new();
    for opening in ["", "GET / HT", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        for _ in 0..40 {
            silent.push(write_raw(server.address, opening).await);
        }
        assert_eq!(server.status().await, 200, "{opening:?}");
        assert!(server.stats().in_flight <= 32);
    }
}

#[tokio::test]
async fn a_burst_of_short_requests_beyond_the_ceiling_is_served_in_turn() {
    use std::io::Write;

    let server = Server::start(|serve| serve.max_connections(16)).await;
    // Blocking, so that all are in the accept queue before the server runs.
    let mut clients = [(); 64].map(|()| {
        let mut client = std::net::TcpStream::connect(server.address).unwrap();
        client.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
        client.set_nonblocking(true).unwrap();
        tokio::net::TcpStream::from_std(client).unwrap()
    });
    for client in clients.iter_mut().rev() {
        assert_eq!(read_status(client).await, 200);
    }
}

#[tokio::test]
async fn an_idle_http2_connection_makes_way() {
    let server = Server::start(|serve| serve.max_connections(1)).await;
    let mut client = connect_http2(server.address).await;
    client.send_request(get_of("/")).await.unwrap();
    assert_eq!(server.status().await, 200);
    until(|| client.is_closed()).await;
}

#[tokio::test]
async fn near_the_ceiling_idle_connections_go_before_it_is_reached() {
    let server = Server::start(|serve| serve.max_connections(32)).await;
    let _idle = join_all((0..30).map(|_| server.idle_client())).await;
    while server.stats().in_flight >= 30 {
        let mut newcomer = server.idle_client().await;
        newcomer.shutdown().await.unwrap();
        closed(&mut newcomer).await;
        assert!(server.entry().lines[0].oldest < Some(secs(30)), "none was closed");
    }
    assert!(server.stats().in_flight >= 28);
}

#[tokio::test]
async fn work_in_progress_never_makes_way_and_the_newcomer_is_told() {
    let server = Server::start(|serve| serve.max_connections(4)).await;
    let mut handler = server.send("/hold").await;
    let events = connect_http2(server.address).await.send_request(get_of("/events")).await.unwrap();
    let mut websocket = server.websocket().await;
    let _download = server.send("/bytes/8000000").await;
    server.has_held(2).await;
    until(|| server.count(Role::BodyUnread) == 1).await;

    for version in VERSIONS {
        let refusal = fetch(server.address, version, Request::new(Body::empty())).await;
        assert_eq!(refusal.status(), 503);
        assert_eq!(refusal.headers()["retry-after"], "1");
    }
    assert_eq!(code(channel(server.address).await).await, tonic::Code::Unavailable);
    let stats = server.stats();
    assert_eq!((stats.in_flight, stats.dropped_for(Reason::Full), stats.aborted), (4, 3, 0));

    server.release();
    assert_eq!(read_status(&mut handler).await, 200);
    assert_eq!(text(events.map(Body::new)).await, "first last");
    assert_echoes(&mut websocket).await;
}

#[tokio::test]
async fn a_refusal_tells_a_client_that_even_a_post_may_be_sent_again() {
    let server = Server::start(|serve| serve.max_connections(1)).await;
    let (_held, address) = (server.send("/hold").await, server.address);
    server.has_held(1).await;
    let client = service_fn(async |request| {
        Ok::<_, tower::BoxError>(fetch(address, http::Version::HTTP_2, request).await)
    });
    for content_type in ["text/plain", "application/grpc"] {
        let retries = RetryLayer::new("test", Retry::new().attempts(2)).http().client();
        let post = Request::post("/").header("content-type", content_type).body(Body::empty());
        retries.layer(client).oneshot(post.unwrap()).await.unwrap();
        assert_eq!(retries.stats().retries, 1, "{content_type}");
    }
}

#[tokio::test]
async fn refused_connections_cost_admitted_ones_no_transfer() {
    let server = Server::start(|serve| serve.max_connections(1)).await;
    let mut client = connect_http2(server.address).await;
    let _held = tokio::spawn(client.send_request(get_of("/hold")));
    server.has_held(1).await;
    let _refused = write_raw(server.address, "").await;
    until(|| server.stats().dropped == 1).await;
    assert_eq!(client.send_request(get_of("/bytes/100000")).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_refused_client_can_finish_writing_its_upload_before_it_reads() {
    let server = Server::start(|serve| serve.max_connections(1)).await;
    let _held = server.send("/hold").await;
    server.has_held(1).await;
    let head = "POST /upload HTTP/1.1\r\nhost: test\r\ncontent-length: 1000000\r\n\r\n";
    let mut client = write_raw(server.address, head).await;
    for _ in 0..100 {
        client.write_all(&[0; 10_000]).await.unwrap();
        tokio::task::yield_now().await;
    }
    assert_eq!(read_status(&mut client).await, 503);
}

#[tokio::test]
async fn every_slot_can_hold_a_stream() {
    let server = Server::start(|serve| serve.max_connections(16)).await;
    let mut streams = Vec::new();
    for _ in 0..16 {
        streams.push(server.send("/events").await);
        assert_eq!(read_status(streams.last_mut().unwrap()).await, 200);
    }
    assert_eq!(server.status().await, 503);
}

#[tokio::test]
async fn clients_that_never_read_leave_room_for_short_requests() {
    let server = Server::start(|serve| serve.max_connections(16)).await;
    let (mut clients, mut statuses) = (Vec::new(), Vec::new());
    for _ in 0..20 {
        let mut client = server.send("/bytes/8000000").await;
        statuses.push(read_status(&mut client).await);
        clients.push(client);
    }
    assert_eq!(statuses, [[200; 14].as_slice(), &[503; 6]].concat());
    assert_eq!(server.status().await, 200);
    assert_eq!(server.stats().aborted, 0);

    clients.clear();
    server.has_open(0).await;
    assert_eq!(read_status(&mut server.send("/bytes/8000000").await).await, 200);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn one_client_at_its_ceiling_does_not_hold_back_another() {
    let server = Server::start(|serve| serve.max_connections_per_client(2)).await;
    let (first, _second) = (server.idle_client().await, server.idle_client().await);
    assert_eq!(server.status().await, 429);
    assert_eq!(server.stats().dropped_for(Reason::KeyLimit), 1);

    let other = TcpSocket::new_v4().unwrap();
    other.bind(([127, 0, 0, 2], 0).into()).unwrap();
    assert_eq!(ask_again(&mut other.connect(server.address).await.unwrap()).await, 200);

    drop(first);
    server.has_open(1).await;
    assert_eq!(server.status().await, 200);
}

#[tokio::test]
async fn http2_streams_have_a_ceiling() {
    let server = Server::start(|serve| serve.max_streams(3)).await;
    let (client, mut connection) =
        h2::client::handshake(write_raw(server.address, "").await).await.unwrap();
    let request = Request::get("http://test/").body(()).unwrap();
    let (response, _) = client.clone().send_request(request, true).unwrap();
    tokio::select! {
        _ = &mut connection => panic!("the connection ended"),
        response = response => assert_eq!(response.unwrap().status(), 200),
    }
    assert_eq!(connection.max_concurrent_send_streams(), 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_room_to_spare_nothing_is_refused_and_nothing_is_kept() {
    let server = Server::start(|serve| serve).await;
    let clients = (0..100).map(|n| {
        let upload = Request::post("/upload").body(Body::from(vec![0; 100_000])).unwrap();
        start_fetch(server.address, VERSIONS[n % 2], upload)
    });
    for answer in join_all(clients).await {
        assert_eq!(answer.unwrap().1, "100000");
    }
    server.has_open(0).await;
    let stats = server.stats();
    assert_eq!((stats.admitted, stats.dropped, stats.aborted), (100, 0, 0));
}

#[tokio::test]
async fn a_panic_or_nonsense_frees_its_slot() {
    let server = Server::start(|serve| serve.max_connections(1)).await;
    closed(&mut server.send("/panic").await).await;
    server.has_open(0).await;
    assert_eq!(read_status(&mut write_raw(server.address, "\0\0\0\r\n\r\n").await).await, 400);
    server.has_open(0).await;
    assert_eq!(server.status().await, 200);
}
