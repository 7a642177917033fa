//! Listens on one port at each of the chosen addresses.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::timeout,
};

use crate::platform;

/// Windows takes seconds to refuse a connection.
const PROBE_TIMEOUT: Duration = Duration::from_millis(100);
const BACKLOG: u32 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Address {
    /// Both loopback addresses, as the name can mean either.
    Localhost,
    Ip(IpAddr),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            name if name.eq_ignore_ascii_case("localhost") => Ok(Self::Localhost),
            other => other.parse().map(Self::Ip).map_err(|_| "write localhost, or an IP address without a port"),
        }
    }
}

pub struct Listeners {
    /// The first of them.
    pub address: SocketAddr,
    pub sockets: Vec<TcpListener>,
    /// Whether another program has the port on `::1`.
    pub is_shared: bool,
}

impl Listeners {
    pub async fn on(addresses: &[Address], mut port: u16) -> io::Result<Self> {
        let mut sockets = Vec::new();
        let mut is_shared = false;
        for address in addresses {
            let ip = if let Address::Ip(ip) = address { *ip } else { Ipv4Addr::LOCALHOST.into() };
            let socket = bind((ip, port).into()).await.map_err(|error| match error.kind() {
                ErrorKind::AddrNotAvailable => io::Error::other(format!("--address: this machine does not have {ip}")),
                _ => error,
            })?;
            port = socket.local_addr()?.port();
            sockets.push(socket);
            if *address == Address::Localhost {
                // The machine may have no IPv6.
                let ipv6 = bind((Ipv6Addr::LOCALHOST, port).into()).await;
                is_shared = ipv6.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
                sockets.extend(ipv6);
            }
        }
        let address = sockets.first().ok_or(ErrorKind::InvalidInput)?.local_addr()?;
        Ok(Self { address, sockets, is_shared })
    }
}

/// Taking the port from a local database would send its clients to the Tunnel.
async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    if platform::BIND_IGNORES_WILDCARD && matches!(timeout(PROBE_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_)))
    {
        return Err(ErrorKind::AddrInUse.into());
    }
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    if address.is_ipv6() {
        SockRef::from(&socket).set_only_v6(true)?;
    }
    // On Windows, the option would let it take a port that is in use.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Whether something listens on the port at a loopback address that `own` does not cover.
pub async fn is_taken_on_localhost(own: &[Address], port: u16) -> bool {
    for loopback in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
        let covers = |address: &Address| match address {
            Address::Localhost => true,
            Address::Ip(ip) => *ip == loopback || (ip.is_unspecified() && ip.is_ipv4() == loopback.is_ipv4()),
        };
        let is_taken = |error: io::Error| matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied);
        if !own.iter().any(covers) && bind((loopback, port).into()).await.is_err_and(is_taken) {
            return true;
        }
    }
    false
}
