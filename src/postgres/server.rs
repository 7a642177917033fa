//! Connections to the database.

use std::{net::SocketAddr, time::Duration};

use postgres_protocol::authentication::{
    md5_hash,
    sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256},
};
use rustls::pki_types::ServerName;
use secrecy::{ExposeSecret, SecretString};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use super::{
    Error, Stream,
    messages::{message, read, send, untagged},
    relay::BUFFER_BYTES,
    startup::{self, CANCEL, TLS},
};

const MAX_GREETING_BYTES: usize = 64 << 10;
/// They make the database stop a statement by itself when this process or its node dies.
const WATCH_THE_CLIENT: &str = "SET client_connection_check_interval = 1000; SET tcp_keepalives_idle = 5; \
                                SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5";

#[derive(Clone)]
pub struct Server {
    pub addresses: Vec<SocketAddr>,
    pub tls: Option<Tls>,
    /// For each address.
    pub connect_timeout: Duration,
}

#[derive(Clone)]
pub struct Tls {
    pub connector: TlsConnector,
    pub name: ServerName<'static>,
    /// Whether the connector checks both the certificate's issuer and its name.
    pub is_verified: bool,
}

#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    pub password: SecretString,
}

/// A connection that is signed in.
pub struct Backend {
    pub stream: Stream,
    pub user: String,
    /// The messages from after the sign-in to the first ReadyForQuery.
    pub greeting: Vec<u8>,
    /// The process id, and the key that cancels its statement.
    pub key: [u8; 8],
    pub source: SocketAddr,
    pub address: SocketAddr,
}

impl Server {
    pub async fn sign_in(
        &self,
        credentials: &Credentials,
        database: &str,
        settings: &[(String, String)],
    ) -> Result<Backend, Error> {
        let mut backend = self.connect().await?;
        send(&mut backend.stream, &startup::request(&credentials.user, database, settings)).await?;
        let is_verified = self.tls.as_ref().is_some_and(|tls| tls.is_verified);
        authenticate(&mut backend.stream, credentials, is_verified).await?;
        backend.read_greeting().await?;
        Ok(Backend { user: credentials.user.clone(), ..backend })
    }

    /// The backend may be at any of the addresses.
    pub async fn cancel(&self, key: [u8; 8]) {
        let cancel = async |address: &SocketAddr| {
            let mut backend = self.at(*address).connect().await?;
            send(&mut backend.stream, &untagged(&[&CANCEL.to_be_bytes()[..], &key].concat())).await?;
            // Clients take the close to mean that the request has been acted on.
            Ok::<_, Error>(backend.stream.read_u8().await)
        };
        futures::future::join_all(self.addresses.iter().map(cancel)).await;
    }

    pub fn at(&self, address: SocketAddr) -> Self {
        Self { addresses: vec![address], ..self.clone() }
    }

    async fn connect(&self) -> Result<Backend, Error> {
        let mut failure = String::new();
        for &address in &self.addresses {
            match timeout(self.connect_timeout, TcpStream::connect(address)).await {
                Ok(Ok(socket)) => return self.secure(socket, address).await,
                Ok(Err(error)) => failure = format!("{address}: {error}"),
                Err(_) => failure = format!("{address}: no answer within {:?}", self.connect_timeout),
            }
        }
        Err(Error::connection(format!(
            "cannot connect to the database at {failure}; check that it runs, and its firewall"
        )))
    }

    async fn secure(&self, mut socket: TcpStream, address: SocketAddr) -> Result<Backend, Error> {
        socket.set_nodelay(true)?;
        let options = SockRef::from(&socket);
        options.set_tcp_keepalive(
            &TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(15)),
        )?;
        // After a plain close, the database would go on with the statements that it has not read yet.
        options.set_linger(Some(Duration::ZERO))?;
        let source = socket.local_addr()?;
        let stream: Stream = match &self.tls {
            None => Box::new(socket),
            Some(Tls { connector, name, .. }) => {
                send(&mut socket, &untagged(&TLS.to_be_bytes())).await?;
                match socket.read_u8().await? {
                    b'S' => {}
                    b'N' => {
                        return Err(Error::refused(
                            "the database offers no TLS; turn it on, or set sslmode to disable in the Secret",
                        ));
                    }
                    _ => {
                        return Err(Error::protocol(
                            "the database does not answer a request for TLS as PostgreSQL does",
                        ));
                    }
                }
                let buffered = BufReader::with_capacity(BUFFER_BYTES, socket);
                Box::new(connector.connect(name.clone(), buffered).await.map_err(tls_error)?)
            }
        };
        Ok(Backend { stream, user: String::new(), greeting: Vec::new(), key: [0; 8], source, address })
    }
}

fn tls_error(error: std::io::Error) -> Error {
    match error.downcast::<rustls::Error>() {
        Ok(error) => {
            Error::refused(format!("cannot verify the database: {error}; check ca.crt and host in the Secret"))
        }
        Err(error) => error.into(),
    }
}

/// The next authentication request, as its code and its data.
async fn read_request(stream: &mut Stream) -> Result<(u32, Vec<u8>), Error> {
    let (tag, body) = read(stream).await?;
    match (tag, body.split_first_chunk()) {
        (b'R', Some((code, data))) => Ok((u32::from_be_bytes(*code), data.into())),
        (b'E', _) => Err(Error::parse(&body)),
        _ => Err(Error::protocol("the database does not answer a sign-in as PostgreSQL does")),
    }
}

async fn authenticate(stream: &mut Stream, credentials: &Credentials, is_verified: bool) -> Result<(), Error> {
    let password = credentials.password.expose_secret().as_bytes();
    match read_request(stream).await? {
        (0, _) => return Ok(()),
        (3 | 5, _) if !is_verified => {
            return Err(Error::refused(
                "the database asks for the password in clear or as MD5, which takes sslmode verify-full; use that, or SCRAM",
            ));
        }
        (3, _) => {
            send(stream, &message(b'p', &[password, &[0]].concat())).await?;
            // The server could repeat the password, and hiding just that would confirm a guess.
            let refused = |Error { code, .. }| Error {
                code,
                message: format!("password authentication failed for user {:?}", credentials.user),
            };
            return expect(stream, 0).await.map(drop).map_err(refused);
        }
        (5, salt) => {
            let salt = salt.try_into().map_err(|_| Error::protocol("the database's MD5 salt is malformed"))?;
            let hash = md5_hash(credentials.user.as_bytes(), password, salt) + "\0";
            send(stream, &message(b'p', hash.as_bytes())).await?;
        }
        (10, _) => scram(stream, password).await?,
        (code, _) => {
            return Err(Error::refused(format!(
                "the database asks for authentication method {code}; use SCRAM for this login"
            )));
        }
    }
    expect(stream, 0).await.map(drop)
}

async fn expect(stream: &mut Stream, wanted: u32) -> Result<Vec<u8>, Error> {
    let (code, data) = read_request(stream).await?;
    (code == wanted).then_some(data).ok_or_else(|| Error::refused("the database did not complete the authentication"))
}

async fn scram(stream: &mut Stream, password: &[u8]) -> Result<(), Error> {
    let failed = |error| Error::refused(format!("the database did not prove that it knows the password: {error}"));
    let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
    let length = (scram.message().len() as u32).to_be_bytes();
    send(stream, &message(b'p', &[SCRAM_SHA_256.as_bytes(), &[0], &length, scram.message()].concat())).await?;
    let challenge = expect(stream, 11).await?;
    // The database chooses how long this takes.
    let answered = tokio::task::spawn_blocking(move || scram.update(&challenge).map(|()| scram)).await;
    let mut scram = answered.map_err(std::io::Error::from)?.map_err(failed)?;
    send(stream, &message(b'p', scram.message())).await?;
    scram.finish(&expect(stream, 12).await?).map_err(failed)
}

impl Backend {
    pub fn process_id(&self) -> i32 {
        let [a, b, c, d, ..] = self.key;
        i32::from_be_bytes([a, b, c, d])
    }

    async fn read_greeting(&mut self) -> Result<(), Error> {
        while self.greeting.len() < MAX_GREETING_BYTES {
            let (tag, body) = read(&mut self.stream).await?;
            self.greeting.extend(message(tag, &body));
            match tag {
                b'Z' => return Ok(()),
                b'E' => return Err(Error::parse(&body)),
                b'K' => {
                    self.key = body.try_into().map_err(|_| Error::protocol("the database's cancel key is malformed"))?
                }
                b'S' | b'N' => {}
                _ => break,
            }
        }
        Err(Error::protocol("the database does not complete the start-up as PostgreSQL does"))
    }

    /// Runs statements of the proxy's own. Returns whether they gave a row.
    pub async fn query(&mut self, sql: &str) -> Result<bool, Error> {
        send(&mut self.stream, &message(b'Q', &[sql.as_bytes(), &[0]].concat())).await?;
        let mut result = Ok(false);
        loop {
            match read(&mut self.stream).await? {
                (b'Z', _) => return result,
                (b'D', _) => result = Ok(true),
                (b'E', body) => result = Err(Error::parse(&body)),
                _ => {}
            }
        }
    }

    /// A server that lacks these settings refuses them, and is used without.
    pub async fn watch_the_client(&mut self) -> Result<(), Error> {
        self.query(WATCH_THE_CLIENT).await.err().filter(|error| error.code.starts_with("08")).map_or(Ok(()), Err)
    }

    /// Returns once the backend has exited.
    pub async fn close(mut self) {
        let _ = self.stream.shutdown().await;
        let _ = tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await;
    }
}
