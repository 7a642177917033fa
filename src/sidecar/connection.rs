//! One client's connection, from Envoy's header to the end of its backend.

use std::{
    hash::{BuildHasher, RandomState},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use ppp::v2::Header;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    time::{sleep, timeout},
};

use super::{
    Sidecar, TICK,
    config::Tunnel,
    log::Log,
    login::{Login, Secret},
    target::{END_TIMEOUT, Target},
};
use crate::{
    model::sign_in::{SESSION_TLV, SessionEntry},
    postgres::{
        Error, Stream,
        client::{self, Wish},
        messages::send,
        relay::Relay,
        startup::Startup,
    },
};

/// For the client's start-up, and again for the database's.
const START_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_CONNECTIONS: u32 = 1024;

struct Connection<'a> {
    sidecar: &'a Sidecar,
    session: Arc<SessionEntry>,
    tunnel: Arc<Tunnel>,
    /// The same socket as the client's stream, to see Envoy close it while nothing is being read.
    socket: OwnedFd,
}

pub async fn serve(sidecar: Arc<Sidecar>, socket: UnixStream) {
    let Ok(copy) = socket.as_fd().try_clone_to_owned() else { return };
    let mut client: Stream = Box::new(socket);
    let started = async { Ok((read_session_id(&mut client).await?, client::accept(&mut client, &sidecar.tls).await?)) };
    let started = within(START_TIMEOUT, "the client", started).await;
    match started.and_then(|(id, wish)| Ok((Connection::new(&sidecar, &id, copy)?, wish))) {
        Ok((connection, Wish::Start(startup))) => connection.serve(client, &startup).await,
        Ok((connection, Wish::Cancel(key))) => {
            drop(within(START_TIMEOUT, "the database", connection.pass_on_cancel(key)).await)
        }
        Err(error) => close(client, Some(&error)).await,
    }
}

async fn read_session_id(client: &mut Stream) -> Result<String, Error> {
    // The header's fixed part ends with the length of the rest.
    const FIXED_BYTES: usize = 16;
    let mut bytes = vec![0; FIXED_BYTES];
    client.read_exact(&mut bytes).await?;
    bytes.resize(FIXED_BYTES + usize::from(u16::from_be_bytes([bytes[FIXED_BYTES - 2], bytes[FIXED_BYTES - 1]])), 0);
    client.read_exact(&mut bytes[FIXED_BYTES..]).await?;
    let header = Header::try_from(&bytes[..]).ok();
    let field =
        header.as_ref().and_then(|header| header.tlvs().map_while(Result::ok).find(|field| field.kind == SESSION_TLV));
    field
        .map(|field| String::from_utf8_lossy(&field.value).into())
        .ok_or_else(|| Error::refused("Envoy has named no Session"))
}

async fn within<T>(limit: Duration, who: &str, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(limit, work)
        .await
        .unwrap_or_else(|_| Err(Error::connection(format!("{who} did not complete the start-up within {limit:?}"))))
}

async fn close(mut client: Stream, error: Option<&Error>) {
    let closed = async {
        send(&mut client, &error.map(Error::response).unwrap_or_default()).await?;
        client.shutdown().await?;
        // Closing with input unread would reset the connection, and the error could be lost.
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await
    };
    let _ = timeout(END_TIMEOUT, closed).await;
}

fn has_ended(session: &str) -> Error {
    Error::new("57P01", format!("{session} has ended; run `tollgate connect` again"))
}

impl<'a> Connection<'a> {
    fn new(sidecar: &'a Sidecar, id: &str, socket: OwnedFd) -> Result<Self, Error> {
        if sidecar.output.is_stuck() {
            return Err(Error::new(
                "58030",
                "the log cannot be written, so no statement can run; check the pod's node",
            ));
        }
        // Envoy may have seen the new files first.
        let config = sidecar.config.reload();
        let found = config
            .sessions
            .get(id)
            .and_then(|session| Some((session.clone(), config.tunnels.get(&session.tunnel)?.clone())));
        let (session, tunnel) = found.ok_or_else(|| has_ended("the Session"))?;
        Ok(Self { sidecar, session, tunnel, socket })
    }

    async fn serve(&self, mut client: Stream, startup: &Startup) {
        let SessionEntry { user, name, tunnel, .. } = &*self.session;
        let login = self.login();
        let database = startup.database.as_ref().or(login.as_ref().ok().and_then(|login| login.database.as_ref()));
        let database = database.map_or("postgres", |name| &name[..name.floor_char_boundary(63)]).to_string();
        let id = format!("{:08x}", RandomState::new().hash_one(()) as u32);
        let subject = json!({"user": user, "session": name, "tunnel": tunnel, "database": database, "connection": id});
        let log = Log::new(&self.sidecar.output, &subject);

        let limit = START_TIMEOUT.saturating_add(self.tunnel.connect_timeout.unwrap_or_default());
        let opened = async {
            let (place, login) = (self.take_place()?, login?);
            let server = login.server(&self.tunnel, &self.sidecar.dns).await?;
            let mut target =
                Target { login, server, database, session: &self.session, groups: &self.tunnel.postgres.member_of };
            let backend = target.sign_in(&startup.settings).await?;
            Ok((place, target, backend))
        };
        let (place, mut target, mut backend) = match self.while_active(within(limit, "the database", opened)).await {
            Ok(opened) => opened,
            Err(error) => {
                self.sidecar.checks.repeat(tunnel);
                log.add(&json!({"event": "refused", "error": error.code, "message": error.message}));
                return close(client, Some(&error)).await;
            }
        };
        let (role, pid) = (&backend.user, backend.process_id());
        log.add(&json!({"event": "connected", "role": role, "pid": pid, "source": backend.source, "destination": backend.address}));

        let relay = Relay::default();
        let relayed = async {
            client::admit(&mut client, startup, &backend.greeting).await?;
            relay.run(&mut client, &mut backend.stream, &log).await
        };
        let error = self.while_active(relayed).await.err();
        let must_stop = relay.finish(error.is_some(), &log);
        drop(place);
        let ended = async {
            let warn = |message: String| log.add(&json!({"event": "warning", "message": message}));
            // The password may have been rotated since.
            if let Ok(login) = self.login() {
                target.login = login;
            }
            if let Err(error) = target.end(backend, must_stop).await {
                warn(format!("cannot end the backend, so its statement was only cancelled, and may go on: {error}"));
            }
            log.add(&json!({"event": "disconnected", "message": error.as_ref().map(|error| &error.message)}));
            if let Err(error) = target.release().await {
                warn(format!("cannot reset the role's password or pass on its objects: {error}"));
            }
        };
        tokio::join!(close(client, error.as_ref().filter(|_| relay.can_send_error())), ended);
    }

    fn login(&self) -> Result<Login, Error> {
        Login::new(&Secret::read(&self.sidecar.logins, &self.tunnel), &self.tunnel, &self.sidecar.config.current())
    }

    /// The connection counts against the Tunnel's limit for as long as the result lives.
    fn take_place(&self) -> Result<Arc<()>, Error> {
        let mut connections = self.sidecar.connections.lock();
        connections.retain(|_, places| Arc::strong_count(places) > 1);
        let places = connections.entry(self.tunnel.name.clone()).or_default();
        let max = self.tunnel.max_connections.unwrap_or(DEFAULT_MAX_CONNECTIONS);
        match Arc::strong_count(places) > max as usize {
            true => {
                Err(Error::new("53300", format!("the Tunnel has its maxConnections of {max} in this pod; close one")))
            }
            false => Ok(places.clone()),
        }
    }

    async fn pass_on_cancel(&self, key: [u8; 8]) -> Result<(), Error> {
        self.login()?.server(&self.tunnel, &self.sidecar.dns).await?.cancel(key).await;
        Ok(())
    }

    /// Abandons `work` when the Session ends, or Envoy closes the connection.
    async fn while_active<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let ended = async {
            loop {
                if Timestamp::now().as_second() >= self.session.expiry
                    || !self.sidecar.config.current().sessions.contains_key(&self.session.id)
                {
                    return has_ended(&format!("Session {}", self.session.name));
                }
                if self.sidecar.stopping.is_cancelled() {
                    return Error::new("57P01", "the Proxy's pod is stopping; connect again");
                }
                let mut socket = [PollFd::new(&self.socket, PollFlags::empty())];
                if poll(&mut socket, Some(&Timespec::default())) == Ok(1) {
                    return Error::connection("the client has gone");
                }
                sleep(TICK).await;
            }
        };
        tokio::select! {
            biased;
            error = ended => Err(error),
            result = work => result,
        }
    }
}
