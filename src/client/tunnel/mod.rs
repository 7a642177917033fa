//! Carries local connections to a Tunnel, each over a port-forward of its own.

mod diagnosis;
pub mod listener;
mod nodes;
mod notices;
mod route;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{FutureExt, TryFutureExt};
use kube::Client;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep},
};

pub use self::{
    diagnosis::Diagnoser,
    notices::Notice,
    route::{Directory, ProxyPod, ServedTunnel, is_usable},
};
use self::{nodes::Nodes, notices::Notices};
use super::{
    api_server::ApiServer,
    forward::Forward,
    session::{Held, Stream},
};

/// How long to wait for a Tunnel or a Session by default. It is longer than the default `envoy.unconfirmedAfter`.
pub const READY_TIMEOUT: &str = "2m";
const RETRY: Duration = Duration::from_millis(250);

/// A failure that waiting does not cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}; run `tollgate connect` again")]
struct Final(String);

pub struct Dialer {
    client: Client,
    pub directory: Directory,
    diagnoser: Diagnoser,
    nodes: Nodes,
    notices: Notices,
    /// How long to wait for a Tunnel to be ready.
    ready_timeout: Duration,
}

impl Dialer {
    pub fn new(server: &ApiServer, ready_timeout: Duration, show: fn(Notice)) -> Self {
        let client = server.client();
        Self {
            directory: Directory::new(client.clone()),
            diagnoser: Diagnoser::new(client.clone()),
            client,
            nodes: Nodes::default(),
            notices: Notices::new(show),
            ready_timeout,
        }
    }

    pub async fn wait_until_ready(&self, name: &str) -> Result<ServedTunnel> {
        self.retry(name, || self.directory.target(name), || true).await
    }

    /// Makes connections open faster, and their failures easier to explain. It reaches no destination.
    pub async fn prepare(&self, server: &ApiServer, targets: &[ServedTunnel]) {
        tokio::spawn(server.clone().keep_warm());
        tokio::join!(self.directory.watch(server, targets), self.diagnoser.take_baseline(&self.directory, targets));
    }

    /// With a Session, every connection uses it: none falls back to a bare port-forward, or to another Session.
    pub async fn serve(self: Arc<Self>, name: String, session: Option<Arc<Held>>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((local, _)) => drop(tokio::spawn(self.clone().carry(name.clone(), session.clone(), local))),
                Err(error) => {
                    self.notices.warn(format!("{name}: cannot accept a connection: {error}; close some"));
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn carry(self: Arc<Self>, name: String, session: Option<Arc<Held>>, local: TcpStream) {
        let _ = local.set_nodelay(true);
        // A client that has closed without sending anything has given up.
        let is_waiting = || !matches!(local.peek(&mut [0]).now_or_never(), Some(Ok(0) | Err(_)));
        let session = session.as_deref();
        // Envoy can count a failure before `open` returns, so the time is taken before it.
        let open = || {
            let opened = Instant::now();
            self.open(&name, session).map_ok(move |dialled| (dialled, opened))
        };
        let ((target, pod, stream), opened) = match self.retry(&name, open, is_waiting).await {
            Ok(dialled) => dialled,
            Err(_) if !is_waiting() => return,
            Err(error) => return self.notices.warn(format!("{error}; closing a connection")),
        };
        let outcome = stream.relay(local).await;
        if let Some(problem) = self.diagnoser.explain(&self.directory, &target, &pod, &outcome, opened).await
            && !session.is_some_and(Held::is_over)
        {
            self.notices.warn(format!("{name}: {problem}"));
        }
    }

    async fn open(&self, name: &str, session: Option<&Held>) -> Result<(ServedTunnel, Arc<ProxyPod>, Stream)> {
        ensure!(!session.is_some_and(Held::is_over), Final(format!("{name}: its Session is over")));
        let (target, pod, forward) = self.dial(name).await?;
        let stream = match (session, target.requires_sessions()) {
            (None, false) => Stream::Bare(forward.into()),
            (Some(session), true) => session.secure(forward).await?,
            (None, true) => bail!(Final(format!("{name} now requires a Session"))),
            (Some(_), false) => bail!(Final(format!("{name} no longer requires a Session"))),
        };
        Ok((target, pod, stream))
    }

    /// No byte is relayed until the API server has said, after the client came, where the Tunnel leads:
    /// a watch can lag, and a port can go to another Tunnel. With a watch, that takes no extra round trip.
    async fn dial(&self, name: &str) -> Result<(ServedTunnel, Arc<ProxyPod>, Forward)> {
        if let Some((expected, pods)) = self.directory.watched(name) {
            let (target, forward) =
                tokio::join!(self.directory.target(name), self.nodes.forward(&self.client, &expected, pods));
            if let (true, Ok((pod, forward))) = (target? == expected, forward) {
                return Ok((expected, pod, forward));
            }
        }
        let (target, pods) = tokio::try_join!(self.directory.target(name), self.directory.pods())?;
        let (pod, forward) = self.nodes.forward(&self.client, &target, pods).await?;
        Ok((target, pod, forward))
    }

    async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        name: &str,
        attempt: impl Fn() -> F,
        is_wanted: impl Fn() -> bool,
    ) -> Result<T> {
        let deadline = Instant::now() + self.ready_timeout;
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) if error.is::<Final>() => return Err(error),
                Err(error) if Instant::now() >= deadline || !is_wanted() => {
                    bail!("Tunnel {name} is not ready: {error}")
                }
                Err(error) => self.notices.waiting(format!("{name}: {error}")),
            }
            sleep(RETRY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::settings::Settings;

    #[test]
    fn the_default_wait_outlasts_the_kubelets_sync() {
        assert!(humantime::parse_duration(READY_TIMEOUT).unwrap() > Settings::default().envoy.unconfirmed_after.0);
    }
}
