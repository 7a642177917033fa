//! Reads Envoy's statistics into a report.

use std::collections::{HashMap, HashSet};

use crate::model::{names::digest, tunnel::transit_port::TransitPort};

/// Users choose the image, so the text could be anything. A full Proxy that replaces every Tunnel has half of this.
const MAX_ENTRIES: usize = 5000;

/// What one pod says it serves. Names are kept as digests.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// The version of the clusters. It is empty until the first has loaded.
    pub(super) version: String,
    pub(super) listeners_version: String,
    pub(super) clusters: HashMap<u64, Cluster>,
    /// Each with whether it has connections.
    pub(super) sessions: HashMap<u64, bool>,
    /// The ports that it listens on, if those were asked for.
    pub(super) ports: HashSet<TransitPort>,
    /// Whether Tollgate has closed its listeners. Only a restart opens them again.
    pub(super) is_closed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Cluster {
    pub tunnel: u64,
    pub upstream: Upstream,
    pub has_connections: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Upstream {
    pub resolved: bool,
    pub healthy: bool,
}

impl Report {
    /// The path that gives the statistics. The listeners' are needed only from a pod that has refused one.
    pub fn path(with_listeners: bool) -> String {
        let usual = "version_text|listener_stopped|membership_total|membership_healthy|check[.]success|upstream_cx_active|active_connections";
        let listeners = if with_listeners { "|%5Elistener[.].*downstream_cx_total" } else { "" };
        format!("/stats?filter=({usual}{listeners})$").replace('|', "%7C")
    }

    /// `None` if it names too much to keep.
    pub fn parse(text: &str) -> Option<Self> {
        let mut report = Self::default();
        let mut unchecked = Vec::new();
        for (name, value) in text.lines().filter_map(|line| line.split_once(": ")) {
            let Some((scope, statistic)) = name.rsplit_once('.') else { continue };
            let version = || value.trim_matches('"').chars().take(64).collect();
            let is_set = value != "0";
            match (scope.split_once('.').unwrap_or((scope, "")), statistic) {
                (("cluster_manager", "cds"), "version_text") => report.version = version(),
                (("listener_manager", "lds"), "version_text") => report.listeners_version = version(),
                (("listener_manager", ""), "listener_stopped") => report.is_closed = is_set,
                (("listener", address), "downstream_cx_total") => report.ports.extend(port_of(address)),
                (("connection_limit", id), "active_connections") => drop(report.sessions.insert(digest(id), is_set)),
                (("cluster", check), "success") if !is_set => {
                    unchecked.extend(check.strip_suffix(".health_check").map(digest))
                }
                (("cluster", name), _) => report.note_cluster(name, statistic, is_set),
                _ => {}
            }
            if report.clusters.len() + report.sessions.len() + report.ports.len() > MAX_ENTRIES {
                return None;
            }
        }
        // An address from DNS counts as healthy until its checks have failed.
        for name in unchecked {
            report.clusters.entry(name).and_modify(|cluster| cluster.upstream.healthy = false);
        }
        Some(report)
    }

    fn note_cluster(&mut self, name: &str, statistic: &str, is_set: bool) {
        // A Tunnel's cluster is its name, an underscore and a digest.
        let Some((tunnel, _)) = name.rsplit_once('_').filter(|_| name != "envoy_admin" && !name.contains('.')) else {
            return;
        };
        let cluster = self
            .clusters
            .entry(digest(name))
            .or_insert_with(|| Cluster { tunnel: digest(tunnel), ..Cluster::default() });
        match statistic {
            "membership_total" => cluster.upstream.resolved = is_set,
            "membership_healthy" => cluster.upstream.healthy = is_set,
            "upstream_cx_active" => cluster.has_connections = is_set,
            _ => {}
        }
    }

    /// Whether the clusters and the listeners are of one version.
    pub fn is_whole(&self) -> bool {
        self.version == self.listeners_version
    }

    /// Whether the pod has finished loading, given the report before if this one is not whole.
    ///
    /// Both files change in one step, and Envoy loads them on the thread that answers. So if the listeners
    /// are still behind the same clusters, it has refused one of them. It serves the others.
    pub fn is_settled(&self, earlier: Option<&Self>) -> bool {
        !self.version.is_empty() && (self.is_whole() || earlier.is_some_and(|earlier| earlier.version == self.version))
    }
}

/// From an address such as `0.0.0.0_10000`.
fn port_of(address: &str) -> Option<TransitPort> {
    TransitPort::new(address.rsplit_once('_')?.1.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_tunnels_and_sessions_are_kept_and_an_unchecked_address_is_not_healthy() {
        let report = Report::parse(
            "cluster.db_1.health_check.success: 0\ncluster.db_1.membership_healthy: 1\ncluster.db_1.membership_total: 1\n\
             cluster.db_1.upstream_cx_active: 2\ncluster.envoy_admin.upstream_cx_active: 1\n\
             cluster.Sessions.upstream_cx_active: 1\ncluster.Sessions.health_check.success: 3\n\
             connection_limit.sa.active_connections: 0\nlistener_manager.listener_stopped: 1",
        )
        .unwrap();
        let upstream = Upstream { resolved: true, healthy: false };
        assert_eq!(
            report.clusters,
            [(digest("db_1"), Cluster { tunnel: digest("db"), upstream, has_connections: true })].into()
        );
        assert_eq!((report.sessions, report.is_closed), ([(digest("sa"), false)].into(), true));
    }

    #[test]
    fn listeners_that_stay_behind_their_clusters_were_refused() {
        let of = |version: &str| Report { version: version.into(), listeners_version: "0".into(), ..Report::default() };
        let settled = [None, Some(of("1")), Some(of("2"))].map(|earlier| of("2").is_settled(earlier.as_ref()));
        assert_eq!(settled, [false, false, true]);
    }

    #[test]
    fn too_many_names_give_no_report() {
        let text: String = (0..=MAX_ENTRIES).map(|index| format!("cluster.a_{index}.membership_total: 1\n")).collect();
        assert_eq!(Report::parse(&text), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_other_line_gives_a_version_or_a_session(line in "(cluster\\.|connection_limit\\.|listener\\.)?.{0,12}: .{0,3}") {
            let report = Report::parse(&line).unwrap();
            prop_assert!(!report.is_settled(None) && report.sessions.is_empty());
        }
    }
}
