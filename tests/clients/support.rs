//! Listening on loopback, and the layers that the tests share.

use std::{net::SocketAddr, time::Duration};

use tokio::net::TcpListener;
use tower_bounded::{Breaker, BreakerLayer, Rate, RateLimitLayer, WhenFull};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A port of ours on which nothing listens, for as long as the socket is kept.
pub(crate) fn dead_end() -> (tokio::net::TcpSocket, SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

pub(crate) fn once_an_hour() -> RateLimitLayer {
    RateLimitLayer::new("rate", Rate::new(1, HOUR), WhenFull::Reject)
}

pub(crate) fn opens_after(failures: usize) -> BreakerLayer {
    let settings = Breaker::new().min_calls(failures).failure_rate(1.0).backoff(HOUR, HOUR);
    BreakerLayer::new("breaker", settings)
}

/// Fails a test that would otherwise hang.
pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(20), work).await.expect("it hung")
}

/// Moves the clock far past any server's patience, while no bytes are on their way.
pub(crate) async fn a_minute_passes() {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(60)).await;
    tokio::time::resume();
}
