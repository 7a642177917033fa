//! The two ports that lead to parts of Envoy's admin interface.

use serde_json::{Value, json};

use super::{listen_address, tls};
use crate::model::{
    proxy::{ADMIN_PORT, CONTROL_PORT},
    session_keys::Pin,
};

/// An abstract Unix socket. A TCP port would be open to any port-forward, and to any Tunnel
/// whose host resolves to loopback.
pub const SOCKET: &str = "@envoy-admin";
const CLUSTER: &str = "envoy_admin";

/// Anyone may read readiness and statistics.
pub fn public_listener(ipv6: bool) -> Value {
    let wait_for_dns = json!({
        "name": "ready",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua",
            "default_source_code": {"inline_string": include_str!("ready.lua")},
        },
    });
    listener(CLUSTER, ADMIN_PORT, ipv6, "GET", &["/ready", "/stats", "/stats/prometheus"], Some(wait_for_dns))
}

/// Only Tollgate may close the Tunnels' listeners, or stop Envoy.
pub fn control_listener(ipv6: bool, name: &str, tollgate: &Pin) -> Value {
    let mut listener =
        listener("envoy_control", CONTROL_PORT, ipv6, "POST", &["/drain_listeners", "/quitquitquit"], None);
    listener["@type"] = "type.googleapis.com/envoy.config.listener.v3.Listener".into();
    listener["listener_filters"] = tls::inspector();
    listener["filter_chains"][0]["filter_chain_match"] = json!({"server_names": [name]});
    listener["filter_chains"][0]["transport_socket"] = tls::transport_socket(tollgate);
    listener["filter_chains"][0]["transport_socket_connect_timeout"] = "5s".into();
    listener
}

fn listener(name: &str, port: u16, ipv6: bool, method: &str, paths: &[&str], filter: Option<Value>) -> Value {
    let route = |path| {
        json!({
            "match": {"path": path, "headers": [{"name": ":method", "string_match": {"exact": method}}]},
            "route": {"cluster": CLUSTER},
        })
    };
    let routes: Vec<Value> = paths.iter().map(route).collect();
    let router = json!({
        "name": "router",
        "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"},
    });
    json!({
        "name": name,
        "address": listen_address(port, ipv6),
        // A pod that is refusing new clients must still answer probes and Tollgate.
        "bypass_overload_manager": true,
        "filter_chains": [{"filters": [{
            "name": "http",
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
                "stat_prefix": name,
                "route_config": {"virtual_hosts": [{"name": "admin", "domains": ["*"], "routes": routes}]},
                "http_filters": Vec::from_iter(filter.into_iter().chain([router])),
            },
        }]}],
    })
}

pub fn cluster() -> Value {
    json!({
        "name": CLUSTER,
        "load_assignment": {
            "cluster_name": CLUSTER,
            "endpoints": [{"lb_endpoints": [{"endpoint": {"address": {"pipe": {"path": SOCKET}}}}]}],
        },
    })
}
