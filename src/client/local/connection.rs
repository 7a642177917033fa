//! A client's connection to a local port.

use std::{
    io,
    net::{SocketAddr, UdpSocket},
    time::Duration,
};

use futures::FutureExt;
use socket2::SockRef;
use tokio::net::TcpStream;

use crate::platform::client_socket::{self, ClientSocket, SocketState};

/// For the end of a connection that was closed before it was accepted.
const PROBE_WAIT: Duration = Duration::from_millis(100);

/// Unless `close` is called, the client gets a reset, also if this process is killed. It then knows that the reply
/// may have been cut.
pub struct Connection {
    pub stream: TcpStream,
    pub client: Client,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Client {
    address: SocketAddr,
    server: SocketAddr,
}

impl Connection {
    pub fn new(stream: TcpStream, address: SocketAddr) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_zero_linger()?;
        Ok(Self { client: Client { address, server: stream.local_addr()? }, stream })
    }

    /// A client that has closed without sending anything has given up.
    pub fn is_waiting(&self) -> bool {
        !matches!(self.stream.peek(&mut [0]).now_or_never(), Some(Ok(0) | Err(_)))
    }

    pub fn close(self) {
        let _ = SockRef::from(&self.stream).set_linger(None);
    }

    /// Fails unless the client is this user's, root's, or not on this machine. The error describes the connection, if
    /// it is worth telling of.
    pub async fn check_user(&self) -> Result<(), Option<String>> {
        match self.client.socket() {
            Ok(Some(ClientSocket { is_ours: Some(true), .. })) => Ok(()),
            Ok(Some(ClientSocket { is_ours: Some(false), .. })) => {
                Err(Some("from another user of this machine".into()))
            }
            // Only `--address` lets such a client in.
            Ok(None) if !self.client.is_on_this_machine() => Ok(()),
            // A check of whether the port is open.
            Ok(_)
                if matches!(tokio::time::timeout(PROBE_WAIT, self.stream.peek(&mut [0])).await, Ok(Ok(0) | Err(_))) =>
            {
                Err(None)
            }
            Ok(_) => Err(Some("whose user is not known, as when its client closes at once".into())),
            Err(error) => Err(Some(format!("whose user cannot be looked up: {error}"))),
        }
    }
}

impl Client {
    fn socket(self) -> io::Result<Option<ClientSocket>> {
        client_socket::find(self.address, self.server)
    }

    fn is_on_this_machine(self) -> bool {
        let is_foreign = |error: io::Error| error.kind() == io::ErrorKind::AddrNotAvailable;
        self.server.ip().is_loopback() || !UdpSocket::bind((self.address.ip(), 0)).is_err_and(is_foreign)
    }

    pub fn state(self) -> SocketState {
        self.socket().ok().flatten().map_or(SocketState::Unknown, |socket| socket.state)
    }
}
