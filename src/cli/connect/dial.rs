//! Carries each local connection over a port-forward of its own.
//!
//! The Tunnel is read afresh every time. A remembered transit port could by now lead to another
//! Tunnel's database, and with nothing shared, no connection's end can harm another.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams, Portforwarder},
};
use tokio::{
    io::{AsyncWriteExt, BufReader, copy_buf},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout},
};

use crate::{
    api::{Kind, keys},
    caches::records::TunnelRecord,
    cli::terminal::{self, Progress},
    model::{destination::Destination, selector::LabelSelector, transit_port::Grant},
    runtime::raw::RawObject,
    status::conditions::{READY, condition, is_ready},
};

/// An attempt that takes longer is on a connection that has died, as after a laptop's sleep.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(250);
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Dialer {
    client: Client,
    tunnels: Api<DynamicObject>,
    patience: Duration,
}

impl Dialer {
    pub fn new(client: Client, patience: Duration) -> Self {
        Self { tunnels: Api::default_namespaced_with(client.clone(), &Kind::Tunnel.resource()), client, patience }
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub async fn names(&self, selector: Option<&LabelSelector>) -> Result<Vec<String>> {
        let params = ListParams { label_selector: selector.map(LabelSelector::query), ..ListParams::default() };
        let tunnels =
            self.tunnels.list_metadata(&params).await.context("cannot list Tunnels; is Tollgate installed?")?;
        Ok(tunnels.iter().map(ResourceExt::name_any).collect())
    }

    pub async fn wait_until_ready(&self, name: &str) -> Result<Destination> {
        self.patiently(name, || self.ready(name)).await.map(|(destination, _)| destination)
    }

    pub async fn serve(self, name: String, listener: TcpListener) {
        loop {
            let Ok((local, _)) = listener.accept().await else {
                sleep(RETRY).await;
                continue;
            };
            let (dialer, name) = (self.clone(), name.clone());
            tokio::spawn(async move {
                match dialer.patiently(&name, || dialer.forward(&name)).await {
                    Ok((forward, port)) => relay(local, forward, port).await,
                    Err(error) => terminal::warn(&format!("{error}; closing a connection")),
                }
            });
        }
    }

    async fn patiently<T, F: Future<Output = Result<T>>>(&self, name: &str, attempt: impl Fn() -> F) -> Result<T> {
        let (deadline, mut progress) = (Instant::now() + self.patience, Progress::default());
        loop {
            match timeout(ATTEMPT_TIMEOUT, attempt())
                .await
                .unwrap_or_else(|_| Err(anyhow!("the API server does not answer")))
            {
                Ok(value) => return Ok(value),
                Err(error) if Instant::now() >= deadline => bail!("Tunnel {name} is not ready: {}", explain(&error)),
                Err(error) => progress.show(&format!("{name}: {}", explain(&error))),
            }
            sleep(RETRY).await;
        }
    }

    async fn ready(&self, name: &str) -> Result<(Destination, Grant)> {
        let object = self.tunnels.get_opt(name).await?.context("it does not exist")?;
        let message = condition(&object.data, READY).and_then(|ready| ready["message"].as_str()).map(String::from);
        let record = TunnelRecord::new(&RawObject::parse(&serde_json::to_string(&object)?));
        let is_ready = record.stored.ready && !record.stored.edited && !record.stored.deleting;
        match (&record.tunnel, record.current_grant()) {
            (Some(tunnel), Some(grant)) if is_ready => Ok((tunnel.destination.clone(), grant.clone())),
            _ => {
                bail!(message.filter(|_| !record.stored.ready).unwrap_or_else(|| "Tollgate has not seen it yet".into()))
            }
        }
    }

    async fn forward(&self, name: &str) -> Result<(Portforwarder, u16)> {
        let (_, Grant { proxy, port }) = self.ready(name).await?;
        let pods = Api::<Pod>::default_namespaced(self.client.clone());
        let mut candidates =
            pods.list(&ListParams::default().labels(&format!("{}={proxy}", keys::PROXY_SELECTOR))).await?.items;
        candidates.retain(|pod| {
            pod.metadata.deletion_timestamp.is_none() && is_ready(&serde_json::json!({"status": pod.status}))
        });
        ensure!(!candidates.is_empty(), "Proxy {proxy} has no ready pod");
        // Any of them, so that a retry can get past a pod whose node has died.
        let pick = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_micros() as usize % candidates.len();
        Ok((pods.portforward(&candidates[pick].name_any(), &[port.number()]).await?, port.number()))
    }
}

fn explain(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.message.clone(),
        Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => {
            format!("cannot reach the API server: {}", error.root_cause())
        }
        _ => error.to_string(),
    }
}

/// How a connection ends is between its two ends, so nothing is reported.
async fn relay(mut local: TcpStream, mut forward: Portforwarder, port: u16) {
    let _ = local.set_nodelay(true);
    if let Some(remote) = forward.take_stream(port) {
        let ((from_local, mut to_local), (from_remote, mut to_remote)) = (local.split(), tokio::io::split(remote));
        let upload = async {
            copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from_local), &mut to_remote).await?;
            // The forward sends what is queued and then closes, which ends the download too.
            to_remote.shutdown().await?;
            std::future::pending::<std::io::Result<()>>().await
        };
        let mut from_remote = BufReader::with_capacity(BUFFER_BYTES, from_remote);
        tokio::select! { _ = upload => {}, _ = copy_buf(&mut from_remote, &mut to_local) => {} }
    }
    drop(local);
    let _ = timeout(ATTEMPT_TIMEOUT, forward_ended(&mut forward, port)).await;
    forward.abort();
}

/// The error channel closes when the forward's task has sent all that it holds.
async fn forward_ended(forward: &mut Portforwarder, port: u16) {
    if let Some(error) = forward.take_error(port) {
        error.await;
    }
}
