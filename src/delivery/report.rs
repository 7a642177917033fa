//! Reads Envoy's statistics.

use std::collections::{HashMap, HashSet};

use crate::model::transit_port::TransitPort;

/// What one pod says it has loaded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub(super) version: String,
    pub(super) clusters: HashMap<String, Upstream>,
    pub(super) sessions: HashSet<String>,
    /// The ports that it listens on, if it refused a listener of this version.
    pub(super) partial: Option<HashSet<TransitPort>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Upstream {
    pub resolved: bool,
    pub healthy: bool,
}

/// One answer from port 9901.
#[derive(Default)]
pub struct Stats {
    clusters_version: String,
    listeners_version: String,
    clusters: HashMap<String, Upstream>,
    sessions: HashSet<String>,
    ports: HashSet<TransitPort>,
}

impl Stats {
    pub const PATH: &str =
        "/stats?filter=(version_text%7Cmembership_total%7Cmembership_healthy%7Ccheck[.]success%7Cactive_connections)$";
    pub const PATH_WITH_LISTENERS: &str = "/stats?filter=(version_text%7Cmembership_total%7Cmembership_healthy%7Ccheck[.]success%7Cactive_connections%7C%5Elistener[.].*downstream_cx_total)$";

    /// Users choose the image, so the text could be anything. Only the clusters and Sessions that are `wanted` are kept.
    pub fn parse(text: &str, wanted: &HashSet<String>) -> Self {
        let mut stats = Self::default();
        let mut unchecked = Vec::new();
        let version = |value: &str| value.trim_matches('"').chars().take(64).collect();
        for (name, value) in text.lines().filter_map(|line| line.split_once(": ")) {
            let Some((scope, statistic)) = name.rsplit_once('.') else { continue };
            let cluster = scope.strip_prefix("cluster.").filter(|cluster| wanted.contains(*cluster));
            match (scope, cluster, statistic) {
                ("cluster_manager.cds", _, "version_text") => stats.clusters_version = version(value),
                ("listener_manager.lds", _, "version_text") => stats.listeners_version = version(value),
                (_, Some(cluster), "membership_total") => {
                    stats.clusters.entry(cluster.into()).or_default().resolved = value != "0"
                }
                (_, Some(cluster), "membership_healthy") => {
                    stats.clusters.entry(cluster.into()).or_default().healthy = value != "0"
                }
                (_, _, "success") if value == "0" => {
                    unchecked.extend(scope.strip_prefix("cluster.").and_then(|rest| rest.strip_suffix(".health_check")))
                }
                (_, _, "active_connections") => {
                    let id = scope.strip_prefix("connection_limit.").filter(|id| wanted.contains(*id));
                    stats.sessions.extend(id.map(String::from));
                }
                (_, _, "downstream_cx_total") => stats.ports.extend(listener_port(scope)),
                _ => {}
            }
        }
        // An address from DNS counts as healthy until its checks have failed.
        for cluster in unchecked {
            stats.clusters.get_mut(cluster).into_iter().for_each(|upstream| upstream.healthy = false);
        }
        stats
    }

    /// Whether the clusters and the listeners are of one version.
    pub fn is_whole(&self) -> bool {
        self.clusters_version == self.listeners_version
    }

    pub fn into_report(self) -> Option<Report> {
        let partial = (!self.is_whole()).then_some(self.ports);
        Some(Report { version: self.clusters_version, clusters: self.clusters, sessions: self.sessions, partial })
            .filter(|report| !report.version.is_empty())
    }

    /// The report of a pod that was asked again because `earlier` was not whole.
    ///
    /// Both files change in one step, and Envoy loads them on the thread that answers. So if the listeners
    /// are still behind the same clusters, it has refused one of them. It serves the others.
    pub fn into_report_after(self, earlier: &Self) -> Option<Report> {
        (self.is_whole() || self.clusters_version == earlier.clusters_version).then_some(self)?.into_report()
    }
}

/// From a scope such as `listener.0.0.0.0_10000`.
fn listener_port(scope: &str) -> Option<TransitPort> {
    TransitPort::new(scope.strip_prefix("listener.")?.rsplit_once('_')?.1.parse().ok()?)
}
