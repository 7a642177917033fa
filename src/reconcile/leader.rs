//! Runs the controllers while this replica holds the Lease and ktunnels' controller does not run.

use std::{sync::Arc, time::Duration};

use kube::Client;
use prometheus::Gauge;
use tokio_util::sync::CancellationToken;

use super::{Context, resolver::Resolver, session::NoticeMetrics};
use crate::{
    caches::{Caches, ktunnels},
    config,
    runtime::{controller::ControllerMetrics, lease::Election, metrics::Metrics},
};

pub struct Leader {
    pub(super) client: Client,
    pub(super) caches: Arc<Caches>,
    pub(super) settings: config::Current,
    pub(super) ipv6: bool,
    pub(super) own_namespace: Arc<str>,
    pub(super) resolver: Arc<Resolver>,
    pub(super) notice_metrics: NoticeMetrics,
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
            resolver: Resolver::from_system(&own_namespace)?.into(),
            own_namespace: own_namespace.into(),
            notice_metrics: NoticeMetrics::new(metrics)?,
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
                poll_until(|| !self.caches.ktunnels_is_running()).await;
                self.waiting.set(0.0);
                tracing::info!("ktunnels has stopped; taking over");
            }
            tokio::select! {
                () = poll_until(|| self.caches.ktunnels_is_running()) => {}
                () = super::run(Context::new(self).into(), &self.metrics) => return tracing::error!("a controller died"),
            }
        }
    }
}

/// A Lease expires without any watch event, so its cache is polled.
async fn poll_until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
