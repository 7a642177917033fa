//! Resolves each Tunnel's host again and again, so that the policy can judge where it really leads.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, ResolveHosts},
    net::{NetError, runtime::TokioRuntimeProvider},
    system_conf::read_system_conf,
};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::Context;
use crate::{
    caches::records::TunnelRecord,
    model::{
        destination::{Host, Resolution},
        settings::{Settings, cloud::Dns},
    },
    render::cloud::provider,
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Step},
        write,
    },
};

/// With the lookup, the delivery and the listener's drain, a name is withdrawn within 30 s.
pub const INTERVAL: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long a new Tunnel waits for its first lookup before it is served without one.
const FIRST_ANSWER: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("cannot set up DNS from /etc/resolv.conf: {0}")]
pub struct Error(#[from] NetError);

/// Resolves a name as a pod in some namespace would.
pub struct Resolver {
    dns: TokioResolver,
    search: SearchPath,
}

struct SearchPath {
    domains: Vec<String>,
    ndots: usize,
    own_namespace: String,
}

impl SearchPath {
    /// The full names to try, in order. A pod's search path is ours with its namespace in place of ours.
    fn candidates(&self, namespace: &str, host: &str, extra: Option<&Dns>) -> Vec<String> {
        let ours = format!("{}.svc.", self.own_namespace);
        let searched = self.domains.iter().map(|domain| match domain.strip_prefix(&ours) {
            Some(cluster) => format!("{host}.{namespace}.svc.{cluster}"),
            None => format!("{host}.{domain}"),
        });
        let added = extra.iter().flat_map(|dns| &dns.searches).map(|domain| format!("{host}.{}", domain.as_str()));
        let mut names: Vec<_> = searched.chain(added).collect();
        let ndots = extra.and_then(|dns| dns.ndots).map_or(self.ndots, usize::from);
        names.insert(if host.matches('.').count() >= ndots { 0 } else { names.len() }, host.into());
        names
    }
}

impl Resolver {
    pub fn from_system(own_namespace: &str) -> Result<Self, Error> {
        let (config, mut options) = read_system_conf()?;
        let domains = config.search().iter().map(|domain| domain.to_ascii().trim_end_matches('.').into()).collect();
        let search = SearchPath { domains, ndots: options.ndots, own_namespace: own_namespace.into() };
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        options.use_hosts_file = ResolveHosts::Never;
        options.cache_size = 0;
        options.timeout = Duration::from_secs(2);
        let dns = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            .with_options(options)
            .build()?;
        Ok(Self { dns, search })
    }

    pub async fn resolve(&self, namespace: &str, host: &str, settings: &Settings) -> Option<Resolution> {
        timeout(TIMEOUT, self.first_answer(self.search.candidates(namespace, host, provider(settings).dns())))
            .await
            .ok()?
    }

    async fn first_answer(&self, names: Vec<String>) -> Option<Resolution> {
        for name in names {
            // From raw labels, since the text parser refuses underscores in some places and Envoy does not.
            let Ok(query) = hickory_resolver::proto::rr::Name::from_labels(name.split('.').map(str::as_bytes)) else {
                continue;
            };
            let Ok(answer) = self.dns.lookup_ip(query).await else { continue };
            let mut addresses: Vec<_> = answer.iter().map(|address| address.to_canonical()).collect();
            addresses.sort();
            if !addresses.is_empty() {
                return Some(Resolution { name, addresses });
            }
        }
        None
    }
}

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
        let mut lookup = pin!(self.context.resolver.resolve(&record.stored.key.namespace, host, &settings));
        let answer = match timeout(FIRST_ANSWER, &mut lookup).await {
            Ok(answer) => answer,
            Err(_) => {
                self.note(record, host, None);
                lookup.await
            }
        };
        self.note(record, host, answer);
        Ok(Flow::Continue)
    }

    fn note(&self, record: &TunnelRecord, host: &str, answer: Option<Resolution>) {
        let Context { lookups, queues, .. } = &*self.context;
        let resolution = answer.map(Arc::new).or_else(|| lookups.resolution(record));
        let (key, new) = (&record.stored.key, Lookup { host: host.into(), resolution });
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_searched_for_as_the_proxys_pods_would() {
        let domains = vec!["ours.svc.cluster.local".into(), "svc.cluster.local".into()];
        let search = SearchPath { domains, ndots: 2, own_namespace: "ours".into() };
        assert_eq!(
            search.candidates("dev", "db.a", None),
            ["db.a.dev.svc.cluster.local", "db.a.svc.cluster.local", "db.a"]
        );
        assert_eq!(search.candidates("dev", "db.a.b", None)[0], "db.a.b");
        let dns = crate::testing::settings("cloud: {local: {dns: {searches: [corp], ndots: 1}}}").cloud.local.dns;
        let names = search.candidates("dev", "db.a", Some(&dns));
        assert_eq!([&names[0], &names[3]], ["db.a", "db.a.corp"]);
    }
}
