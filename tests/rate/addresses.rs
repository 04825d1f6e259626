//! Keys by client address.

use std::net::{IpAddr, SocketAddr};

use axum::{
    Router,
    body::Body,
    extract::{ConnectInfo, Request},
    http::{HeaderName, HeaderValue, header::FORWARDED},
};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tonic::transport::{Endpoint, Server, server::TcpIncoming};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::{ServiceExt, service_fn};
use tower_bounded::{
    CeilingLayer, Claim, Limit, Limiter, Rate, RateLimitLayer, Reason, WhenFull,
    http::{ClientAddress, HttpLayer},
};

use crate::over_http::{GRPC, PLAIN, app, header, send};

fn by_address(count: usize, client: ClientAddress) -> HttpLayer<RateLimitLayer> {
    RateLimitLayer::new("clients", Rate::per_minute(count), WhenFull::Reject)
        .http()
        .key_by_address(client)
}

fn from(peer: &str) -> Request {
    let peer = ConnectInfo(SocketAddr::new(peer.parse().unwrap(), fastrand::u16(..)));
    Request::builder().extension(peer).body(Body::empty()).unwrap()
}

async fn served(app: &Router, requests: impl IntoIterator<Item = Request>) -> usize {
    let mut served = 0;
    for request in requests {
        served += usize::from(app.clone().oneshot(request).await.unwrap().status() == 200);
    }
    served
}

#[track_caller]
fn assert_client(client: &ClientAddress, peer: &str, name: &str, lines: &[&[u8]], expected: &str) {
    let mut request = from(peer).into_parts().0;
    for line in lines {
        request
            .headers
            .append(name.parse::<HeaderName>().unwrap(), HeaderValue::from_bytes(line).unwrap());
    }
    assert_eq!(client.of(&request), expected.parse::<IpAddr>().ok(), "{:?}", request.headers);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_addresses_of_one_ipv6_network_are_one_client() {
    let in_one_64 = || (0..100).map(|n| from(&format!("2001:db8:0:1:{n}::{n}")));
    let in_one_56 = || (0..100).map(|n| from(&format!("2001:db8:1:{n}::1")));
    let by_64 = app(by_address(5, ClientAddress::peer()));
    assert_eq!((served(&by_64, in_one_64()).await, served(&by_64, in_one_56()).await), (5, 100));
    assert_eq!(
        served(&app(by_address(5, ClientAddress::peer().ipv6_prefix(56))), in_one_56()).await,
        5
    );
}

#[tokio::test(start_paused = true)]
async fn a_mapped_address_is_its_ipv4_address() {
    let peers = ["192.0.2.1", "::ffff:192.0.2.1", "::ffff:192.0.2.2", "::ffff:192.0.2.3"];
    assert_eq!(served(&app(by_address(1, ClientAddress::peer())), peers.map(from)).await, 3);
}

#[test]
fn x_forwarded_for_is_read_as_proxies_write_it_whatever_the_client_puts_first() {
    let one = ClientAddress::behind_proxies(1);
    let cases: [(&[&[u8]], &str); 14] = [
        (&[b"192.0.2.1"], "192.0.2.1"),
        (&[b"198.51.100.9,192.0.2.1"], "192.0.2.1"),
        (&[b"198.51.100.9", b" 192.0.2.1:4711 ,, "], "192.0.2.1"),
        (&[b"\"\xff[, 192.0.2.1"], "192.0.2.1"),
        (&[b"\"192.0.2.1\"", b""], "192.0.2.1"),
        (&[b"::FFFF:192.0.2.1"], "192.0.2.1"),
        (&[b"::ffff:192.0.2.1:4711"], "192.0.2.1"),
        (&[b"2001:DB8::7"], "2001:db8::"),
        (&[b"[2001:db8::7]"], "2001:db8::"),
        (&[b"[2001:db8::7]:4711"], "2001:db8::"),
        (&[b"2001:db8:0:0:1:2:3:4:47110"], "2001:db8::"),
        (&[b"fe80::1%eth0"], "fe80::"),
        (&[b"198.51.100.9, unknown"], "10.0.0.1"),
        (&[], "10.0.0.1"),
    ];
    for (lines, expected) in cases {
        assert_client(&one, "10.0.0.1", "X-Forwarded-For", lines, expected);
        assert_client(&ClientAddress::peer(), "10.0.0.1", "X-Forwarded-For", lines, "10.0.0.1");
    }
    assert_client(&one, "10.0.0.1", "Forwarded", &[b"for=198.51.100.9"], "10.0.0.1");
    let two = ClientAddress::behind_proxies(2);
    assert_client(
        &two,
        "10.0.0.1",
        "x-forwarded-for",
        &[b"198.51.100.9, 192.0.2.1", b"10.0.0.2"],
        "192.0.2.1",
    );
    assert_client(&two, "10.0.0.1", "x-forwarded-for", &[b"192.0.2.1"], "192.0.2.1");
}

#[test]
fn forwarded_is_read_as_proxies_write_it_whatever_the_client_puts_first() {
    let one = ClientAddress::behind_proxies(1).header(FORWARDED);
    let cases: [(&[&[u8]], &str); 10] = [
        (&[b"for=192.0.2.1"], "192.0.2.1"),
        (&[b"by=10.0.0.1; For = \"192.0.2.1:_port\" ;proto=https"], "192.0.2.1"),
        (&[b"for=198.51.100.9", b"FOR=\"[2001:db8::7]:4711\""], "2001:db8::"),
        (&[b"for=2001:db8::7"], "2001:db8::"),
        (&[b"for=\"198.51.100.9, for=192.0.2.1"], "192.0.2.1"),
        (&[b"for=192.0.2.1;host=\"a,for=198.51.100.9\""], "192.0.2.1"),
        (&[b"for=192.0.2.1;host=\"a\\\";for=198.51.100.9;b=\\\"\""], "192.0.2.1"),
        (&[b"for=192.0.2.1;host=\"a\\\\\""], "192.0.2.1"),
        (&[b"for=198.51.100.9, for=_hidden"], "10.0.0.1"),
        (&[b"for=198.51.100.9, proto=https"], "10.0.0.1"),
    ];
    for (lines, expected) in cases {
        assert_client(&one, "10.0.0.1", "Forwarded", lines, expected);
    }
    assert_client(&one, "10.0.0.1", "X-Forwarded-For", &[b"198.51.100.9"], "10.0.0.1");
}

#[test]
fn only_the_named_networks_are_believed() {
    let client =
        ClientAddress::behind_networks(["10.0.0.0/8", " fd00::1 ", "::ffff:172.16.0.0/108"]);
    for (peer, line, expected) in [
        ("192.0.2.1", "198.51.100.9", "192.0.2.1"),
        ("10.0.0.1", "198.51.100.9, 192.0.2.1, 172.16.3.4, fd00::1", "192.0.2.1"),
        ("::ffff:10.0.0.1", "10.9.9.9, 192.0.2.1", "192.0.2.1"),
        ("fd00::2", "198.51.100.9", "fd00::"),
        ("10.0.0.1", "10.0.0.3, 10.0.0.2", "10.0.0.3"),
        ("10.0.0.1", "198.51.100.9, unknown, 10.0.0.2", "10.0.0.2"),
    ] {
        assert_client(&client, peer, "x-forwarded-for", &[line.as_bytes()], expected);
    }
    let message = ClientAddress::try_behind_networks(["10.0.0.0/33"]).unwrap_err().to_string();
    assert!(message.contains("\"10.0.0.0/33\" is no network"), "{message}");
    assert!(
        ClientAddress::peer().try_ipv6_prefix(129).unwrap_err().to_string().contains("1 to 128")
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_that_gives_no_address_is_told_the_remedy() {
    let layer = by_address(5, ClientAddress::peer());
    let response = send(&app(layer.clone()), "/a", PLAIN).await;
    assert_eq!(response.status(), 500);
    let text = response.into_body().collect().await.unwrap().to_bytes();
    assert!(str::from_utf8(&text).unwrap().contains("into_make_service_with_connect_info"));
    assert_eq!(header(&send(&app(layer.clone()), "/a", GRPC).await, "grpc-status"), Some("13"));
    assert_eq!(layer.stats().dropped_for(Reason::NoAddress), 2);

    let behind_one = app(by_address(5, ClientAddress::behind_proxies(1)));
    assert_eq!(send(&behind_one, "/a", ("x-forwarded-for", "192.0.2.1")).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn an_account_takes_the_place_of_the_address() {
    let layer = by_address(1, ClientAddress::peer()).claim(|request| {
        request.extensions.get::<u8>().map_or(Claim::new(), |account| Claim::new().key(account))
    });
    let accounts = [Some(1_u8), Some(2), None, None, Some(1)].map(|account| {
        let mut request = from("192.0.2.1");
        account.map(|account| request.extensions_mut().insert(account));
        request
    });
    assert_eq!(served(&app(layer), accounts).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_ceiling_goes_by_address_too() {
    let limiter = Limiter::new("api", Limit::fixed(8).per_key(1), WhenFull::Reject);
    let layer = CeilingLayer::new(&limiter).http().key_by_address(ClientAddress::peer());
    let app = Router::new().fallback(async || "a body that holds its slot").layer(layer);
    let _held = app.clone().oneshot(from("192.0.2.1")).await.unwrap();
    assert_eq!(served(&app, ["192.0.2.1", "192.0.2.2", "192.0.2.1"].map(from)).await, 1);
}

#[cfg(target_os = "linux")]
async fn connect_from(last_byte: u8, server: SocketAddr) -> std::io::Result<TokioIo<TcpStream>> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, last_byte], 0).into())?;
    socket.connect(server).await.map(TokioIo::new)
}

// Other systems have only one loopback address.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn each_peer_has_its_own_rate_on_real_servers() {
    for server in ["axum", "tonic", "serve"] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        // Health checks skip the rate, so the calls go to another path, and are `UNIMPLEMENTED`.
        let routes = tonic::service::Routes::default();
        let layer = by_address(1, ClientAddress::peer());
        tokio::spawn(async move {
            if server == "tonic" {
                let server = Server::builder().layer(layer).add_routes(routes);
                return server.serve_with_incoming(TcpIncoming::from(listener)).await.unwrap();
            }
            if server == "serve" {
                let app = routes.into_axum_router().layer(layer);
                return tower_bounded::serve("edge", listener, app).await.map(drop).unwrap();
            }
            let app = routes.into_axum_router().layer(layer);
            axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
                .await
                .unwrap();
        });
        let mut codes = Vec::new();
        for peer in [2, 3, 2] {
            let connector = service_fn(move |_| connect_from(peer, address));
            let endpoint = Endpoint::from_static("http://server");
            let channel = endpoint.connect_with_connector(connector);
            let origin = "http://server/other".parse().unwrap();
            let mut client = HealthClient::with_origin(channel.await.unwrap(), origin);
            codes.push(client.check(HealthCheckRequest::default()).await.unwrap_err().code() as u8);
        }
        assert_eq!(codes, [12, 12, 8], "{server}");
    }
}

#[tokio::test(start_paused = true)]
async fn ipv4_clients_behind_a_translator_are_told_apart() {
    let peers = ["192.0.2.1", "64:ff9b::192.0.2.1", "64:ff9b::192.0.2.2", "64:ff9b::192.0.2.3"];
    assert_eq!(served(&app(by_address(1, ClientAddress::peer())), peers.map(from)).await, 3);
}
