//! Binds, wires, supervises and shuts down.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use kube::Config;
use tokio::{
    net::TcpListener,
    sync::Notify,
    task::{Id, JoinSet},
};

use crate::{
    admin::Admin,
    caches::Caches,
    config::{self, Reloader},
    http::{Server, Shutdown},
    platform,
    reconcile::Leader,
    replicas::{self, SilentReplicas},
    runtime::{Key, client::Clients, crds, lease::Election, metrics::Metrics},
    tls::{Served, files::Files, managed::Managed},
    webhook::Webhook,
};

/// The API server keeps calling a terminating pod until it sees the endpoint go.
const DRAIN: Duration = Duration::from_secs(5);

pub struct Options {
    pub config: Option<config::File>,
    pub installs_crds: bool,
    /// The certificate's file and the key's.
    pub tls_files: Option<(PathBuf, PathBuf)>,
    pub webhook_port: u16,
    pub admin_port: u16,
    pub name: String,
}

/// Tasks that should run for as long as the process does.
#[derive(Default)]
struct Tasks {
    running: JoinSet<()>,
    names: HashMap<Id, String>,
}

impl Tasks {
    fn spawn(&mut self, name: impl Into<String>, task: impl Future<Output = ()> + Send + 'static) {
        self.names.insert(self.running.spawn(task).id(), name.into());
    }

    /// The name of the next task to end, by returning or by a panic.
    async fn next_to_end(&mut self) -> Option<String> {
        let ended = self.running.join_next_with_id().await?;
        self.names.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id))
    }
}

pub async fn serve(options: Options, cluster: impl FnOnce() -> Result<Config>) -> Result<()> {
    let mut terminate = platform::terminations()?;
    let mut interrupt = platform::interrupts()?;
    if let Err(error) = platform::raise_file_limit().and_then(|()| platform::set_aside_file_reserve()) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let shutdown = Shutdown::default();
    let (mut background, mut graceful) = start(options, cluster, &shutdown).await?;
    tokio::select! {
        Some(task) = background.next_to_end() => bail!("the {task} task died"),
        Some(task) = graceful.next_to_end() => bail!("the {task} task died"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    // The reconcilers stop and hand over at once. The webhook outlasts them.
    tracing::info!("shutting down");
    shutdown.draining.cancel();
    tokio::time::sleep(DRAIN).await;
    shutdown.stopped.cancel();
    while graceful.next_to_end().await.is_some() {}
    Ok(())
}

/// Returns the tasks that are dropped at the end, and those that end by themselves on `shutdown`.
async fn start(
    options: Options,
    cluster: impl FnOnce() -> Result<Config>,
    shutdown: &Shutdown,
) -> Result<(Tasks, Tasks)> {
    let mut background = Tasks::default();
    let mut graceful = Tasks::default();
    let metrics = Metrics::default();
    let reloader = Reloader::start(options.config.clone(), &metrics)?;
    let settings = reloader.current();
    background.spawn("settings", reloader.run());

    let certificate = Served::new(&metrics)?;
    let files = options.tls_files.map(|(chain, key)| Files { certificate: chain, key, served: certificate.clone() });
    files.as_ref().map(Files::load).transpose()?;

    let kube = cluster()?;
    let service = Key::new(&kube.default_namespace, &options.name);
    let ipv6 = kube.cluster_url.host().is_some_and(|host| host.starts_with('['));
    let clients = Clients::new(kube)?;
    if options.installs_crds {
        crds::install(&clients.calls).await.context("cannot install the CRDs")?;
    }
    let reconnect = Arc::new(Notify::new());
    match files {
        Some(files) => background.spawn("certificate", files.run()),
        None => background.spawn(
            "certificate",
            Managed::new(clients.clone(), &service, settings.clone(), certificate.clone()).run(reconnect.clone()),
        ),
    }

    let nudged = replicas::nudge_older(clients.calls.clone());
    tokio::spawn(async {
        nudged.await.inspect_err(|error| tracing::debug!(%error, "cannot nudge the older replicas"))
    });

    let caches = Arc::new(Caches::new(&clients.calls, &service, &settings));
    background
        .spawn("replicas", SilentReplicas { client: clients.calls.clone(), caches: caches.clone(), reconnect }.run());

    let admin_listener = listen(options.admin_port).await?;
    let webhook_listener = listen(options.webhook_port).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), webhook = %webhook_listener.local_addr()?, admin = %admin_listener.local_addr()?, "listening");
    let admin = Admin::new(caches.clone(), certificate.clone(), shutdown.draining.clone(), &metrics)?;
    graceful.spawn(
        "admin",
        Server { router: admin.router(), tls: None, shutdown: shutdown.clone(), uses_file_reserve: true }
            .run(admin_listener),
    );

    let webhook = Webhook::new(clients.calls.clone(), service.clone(), caches.clone(), settings.clone(), &metrics)?;
    let webhook = Server {
        router: webhook.router(),
        tls: Some(certificate.acceptor()?),
        shutdown: shutdown.clone(),
        uses_file_reserve: false,
    };
    let loaded = caches.clone();
    graceful.spawn("webhook", async move {
        // An answer from half-loaded caches could hand out a port that is in use.
        if webhook.shutdown.stopped.run_until_cancelled(loaded.registry.started()).await.is_some() {
            webhook.run(webhook_listener).await;
        }
    });

    let election = Election::new(&clients, &service, identity());
    let leader = Leader::new(clients.calls, caches.clone(), settings, service.namespace.to_string(), ipv6, &metrics)?;
    // Last, as the watches can take every file that is left.
    for (resource, task) in caches.registry.tasks(&clients.watches) {
        background.spawn(format!("{resource} watch"), task);
    }
    graceful.spawn("reconciler", leader.run(election, shutdown.draining.clone()));
    Ok((background, graceful))
}

/// On both address families where the node has IPv6.
async fn listen(port: u16) -> Result<TcpListener> {
    let addresses: [SocketAddr; 2] = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on port {port}"))
}

/// The pod's name. A container that restarts in it takes its own Lease back at once.
fn identity() -> String {
    match (std::env::var("HOSTNAME").unwrap_or_default(), std::process::id()) {
        (host, 1) if !host.is_empty() => host,
        (host, process) => format!("{host}_{process}_{}", k8s_openapi::jiff::Timestamp::now().as_nanosecond()),
    }
}

/// Builds every part that has metrics, and runs none.
#[cfg(test)]
pub fn all_metrics() -> Metrics {
    let metrics = Metrics::default();
    let client = kube::Client::try_from(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
    let settings = Reloader::start(None, &metrics).unwrap().current();
    let caches = Arc::new(Caches::new(&client, &Key::new("a", "b"), &settings));
    Admin::new(caches.clone(), Served::new(&metrics).unwrap(), Default::default(), &metrics).unwrap();
    Webhook::new(client.clone(), Key::new("a", "b"), caches.clone(), settings.clone(), &metrics).unwrap();
    Leader::new(client, caches, settings, String::new(), false, &metrics).unwrap();
    metrics
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_dies_is_named() {
        let mut tasks = Tasks::default();
        tasks.spawn("steady", std::future::pending());
        tasks.spawn("buggy", async { panic!("a bug") });
        assert_eq!(tasks.next_to_end().await.as_deref(), Some("buggy"));
    }
}
