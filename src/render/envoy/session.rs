//! The listener of a Tunnel that requires Sessions, with one filter chain for each.
//!
//! Any edit of a chain closes its connections, and any edit outside the chains closes everyone's. So nothing
//! here changes while a Session lasts.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{
    Pod, dns,
    route::{self, format_string},
    tls,
};
use crate::model::{session::Access, tunnel::Route};

pub const SHARED_FIELDS: [&str; 9] = [
    "@type",
    "access_log",
    "access_log_options",
    "listener_filters",
    "object_key",
    "on_downstream_tls_handshake",
    "tcp_keepalive",
    "tls_certificate_sds_secret_configs",
    "tls_params",
];
/// For the ClientHello, and again for the rest. Expiry is judged when a connection is accepted.
const HANDSHAKE_TIMEOUT: &str = "5s";
/// No cluster has this name.
const EXPIRED: &str = "expired";

static ACCESS_LOG: LazyLock<Value> = LazyLock::new(|| {
    route::access_log(&[
        ("tunnel", "%METADATA(LISTENER_FILTER_CHAIN:tollgate:tunnel)%"),
        ("event", "%ACCESS_LOG_TYPE%"),
        ("user", "%FILTER_STATE(user:PLAIN)%"),
        ("session", "%FILTER_STATE(session:PLAIN)%"),
    ])
});

/// Names are metadata, as in a format string they would be code. They are copied for the log only after the
/// handshake, or a stranger's failed one would be logged under the holder's name.
static AFTER_HANDSHAKE: LazyLock<Value> = LazyLock::new(|| {
    json!(["user", "session"].map(|key| json!({
        "object_key": key,
        "factory_key": "envoy.string",
        "format_string": format_string(&format!("%METADATA(LISTENER_FILTER_CHAIN:tollgate:{key})%")),
    })))
});

pub fn listener(route: &Route, cluster: &str, accesses: &[&Access], pod: Pod) -> Value {
    // Envoy refuses a listener without chains, and would then keep the last Session.
    let placeholder = json!({"name": "closed", "filter_chain_match": {"server_names": ["closed.invalid"]}});
    let accesses = accesses.iter().filter(|access| access.session.request.tunnel == *route.name);
    let chains = [placeholder].into_iter().chain(accesses.map(|access| chain(route, cluster, access)));
    // Under another name, the open listener is removed even if Envoy refuses this one.
    let mut listener = route::listener(&format!("{}-sessions", route.port), route, chains.collect(), pod);
    listener["listener_filters_timeout"] = HANDSHAKE_TIMEOUT.into();
    listener["listener_filters"] = tls::inspector();
    listener
}

fn chain(route: &Route, cluster: &str, Access { id, name, session }: &Access) -> Value {
    let expiry = session.expiry().unwrap_or_default();
    // Envoy refuses new connections at the expiry, also while Tollgate is down.
    let chosen_cluster = json!({
        "object_key": "envoy.tcp_proxy.cluster",
        "format_string": format_string(&format!("%CEL(int(request.time) < {expiry} ? '{cluster}' : '{EXPIRED}')%")),
    });
    let choose_cluster = route::set_filter_state(
        "session",
        json!({
            "on_new_connection": Vec::from_iter([chosen_cluster].into_iter().chain(dns::chosen_host(route))),
            "on_downstream_tls_handshake": *AFTER_HANDSHAKE,
        }),
    );
    // It limits nothing. Its statistic shows that a pod has the chain, and goes once the last connection is closed.
    let count = json!({
        "name": "count",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.network.connection_limit.v3.ConnectionLimit",
            "stat_prefix": id.as_str(),
            "max_connections": i32::MAX,
        },
    });
    let mut tcp_proxy = route::tcp_proxy(route, EXPIRED, &ACCESS_LOG);
    let options = &mut tcp_proxy["typed_config"];
    // By default Envoy dials the database for any ClientHello.
    options["upstream_connect_mode"] = "ON_DOWNSTREAM_TLS_HANDSHAKE".into();
    options["max_early_data_bytes"] = 0.into();
    // Ends the connections that outlive the expiry while Tollgate is down.
    options["max_downstream_connection_duration"] = route::seconds(session.duration()).into();
    options["access_log_options"] = json!({"flush_access_log_on_connected": true});
    json!({
        "name": id.as_str(),
        "filter_chain_match": {"server_names": [id.as_str()]},
        "metadata": {"filter_metadata": {"tollgate": {"tunnel": route.name, "session": name, "user": session.stamp.user.username}}},
        "transport_socket_connect_timeout": HANDSHAKE_TIMEOUT,
        "transport_socket": tls::transport_socket(&session.request.pin),
        "filters": [count, choose_cluster, tcp_proxy],
    })
}
