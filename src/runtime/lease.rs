//! Picks the replica that writes, by client-go's rules.
//!
//! A leader stops when it cannot renew, and a follower takes over as soon as the Lease is released.
//! The crates for this give neither promise.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Key, client::Clients};

/// A follower waits this long after the Lease last changed.
const DURATION: Duration = Duration::from_secs(15);
/// A leader stops this long after its last renewal, which is before any follower starts.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Election {
    api: Api<Lease>,
    watches: Api<Lease>,
    name: String,
    identity: String,
    /// The Lease as last read, and since when by our own clock, as clocks of nodes differ.
    seen: Option<(LeaseSpec, Instant)>,
    renewed: Instant,
}

impl Election {
    pub fn new(clients: &Clients, lease: &Key, identity: String) -> Self {
        Self {
            api: Api::namespaced(clients.calls.clone(), &lease.namespace),
            watches: Api::namespaced(clients.watches.clone(), &lease.namespace),
            name: lease.name.to_string(),
            identity,
            seen: None,
            renewed: Instant::now(),
        }
    }

    /// Returns once this replica leads.
    pub async fn acquire(&mut self) {
        let config = watcher::Config::default().fields(&format!("metadata.name={}", self.name)).timeout(20);
        let mut changes = watcher(self.watches.clone(), config).default_backoff().boxed();
        while self.attempt().await != Some(true) {
            let _ = timeout(RETRY * 2, changes.next()).await;
        }
    }

    /// Renews the Lease, and returns once this replica no longer leads.
    pub async fn hold(&mut self) {
        loop {
            let deadline = self.renewed + RENEW_DEADLINE;
            let renewal = async {
                sleep(RETRY).await;
                self.attempt().await
            };
            if matches!(timeout_at(deadline, renewal).await, Err(_) | Ok(Some(false))) {
                return;
            }
        }
    }

    /// Lets a follower take over at once.
    pub async fn release(&self) {
        let release = async {
            // A renewal that was abandoned in flight can land between the read and the write.
            match self.clear_holder().await {
                Err(kube::Error::Api(status)) if status.code == 409 => self.clear_holder().await,
                result => result,
            }
        };
        if !matches!(timeout(CALL_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease; it will expire");
        }
    }

    async fn clear_holder(&self) -> Result<(), kube::Error> {
        let mut lease = self.api.get(&self.name).await?;
        if lease.spec.get_or_insert_default().holder_identity.take().as_ref() == Some(&self.identity) {
            self.api.replace(&self.name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }

    /// Whether this replica leads, or `None` if that could not be found out.
    async fn attempt(&mut self) -> Option<bool> {
        match timeout(CALL_TIMEOUT, self.take_or_renew()).await {
            Ok(Ok(leads)) => return Some(leads),
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot reach the Lease"),
            Err(_) => tracing::warn!("cannot reach the Lease: timed out"),
        }
        None
    }

    async fn take_or_renew(&mut self) -> Result<bool, kube::Error> {
        let started = Instant::now();
        let stored = self.api.get_opt(&self.name).await?;
        let exists = stored.is_some();
        let mut lease = stored.unwrap_or_else(|| Lease {
            metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() },
            spec: None,
        });
        let spec = lease.spec.get_or_insert_default();
        self.seen.take_if(|(seen, _)| seen != spec);
        let (_, unchanged_since) = self.seen.get_or_insert_with(|| (spec.clone(), Instant::now()));

        let now = Some(MicroTime(Timestamp::now()));
        match spec.holder_identity.as_deref().filter(|holder| !holder.is_empty()) {
            Some(holder) if holder == self.identity => {}
            Some(_) if unchanged_since.elapsed() < DURATION => return Ok(false),
            _ => {
                spec.holder_identity = Some(self.identity.clone());
                spec.acquire_time.clone_from(&now);
                spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            }
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(DURATION.as_secs() as i32);
        if exists {
            self.api.replace(&self.name, &PostParams::default(), &lease).await?;
        } else {
            self.api.create(&PostParams::default(), &lease).await?;
        }
        self.renewed = started;
        Ok(true)
    }
}
