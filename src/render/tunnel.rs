use serde_json::{Value, json};

use super::{Parent, cloud::CloudProvider};
use crate::{
    api::{Kind, keys},
    model::{
        load_balancer::LoadBalancer,
        names::{MAX_LABEL, shorten},
        transit_port::Grant,
        tunnel::Tunnel,
    },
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

/// A copy of the Tunnel's `service` that is reached from outside the cluster.
pub fn external_service(mut service: Value, wanted: &LoadBalancer, port: u16, provider: &dyn CloudProvider) -> Value {
    service["metadata"]["name"] = external_name(service["metadata"]["name"].as_str().unwrap_or_default()).into();
    if let Some(hostname) = &wanted.hostname {
        // external-dns reads the first from v0.22, and the second before.
        for prefix in ["external-dns.kubernetes.io", "external-dns.alpha.kubernetes.io"] {
            service["metadata"]["annotations"][format!("{prefix}/hostname")] = hostname.as_str().into();
        }
    }
    provider.expose(&mut service, wanted, port);
    service
}

pub fn external_name(tunnel: &str) -> String {
    const SUFFIX: &str = "-external";
    shorten(tunnel, MAX_LABEL - SUFFIX.len()) + SUFFIX
}
