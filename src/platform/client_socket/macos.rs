//! Reads the table that `netstat` reads. Unlike the list of a process's files, it has root's sockets too.

use std::net::{IpAddr, SocketAddr};

use super::{ClientSocket, SocketState, is_ours};

/// The kinds of the records `xinpcb_n` and `xsocket_n`. A connection has one of each, in this order.
const ADDRESSES: u32 = 0x10;
const SOCKET: u32 = 0x01;
const INP_IPV4: u8 = 0x1;
const SS_NOFDREF: u16 = 0x1;

#[cfg(target_os = "macos")]
pub fn find(client: SocketAddr, server: SocketAddr) -> std::io::Result<Option<ClientSocket>> {
    use sysctl::{Ctl, CtlValue, Sysctl};

    match Ctl::new("net.inet.tcp.pcblist_n").and_then(|table| table.value()).map_err(std::io::Error::other)? {
        CtlValue::Struct(table) => Ok(find_in(&table, client, server)),
        _ => Err(std::io::ErrorKind::InvalidData.into()),
    }
}

fn find_in(table: &[u8], client: SocketAddr, server: SocketAddr) -> Option<ClientSocket> {
    let is_of_kind = |record: &[u8], kind: u32| field(record, 4) == Some(kind.to_ne_bytes());
    // The first record is the table's own head.
    let mut records = records(table).skip(1);
    records.find(|record| is_of_kind(record, ADDRESSES) && addresses(record) == Some((client, server)))?;
    let socket = records.next().filter(|record| is_of_kind(record, SOCKET))?;
    let is_closed = u16::from_ne_bytes(field(socket, 26)?) & SS_NOFDREF != 0;
    Some(ClientSocket {
        is_ours: Some(is_ours(u32::from_ne_bytes(field(socket, 64)?))),
        state: if is_closed { SocketState::Closed } else { SocketState::Open },
    })
}

/// Each starts with its length, and is padded to 8 bytes.
fn records(mut table: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = u32::from_ne_bytes(field(table, 0)?).max(1) as usize;
        let (record, rest) = table.split_at_checked(length.next_multiple_of(8))?;
        table = rest;
        Some(record)
    })
}

/// The local address and the foreign one.
fn addresses(record: &[u8]) -> Option<(SocketAddr, SocketAddr)> {
    let is_ipv4 = record.get(44)? & INP_IPV4 != 0;
    let address = |ip: usize, port: usize| {
        let ip = if is_ipv4 { IpAddr::from(field::<4>(record, ip + 12)?) } else { field::<16>(record, ip)?.into() };
        Some(SocketAddr::new(ip, u16::from_be_bytes(field(record, port)?)))
    };
    address(64, 18).zip(address(48, 16))
}

fn field<const LENGTH: usize>(record: &[u8], offset: usize) -> Option<[u8; LENGTH]> {
    record.get(offset..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn record(length: u32, kind: u32, fields: &[(usize, &[u8])]) -> Vec<u8> {
        let mut record = [length.to_ne_bytes(), kind.to_ne_bytes()].concat();
        record.resize(length.next_multiple_of(8) as usize, 0);
        fields.iter().for_each(|(offset, bytes)| record[*offset..][..bytes.len()].copy_from_slice(bytes));
        record
    }

    fn connection(from: u16, to: u16, user: u32) -> Vec<u8> {
        let (from, to, ip) = (from.to_be_bytes(), to.to_be_bytes(), [127, 0, 0, 1]);
        let addresses = record(104, ADDRESSES, &[(16, &to), (18, &from), (44, &[INP_IPV4]), (60, &ip), (76, &ip)]);
        [addresses, record(100, SOCKET, &[(64, &user.to_ne_bytes())]), record(32, 2, &[])].concat()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_clients_end_is_found_and_a_cut_table_gives_no_other_owner(cut in 0..600_usize) {
            let table = [record(24, 0, &[]), connection(5432, 50_000, 0), connection(50_000, 5432, 54_321)].concat();
            let [client, server] = [50_000, 5432].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
            let found = find_in(&table[..cut.min(table.len())], client, server);
            let theirs = ClientSocket { is_ours: Some(false), state: SocketState::Open };
            prop_assert_eq!(found, (cut >= table.len() - 32).then_some(theirs));
        }
    }
}
