//! The path from this machine to one Tunnel's destination.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use kube::Client;
use tokio::{
    io::AsyncReadExt,
    time::{Instant, sleep},
};

use super::{Doctor, Stopped};
use crate::{
    client::{
        forward::Forward,
        permissions,
        tunnel::{Diagnoser, Directory, ProxyPod, Target},
    },
    status::{conditions, reason::Reason},
};

/// For Envoy's close to arrive, after its connect timeout.
const CLOSE_DELAY: Duration = Duration::from_secs(3);

impl Doctor<'_> {
    pub(super) async fn check_tunnel(&mut self, client: &Client, name: &str) -> Result<(), Stopped> {
        let directory = Directory::new(client.clone());
        let diagnoser = Diagnoser::new(client.clone());
        let allowed = format!("you may connect in namespace {}", directory.namespace());
        self.note("permissions", permissions::check(client).await.map(|()| allowed))?;
        let proxy = self.require("tunnel", tunnel(&directory, name).await)?;
        let (target, pod) = self.require("pods", pods(&directory, name, &proxy).await)?;
        let forward = diagnoser.stats(&pod).await.map(|_| format!("pod {} answers", pod.name)).map_err(|error| {
            anyhow!(
                "{error}; check that the API server can reach the node, and that any proxy on the way allows WebSockets"
            )
        });
        self.note("port-forward", forward)?;
        self.note("destination", destination(client, &directory, &diagnoser, &target, &pod).await)
    }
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
        Some(tunnel) if record.stored.ready || reason == Reason::NoReadyPod.to_string() => {
            let message = format!("{name} leads to {} through Proxy {proxy}", tunnel.destination);
            Ok((proxy, message))
        }
        _ => bail!("{name} is not Ready, with reason {reason}: {message}"),
    }
}

async fn pods(directory: &Directory, name: &str, proxy: &str) -> Result<((Target, Arc<ProxyPod>), String)> {
    let remedy = format!("see `kubectl -n {} describe proxy {proxy}`", directory.namespace());
    let target = directory.target(name).await.map_err(|error| anyhow!("{error}; {remedy}"))?;
    let mut pods = directory.pods().await?;
    pods.retain(|pod| pod.proxy == proxy);
    let message = format!("{} of {} are ready", pods.iter().filter(|pod| pod.is_serving).count(), pods.len());
    let problem = pods.iter().find_map(|pod| Some(format!(": a pod {}", pod.problem.as_ref()?))).unwrap_or_default();
    let pod = target.pick(pods).with_context(|| format!("Proxy {proxy} has no ready pod{problem}; {remedy}"))?;
    Ok(((target, pod), message))
}

/// Opens one connection, and sends nothing.
async fn destination(
    client: &Client,
    directory: &Directory,
    diagnoser: &Diagnoser,
    target: &Target,
    pod: &ProxyPod,
) -> Result<String> {
    diagnoser.take_baseline(directory, std::slice::from_ref(target)).await;
    let forward = Forward::open(client, directory.namespace(), &pod.name, target.route.port.number()).await?;
    let opened = Instant::now();
    let (mut ours, theirs) = tokio::io::duplex(1);
    let outcome = tokio::select! {
        outcome = forward.relay(theirs) => Some(outcome),
        Ok(_) = ours.read_u8() => None,
        // Many databases wait for the client to speak first.
        () = sleep(target.connect_timeout() + CLOSE_DELAY) => None,
    };
    if let Some(outcome) = outcome
        && let Some(problem) = diagnoser.explain(directory, target, pod, &outcome, opened).await
    {
        bail!(problem);
    }
    Ok(format!("{} accepts connections", target.route.tunnel.destination))
}
