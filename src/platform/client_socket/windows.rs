//! Windows names the process that made a socket, and not whether it still has it.

use std::{io, net::SocketAddr};

use netstat2::{AddressFamilyFlags, ProtocolFlags, ProtocolSocketInfo, SocketInfo, get_sockets_info};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::{ClientSocket, SocketState};

const LOCAL_SYSTEM: &str = "S-1-5-18";
/// The kernel, which also connects for other users, as to a file share.
const KERNEL: u32 = 4;

pub fn find(client: SocketAddr, server: SocketAddr) -> io::Result<Option<ClientSocket>> {
    let sockets = get_sockets_info(AddressFamilyFlags::all(), ProtocolFlags::TCP).map_err(io::Error::other)?;
    let found = sockets.into_iter().find(|socket| {
        matches!(&socket.protocol_socket_info, ProtocolSocketInfo::Tcp(tcp)
            if (tcp.local_addr.to_canonical(), tcp.local_port) == (client.ip(), client.port())
                && (tcp.remote_addr.to_canonical(), tcp.remote_port) == (server.ip(), server.port()))
    });
    let describe = |socket: SocketInfo| match socket.associated_pids[..] {
        [process] if process > KERNEL => of_process(Pid::from_u32(process)),
        _ => Ok(ClientSocket { is_ours: None, state: SocketState::Unknown }),
    };
    found.map(describe).transpose()
}

fn of_process(theirs: Pid) -> io::Result<ClientSocket> {
    let ours = Pid::from_u32(std::process::id());
    let mut system = System::new().map_err(io::Error::other)?;
    let with_user = ProcessRefreshKind::nothing().with_user(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[ours, theirs]), false, with_user);
    let Some(process) = system.process(theirs) else {
        return Ok(ClientSocket { is_ours: None, state: SocketState::Closed });
    };
    // A process whose user may not be read is another user's.
    let our_user = system.process(ours).and_then(|process| process.user_id());
    let is_ours = process.user_id().is_some_and(|user| Some(user) == our_user || user.to_string() == LOCAL_SYSTEM);
    Ok(ClientSocket { is_ours: Some(is_ours), state: SocketState::Unknown })
}
