//! Clients and servers that break the protocol.

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    time::Duration,
};

use crate::support::{net::*, relay::serve_at, sign_in::*, *};

fn startup(parameters: &str) -> Vec<u8> {
    let body = format!("\0\x03\0\0user\0a\0{}\0", parameters.replace('|', "\0"));
    [&(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
}

/// All that comes back, until the connection is closed. `connect` resets it if it cannot soon learn that it is whole.
fn answer(address: &str, input: &[u8]) -> String {
    eventually("a clean close", || {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(input).unwrap();
        let mut output = Vec::new();
        match stream.read_to_end(&mut output) {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => Err(error),
            read => Ok(read.map(|_| String::from_utf8_lossy(&output).into()).unwrap()),
        }
    })
}

#[test]
fn bad_input_from_either_side_closes_only_its_own_connection_and_says_why() {
    let database = Database::start("bad-input.test");
    let sandbox = Sandbox::new("bad-input");
    // It does as the name of the database says.
    let server = serve_at(NODE, |mut stream| {
        let mut request = [0; 200];
        let length = stream.read(&mut request)?;
        let asks = |name: &str| String::from_utf8_lossy(&request[..length]).contains(name);
        match () {
            () if asks("silent") => {}
            () if asks("http") => stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")?,
            () if asks("impostor") => {
                stream.write_all(b"R\0\0\0\x17\0\0\0\x0aSCRAM-SHA-256\0\0R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I")?
            }
            () => stream.write_all(b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05IZ\0\0\0\x05ID\0\0\0\x01")?,
        }
        std::io::copy(&mut stream, &mut std::io::sink()).map(drop)
    });
    let port = server.rsplit(':').next().unwrap();
    let secrets = database.secret("app", "app", json!({}))
        + &database.secret("fake", "app", json!({"port": port, "sslmode": "disable"}));
    let fake = database.tunnel("fake", "login: fake").replace(&database.port.to_string(), port);
    sandbox.apply(&(secrets + &proxy_with_logins(1, &["app", "fake"]) + &database.tunnel("db", "login: app") + &fake));
    let [real, fake] = ["db", "fake"].map(|name| sandbox.connect(name));
    let _neighbour = Background::start(&format!("psql postgresql://{}/shop -c 'SELECT pg_sleep(600)'", real.address));
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    database.shows(120, sleeping, "1");

    let after_startup = |bytes: &[u8]| [&startup(""), bytes].concat();
    let cases = [
        (&real, b"GET / HTTP/1.1\r\n\r\n".to_vec(), "is this PostgreSQL's protocol?"),
        (&real, b"\0\0\0\x20\0".to_vec(), "the client did not complete the start-up within 10s"),
        (&real, startup("replication|database|"), "replication connections are refused"),
        (&real, startup("options|-c role=postgres|"), "the Tunnel chooses the role"),
        (&real, startup("database|absent|"), "database \"absent\" does not exist"),
        (&real, after_startup(b"Q\0\0\0\x01"), "the client sent a message that claims an impossible length"),
        (&real, after_startup(b"?\0\0\0\x04"), "unknown type"),
        (&fake, startup("database|silent|"), "the database did not complete the start-up"),
        (&fake, startup("database|http|"), "is this PostgreSQL's protocol?"),
        (&fake, startup("database|impostor|"), "did not complete the authentication"),
        (&fake, startup(""), "the database sent a message that claims an impossible length"),
    ];
    std::thread::scope(|scope| {
        for (forward, input, error) in &cases {
            let address = &forward.address;
            scope.spawn(move || assert_contains(&answer(address, input), &["SFATAL", error]));
        }
    });
    database.shows(0, sleeping, "1");
    assert_eq!(sandbox.pods()[0]["status"]["initContainerStatuses"][0]["restartCount"], 0);
}
