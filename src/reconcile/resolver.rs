//! DNS, as the pods of another namespace see it.

use std::time::Duration;

use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, ResolveHosts},
    net::runtime::TokioRuntimeProvider,
    system_conf::read_system_conf,
};
use tokio::time::timeout;

use crate::{
    cloud::provider,
    model::{
        destination::Resolution,
        settings::{Settings, cloud::Dns},
    },
};

/// With the lookup, the delivery and the listener's drain, a name is withdrawn within 30 s.
pub const LOOKUP_INTERVAL: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("cannot set up DNS from /etc/resolv.conf: {0}")]
pub struct Error(String);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LookupError {
    #[error("no such name")]
    NotFound,
    #[error("no answer within {TIMEOUT:?}")]
    TimedOut,
    #[error("{0}")]
    Failed(String),
}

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
        let (config, mut options) = read_system_conf().map_err(|error| Error(error.to_string()))?;
        let domains = config.search().iter().map(|domain| domain.to_ascii().trim_end_matches('.').into()).collect();
        let search = SearchPath { domains, ndots: options.ndots, own_namespace: own_namespace.into() };
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        options.use_hosts_file = ResolveHosts::Never;
        options.cache_size = 0;
        options.timeout = Duration::from_secs(2);
        let dns = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            .with_options(options)
            .build()
            .map_err(|error| Error(error.to_string()))?;
        Ok(Self { dns, search })
    }

    pub async fn resolve(&self, namespace: &str, host: &str, settings: &Settings) -> Result<Resolution, LookupError> {
        let names = self.search.candidates(namespace, host, provider(settings).dns());
        timeout(TIMEOUT, self.first_answer(names)).await.unwrap_or(Err(LookupError::TimedOut))
    }

    async fn first_answer(&self, names: Vec<String>) -> Result<Resolution, LookupError> {
        let mut failure = LookupError::NotFound;
        for name in names {
            // From raw labels, since the text parser refuses underscores in some places and Envoy does not.
            let Ok(query) = hickory_resolver::proto::rr::Name::from_labels(name.split('.').map(str::as_bytes)) else {
                continue;
            };
            let answer = match self.dns.lookup_ip(query).await {
                Ok(answer) => answer,
                Err(error) if error.is_no_records_found() => continue,
                Err(error) => {
                    failure = LookupError::Failed(error.to_string());
                    continue;
                }
            };
            let mut addresses: Vec<_> = answer.iter().map(|address| address.to_canonical()).collect();
            addresses.sort();
            if !addresses.is_empty() {
                return Ok(Resolution { name, addresses });
            }
        }
        Err(failure)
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
