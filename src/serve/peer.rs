//! Who is at the other end of a connection.

use std::net::{IpAddr, SocketAddr};

use axum::extract::ConnectInfo;
use http::Extensions;

use crate::http::one_client::one_client;

/// What the ceiling for each client counts by: an IPv4 address, or an IPv6 /64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ClientKey(IpAddr);

impl ClientKey {
    fn of(address: IpAddr) -> Self {
        Self(one_client(address, 64))
    }
}

#[derive(Debug)]
pub(super) enum Peer {
    Tcp {
        remote: SocketAddr,
        #[cfg(feature = "tonic")]
        local: Option<SocketAddr>,
    },
    #[cfg(unix)]
    Unix(#[cfg(feature = "tonic")] tonic::transport::server::UdsConnectInfo),
}

impl Peer {
    pub(super) fn address(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp { remote, .. } => Some(*remote),
            #[cfg(unix)]
            Self::Unix(..) => None,
        }
    }

    pub(super) fn client(&self) -> Option<ClientKey> {
        self.address().map(|address| ClientKey::of(address.ip()))
    }

    #[inline]
    pub(super) fn describe_for_axum(&self, extensions: &mut Extensions) {
        if let Some(address) = self.address() {
            extensions.insert(ConnectInfo(address));
        }
    }

    #[cfg(feature = "tonic")]
    pub(super) fn describe_for_tonic(&self, extensions: &mut Extensions) {
        use tonic::transport::server::TcpConnectInfo;
        match self {
            &Self::Tcp { remote, local } => {
                extensions.insert(TcpConnectInfo { local_addr: local, remote_addr: Some(remote) });
            }
            #[cfg(unix)]
            Self::Unix(info) => drop(extensions.insert(info.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_an_ipv4_address_or_an_ipv6_prefix() {
        let key = |text: &str| ClientKey::of(text.parse().unwrap());
        assert_eq!(key("2001:db8:0:1::1"), key("2001:db8:0:1:ffff::2"));
        assert_ne!(key("2001:db8:0:1::1"), key("2001:db8:0:2::1"));
        assert_eq!(key("::ffff:192.0.2.1"), key("192.0.2.1"));
        assert_ne!(key("::ffff:192.0.2.1"), key("::ffff:192.0.2.2"));
    }
}
