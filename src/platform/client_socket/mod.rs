//! What the system knows of the other end of a TCP connection that began on this machine.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(target_os = "macos", test))]
mod macos;
#[cfg(windows)]
mod windows;

#[cfg(target_os = "linux")]
pub use linux::find;
#[cfg(target_os = "macos")]
pub use macos::find;
#[cfg(windows)]
pub use windows::find;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClientSocket {
    /// Whether it belongs to this process's user or to root. `None` once the system has forgotten.
    pub is_ours: Option<bool>,
    pub state: SocketState,
}

/// Whether a program still has the socket. TCP itself does not tell a close from a half-close.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SocketState {
    Open,
    Closed,
    Unknown,
}

#[cfg(unix)]
fn is_ours(user: u32) -> bool {
    user == 0 || user == rustix::process::geteuid().as_raw()
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_half_close_is_told_from_a_close_and_a_closed_socket_is_nobodys() {
        // Java reaches 127.0.0.1 from an IPv6 socket.
        for (listen, dial) in [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")] {
            let listener = TcpListener::bind((listen, 0)).unwrap();
            let server = listener.local_addr().unwrap();
            let stream = TcpStream::connect((dial, server.port())).unwrap();
            let (_accepted, client) = listener.accept().unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
            assert_eq!(
                find(client, server).unwrap(),
                Some(ClientSocket { is_ours: Some(true), state: SocketState::Open })
            );
            drop(stream);
            let closed = find(client, server).unwrap().unwrap();
            assert_eq!(closed.state, SocketState::Closed);
            assert!(cfg!(target_os = "macos") || closed.is_ours.is_none());
            assert_eq!(find(server, (server.ip(), 1).into()).unwrap(), None, "a listener is no client");
        }
    }
}
