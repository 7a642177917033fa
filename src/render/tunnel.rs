use serde_json::{Value, json};

use super::Parent;
use crate::{
    api::{Kind, keys},
    model::{transit_port::Grant, tunnel::Tunnel},
};

/// The Service that `kubectl port-forward` is pointed at. `only_ours` passes over the pods that ktunnels left.
pub fn service(parent: &Parent<'_>, tunnel: &Tunnel, grant: &Grant, only_ours: bool) -> Value {
    parent.child(
        parent.name,
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "spec": {
                "type": "ClusterIP",
                "selector": {keys::PROXY_SELECTOR: grant.proxy, keys::OWNER_KIND: only_ours.then_some(Kind::Proxy)},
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
