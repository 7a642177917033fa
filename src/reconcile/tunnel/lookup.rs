//! Resolves each Tunnel's host regularly, so that the policy can check the addresses that it leads to.

use std::{collections::HashMap, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;

use crate::{
    caches::records::TunnelRecord,
    model::destination::{Host, Resolution},
    reconcile::{
        Context,
        resolver::{LOOKUP_INTERVAL, LookupError},
    },
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write,
    },
};

#[derive(Default)]
pub struct Lookups {
    by_tunnel: Mutex<HashMap<Key, Lookup>>,
}

struct Lookup {
    /// The host that was last looked up.
    host: String,
    /// Its last successful answer.
    resolution: Option<Arc<Resolution>>,
    /// Why the last attempt failed.
    error: Option<LookupError>,
}

fn host_name(record: &TunnelRecord) -> Option<&str> {
    match &record.tunnel.as_ref()?.destination.host {
        Host::Name(name) => Some(name),
        Host::Address(_) => None,
    }
}

impl Lookups {
    pub fn resolution(&self, record: &TunnelRecord) -> Option<Arc<Resolution>> {
        let lookups = self.by_tunnel.lock();
        lookups.get(&record.stored.key).filter(|lookup| host_name(record) == Some(&lookup.host))?.resolution.clone()
    }

    /// Whether the Tunnel's host has yet to be looked up.
    pub fn is_pending(&self, record: &TunnelRecord) -> bool {
        host_name(record)
            .is_some_and(|host| self.by_tunnel.lock().get(&record.stored.key).is_none_or(|lookup| lookup.host != host))
    }

    /// Returns whether the policy has something new to check.
    fn record(&self, tunnel: &Key, host: &str, answer: Result<Resolution, LookupError>) -> bool {
        let mut lookups = self.by_tunnel.lock();
        let old = lookups.remove(tunnel).filter(|old| old.host == host);
        let error = answer.as_ref().err().cloned();
        if let Some(error) =
            error.as_ref().filter(|error| old.as_ref().is_none_or(|old| old.error.as_ref() != Some(error)))
        {
            tracing::warn!(host, %error, "cannot resolve the host; the policy's last verdict stands");
        }
        let old_resolution = old.map(|old| old.resolution);
        let resolution = answer.ok().map(Arc::new).or_else(|| old_resolution.clone()?);
        let is_new = old_resolution.as_ref() != Some(&resolution);
        lookups.insert(tunnel.clone(), Lookup { host: host.into(), resolution, error });
        is_new
    }
}

pub struct LookupController {
    pub(in crate::reconcile) context: Arc<Context>,
}

impl Reconciler for LookupController {
    const NAME: &str = "lookup";
    const STEPS: &[Step<Self>] = &[("resolve", |this, record| this.resolve(record).boxed())];
    type Pass = Arc<TunnelRecord>;

    fn read(&self, key: &Key) -> Result<Self::Pass, Why> {
        self.context.caches.tunnels.get(key).filter(|record| host_name(record).is_some()).ok_or_else(|| {
            self.context.lookups.by_tunnel.lock().remove(key);
            "it is gone, or has no host name"
        })
    }

    async fn report(&self, _: Self::Pass, _: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        Ok(Some(Requeue { after: LOOKUP_INTERVAL, why: "the DNS answer may change" }))
    }
}

impl LookupController {
    async fn resolve(&self, record: &TunnelRecord) -> Outcome {
        let context = &self.context;
        let host = host_name(record).unwrap_or_default();
        let answer = context.resolver.resolve(&record.stored.key.namespace, host, &context.settings()).await;
        if context.lookups.record(&record.stored.key, host, answer) {
            context.wake.lookup_changed(record);
        }
        Ok(Flow::Continue)
    }
}
