//! The listener and the cluster of one Tunnel.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::LazyLock,
    time::Duration,
};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{PodOptions, dns, listen_address};
use crate::model::{
    destination::Host,
    policy::address_filter::AddressFilter,
    tunnel::{Route, clients::Clients},
};

pub const LISTENER: &str = "type.googleapis.com/envoy.config.listener.v3.Listener";
pub const CLUSTER: &str = "type.googleapis.com/envoy.config.cluster.v3.Cluster";
pub const SHARED_LISTENER_FIELDS: [&str; 5] =
    ["@type", "access_log", "filter_chain_match", "object_key", "tcp_keepalive"];
pub const SHARED_CLUSTER_FIELDS: [&str; 7] = [
    "@type",
    "health_checks",
    "host_ttl",
    "lb_policy",
    "resolved_address_filter",
    "typed_dns_resolver_config",
    "upstream_connection_options",
];

/// The control port can close the listeners of this direction, and leave Envoy's own. The number is shorter than the name.
const INBOUND: u8 = 1;
/// A peer that takes nothing from a full buffer for this long is cut off, which frees the memory that it pins.
const STALL_TIMEOUT: &str = "300s";
/// Envoy makes no connection to a host that has failed its health check, so it must soon learn that it is back.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Where a port-forward comes from. A mesh's sidecar passes others on from the rest of 127.0.0.0/8.
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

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
                "source": "%UPSTREAM_LOCAL_ADDRESS%",
                "event_time": "%EMIT_TIME%",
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
pub fn open_listener(route: &Route, cluster: &str, pod: PodOptions) -> Value {
    let filters = filters(route, tcp_proxy(route, cluster, &ACCESS_LOG));
    let mut chain = json!({"name": route.name, "filters": filters});
    if let Clients::Ranges(ranges) = &route.clients {
        // Envoy refuses a range that is listed twice.
        let sources = IpNet::aggregate(&[ranges, &LOOPBACK.map(IpNet::from)[..]].concat());
        chain["filter_chain_match"] = json!({"source_prefix_ranges": dns::cidr_ranges(&sources)});
    }
    listener(&route.port.to_string(), route, vec![chain], pod)
}

/// The filters that lead to the destination.
pub fn filters(route: &Route, tcp_proxy: Value) -> Vec<Value> {
    let choose_host =
        dns::chosen_host(route).map(|host| set_filter_state("host", json!({"on_new_connection": [host]})));
    choose_host.into_iter().chain([tcp_proxy]).collect()
}

pub fn listener(name: &str, route: &Route, chains: Vec<Value>, pod: PodOptions) -> Value {
    let port = route.port.number();
    // Under another name, the listener that was open to more is removed even if Envoy refuses this one.
    let (name, address) = match route.clients {
        Clients::PortForwards => {
            (format!("{name}-lo"), json!({"socket_address": {"address": Ipv4Addr::LOCALHOST, "port_value": port}}))
        }
        Clients::Ranges(_) | Clients::Any => (name.into(), listen_address(port, pod.ipv6)),
    };
    json!({
        "@type": LISTENER,
        "name": name,
        "address": address,
        "traffic_direction": INBOUND,
        "per_connection_buffer_limit_bytes": pod.memory.buffer_bytes(),
        "per_connection_buffer_high_watermark_timeout": STALL_TIMEOUT,
        "tcp_keepalive": *KEEPALIVE,
        "filter_chains": chains,
    })
}

pub fn set_filter_state(name: &str, mut config: Value) -> Value {
    config["@type"] = "type.googleapis.com/envoy.extensions.filters.network.set_filter_state.v3.Config".into();
    json!({"name": name, "typed_config": config})
}

pub fn format_string(text: &str) -> Value {
    json!({"text_format_source": {"inline_string": text}})
}

pub fn tcp_proxy(route: &Route, cluster: &str, access_log: &Value) -> Value {
    json!({
        "name": "tcp",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy",
            "stat_prefix": route.name,
            "cluster": cluster,
            "idle_timeout": seconds(route.tunnel.idle_timeout.unwrap_or_default()),
            "access_log": access_log,
        },
    })
}

pub fn cluster(route: &Route, name: &str, filter: &AddressFilter, pod: PodOptions) -> Value {
    let tunnel = &route.tunnel;
    let port = tunnel.destination.port;
    let mut cluster = json!({
        "@type": CLUSTER,
        "name": name,
        "connect_timeout": tunnel.connect_timeout.map(seconds),
        "circuit_breakers": tunnel.max_connections.map(|max| json!({"thresholds": [{"max_connections": max}]})),
        "health_checks": tunnel.health_check.map(|interval| json!([{
            "tcp_health_check": {},
            "interval": seconds(interval),
            "no_traffic_healthy_interval": seconds(interval),
            "no_traffic_interval": seconds(interval.min(RECHECK_INTERVAL)),
            "unhealthy_interval": seconds(interval.min(RECHECK_INTERVAL)),
            "timeout": "3s",
            "healthy_threshold": 1,
            "unhealthy_threshold": 2,
        }])),
        "per_connection_buffer_limit_bytes": pod.memory.buffer_bytes(),
        "upstream_connection_options": {"tcp_keepalive": *KEEPALIVE},
    });
    match (&tunnel.destination.host, &route.resolved_host) {
        (Host::Address(address), _) => {
            let endpoint = json!({"address": {"socket_address": {"address": address, "port_value": port}}});
            cluster["load_assignment"] =
                json!({"cluster_name": "-", "endpoints": [{"lb_endpoints": [{"endpoint": endpoint}]}]});
        }
        (Host::Name(_), Some(name)) => dns::follow(&mut cluster, name, port, filter),
        // A search of Envoy's own could find a name that the policy has not seen.
        (Host::Name(_), None) => {}
    }
    cluster
}

/// A duration in the form of Protobuf's JSON.
pub fn seconds(duration: Duration) -> String {
    format!("{}s", duration.as_millis() as f64 / 1000.0)
}
