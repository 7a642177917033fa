//! The object that asks a router to send a host's requests to a Function.

use serde_json::{Value, json};

use super::{Parent, function::func_labels, keda};
use crate::{
    api::{function::Deployer, keys},
    model::{function::expose::Exposure, names::unique_label, settings::functions::Functions},
};

struct Backend<'a> {
    service: &'a str,
    port_name: &'static str,
    port: u16,
}

/// With `keda` it goes beside the interceptor, which is its backend, and so can have no owner reference.
pub fn render(parent: &Parent<'_>, exposure: &Exposure, deployer: Deployer, settings: &Functions) -> Value {
    let unique = unique_label(parent.namespace, parent.name);
    let backend = match deployer {
        Deployer::Raw => Backend { service: parent.name, port_name: "http", port: 80 },
        Deployer::Keda => Backend { service: keda::INTERCEPTOR, port_name: "proxy", port: keda::INTERCEPTOR_PORT },
    };
    let mut body = match exposure {
        Exposure::HttpRoute { host, gateway } => json!({
            "apiVersion": "gateway.networking.k8s.io/v1",
            "kind": "HTTPRoute",
            "spec": {
                "parentRefs": [gateway],
                "hostnames": [host],
                "rules": [{"backendRefs": [{"name": backend.service, "port": backend.port}]}],
            },
        }),
        Exposure::Ingress { host, class, tls_secret } => json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "spec": {
                "ingressClassName": class,
                "tls": tls_secret.as_ref().map(|secret| json!([{"hosts": [host], "secretName": secret}])),
                "rules": [{"host": host, "http": {"paths": [{
                    "path": "/",
                    "pathType": "Prefix",
                    "backend": {"service": {"name": backend.service, "port": {"name": backend.port_name}}},
                }]}}],
            },
        }),
        Exposure::Route { host } => json!({
            "apiVersion": "route.openshift.io/v1",
            "kind": "Route",
            "spec": {
                "host": host,
                "subdomain": host.is_none().then_some(&unique),
                "to": {"kind": "Service", "name": backend.service},
                "port": {"targetPort": backend.port_name},
                "tls": {"termination": "edge", "insecureEdgeTerminationPolicy": "Redirect"},
            },
        }),
    };
    body["metadata"]["labels"] = json!(func_labels(parent.name));
    body["metadata"]["labels"][keys::FUNC_NAMESPACE] = parent.namespace.into();
    match deployer {
        Deployer::Keda if settings.keda_namespace.0 == parent.namespace => parent.child(&unique, body),
        Deployer::Keda => parent.unowned_child(&settings.keda_namespace.0, &unique, body),
        // OpenShift keeps a Route's host when it is cleared, so one without a host is another object.
        Deployer::Raw if exposure.host().is_none() => parent.child(&unique, body),
        Deployer::Raw => parent.child(parent.name, body),
    }
}
