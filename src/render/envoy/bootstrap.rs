use serde_json::{Value, json};

use super::{CLUSTERS_FILE, DIRECTORY, LISTENERS_FILE, PodOptions, admin};
use crate::model::input::decode::drop_nulls;

/// Envoy keeps over a hundred statistics for each Tunnel, and they are most of its memory.
const KEPT_PREFIXES: [&str; 4] = ["server.", "overload.", "cluster_manager.", "listener_manager."];
const KEPT_SUFFIXES: [&str; 17] = [
    ".active_connections",
    ".downstream_cx_total",
    ".downstream_cx_rx_bytes_total",
    ".downstream_cx_tx_bytes_total",
    ".idle_timeout",
    ".upstream_cx_total",
    ".upstream_cx_active",
    ".upstream_cx_connect_fail",
    ".upstream_cx_connect_timeout",
    ".upstream_cx_none_healthy",
    ".upstream_cx_overflow",
    ".membership_total",
    ".membership_healthy",
    ".health_check.success",
    ".dns_query_success",
    ".dns_query_failure",
    ".dns_address_filter_out",
];

pub fn bootstrap(PodOptions { ipv6, memory, has_sidecar }: PodOptions) -> Value {
    let prefixes = KEPT_PREFIXES.iter().map(|prefix| json!({"prefix": prefix}));
    let suffixes = KEPT_SUFFIXES.iter().map(|suffix| json!({"suffix": suffix}));
    let mut bootstrap = json!({
        "node": {"id": "tollgate", "cluster": "tollgate"},
        "admin": {"address": {"pipe": {"path": admin::SOCKET}}},
        "dynamic_resources": {"cds_config": watched(CLUSTERS_FILE), "lds_config": watched(LISTENERS_FILE)},
        "static_resources": {"listeners": [admin::public_listener(ipv6, has_sidecar)], "clusters": admin::clusters(has_sidecar)},
        "stats_config": {
            "stats_matcher": {"inclusion_list": {"patterns": prefixes.chain(suffixes).collect::<Vec<_>>()}},
            // Otherwise each name would make Prometheus metrics of its own.
            "stats_tags": [{"tag_name": "envoy.dns_cache", "regex": r"^dns_cache\.((\w+)\.)"}],
        },
        "layered_runtime": {"layers": [{
            "name": "tollgate",
            "static_layer": {
                // A database's reset would otherwise reach kubectl, which ends the whole port-forward.
                "envoy.reloadable_features.propagate_upstream_rst_through_tunneled_tcp_proxy": false,
            },
        }]},
        "overload_manager": memory.overload_manager(),
    });
    drop_nulls(&mut bootstrap);
    bootstrap
}

/// The kubelet swaps a symbolic link in the directory, and never touches the file itself.
pub fn watched(file: &str) -> Value {
    json!({
        "resource_api_version": "V3",
        "path_config_source": {"path": format!("{DIRECTORY}/{file}"), "watched_directory": {"path": DIRECTORY}},
    })
}
