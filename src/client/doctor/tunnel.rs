//! The path from this machine to one Tunnel's destination.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use kube::Client;
use tokio::{
    io::AsyncReadExt,
    time::{Instant, sleep},
};

use super::{Doctor, Forbidden, Stopped};
use crate::{
    client::{
        api_server::ApiServer,
        forward::Forward,
        permissions,
        session::{Held, Stream, Terms},
        tunnel::{Diagnoser, Directory, ProxyPod, READY_TIMEOUT, ServedTunnel, Verdict, is_usable},
    },
    platform::client_socket::SocketState,
    postgres::{self, messages, startup},
    status::{conditions, reason::Reason},
};

/// For Envoy's close to arrive, after its connect timeout.
const CLOSE_DELAY: Duration = Duration::from_secs(5);
/// How long the Session for the check lasts if `doctor` is killed before it has ended it.
const SESSION_DURATION: Duration = Duration::from_secs(150);

impl Doctor<'_> {
    pub(super) async fn check_tunnel(&mut self, server: &ApiServer, name: &str) -> Result<(), Stopped> {
        let client = &server.client();
        let directory = Directory::new(client.clone());
        let diagnoser = Diagnoser::new(client.clone());
        let allowed = format!("you may connect in namespace {}", directory.namespace());
        self.note("permissions", permissions::check(client).await.map(|()| allowed))?;
        let proxy = self.require("tunnel", tunnel(&directory, name).await)?;
        let (target, pod) = self.require("pods", pods(&directory, name, &proxy).await)?;
        let forward = diagnoser.stats(&pod).await.map(|_| format!("pod {} answers", pod.name)).map_err(|error| {
            anyhow!(
                "{error}; check that the API server can reach node {}, and that any proxy on the way allows WebSockets",
                pod.node
            )
        });
        self.note("port-forward", forward)?;
        let reach =
            async |session: Option<&Held>| destination(client, &directory, &diagnoser, &target, &pod, session).await;
        if !target.requires_sessions() {
            return self.note("destination", reach(None).await);
        }
        let started = match start_session(server, &target).await {
            Err(error) if error.is::<Forbidden>() => return self.note("session", Err(error)),
            started => started,
        };
        let session = self.require("session", started)?;
        let reached = reach(Some(&session)).await;
        let _ = session.end().await;
        self.note("destination", reached)
    }
}

async fn start_session(server: &ApiServer, target: &ServedTunnel) -> Result<(Arc<Held>, String)> {
    let longest = target.route.tunnel.sessions.and_then(|rules| rules.max_duration).unwrap_or(Duration::MAX);
    let terms = Terms { duration: Some(SESSION_DURATION.min(longest)), reason: Some("tollgate doctor".into()) };
    let session = Held::new(server, &target.route.name, &terms)?;
    if session.needs_approval().await? {
        bail!(Forbidden("start a Session without approval, so the destination is not tried".into()));
    }
    session.start().await?;
    session.wait_until_loaded(READY_TIMEOUT).await?;
    let message = format!("Session {} was started for this check, and is loaded", session.name);
    Ok((session, message))
}

/// Gives the name of its Proxy. A Tunnel that only lacks a pod passes, as the next check says more.
async fn tunnel(directory: &Directory, name: &str) -> Result<(String, String)> {
    let Some(record) = directory.record(name).await? else {
        return Err(directory.no_such_tunnel(name, &directory.names(None).await?));
    };
    let proxy = record.proxy.name.to_string();
    let status = record.stored.object().status;
    let Some(ready) = conditions::in_status(&status, conditions::READY).filter(|_| !record.stored.status_is_stale)
    else {
        bail!("Tollgate has not seen the Tunnel's current spec; run `tollgate doctor` without a name");
    };
    let [reason, message] = ["reason", "message"].map(|field| ready[field].as_str().unwrap_or_default());
    match &record.tunnel {
        Some(tunnel) if is_usable(&record.stored) || reason == Reason::NoReadyPod.to_string() => {
            let message = format!("{name} leads to {} through Proxy {proxy}", tunnel.destination);
            Ok((proxy, message))
        }
        _ => bail!("{name} is not Ready, with reason {reason}: {message}"),
    }
}

async fn pods(directory: &Directory, name: &str, proxy: &str) -> Result<((ServedTunnel, Arc<ProxyPod>), String)> {
    let remedy = format!("see `kubectl -n {} describe proxy {proxy}`", directory.namespace());
    let target = directory.target(name).await.map_err(|error| anyhow!("{error}; {remedy}"))?;
    let mut pods = directory.pods().await?;
    pods.retain(|pod| pod.proxy == proxy);
    let message = format!("{} of {} are ready", pods.iter().filter(|pod| pod.is_serving).count(), pods.len());
    if let Some(ProxyPod { name, node, .. }) = pods.iter().find(|pod| pod.is_unreachable).map(Arc::as_ref) {
        bail!("pod {name} on node {node} does not answer Tollgate, so `connect` uses only the others; check that node");
    }
    let problem = pods.iter().find_map(|pod| Some(format!(": a pod {}", pod.problem.as_ref()?))).unwrap_or_default();
    let pod =
        target.candidates(pods).pop().with_context(|| format!("Proxy {proxy} has no ready pod{problem}; {remedy}"))?;
    Ok(((target, pod), message))
}

/// Goes as far as the database's first ReadyForQuery.
async fn sign_in(stream: Stream, target: &ServedTunnel) -> Result<String> {
    let (mut ours, theirs) = tokio::io::duplex(4096);
    let signed_in = async move {
        messages::send(&mut ours, &startup::request("tollgate", "", &[])).await?;
        loop {
            match messages::read(&mut ours).await? {
                (b'Z', _) => break,
                (b'E', body) => bail!(postgres::Error::parse(&body)),
                _ => {}
            }
        }
        messages::send(&mut ours, &messages::message(b'X', &[])).await?;
        Ok(format!("you are signed in to {}", target.route.tunnel.destination))
    };
    tokio::join!(signed_in, stream.relay(theirs, || SocketState::Closed)).0
}

/// Opens one connection. Unless the Tunnel signs in, it sends nothing.
async fn destination(
    client: &Client,
    directory: &Directory,
    diagnoser: &Diagnoser,
    target: &ServedTunnel,
    pod: &ProxyPod,
    session: Option<&Held>,
) -> Result<String> {
    diagnoser.take_baseline(directory, std::slice::from_ref(target)).await;
    let opened = Instant::now();
    let forward = Forward::open(client, directory.namespace(), &pod.name, target.route.port.number()).await?;
    let stream = match session {
        Some(session) => session.secure(forward).await?,
        None => Stream::Bare(forward.into()),
    };
    if target.route.tunnel.postgres.is_some() {
        return sign_in(stream, target).await;
    }
    let (mut ours, theirs) = tokio::io::duplex(1);
    let outcome = tokio::select! {
        outcome = stream.relay(theirs, || SocketState::Open) => Some(outcome),
        Ok(_) = ours.read_u8() => None,
        // Many databases wait for the client to speak first.
        () = sleep(target.connect_timeout() + CLOSE_DELAY) => None,
    };
    if let Some(outcome) = outcome
        && let Verdict::Failed(Some(problem)) = diagnoser.explain(directory, target, pod, &outcome, opened).await
    {
        bail!(problem);
    }
    Ok(format!("{} accepts connections", target.route.tunnel.destination))
}
