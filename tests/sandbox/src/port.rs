use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the kernel's ephemeral range, so that no outgoing connection or `bind` to port 0 takes one meanwhile.
const RANGE: Range<u16> = 20_000..30_000;

/// A loopback TCP port that no other sandbox hands out while this value lives. It refuses connections until a program
/// listens on it.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is a machine-wide lock that cannot outlive its holder.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        RANGE.into_iter().find_map(|_| Self::try_reserve(fastrand::u16(RANGE))).expect("find a free loopback port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let lock = UdpSocket::bind(address).ok()?;
        let probe = TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).ok()?;
        probe.bind(address).ok()?;
        Some(Self { address, _lock: lock })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
