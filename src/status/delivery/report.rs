//! Reads Envoy's statistics.

use std::collections::HashMap;

/// What one pod says it has loaded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub(super) version: String,
    pub(super) clusters: HashMap<String, Upstream>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Upstream {
    pub resolved: bool,
    pub healthy: bool,
}

impl Report {
    /// The request to port 9901 whose answer `parse` reads.
    pub const PATH: &str = "/stats?filter=(version_text%7Cmembership_total%7Cmembership_healthy)$";

    /// `None` between loading the clusters and the listeners of one version.
    pub fn parse(stats: &str) -> Option<Self> {
        let (mut clusters_version, mut listeners_version) = (None, None);
        let mut clusters = HashMap::<String, Upstream>::new();
        for (name, value) in stats.lines().filter_map(|line| line.split_once(": ")) {
            match (name, name.strip_prefix("cluster.").and_then(|name| name.rsplit_once('.'))) {
                ("cluster_manager.cds.version_text", _) => clusters_version = Some(value),
                ("listener_manager.lds.version_text", _) => listeners_version = Some(value),
                (_, Some((cluster, "membership_total"))) => {
                    clusters.entry(cluster.into()).or_default().resolved = value != "0"
                }
                (_, Some((cluster, "membership_healthy"))) => {
                    clusters.entry(cluster.into()).or_default().healthy = value != "0"
                }
                _ => {}
            }
        }
        let version = clusters_version.filter(|_| clusters_version == listeners_version)?;
        Some(Self { version: version.trim_matches('"').into(), clusters })
    }
}
