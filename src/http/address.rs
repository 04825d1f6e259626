//! Who a request is from: its peer, or whoever the proxies in front say that it is.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use http::{Extensions, HeaderMap, HeaderName, header::FORWARDED, request::Parts};
use ipnet::{IpNet, Ipv4Net};

use super::{
    forwarded::{self, Hop},
    layer::{HasQueue, HttpLayer},
    one_client::one_client,
};
use crate::error::{ConfigError, or_panic};

/// How to find the address of a request's client, for
/// [`key_by_address`](HttpLayer::key_by_address).
///
/// ```
/// use tower_bounded::http::ClientAddress;
///
/// // Clients connect to this server.
/// let direct = ClientAddress::peer();
/// // Every request passes one load balancer, which appends to `X-Forwarded-For`.
/// let balanced = ClientAddress::behind_proxies(1);
/// // Proxies are in these networks, and write `Forwarded`.
/// let meshed = ClientAddress::behind_networks(["10.0.0.0/8", "fd00::/8"]).header(http::header::FORWARDED);
/// ```
///
/// A client can send any header that it likes, and a proxy adds its own entry on the right. So the
/// header is read from the right, only as far as the proxies that you name, and no other header is read.
///
/// The peer's address comes from axum's `ConnectInfo<SocketAddr>`, from tonic's server, or from a
/// `SocketAddr` in the request's extensions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct ClientAddress {
    proxies: Proxies,
    header: HeaderName,
    ipv6_prefix: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Proxies {
    Count(usize),
    Networks(Arc<[IpNet]>),
}

impl ClientAddress {
    /// The address at the other end of the connection. No header is read.
    pub fn peer() -> Self {
        Self::behind_proxies(0)
    }

    /// For a server that can be reached only through `count` proxies in a row. The client is the
    /// entry that the outermost of them wrote.
    ///
    /// If the header has fewer entries, the client is the first, or the peer if there are none.
    pub fn behind_proxies(count: usize) -> Self {
        let header = HeaderName::from_static("x-forwarded-for");
        Self { proxies: Proxies::Count(count), header, ipv6_prefix: 64 }
    }

    /// Trusts the proxies in these networks, each written like `10.0.0.0/8` or as one address. The
    /// client is the nearest address that is in none of them, starting with the peer.
    ///
    /// # Panics
    /// If one is neither a network nor an address.
    #[track_caller]
    pub fn behind_networks(networks: impl IntoIterator<Item: AsRef<str>>) -> Self {
        or_panic(Self::try_behind_networks(networks))
    }

    /// As [`behind_networks`](Self::behind_networks), for settings that come from outside the program.
    ///
    /// # Errors
    /// If one is neither a network nor an address.
    pub fn try_behind_networks(
        networks: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        let networks = networks.into_iter().map(|text| parse_network(text.as_ref()));
        Ok(Self { proxies: Proxies::Networks(networks.collect::<Result<_, _>>()?), ..Self::peer() })
    }

    /// The header that your proxies write. The default is `X-Forwarded-For`.
    ///
    /// `Forwarded` is read as RFC 7239 says. Any other is read as a list of addresses, which suits
    /// `X-Real-IP` and `CF-Connecting-IP` too.
    pub fn header(self, header: HeaderName) -> Self {
        Self { header, ..self }
    }

    /// How many leading bits of an IPv6 address are one client. The default is 64, since a machine
    /// can use any address of its /64. Homes often have a /56.
    ///
    /// # Panics
    /// If it is 0 or above 128.
    #[track_caller]
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        or_panic(self.try_ipv6_prefix(bits))
    }

    /// As [`ipv6_prefix`](Self::ipv6_prefix), for a setting that comes from outside the program.
    ///
    /// # Errors
    /// If it is 0 or above 128.
    pub fn try_ipv6_prefix(self, bits: u8) -> Result<Self, ConfigError> {
        if !(1..=128).contains(&bits) {
            let problem =
                format!("an IPv6 prefix of {bits} bits tells no clients apart; use 1 to 128");
            return Err(ConfigError::new(SUBJECT, problem));
        }
        Ok(Self { ipv6_prefix: bits, ..self })
    }

    /// The client of a request, as it is keyed: an IPv4 address, or the prefix of an IPv6 one. `None`
    /// if the server gave no peer address and it is needed.
    ///
    /// Use it to log the client, or to build a key that has more in it. `Claim::new().key(address)` is
    /// the key that `key_by_address` gives.
    pub fn of(&self, request: &Parts) -> Option<IpAddr> {
        self.find(&request.headers, &request.extensions)
    }

    pub(super) fn find(&self, headers: &HeaderMap, extensions: &Extensions) -> Option<IpAddr> {
        let mut client = peer(extensions);
        let mut hops = forwarded::from_the_right(headers, &self.header, self.header == FORWARDED);
        match &self.proxies {
            // A count needs no peer, so it works on a Unix socket.
            &Proxies::Count(count) => {
                client = hops.take(count).filter_map(Hop::address).last().or(client);
            }
            Proxies::Networks(networks) => {
                // A proxy that will not say who its client is stands for that client.
                while client.is_some_and(|it| networks.iter().any(|network| network.contains(&it)))
                    && let Some(next) = hops.next().and_then(Hop::address)
                {
                    client = Some(next);
                }
            }
        }
        Some(one_client(client?, self.ipv6_prefix))
    }
}

const SUBJECT: &str = "client address";

fn parse_network(text: &str) -> Result<IpNet, ConfigError> {
    let address = || text.trim().parse::<IpAddr>().map(IpNet::from);
    let network = text.trim().parse().or_else(|_| address()).map_err(|_| {
        let problem =
            format!("{text:?} is no network; write it like \"10.0.0.0/8\" or \"192.0.2.7\"");
        ConfigError::new(SUBJECT, problem)
    })?;
    // Addresses are compared as IPv4 if they are mapped, so networks must be too.
    let mapped = match (network.addr().to_canonical(), network) {
        (IpAddr::V4(address), IpNet::V6(network)) => {
            network.prefix_len().checked_sub(96).and_then(|bits| Ipv4Net::new(address, bits).ok())
        }
        _ => None,
    };
    Ok(mapped.map_or(network, IpNet::V4))
}

#[cfg_attr(not(any(feature = "axum", feature = "tonic")), allow(unused_mut))]
fn peer(extensions: &Extensions) -> Option<IpAddr> {
    let mut peer: Option<SocketAddr> = None;
    #[cfg(feature = "axum")]
    {
        use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
        peer = peer.or_else(|| extensions.get().map(|&ConnectInfo(address)| address));
        peer = peer.or_else(|| extensions.get().map(|&MockConnectInfo(address)| address));
    }
    #[cfg(feature = "tonic")]
    {
        use tonic::transport::server::TcpConnectInfo;
        peer = peer.or_else(|| extensions.get().and_then(TcpConnectInfo::remote_addr));
    }
    peer = peer.or_else(|| extensions.get().copied());
    #[cfg(feature = "tonic")]
    {
        // Only tonic can name the type that it uses under TLS, and it looks only in its own requests.
        let request = || tonic::Request::from_parts(Default::default(), extensions.clone(), ());
        peer = peer.or_else(|| request().remote_addr());
    }
    peer.map(|peer| peer.ip().to_canonical())
}

impl<L: HasQueue> HttpLayer<L> {
    /// Makes the client's address each request's [key](crate::Claim::key). Each client then has a
    /// rate of its own, a [ceiling](crate::Limit::per_key) of its own, and a fair share of a queue.
    ///
    /// ```
    /// use tower_bounded::{Rate, RateLimitLayer, WhenFull, http::ClientAddress};
    ///
    /// let layer = RateLimitLayer::new("clients", Rate::per_minute(60), WhenFull::Reject)
    ///     .http()
    ///     .key_by_address(ClientAddress::peer());
    /// ```
    ///
    /// A key from [`claim`](Self::claim) takes its place, so users who have signed in can go by their
    /// account and everyone else by address. Give those no key at all: `None` is a key like any other.
    ///
    /// If the server gives no peer address, requests are refused with 500 and
    /// [`Reason::NoAddress`](crate::Reason::NoAddress). With `axum::serve`, pass it
    /// `app.into_make_service_with_connect_info::<SocketAddr>()`.
    pub fn key_by_address(self, client: ClientAddress) -> Self {
        self.with(|settings| settings.client_address = Some(client))
    }
}
