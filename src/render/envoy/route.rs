//! The listener and the cluster of one Tunnel.

use std::{sync::LazyLock, time::Duration};

use serde_json::{Value, json};

use super::{Pod, dns, listen_address};
use crate::model::tunnel::Route;

pub const SHARED_LISTENER_FIELDS: [&str; 3] = ["@type", "access_log", "tcp_keepalive"];
pub const SHARED_CLUSTER_FIELDS: [&str; 4] = ["@type", "cluster_type", "upstream_connection_options", "health_checks"];

/// The control port can close the listeners of this direction, and leave Envoy's own. The number is shorter than the name.
const INBOUND: u8 = 1;
/// A peer that takes nothing from a full buffer for this long is cut off, which frees the memory that it pins.
const STALL_TIMEOUT: &str = "300s";

/// Finds a peer that has vanished. AWS NAT gateways and load balancers also drop a connection after 350 s of silence.
static KEEPALIVE: LazyLock<Value> =
    LazyLock::new(|| json!({"keepalive_time": 60, "keepalive_interval": 15, "keepalive_probes": 4}));

/// The same for every Tunnel, so that it is written once: Envoy fills in the names.
static ACCESS_LOG: LazyLock<Value> = LazyLock::new(|| access_log(&[]));

/// An access log with more keys, or other values for the usual ones.
pub fn access_log(keys: &[(&str, &str)]) -> Value {
    let mut log = json!([{
        "name": "stdout",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog",
            "log_format": {"json_format": {
                "time": "%START_TIME%",
                "tunnel": "%FILTER_CHAIN_NAME%",
                "client": "%DOWNSTREAM_REMOTE_ADDRESS%",
                "destination": "%UPSTREAM_HOST%",
                "bytes_received": "%BYTES_RECEIVED%",
                "bytes_sent": "%BYTES_SENT%",
                "duration_ms": "%DURATION%",
                "flags": "%RESPONSE_FLAGS%",
            }},
        },
    }]);
    for (key, format) in keys {
        log[0]["typed_config"]["log_format"]["json_format"][key] = (*format).into();
    }
    log
}

/// The listener of a Tunnel that needs no Session.
pub fn open_listener(route: &Route, cluster: &str, pod: Pod) -> Value {
    let chain = json!({"name": route.name, "filters": [tcp_proxy(route, cluster, &ACCESS_LOG)]});
    // Envoy refuses to move a listener to another address, so the port is its identity.
    listener(&route.port.to_string(), route, vec![chain], pod)
}

pub fn listener(name: &str, route: &Route, chains: Vec<Value>, pod: Pod) -> Value {
    json!({
        "@type": "type.googleapis.com/envoy.config.listener.v3.Listener",
        "name": name,
        "address": listen_address(route.port.number(), pod.ipv6),
        "traffic_direction": INBOUND,
        "per_connection_buffer_limit_bytes": pod.memory.buffer_bytes(),
        "per_connection_buffer_high_watermark_timeout": STALL_TIMEOUT,
        "tcp_keepalive": *KEEPALIVE,
        "filter_chains": chains,
    })
}

pub fn tcp_proxy(route: &Route, cluster: &str, access_log: &Value) -> Value {
    json!({
        "name": "tcp",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy",
            "stat_prefix": route.name,
            "cluster": cluster,
            "idle_timeout": route.tunnel.idle_timeout.map(seconds),
            "access_log": access_log,
        },
    })
}

pub fn cluster(route: &Route, name: &str, pod: Pod) -> Value {
    let tunnel = &route.tunnel;
    let address = json!({"socket_address": {"address": dns::address(route), "port_value": tunnel.destination.port}});
    let mut cluster = json!({
        "@type": "type.googleapis.com/envoy.config.cluster.v3.Cluster",
        "name": name,
        "connect_timeout": tunnel.connect_timeout.map(seconds),
        "circuit_breakers": tunnel.max_connections.map(|max| json!({"thresholds": [{"max_connections": max}]})),
        "health_checks": tunnel.health_check.map(|interval| json!([{
            "tcp_health_check": {},
            "interval": seconds(interval),
            "no_traffic_interval": seconds(interval),
            "timeout": "3s",
            "healthy_threshold": 1,
            "unhealthy_threshold": 2,
        }])),
        "load_assignment": {"cluster_name": "-", "endpoints": [{"lb_endpoints": [{"endpoint": {"address": address}}]}]},
        "per_connection_buffer_limit_bytes": pod.memory.buffer_bytes(),
        "upstream_connection_options": {"tcp_keepalive": *KEEPALIVE},
    });
    if tunnel.host_name().is_some() {
        dns::follow(&mut cluster, pod.is_current);
    }
    cluster
}

/// A duration in the form of Protobuf's JSON.
pub fn seconds(duration: Duration) -> String {
    format!("{}s", duration.as_millis() as f64 / 1000.0)
}
