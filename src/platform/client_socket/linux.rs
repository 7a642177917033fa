//! Asks the kernel for the one socket, which is quicker than reading `/proc/net/tcp`.

use std::{io, net::SocketAddr};

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage,
    inet::{ExtensionFlags, InetRequest, SocketId, StateFlags},
};
use netlink_sys::{Socket, protocols::NETLINK_SOCK_DIAG};

use super::{ClientSocket, SocketState, is_ours};

const ANY_COOKIE: [u8; 8] = [0xff; 8];

pub fn find(client: SocketAddr, server: SocketAddr) -> io::Result<Option<ClientSocket>> {
    let mut request = NetlinkMessage::from(SockDiagMessage::InetRequest(InetRequest {
        family: if client.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id: SocketId {
            source_address: client.ip(),
            source_port: client.port(),
            destination_address: server.ip(),
            destination_port: server.port(),
            interface_id: 0,
            cookie: ANY_COOKIE,
        },
    }));
    request.header.flags = NLM_F_REQUEST;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    let kernel = Socket::new(NETLINK_SOCK_DIAG)?;
    kernel.connect(&netlink_sys::SocketAddr::new(0, 0))?;
    kernel.send(&bytes, 0)?;
    let (answer, _) = kernel.recv_from_full()?;
    match NetlinkMessage::deserialize(&answer).map_err(io::Error::other)?.payload {
        // Without a connection, the kernel gives whatever listens on the client's port.
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found))
            if found.header.socket_id.destination_port == server.port() =>
        {
            Ok(Some(match found.header.inode {
                // It reports any closed socket as root's.
                0 => ClientSocket { is_ours: None, state: SocketState::Closed },
                _ => ClientSocket { is_ours: Some(is_ours(found.header.uid)), state: SocketState::Open },
            }))
        }
        NetlinkPayload::Error(error) if error.to_io().kind() != io::ErrorKind::NotFound => Err(error.to_io()),
        _ => Ok(None),
    }
}
