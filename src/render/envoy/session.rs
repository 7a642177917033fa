//! The listener of a Tunnel that requires Sessions, with one filter chain for each.
//!
//! Any edit of a chain closes its connections, and any edit outside the chains closes everyone's. So nothing
//! here changes while a Session lasts.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{
    PodOptions,
    route::{self, format_string},
    tls,
};
use crate::model::{session::Access, tunnel::Route};

pub const SHARED_FIELDS: [&str; 8] = [
    "@type",
    "access_log",
    "access_log_options",
    "listener_filters",
    "object_key",
    "tcp_keepalive",
    "tls_certificate_sds_secret_configs",
    "tls_params",
];
/// For the ClientHello, and again for the rest. Expiry is judged when a connection is accepted.
const HANDSHAKE_TIMEOUT: &str = "5s";
/// No cluster has this name.
const EXPIRED: &str = "expired";

/// Names are metadata, as in a format string they would be code.
pub static ACCESS_LOG: LazyLock<Value> = LazyLock::new(|| {
    route::access_log(&[
        ("tunnel", "%METADATA(LISTENER_FILTER_CHAIN:tollgate:tunnel)%"),
        ("event", "%ACCESS_LOG_TYPE%"),
        ("user", "%METADATA(LISTENER_FILTER_CHAIN:tollgate:user)%"),
        ("session", "%METADATA(LISTENER_FILTER_CHAIN:tollgate:session)%"),
    ])
});

/// The connections that get no further. They may be anyone's, so their chain names no user.
static REFUSAL_LOG: LazyLock<Value> = LazyLock::new(|| {
    let mut log = ACCESS_LOG.clone();
    log[0]["filter"] = json!({"extension_filter": {
        "name": "refused",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter",
            "expression": "!has(upstream.address)",
        },
    }});
    log
});

pub fn listener(route: &Route, accesses: &[&Access], pod: PodOptions) -> Value {
    // Envoy refuses a listener without chains, and would then keep the last Session.
    let placeholder = json!({"name": "closed", "filter_chain_match": {"server_names": ["closed.invalid"]}});
    let accesses = accesses.iter().filter(|access| access.session.request.tunnel == *route.name);
    let chains = [placeholder].into_iter().chain(accesses.map(|access| chain(route, access)));
    // Under another name, the open listener is removed even if Envoy refuses this one.
    let mut listener = route::listener(&format!("{}-sessions", route.port), route, chains.collect(), pod);
    listener["listener_filters_timeout"] = HANDSHAKE_TIMEOUT.into();
    listener["listener_filters"] = tls::inspector();
    listener
}

/// It checks the key, and passes the connection on to the Session's own cluster. See `expiry`.
fn chain(route: &Route, Access { id, session, .. }: &Access) -> Value {
    let (id, expiry) = (id.as_str(), session.expiry().unwrap_or_default());
    // Envoy refuses new connections at the expiry, also while Tollgate is down.
    let chosen_cluster = json!({
        "object_key": "envoy.tcp_proxy.cluster",
        "format_string": format_string(&format!("%CEL(int(request.time) < {expiry} ? '{id}' : '{EXPIRED}')%")),
    });
    let choose_cluster = route::set_filter_state("session", json!({"on_new_connection": [chosen_cluster]}));
    // It limits nothing. Its statistic shows that a pod has the chain, and goes once the last connection is closed.
    let count = json!({
        "name": "count",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.network.connection_limit.v3.ConnectionLimit",
            "stat_prefix": id,
            "max_connections": i32::MAX,
        },
    });
    let mut tcp_proxy = route::tcp_proxy(route, EXPIRED, &REFUSAL_LOG);
    let options = &mut tcp_proxy["typed_config"];
    // The Tunnel's statistics and its idle timeout are the second listener's, where there is one.
    if route.tunnel.postgres.is_none() {
        options["stat_prefix"] = super::expiry::STATISTICS.into();
        options["idle_timeout"] = "0s".into();
    }
    // By default Envoy dials the database for any ClientHello.
    options["upstream_connect_mode"] = "ON_DOWNSTREAM_TLS_HANDSHAKE".into();
    options["max_early_data_bytes"] = 0.into();
    // It bounds a connection even if the node's clock is set back.
    options["max_downstream_connection_duration"] = route::seconds(session.duration()).into();
    json!({
        "name": id,
        "filter_chain_match": {"server_names": [id]},
        "metadata": {"filter_metadata": {"tollgate": {"tunnel": route.name}}},
        "transport_socket_connect_timeout": HANDSHAKE_TIMEOUT,
        "transport_socket": tls::transport_socket(&session.request.pin),
        "filters": [count, choose_cluster, tcp_proxy],
    })
}
