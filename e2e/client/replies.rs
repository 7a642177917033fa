//! A reply is whole, or the client sees an error.

use std::{
    io::{ErrorKind, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    time::Duration,
};

use crate::support::{laptop::*, net::*, sessions::*, *};

/// A database whose every step is the test's.
struct Database(TcpListener);

impl Database {
    fn new() -> Self {
        let listener = TcpListener::bind((NODE, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    fn accept(&self) -> TcpStream {
        let (server, _) = eventually("a dial", || self.0.accept());
        server.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        server
    }

    /// The two ends of a connection on which the client has read the first byte of a reply.
    fn start_reply(&self, connect: &Forward) -> (TcpStream, TcpStream) {
        let mut client = TcpStream::connect(&connect.address).unwrap();
        client.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let mut server = self.accept();
        server.write_all(b"a").unwrap();
        client.read_exact(&mut [0]).unwrap();
        (client, server)
    }
}

fn rest(stream: TcpStream) -> Result<usize, ErrorKind> {
    std::io::read_to_string(stream).map(|rest| rest.len()).map_err(|error| error.kind())
}

#[test]
fn a_client_that_stops_sending_gets_its_whole_reply_or_a_reset_and_a_message() {
    let sandbox = Sandbox::new("half-close");
    let (database, guarded_database) = (Database::new(), Database::new());
    let tunnels = tunnel("open", NODE, database.port()) + &guarded("db", NODE, guarded_database.port());
    sandbox.apply(&(proxy("default", "{}") + &tunnels));
    let laptop = Laptop::new(&sandbox, "--clusterrole tollgate-connect");
    let (open, with_session) =
        (laptop.connect(&format!("open:0 {}", laptop.through(&api_server()))), sandbox.connect("db"));
    let half_close = |database: &Database, connect| {
        let (client, server) = database.start_reply(connect);
        client.shutdown(Shutdown::Write).unwrap();
        (client, server)
    };
    let (slow_client, mut slow) = half_close(&guarded_database, &with_session);
    let (abandoned, _silent) = half_close(&database, &open);
    let (client, mut pauses) = half_close(&database, &open);
    // The pause is the case itself.
    std::thread::sleep(Duration::from_secs(4));
    std::thread::spawn(move || pauses.write_all(&[b'r'; 1 << 20]));
    assert_eq!(rest(client), Ok(1 << 20));

    // The database hears of a real close, and of all that came before it.
    let (client, server) = database.start_reply(&open);
    drop(client);
    assert_eq!(rest(server), Ok(0));
    assert_eq!(laptop.read("stderr").matches("warning: ").count(), 0);
    let upload =
        "bash -c 'exec 3<>/dev/tcp/127.0.0.1/$TOLLGATE_OPEN_PORT; read -rn 1 <&3; head -c 2000000 /dev/zero >&3'";
    std::thread::scope(|scope| {
        scope.spawn(|| run(&sandbox.tollgate(&format!("connect open:0 -- {upload}"))).ok());
        let mut server = database.accept();
        server.write_all(b"a").unwrap();
        // For longer than `connect` waits for a connection that is merely open.
        std::thread::sleep(Duration::from_secs(7));
        assert_eq!(rest(server), Ok(2_000_000));
    });

    assert_eq!(rest(abandoned), Err(ErrorKind::ConnectionReset));
    laptop.is_told("open: reset a connection whose client had stopped sending, as nothing came for 30s");
    // A Session passes the half-close on, so its reply can take any time.
    slow.write_all(b"late").unwrap();
    drop(slow);
    assert_eq!(rest(slow_client), Ok(4));
}

#[test]
fn whatever_else_cuts_a_reply_resets_the_client() {
    let sandbox = Sandbox::new("cut-reply");
    let database = Database::new();
    let tunnels = tunnel("open", NODE, database.port()) + &guarded("db", NODE, database.port());
    sandbox.apply(&(proxy("default", "{drainTimeout: 1s}") + &tunnels));
    let (open, holder) = (sandbox.connect("open"), Holder::of(sandbox.start_connect(&[])));
    let crash = || {
        let envoy = || sandbox.pods()[0]["status"]["containerStatuses"][0].take();
        kill_container(&text(&envoy()["containerID"]));
        eventually("a restart", || ensure(envoy(), |envoy| envoy["restartCount"] == 1 && envoy["ready"] == true));
    };
    let replace = || drop(sandbox.kubectl("delete pods --all").ok());
    let withdraw = || {
        sandbox.kubectl("delete tunnel/open").ok();
        sandbox.patch(&holder.session, json!({"spec": {"ended": true}}));
    };
    for (what, cut) in [("a crash", &crash as &dyn Fn()), ("a new pod", &replace), ("a withdrawal", &withdraw)] {
        let replies = [&open, &holder.forward].map(|connect| database.start_reply(connect));
        cut();
        assert_eq!(replies.map(|(client, _server)| rest(client)), [Err(ErrorKind::ConnectionReset); 2], "{what}");
    }
    let slow = Database::new();
    sandbox.apply(&manifest("Tunnel", "idle", &format!("{{host: {NODE}, port: {}, idleTimeout: 2s}}", slow.port())));
    let idle = sandbox.connect("idle");
    let (client, mut server) = slow.start_reply(&idle);
    assert!((0..10_000).any(|_| server.write_all(&[b'r'; 64 << 10]).is_err()), "Envoy closes it");
    assert_eq!(rest(client), Err(ErrorKind::ConnectionReset), "a client that pauses");

    let killed = sandbox.connect("db");
    let (client, _server) = database.start_reply(&killed);
    drop(killed);
    assert_eq!(rest(client), Err(ErrorKind::ConnectionReset));
}
