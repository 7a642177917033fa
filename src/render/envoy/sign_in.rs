//! What leads from Envoy to the sidecar, and the file that tells the sidecar of Tunnels and Sessions.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::model::{
    policy::address_filter::AddressFilter,
    session::{Access, SessionId},
    sign_in::{Entry, SESSION_TLV, SessionEntry, TunnelEntry},
    tunnel::Route,
};

/// The fields that name the Session in the PROXY protocol's header.
pub fn header_fields(id: &SessionId) -> Value {
    json!([{"type": SESSION_TLV, "value": BASE64_STANDARD.encode(id.as_str())}])
}

/// Empty unless the Tunnel signs in.
pub fn tunnel_line(route: &Route, filter: &AddressFilter) -> String {
    let tunnel = &route.tunnel;
    let Some(postgres) = tunnel.postgres.as_deref().cloned() else { return String::new() };
    line(Entry::Tunnel(TunnelEntry {
        name: route.name.to_string(),
        revision: route.cluster_prefix(),
        host: tunnel.destination.host.to_string(),
        port: tunnel.destination.port,
        resolved_host: route.resolved_host.as_deref().map(String::from),
        filter,
        postgres,
        connect_timeout: tunnel.connect_timeout,
        max_connections: tunnel.max_connections,
    }))
}

pub fn session_line(Access { id, name, session }: &Access) -> String {
    line(Entry::Session(SessionEntry {
        id: id.as_str().into(),
        name: name.to_string(),
        user: session.stamp.user.username.clone(),
        tunnel: session.request.tunnel.clone(),
        tunnel_uid: session.stamp.tunnel_uid.clone(),
        expiry: session.expiry().unwrap_or_default(),
    }))
}

fn line(entry: Entry<&AddressFilter>) -> String {
    format!("{}\n", json!(entry))
}
