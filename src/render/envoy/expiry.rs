//! Makes Envoy close a Session's connections at its expiry, with no help from Tollgate.
//!
//! Envoy cannot close a connection at a given time, but it closes those of a host that fails its health check. So
//! each Session has a cluster of its own, whose check asks a clock. Its one host is a second listener, on a Unix
//! socket that no port-forward can reach, and that listener dials the destination. For a Tunnel that signs in, the
//! sidecar is in its place.

use serde_json::{Value, json};

use super::{PodOptions, admin, route, session::ACCESS_LOG, sign_in};
use crate::model::{session::Access, sign_in::SOCKET, tunnel::Route};

pub const SHARED_CLUSTER_FIELDS: [&str; 4] =
    ["@type", "health_check_config", "transport_socket", "transport_socket_matches"];
/// All Sessions share their statistics, under a name that no Tunnel can have.
pub const STATISTICS: &str = "Sessions";
const CLOCK: &str = "envoy_clock";
/// Only a host that has passed a check can fail one. This gives a pod that has just started the time to.
const LEEWAY_SECONDS: i64 = 3;

fn socket(name: &str) -> Value {
    json!({"pipe": {"path": format!("@{name}")}})
}

pub fn clock_listener() -> Value {
    let mut listener = admin::http_listener(CLOCK, socket(CLOCK), Vec::new(), Some(include_str!("clock.lua")));
    listener["@type"] = route::LISTENER.into();
    listener["stat_prefix"] = CLOCK.into();
    listener
}

pub fn cluster(route: &Route, Access { id, session, .. }: &Access, pod: PodOptions) -> Value {
    let plain = json!({
        "name": "plain",
        "typed_config": {"@type": "type.googleapis.com/envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer"},
    });
    let signs_in = route.tunnel.postgres.is_some();
    let endpoint = json!({"address": socket(if signs_in { SOCKET } else { id.as_str() }), "health_check_config": {"address": socket(CLOCK)}});
    json!({
        "@type": route::CLUSTER,
        "name": id.as_str(),
        "alt_stat_name": STATISTICS,
        "load_assignment": {"cluster_name": "-", "endpoints": [{"lb_endpoints": [{"endpoint": endpoint}]}]},
        "per_connection_buffer_limit_bytes": pod.memory.buffer_bytes(),
        // The Tunnel's own cluster, or the sidecar, has the limit.
        "circuit_breakers": {"thresholds": [{"max_connections": i32::MAX}]},
        // It carries the client's address to the log.
        "transport_socket": {
            "name": "client",
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.transport_sockets.proxy_protocol.v3.ProxyProtocolUpstreamTransport",
                "config": {"version": "V2", "added_tlvs": signs_in.then(|| sign_in::header_fields(id))},
                "transport_socket": plain,
            },
        },
        "transport_socket_matches": [{"name": "clock", "match": {"clock": true}, "transport_socket": plain}],
        "close_connections_on_host_health_failure": true,
        "health_checks": [{
            "http_health_check": {"path": format!("/{}", session.expiry().unwrap_or_default().saturating_add(LEEWAY_SECONDS))},
            "transport_socket_match_criteria": {"clock": true},
            "interval": "4s",
            "no_traffic_healthy_interval": "4s",
            "no_traffic_interval": "1s",
            "unhealthy_interval": "1s",
            "timeout": "2s",
            "healthy_threshold": 1,
            // A wrong status fails the check at once. A timeout on a busy node must not.
            "unhealthy_threshold": i32::MAX,
        }],
    })
}

pub fn listener(route: &Route, Access { id, name, session }: &Access, pod: PodOptions) -> Value {
    let mut tcp_proxy = route::tcp_proxy(route, &route.cluster(), &ACCESS_LOG);
    tcp_proxy["typed_config"]["access_log_options"] = json!({"flush_access_log_on_connected": true});
    let names = json!({"tunnel": route.name, "session": name, "user": session.stamp.user.username});
    json!({
        "@type": route::LISTENER,
        "name": id.as_str(),
        "stat_prefix": STATISTICS,
        "address": socket(id.as_str()),
        // The first listener has admitted the connection.
        "bypass_overload_manager": true,
        "per_connection_buffer_limit_bytes": pod.memory.buffer_bytes(),
        "listener_filters": [{
            "name": "client",
            "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol"},
        }],
        "filter_chains": [{"metadata": {"filter_metadata": {"tollgate": names}}, "filters": route::filters(route, tcp_proxy)}],
    })
}
