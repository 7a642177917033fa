//! DNS, as the pods of another namespace see it.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, ResolveHosts},
    net::{NetError, runtime::TokioRuntimeProvider},
    proto::rr::Name,
    system_conf::read_system_conf,
};
use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::timeout};

use crate::{
    cloud::provider,
    model::{
        destination::Resolution,
        names::digest,
        settings::{Settings, cloud::Dns},
    },
};

/// For a name whose answer someone may be waiting for.
pub const LOOKUP_INTERVAL: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("cannot set up DNS from /etc/resolv.conf: {0}")]
pub struct Error(String);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LookupError {
    #[error("no such name")]
    NotFound,
    #[error("no answer in time")]
    TimedOut,
    #[error("{0}")]
    Failed(String),
}

/// Resolves a name as a pod in some namespace would.
pub struct Resolver {
    dns: TokioResolver,
    search: SearchPath,
    started: Instant,
    recent: Mutex<Recent>,
}

/// The answers asked for in one second, which namespaces share.
#[derive(Default)]
struct Recent {
    second: u64,
    answers: HashMap<String, Arc<OnceCell<Answer>>>,
}

/// A full name's addresses, in order. There is at least one.
type Answer = Result<Vec<IpAddr>, LookupError>;

struct SearchPath {
    domains: Vec<String>,
    ndots: usize,
    own_namespace: String,
}

impl SearchPath {
    /// The full names to try, in order. A pod's search path is ours with its namespace in place of ours.
    fn candidates(&self, namespace: &str, host: &str, extra: Option<&Dns>) -> Vec<String> {
        if let Some(absolute) = host.strip_suffix('.') {
            return vec![absolute.into()];
        }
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
        Ok(Self { dns, search, started: Instant::now(), recent: Mutex::default() })
    }

    pub async fn resolve(&self, namespace: &str, host: &str, settings: &Settings) -> Result<Resolution, LookupError> {
        self.first_answer(self.candidates(namespace, host, settings)).await
    }

    pub fn candidates(&self, namespace: &str, host: &str, settings: &Settings) -> Vec<String> {
        self.search.candidates(namespace, host, provider(settings).dns())
    }

    /// The time until the host's next lookup, if it has one in each `interval`.
    pub fn until_turn(&self, host: &str, interval: Duration) -> Duration {
        until_turn(host, interval, self.started.elapsed())
    }

    /// A query that gets no reply, or that fails for a Service's name, ends the search. Otherwise an outage could
    /// give a host another meaning.
    pub async fn first_answer(&self, names: Vec<String>) -> Result<Resolution, LookupError> {
        let search = async {
            let mut failure = LookupError::NotFound;
            for name in names {
                match self.shared_answer(&name).await {
                    Ok(addresses) => return Ok(Resolution { name: name.into(), addresses }),
                    Err(LookupError::NotFound) => {}
                    Err(LookupError::TimedOut) => return Err(LookupError::TimedOut),
                    Err(error) if name.contains(".svc.") => return Err(error),
                    Err(error) => failure = error,
                }
            }
            Err(failure)
        };
        timeout(TIMEOUT, search).await.unwrap_or(Err(LookupError::TimedOut))
    }

    async fn shared_answer(&self, name: &str) -> Answer {
        let answer = {
            let mut recent = self.recent.lock();
            let second = self.started.elapsed().as_secs();
            if recent.second != second {
                *recent = Recent { second, answers: HashMap::new() };
            }
            recent.answers.entry(name.into()).or_default().clone()
        };
        answer.get_or_init(|| self.ask(name)).await.clone()
    }

    async fn ask(&self, name: &str) -> Answer {
        // From raw labels, since the text parser refuses underscores in some places and Envoy does not.
        let query = Name::from_labels(name.split('.').map(str::as_bytes)).map_err(|_| LookupError::NotFound)?;
        let answer = self.dns.lookup_ip(query).await.map_err(|error| match error {
            NetError::Timeout => LookupError::TimedOut,
            _ if error.is_no_records_found() => LookupError::NotFound,
            _ => LookupError::Failed(error.to_string()),
        })?;
        let mut addresses: Vec<_> = answer.iter().map(|address| address.to_canonical()).collect();
        addresses.sort();
        if addresses.is_empty() { Err(LookupError::NotFound) } else { Ok(addresses) }
    }
}

/// Each host has one second of the interval. That spreads the queries, and lets all namespaces share an answer.
fn until_turn(host: &str, interval: Duration, since_start: Duration) -> Duration {
    let interval = interval.as_secs();
    let second = since_start.as_secs();
    let since_turn = (second + digest(host) % interval) % interval;
    Duration::from_secs(second + interval - since_turn) - since_start
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_host_is_due_within_the_interval_and_always_in_the_same_second(host in "[a-z.]{1,9}", times in [0..99_000u64, 0..99_000u64]) {
            let [first, second] = times.map(Duration::from_millis).map(|now| {
                let wait = until_turn(&host, LOOKUP_INTERVAL, now);
                assert!(!wait.is_zero() && wait <= LOOKUP_INTERVAL);
                (now + wait).as_millis() % LOOKUP_INTERVAL.as_millis()
            });
            prop_assert_eq!(first, second);
        }
    }

    #[test]
    fn a_name_is_searched_for_as_the_proxys_pods_would() {
        let domains = vec!["ours.svc.cluster.local".into(), "svc.cluster.local".into()];
        let search = SearchPath { domains, ndots: 2, own_namespace: "ours".into() };
        assert_eq!(
            search.candidates("dev", "db.a", None),
            ["db.a.dev.svc.cluster.local", "db.a.svc.cluster.local", "db.a"]
        );
        assert_eq!(search.candidates("dev", "db.a.b", None)[0], "db.a.b");
        assert_eq!(search.candidates("dev", "db.a.", None), ["db.a"]);
        let dns = crate::testing::settings("cloud: {local: {dns: {searches: [corp], ndots: 1}}}").cloud.local.dns;
        let names = search.candidates("dev", "db.a", Some(&dns));
        assert_eq!([&names[0], &names[3]], ["db.a", "db.a.corp"]);
    }
}
