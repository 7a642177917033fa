//! The container beside Envoy that signs in to PostgreSQL for the holders of Sessions, and logs their statements.
//!
//! It has no token and calls no API: the kubelet mounts the Proxy's ConfigMap and the logins' Secrets.

mod config;
mod connection;
mod log;
mod login;
mod status;
mod target;

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hickory_resolver::{TokioResolver, config::LookupIpStrategy};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    net::{UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{config::ConfigFile, log::Output, status::Checks};
use crate::{
    model::sign_in::{CONFIG_FILE, FIRST_EVENT, SOCKET, STATUS_SOCKET},
    tls,
};

/// How often the file is read, the results are written, and each connection looks for its end.
const TICK: Duration = Duration::from_millis(250);
/// For the open connections' statements to be stopped.
const EXIT_TIMEOUT: Duration = Duration::from_secs(8);

struct Sidecar {
    config: ConfigFile,
    logins: PathBuf,
    output: Output,
    checks: Checks,
    tls: TlsAcceptor,
    dns: TokioResolver,
    /// By Tunnel. Each open connection holds a clone.
    connections: Mutex<HashMap<String, Arc<()>>>,
    stopping: CancellationToken,
}

pub async fn run(config: PathBuf, logins: PathBuf) -> Result<()> {
    let mut dns = TokioResolver::builder_tokio().context("cannot read /etc/resolv.conf")?;
    dns.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
    let sidecar = Arc::new(Sidecar {
        config: ConfigFile::new(config.join(CONFIG_FILE)),
        logins,
        output: Output::stdout().context("standard output must be a pipe, as it is in a container")?,
        checks: Checks::default(),
        tls: tls::database::acceptor()?,
        dns: dns.build()?,
        connections: Mutex::default(),
        stopping: CancellationToken::new(),
    });
    let listen = |name| UnixListener::bind(format!("\0{name}")).with_context(|| format!("cannot listen on @{name}"));
    let (clients, status) = (listen(SOCKET)?, listen(STATUS_SOCKET)?);
    let mut terminate = signal(SignalKind::terminate())?;
    sidecar.output.add("", &json!({"event": FIRST_EVENT, "version": env!("CARGO_PKG_VERSION")}));

    tokio::spawn(sidecar.clone().keep_reading());
    tokio::spawn(sidecar.clone().keep_writing());
    let connections = TaskTracker::new();
    loop {
        tokio::select! {
            socket = accept(&clients) => drop(connections.spawn(connection::serve(sidecar.clone(), socket))),
            socket = accept(&status) => drop(tokio::spawn(status::serve(sidecar.clone(), socket))),
            _ = terminate.recv() => break,
        }
    }
    sidecar.stopping.cancel();
    connections.close();
    let _ = timeout(EXIT_TIMEOUT, connections.wait()).await;
    Ok(timeout(TICK, sidecar.output.flush()).await??)
}

impl Sidecar {
    async fn keep_reading(self: Arc<Self>) {
        loop {
            self.config.reload();
            sleep(TICK).await;
        }
    }

    /// Only statements are written at once.
    async fn keep_writing(self: Arc<Self>) {
        loop {
            let _ = self.output.flush().await;
            sleep(TICK).await;
        }
    }
}

/// An error, such as having no file left, passes.
async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(_) => sleep(TICK).await,
        }
    }
}
