//! Which addresses count as one client.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// `64:ff9b::/96`, under which a translator writes every IPv4 client of an IPv6 server (RFC 6052).
const TRANSLATED: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

/// An IPv4 address however it is written, or the first `ipv6_prefix` bits (1 to 128) of an IPv6 one.
pub(crate) fn one_client(address: IpAddr, ipv6_prefix: u8) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) if address.segments().starts_with(&TRANSLATED) => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        IpAddr::V6(address) => {
            Ipv6Addr::from_bits(address.to_bits() & u128::MAX << (128 - ipv6_prefix)).into()
        }
        address => address,
    }
}
