//! Shutting down, and being dropped.

use std::{io, time::Duration};

use axum::body::Body;
use futures::{FutureExt, future::join_all};
use tokio::{net::TcpStream, sync::oneshot, time::Instant};
use tower_bounded::dump::Role;

use crate::{server::*, support::*};

async fn start(grace: Duration) -> (Server, oneshot::Sender<()>) {
    let (stop, signal) = oneshot::channel();
    (Server::start(|serve| serve.with_graceful_shutdown(signal.map(drop), grace)).await, stop)
}

#[tokio::test]
async fn work_in_progress_finishes_and_idle_connections_do_not_delay_the_end() {
    let (server, stop) = start(Duration::MAX).await;
    let mut idle = server.idle_client().await;
    let _silent = write_raw(server.address, "").await;
    let _half_sent = write_raw(server.address, "GET").await;
    let mut handler = server.send("/hold").await;
    let events = connect_http2(server.address).await.send_request(get_of("/events")).await.unwrap();
    let mut download = server.send("/bytes/8000000").await;
    assert_eq!(read_status(&mut download).await, 200);
    server.has_held(2).await;

    drop(stop);
    closed(&mut idle).await;
    server.has_open(3).await;
    assert!(TcpStream::connect(server.address).await.is_err());
    server.release();
    assert_eq!(read_status(&mut handler).await, 200);
    assert_eq!(text(events.map(Body::new)).await, "first last");
    assert_eq!(closed(&mut download).await.len(), 8_000_000);
    assert_eq!(soon(server.task).await.unwrap(), Ok(()));
}

#[tokio::test]
async fn connections_that_are_closing_cost_work_in_progress_no_transfer() {
    let ((stop, signal), (release, released)) = (oneshot::channel(), oneshot::channel::<()>());
    let released = released.shared();
    let report = axum::routing::get(async || released.map(|_| vec![0_u8; 100_000]).await);
    let server = Server::start_with(site().route("/report", report), |serve| {
        serve.max_connections(16).with_graceful_shutdown(signal.map(drop), secs(10))
    })
    .await;
    let _silent = join_all((0..14).map(|_| write_raw(server.address, ""))).await;
    let mut handler = server.send("/report").await;
    let mut idle = server.idle_client().await;
    stop.send(()).unwrap();
    closed(&mut idle).await;
    drop(release);
    assert_eq!(read_status(&mut handler).await, 200);
}

#[tokio::test]
async fn a_client_that_has_just_connected_is_still_served() {
    let (server, stop) = start(secs(10)).await;
    let mut idle = server.idle_client().await;
    let mut newcomer = write_raw(server.address, "").await;
    server.has_open(2).await;
    drop(stop);
    closed(&mut idle).await;
    assert_eq!(ask_again(&mut newcomer).await, 200);
    assert_eq!(soon(server.task).await.unwrap(), Ok(()));
}

#[tokio::test]
async fn the_deadline_cuts_what_is_left_and_reports_it() {
    let (mut server, stop) = start(ms(300)).await;
    let _idle = server.idle_client().await;
    let mut http2 = connect_http2(server.address).await;
    let _held = [(); 2].map(|()| tokio::spawn(http2.send_request(get_of("/hold"))));
    let mut websocket = server.websocket().await;
    let _download = server.send("/bytes/8000000").await;
    server.has_held(2).await;
    until(|| server.count(Role::BodyUnread) == 1).await;

    let start = Instant::now();
    drop(stop);
    let report = soon(&mut server.task).await.unwrap().unwrap_err();
    assert!(start.elapsed() >= ms(300));
    assert_eq!((report.connections, report.requests), (3, 4));
    let error = io::Error::from(report);
    assert!(error.to_string().ends_with("it cut 4 request(s) on 3 connection(s)"), "{error}");
    server.has_held(0).await;
    closed(websocket.get_mut()).await;
}

#[tokio::test]
async fn dropping_the_future_stops_every_connection() {
    let server = Server::start(|serve| serve).await;
    let mut clients = [server.idle_client().await, server.send("/hold").await];
    let http2 = tokio::spawn(connect_http2(server.address).await.send_request(get_of("/hold")));
    let mut websocket = server.websocket().await;
    server.has_held(2).await;

    server.task.abort();
    for client in clients.iter_mut().chain([websocket.get_mut()]) {
        assert!(closed(client).await.is_empty());
    }
    assert!(soon(http2).await.unwrap().is_err());
    server.has_held(0).await;
    let is_listed = || tower_bounded::Dump::take().entries.iter().any(|e| e.name == server.name);
    until(|| !is_listed()).await;
}
