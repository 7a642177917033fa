use serde_json::{Value, json};

use super::Parent;
use crate::{
    api::keys,
    model::{transit_port::Grant, tunnel::Tunnel},
};

/// The Service that `kubectl port-forward` is pointed at.
pub fn service(parent: &Parent<'_>, tunnel: &Tunnel, grant: &Grant) -> Value {
    parent.child(
        parent.name,
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "spec": {
                "type": "ClusterIP",
                "selector": {keys::PROXY_SELECTOR: grant.proxy},
                "ports": [{
                    "name": "proxy",
                    "protocol": "TCP",
                    "port": tunnel.destination.port,
                    "targetPort": grant.port.number(),
                }],
            },
        }),
    )
}
