//! The sidecar with nothing before it. pgbench cannot send Envoy's header, so the client is this file's own.

use std::{
    fs,
    io::{self, BufReader, Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    process::Stdio,
    time::{Duration, Instant},
};

use crate::{
    support::{net::NODE, sign_in::*, *},
    *,
};

/// A PROXY v2 header, with addresses of zero, that names the Session `s`.
const HEADER: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10\0\0\0\0\0\0\0\0\0\0\0\0\xe0\0\x01s";
const STARTUP: &[u8] = b"\0\0\0\x20\0\x03\0\0user\0app\0database\0shop\0\0";
const TURN: Duration = Duration::from_millis(400);

struct Client(BufReader<UnixStream>);

impl Client {
    fn start(address: &SocketAddr, header: &[u8]) -> Self {
        let mut client = Self(BufReader::new(eventually("its socket", || UnixStream::connect_addr(address))));
        client.exchange(&[header, STARTUP].concat());
        client
    }

    fn query(&mut self, sql: &str) {
        self.exchange(&[b"Q", &(sql.len() as u32 + 5).to_be_bytes()[..], sql.as_bytes(), &[0]].concat());
    }

    fn exchange(&mut self, request: &[u8]) {
        self.0.get_mut().write_all(request).unwrap();
        let mut header = [0; 5];
        while header[0] != b'Z' {
            self.0.read_exact(&mut header).unwrap();
            let mut body = (&mut self.0).take(u64::from(u32::from_be_bytes(header[1..].try_into().unwrap()) - 4));
            assert!(header[0] != b'E', "{:?}", io::read_to_string(body));
            io::copy(&mut body, &mut io::sink()).unwrap();
        }
    }

    /// The statement of `pgbench -S`.
    fn queries_a_second(&mut self) -> f64 {
        let start = Instant::now();
        let accounts = (1..).map(|index: u64| index * 7919 % 1_000_000).take_while(|_| start.elapsed() < TURN);
        let count = accounts
            .map(|account| self.query(&format!("SELECT abalance FROM pgbench_accounts WHERE aid = {account}")))
            .count();
        count as f64 / TURN.as_secs_f64()
    }
}

pub fn measure(database: &Database) {
    let (directory, port) = (database.directory.path(), database.port);
    let path = directory.display();
    fs::create_dir(directory.join("app")).unwrap();
    for (key, value) in [
        ("username", "app"),
        ("password", PASSWORD),
        ("host", NODE),
        ("port", &port.to_string()),
        ("sslmode", "require"),
    ] {
        fs::write(directory.join("app").join(key), value).unwrap();
    }
    let tunnel = json!({"name": "db", "revision": "", "host": NODE, "port": port, "filter": {"Deny": []}, "postgres": {"login": "app", "memberOf": []}});
    let session = json!({"id": "s", "name": "db-7487c434", "user": "alice@example.com", "tunnel": "db", "tunnelUid": "", "expiry": i64::MAX});
    fs::write(
        directory.join("sign-in.jsonl"),
        format!("{}\n{}", json!({"tunnel": tunnel}), json!({"session": session})),
    )
    .unwrap();
    let mut sidecar = command(&format!("setpriv --pdeathsig KILL {TOLLGATE} sidecar --config {path} --logins {path}"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = sidecar.stdout.take().unwrap();
    std::thread::spawn(move || io::copy(&mut log, &mut io::sink()));

    let settings = format!(
        "[databases]\nshop = host={NODE} port={port}\n[pgbouncer]\npool_mode = session\nunix_socket_dir = {path}\n\
         auth_type = trust\nauth_file = {path}/users\nserver_tls_sslmode = require\n"
    );
    fs::write(directory.join("pgbouncer.ini"), settings).unwrap();
    fs::write(directory.join("users"), format!("\"app\" \"{PASSWORD}\"\n")).unwrap();
    let _pgbouncer = Background::start(&format!("pgbouncer -q -u nobody {path}/pgbouncer.ini"));

    let addresses = [
        (SocketAddr::from_abstract_name("tollgate-sign-in").unwrap(), HEADER),
        (SocketAddr::from_pathname(directory.join(".s.PGSQL.6432")).unwrap(), &[]),
    ];
    let mut clients = addresses.map(|(address, header)| [(); 4].map(|()| Client::start(&address, header)));
    let [ours, theirs] = in_turns(31, |contender, _| {
        std::thread::scope(|scope| {
            let threads = clients[contender].each_mut().map(|client| scope.spawn(|| client.queries_a_second()));
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        })
    });
    row("the sidecar alone, beside PgBouncer in session mode", "/s", &ours, &theirs, at_least(0.8));

    let [small, large] = [10, 1000].map(|megabytes| {
        clients[0][0].query(&format!("SELECT repeat('x', 10000000) FROM generate_series(10, {megabytes}, 10)"));
        let status = fs::read_to_string(format!("/proc/{}/status", sidecar.id())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
    });
    row("its peak memory after a result of 1 GB, beside 10 MB", "MiB", &[large], &[small], at_most(1.05));
    sidecar.kill().and_then(|()| sidecar.wait()).unwrap();
}
