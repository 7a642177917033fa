//! Chooses a Tunnel's local port.

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::{model::names::digest, platform};

/// Below the ports that systems give to outgoing connections.
const FIRST_FALLBACK: u64 = 20_000;
const FALLBACKS: u64 = 10_000;
const MAX_ATTEMPTS: u64 = 100;
/// Windows takes seconds to refuse a connection.
const PROBE_TIMEOUT: Duration = Duration::from_millis(100);

/// One port on both loopback addresses, as `localhost` can mean either.
pub struct Listeners {
    pub address: SocketAddr,
    pub sockets: Vec<TcpListener>,
    /// Whether another program has the port on `::1`.
    pub is_shared: bool,
}

impl Listeners {
    pub async fn on(port: u16) -> io::Result<Self> {
        let ipv4 = bind((Ipv4Addr::LOCALHOST, port).into()).await?;
        let address = ipv4.local_addr()?;
        let ipv6 = bind((Ipv6Addr::LOCALHOST, address.port()).into()).await;
        let is_shared = ipv6.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
        Ok(Self { address, sockets: [ipv4].into_iter().chain(ipv6).collect(), is_shared })
    }

    /// On `port` if it is free, and otherwise on one that is the same for this Tunnel in every run.
    pub async fn near(port: u16, namespace: &str, name: &str) -> io::Result<Self> {
        let start = digest(format!("{namespace}/{name}")) % FALLBACKS;
        let fallbacks = (start..start + MAX_ATTEMPTS).map(|offset| (FIRST_FALLBACK + offset % FALLBACKS) as u16);
        for port in [port].into_iter().chain(fallbacks) {
            if let Ok(listeners @ Self { is_shared: false, .. }) = Self::on(port).await {
                return Ok(listeners);
            }
        }
        Self::on(0).await
    }
}

/// Taking the port from a local database would send its clients to the Tunnel.
async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    if platform::BIND_IGNORES_WILDCARD && matches!(timeout(PROBE_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_)))
    {
        return Err(ErrorKind::AddrInUse.into());
    }
    TcpListener::bind(address).await
}
