//! TLS that admits one client key.

use serde_json::{Value, json};

use super::{IDENTITY_FILE, bootstrap::watched};
use crate::model::session::keys::{Identity, Pin};

const SECRET: &str = "proxy";

/// The listener filters that let chains be chosen by server name.
pub fn inspector() -> Value {
    json!([{
        "name": "sni",
        "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector"},
    }])
}

/// A `Pin` is never empty. With an empty list, Envoy would admit any certificate.
pub fn transport_socket(client: &Pin) -> Value {
    json!({
        "name": "tls",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
            "require_client_certificate": true,
            // A ticket would admit a client without its key.
            "disable_stateless_session_resumption": true,
            "common_tls_context": {
                "tls_params": {"tls_minimum_protocol_version": "TLSv1_3"},
                "tls_certificate_sds_secret_configs": [{"name": SECRET, "sds_config": watched(IDENTITY_FILE)}],
                "validation_context": {"verify_certificate_spki": [client.as_str()]},
            },
        },
    })
}

/// Envoy's own key has a file to itself, as Envoy logs the listeners' file when it cannot parse it.
pub fn identity_file(identity: &Identity) -> String {
    let secret = json!({
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret",
        "name": SECRET,
        "tls_certificate": {
            "certificate_chain": {"inline_string": identity.certificate},
            "private_key": {"inline_string": identity.private_key},
        },
    });
    format!("{}\n", json!({"resources": [secret]}))
}
