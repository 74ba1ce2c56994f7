//! Free loopback ports that stay free until their daemon binds them.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ephemeral ranges, so no outgoing connection takes a port while its daemon is down.
const CANDIDATES: Range<u16> = 21_000..32_000;

/// A TCP port that no other testbed, in this process or another, will pick.
#[derive(Debug)]
pub(crate) struct Port {
    number: u16,
    /// The UDP port of the same number serves as a machine-wide lock.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        CANDIDATES
            .into_iter()
            .find_map(|number| {
                let address = (Ipv4Addr::LOCALHOST, number);
                let lock = UdpSocket::bind(address).ok()?;
                TcpListener::bind(address).ok()?;
                Some(Self { number, _lock: lock })
            })
            .with_context(|| format!("no loopback port in {CANDIDATES:?} is free"))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
