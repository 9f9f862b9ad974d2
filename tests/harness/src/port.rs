//! Loopback ports for servers that cannot pick their own.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ephemeral range, so that no outgoing connection takes a port before its server starts.
const CANDIDATES: Range<u16> = 20_000..30_000;

/// A free TCP port that no other test, in any process, is given while this value lives.
pub struct Port {
    number: u16,
    /// The UDP port of the same number serves as a machine-wide lock.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        CANDIDATES.map(|_| fastrand::u16(CANDIDATES)).find_map(Self::claim).context("no free loopback port")
    }

    fn claim(number: u16) -> Option<Self> {
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number, _lock: lock })
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://127.0.0.1:{self}")
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
