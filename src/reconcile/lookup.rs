//! Resolves each Tunnel's host again and again, so that the policy can judge where it really leads.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;

use super::Context;
use crate::{
    caches::records::TunnelRecord,
    model::destination::{Host, Resolution},
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Step},
        write,
    },
};

/// With the lookup, the delivery and the listener's drain, a name is withdrawn within 30 s.
pub const INTERVAL: Duration = Duration::from_secs(15);

/// The host that was last looked up for each Tunnel, and its last successful answer.
#[derive(Default)]
pub struct Lookups(Mutex<HashMap<Key, Lookup>>);

#[derive(PartialEq)]
struct Lookup {
    host: String,
    resolution: Option<Arc<Resolution>>,
}

fn host_name(record: &TunnelRecord) -> Option<&str> {
    match &record.tunnel.as_ref()?.destination.host {
        Host::Name(name) => Some(name),
        Host::Address(_) => None,
    }
}

impl Lookups {
    pub fn resolution(&self, record: &TunnelRecord) -> Option<Arc<Resolution>> {
        self.0
            .lock()
            .get(&record.stored.key)
            .filter(|lookup| host_name(record) == Some(&lookup.host))?
            .resolution
            .clone()
    }

    /// Whether the Tunnel's host has yet to be tried.
    pub fn is_pending(&self, record: &TunnelRecord) -> bool {
        host_name(record)
            .is_some_and(|host| self.0.lock().get(&record.stored.key).is_none_or(|lookup| lookup.host != host))
    }
}

pub struct Watchman {
    pub context: Arc<Context>,
}

pub const STEPS: &[Step<Watchman>] = &[("resolve", |this, record| this.resolve(record).boxed())];

impl Reconciler for Watchman {
    type Pass = Arc<TunnelRecord>;

    fn read(&self, key: &Key) -> Option<Self::Pass> {
        let record = self.context.caches.tunnels.get(key).filter(|record| host_name(record).is_some());
        if record.is_none() {
            self.context.lookups.0.lock().remove(key);
        }
        record
    }

    async fn report(&self, _: Self::Pass, _: Option<&Failure>) -> Result<Option<Duration>, write::Error> {
        Ok(Some(INTERVAL))
    }
}

impl Watchman {
    async fn resolve(&self, record: &TunnelRecord) -> Outcome {
        let host = host_name(record).unwrap_or_default();
        let settings = self.context.settings();
        let answer = self.context.resolver.resolve(&record.stored.key.namespace, host, &settings).await;
        self.note(record, host, answer);
        Ok(Flow::Continue)
    }

    fn note(&self, record: &TunnelRecord, host: &str, answer: Option<Resolution>) {
        let Context { lookups, queues, .. } = &*self.context;
        let resolution = answer.map(Arc::new).or_else(|| lookups.resolution(record));
        let key = &record.stored.key;
        let new = Lookup { host: host.into(), resolution };
        let mut known = lookups.0.lock();
        if known.get(key) != Some(&new) {
            known.insert(key.clone(), new);
            queues.tunnel.add(key.clone());
            if record.current_grant().is_some() {
                queues.proxy.add(record.proxy.clone());
            }
        }
    }
}
