//! The two ports that lead to parts of Envoy's admin interface.

use serde_json::{Value, json};

use super::{SERVING_PATH, listen_address, route::LISTENER, tls};
use crate::model::{
    proxy::{ADMIN_PORT, CONTROL_PORT},
    session::keys::Pin,
    sign_in::{STATUS_PATH, STATUS_SOCKET},
};

/// An abstract Unix socket. A TCP port would be open to any port-forward, and to any Tunnel
/// whose host resolves to loopback.
pub const SOCKET: &str = "@envoy-admin";
const CLUSTER: &str = "envoy_admin";
const SIDECAR_CLUSTER: &str = "Sidecar";

/// Anyone may read readiness and statistics.
///
/// The admin interface answers from the thread that loads the configuration, which can be busy for long. A worker
/// answers `SERVING_PATH` by itself.
pub fn public_listener(ipv6: bool, has_sidecar: bool) -> Value {
    let mut routes = admin_routes("GET", &["/ready", "/stats", "/stats/prometheus"]);
    routes.push(json!({"match": {"path": SERVING_PATH}, "direct_response": {"status": 200}}));
    routes.extend(has_sidecar.then(|| json!({"match": {"path": STATUS_PATH}, "route": {"cluster": SIDECAR_CLUSTER}})));
    http_listener(CLUSTER, listen_address(ADMIN_PORT, ipv6), routes, Some(include_str!("ready.lua")))
}

/// Only Tollgate may close the Tunnels' listeners, or stop Envoy.
pub fn control_listener(ipv6: bool, name: &str, tollgate: &Pin) -> Value {
    let routes = admin_routes("POST", &["/drain_listeners", "/quitquitquit"]);
    let mut listener = http_listener("envoy_control", listen_address(CONTROL_PORT, ipv6), routes, None);
    listener["@type"] = LISTENER.into();
    listener["listener_filters"] = tls::inspector();
    listener["filter_chains"][0]["filter_chain_match"] = json!({"server_names": [name]});
    listener["filter_chains"][0]["transport_socket"] = tls::transport_socket(tollgate);
    listener["filter_chains"][0]["transport_socket_connect_timeout"] = "5s".into();
    listener
}

fn admin_routes(method: &str, paths: &[&str]) -> Vec<Value> {
    let route = |path| {
        json!({
            "match": {"path": path, "headers": [{"name": ":method", "string_match": {"exact": method}}]},
            "route": {"cluster": CLUSTER},
        })
    };
    paths.iter().map(route).collect()
}

/// `script` is Lua that sees each request first.
pub fn http_listener(name: &str, address: Value, routes: Vec<Value>, script: Option<&str>) -> Value {
    let script = script.map(|script| {
        json!({
            "name": "script",
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua",
                "default_source_code": {"inline_string": script},
            },
        })
    });
    let router = json!({
        "name": "router",
        "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"},
    });
    json!({
        "name": name,
        "address": address,
        // A pod that is refusing new clients must still answer probes and Tollgate.
        "bypass_overload_manager": true,
        "filter_chains": [{"filters": [{
            "name": "http",
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
                "stat_prefix": name,
                "route_config": {"virtual_hosts": [{"name": "admin", "domains": ["*"], "routes": routes}]},
                "http_filters": Vec::from_iter(script.into_iter().chain([router])),
            },
        }]}],
    })
}

pub fn clusters(has_sidecar: bool) -> Vec<Value> {
    let cluster = |name: &str, socket: &str| {
        let endpoint = json!({"address": {"pipe": {"path": socket}}});
        json!({"name": name, "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": [{"endpoint": endpoint}]}]}})
    };
    let sidecar = has_sidecar.then(|| cluster(SIDECAR_CLUSTER, &format!("@{STATUS_SOCKET}")));
    [cluster(CLUSTER, SOCKET)].into_iter().chain(sidecar).collect()
}
