//! Carries local connections to a Tunnel, each over a port-forward of its own.

mod connections;
mod diagnosis;
mod nodes;
mod notices;
mod route;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::TryFutureExt;
use kube::Client;
use tokio::{
    net::TcpListener,
    time::{Instant, sleep},
};

use self::{connections::Connections, nodes::Nodes, notices::Notices};
pub use self::{
    diagnosis::{Diagnoser, Verdict},
    notices::Notice,
    route::{Directory, ProxyPod, ServedTunnel, is_usable},
};
use super::{
    api_server::ApiServer,
    forward::{End, Forward},
    local::Connection,
    session::{Held, Stream},
};
use crate::{model::destination::Destination, platform::client_socket::SocketState};

/// How long to wait for a Tunnel or a Session by default. It is longer than the default `envoy.unconfirmedAfter`.
pub const READY_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_millis(250);

/// A failure that waiting does not cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}; run `tollgate connect` again")]
struct Final(String);

/// What a local port was opened for.
pub struct Binding {
    pub name: String,
    /// What the user was shown. The port never leads anywhere else.
    pub destination: Destination,
    /// Every connection uses it: none falls back to a bare port-forward, or to another Session.
    pub session: Option<Arc<Held>>,
    pub allows_other_users: bool,
}

impl Binding {
    fn check(&self, target: &ServedTunnel) -> Result<()> {
        let (Self { name, destination, .. }, now) = (self, &target.route.tunnel.destination);
        ensure!(now == destination, Final(format!("{name} now leads to {now}, and no longer to {destination}")));
        Ok(())
    }
}

pub struct Dialer {
    client: Client,
    pub directory: Directory,
    diagnoser: Diagnoser,
    nodes: Nodes,
    notices: Notices,
    pub connections: Connections,
    /// How long to wait for a Tunnel to be ready.
    ready_timeout: Duration,
}

impl Dialer {
    pub fn new(server: &ApiServer, ready_timeout: Duration, show: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        let client = server.client();
        Self {
            directory: Directory::new(client.clone()),
            diagnoser: Diagnoser::new(client.clone()),
            client,
            nodes: Nodes::default(),
            notices: Notices::new(show),
            connections: Connections::default(),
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

    pub async fn serve(self: Arc<Self>, binding: Arc<Binding>, listener: TcpListener) {
        let name = &binding.name;
        loop {
            match listener.accept().await.map(|(stream, address)| Connection::new(stream, address)) {
                Ok(Ok(local)) => self.connections.spawn(local.client, self.clone().carry(binding.clone(), local)),
                // The client has already reset it.
                Ok(Err(_)) => {}
                Err(error) => {
                    self.notices.warn(format!("{name}: cannot accept a connection: {error}; close some"));
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn carry(self: Arc<Self>, binding: Arc<Binding>, mut local: Connection) {
        let Binding { name, session, .. } = &*binding;
        if !binding.allows_other_users
            && let Err(refused) = local.check_user().await
        {
            if let Some(which) = refused {
                self.notices.warn(format!("{name}: refused a connection {which}; --allow-other-users admits it"));
            }
            return;
        }
        let is_waiting = || local.is_waiting();
        // Envoy can count a failure before `open` returns, so the time is taken before it.
        let open = || {
            let opened = Instant::now();
            self.open(&binding).map_ok(move |dialled| (dialled, opened))
        };
        let ((target, pod, stream), opened) = match self.retry(name, open, is_waiting).await {
            Ok(dialled) => dialled,
            Err(_) if !is_waiting() => return,
            Err(error) => return self.notices.warn(format!("{error}; closing a connection")),
        };
        let client = local.client;
        let outcome = stream.relay(&mut local.stream, || client.state()).await;
        let was_cut_with_session = || session.as_deref().is_some_and(Held::is_ending);
        let has_closed = client.state() == SocketState::Closed;
        let has_lost_upload = has_closed && matches!(outcome.end, End::Undelivered | End::LinkLost);
        let unanswered = (outcome.end == End::ByClient && !outcome.has_received).then(|| {
            format!(
                "{name}: {} sent nothing before its client gave up; run `tollgate doctor {name}`",
                binding.destination
            )
        });
        self.connections.remains.lock().has_lost_upload |= has_lost_upload;
        self.connections.remains.lock().unanswered = unanswered;
        if was_cut_with_session() || (outcome.has_received && has_closed && !has_lost_upload) {
            return;
        }
        // Otherwise the client waits for the verdict, which takes long over a link that is lost.
        let local = (outcome.end != End::LinkLost).then_some(local);
        match self.diagnoser.explain(&self.directory, &target, &pod, &outcome, opened).await {
            _ if was_cut_with_session() => {}
            Verdict::Whole => local.into_iter().for_each(Connection::close),
            Verdict::Failed(Some(problem)) => self.notices.warn(format!("{name}: {problem}")),
            Verdict::Failed(None) => {}
        }
    }

    async fn open(&self, binding: &Binding) -> Result<(ServedTunnel, Arc<ProxyPod>, Stream)> {
        let (name, session) = (&binding.name, binding.session.as_deref());
        ensure!(!session.is_some_and(Held::is_over), Final(format!("{name}: its Session is over")));
        let (target, pod, forward) = self.dial(binding).await?;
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
    async fn dial(&self, binding: &Binding) -> Result<(ServedTunnel, Arc<ProxyPod>, Forward)> {
        let name = &binding.name;
        if let Some((expected, pods)) = self.directory.watched(name).filter(|(target, _)| binding.check(target).is_ok())
        {
            let (target, forward) =
                tokio::join!(self.directory.target(name), self.nodes.forward(&self.client, &expected, pods));
            if let (true, Ok((pod, forward))) = (target? == expected, forward) {
                return Ok((expected, pod, forward));
            }
        }
        let (target, pods) = tokio::try_join!(self.directory.target(name), self.directory.pods())?;
        binding.check(&target)?;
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
        assert!(READY_TIMEOUT > Settings::default().envoy.unconfirmed_after.0);
    }
}
