//! The reconcilers: read, check, render, apply, report.

mod abandoned;
mod delivery;
mod events;
mod findings;
mod function;
mod grant;
mod lookup;
mod mounts;
mod node_pool;
mod old_listener;
mod proxy;
mod resolver;
mod screen;
mod subject;
mod takeover;
mod tunnel;
mod wake;
mod workload;

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use kube::Client;
use prometheus::Gauge;
use tokio_util::sync::CancellationToken;

use crate::{
    caches::{Caches, ktunnels},
    config,
    model::settings::{Settings, runtime::Tuning},
    runtime::{
        controller::{Controller, ControllerMetrics, Inbox},
        lease::Election,
        metrics::Metrics,
        queue::Queue,
    },
};

/// Lookups and polls spend their time waiting, and one that hangs should not delay the rest.
const WAITING_WORKERS: NonZeroUsize = NonZeroUsize::new(128).unwrap();

/// What the reconcilers share. It lasts one term of leadership, as what it remembers goes stale under another leader.
struct Context {
    client: Client,
    caches: Arc<Caches>,
    settings: config::Current,
    /// Whether the cluster's Services are IPv6.
    ipv6: bool,
    own_namespace: String,
    resolver: Arc<resolver::Resolver>,
    queues: Queues,
    deliveries: delivery::Deliveries,
    lookups: lookup::Lookups,
    grants: grant::Grants,
    mount_failures: mounts::MountFailures,
    events: events::Events,
}

struct Queues {
    proxy: Arc<Queue>,
    tunnel: Arc<Queue>,
    function: Arc<Queue>,
    pool: Arc<Queue>,
    delivery: Arc<Queue>,
    lookup: Arc<Queue>,
    abandoned: Arc<Queue>,
    mounts: Arc<Queue>,
}

impl Context {
    fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }
}

pub struct Leader {
    client: Client,
    caches: Arc<Caches>,
    settings: config::Current,
    ipv6: bool,
    own_namespace: String,
    resolver: Arc<resolver::Resolver>,
    metrics: ControllerMetrics,
    leading: Gauge,
    waiting: Gauge,
}

impl Leader {
    pub fn new(
        client: Client,
        caches: Arc<Caches>,
        settings: config::Current,
        own_namespace: String,
        ipv6: bool,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            client,
            caches,
            settings,
            ipv6,
            resolver: resolver::Resolver::from_system(&own_namespace)?.into(),
            own_namespace,
            metrics: ControllerMetrics::new(metrics)?,
            leading: metrics.single_gauge("tollgate_leader", "1 on the replica that holds the Lease.")?,
            waiting: metrics
                .single_gauge("tollgate_waiting_for_ktunnels", "1 while the leader waits for ktunnels to stop.")?,
        })
    }

    /// Reconciles whenever this replica holds the Lease. It returns on `shutdown`, or if a controller dies.
    pub async fn run(self, mut election: Election, shutdown: CancellationToken) {
        let terms = async {
            self.caches.registry.started().await;
            self.caches.ktunnels_lease.synced().await;
            loop {
                election.acquire().await;
                tracing::info!("leading");
                self.leading.set(1.0);
                tokio::select! {
                    () = election.hold() => tracing::warn!("lost the Lease; no longer writing"),
                    () = self.lead() => return,
                }
                self.leading.set(0.0);
                self.waiting.set(0.0);
            }
        };
        shutdown.run_until_cancelled(terms).await;
        self.leading.set(0.0);
        election.release().await;
    }

    async fn lead(&self) {
        loop {
            if self.caches.ktunnels_is_running() {
                tracing::warn!("{}", ktunnels::WAITING);
                self.waiting.set(1.0);
                self.until_ktunnels_runs(false).await;
                self.waiting.set(0.0);
                tracing::info!("ktunnels has stopped; taking over");
            }
            tokio::select! {
                () = self.until_ktunnels_runs(true) => {}
                () = self.reconcile() => return tracing::error!("a controller died"),
            }
        }
    }

    /// Polls memory, as a Lease expires without any event.
    async fn until_ktunnels_runs(&self, running: bool) {
        while self.caches.ktunnels_is_running() != running {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn reconcile(&self) {
        let runtime = self.settings.borrow().runtime.clone();
        let inbox = |name, tuning| Inbox::new(name, tuning, &self.metrics);
        let waiting = || Tuning { workers: WAITING_WORKERS, ..Tuning::default() };
        let proxy = inbox("proxy", runtime.proxy);
        let tunnel = inbox("tunnel", runtime.tunnel);
        let delivery = inbox("delivery", waiting());
        let lookup = inbox("lookup", waiting());
        let function = inbox("function", runtime.function);
        let abandoned = inbox("abandoned", Tuning::default());
        let mounts = inbox("mounts", Tuning::default());
        let pool = inbox("node-pool", runtime.node_pool);
        let context = Arc::new(Context {
            client: self.client.clone(),
            caches: self.caches.clone(),
            settings: self.settings.clone(),
            ipv6: self.ipv6,
            own_namespace: self.own_namespace.clone(),
            resolver: self.resolver.clone(),
            queues: Queues {
                proxy: proxy.queue.clone(),
                tunnel: tunnel.queue.clone(),
                function: function.queue.clone(),
                pool: pool.queue.clone(),
                delivery: delivery.queue.clone(),
                lookup: lookup.queue.clone(),
                abandoned: abandoned.queue.clone(),
                mounts: mounts.queue.clone(),
            },
            deliveries: delivery::Deliveries::default(),
            lookups: lookup::Lookups::default(),
            grants: grant::Grants::default(),
            mount_failures: mounts::MountFailures::default(),
            events: events::Events::new(self.client.clone()),
        });
        let proxy = Controller::new(proxy, proxy::Proxies(context.clone()), proxy::STEPS);
        let tunnel = Controller::new(tunnel, tunnel::Tunnels(context.clone()), tunnel::STEPS);
        let delivery = Controller::new(delivery, delivery::Courier::new(context.clone()), delivery::STEPS);
        let lookup = Controller::new(lookup, lookup::Watchman { context: context.clone() }, lookup::STEPS);
        let abandoned = Controller::new(abandoned, abandoned::Abandoned(context.clone()), abandoned::STEPS);
        let pool = Controller::new(pool, node_pool::Pools(context.clone()), node_pool::STEPS);
        let function = Controller::new(function, function::Functions(context.clone()), function::STEPS);
        let mounts = Controller::new(mounts, mounts::MountController::new(context.clone()), mounts::STEPS);
        tokio::select! {
            () = wake::run(context.clone()) => {}
            () = function.run() => {}
            () = proxy.run() => {}
            () = tunnel.run() => {}
            () = delivery.run() => {}
            () = lookup.run() => {}
            () = pool.run() => {}
            () = abandoned.run() => {}
            () = mounts.run() => {}
        }
    }
}
