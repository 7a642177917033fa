//! The object that asks a router to send a host's requests to a Function.

use k8s_openapi::api::networking::v1::{
    HTTPIngressPath, HTTPIngressRuleValue, Ingress, IngressBackend, IngressRule, IngressServiceBackend, IngressSpec,
    IngressTLS, ServiceBackendPort,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Parent, custom_object, function, keda};
use crate::{
    api::{function::Deployer, keys},
    model::{function::expose::Exposure, names::unique_label, settings::functions::Functions},
};

#[derive(Serialize)]
#[serde(untagged)]
pub enum RouteObject {
    Ingress(Box<Ingress>),
    /// An HTTPRoute, or OpenShift's Route.
    Custom(Value),
}

/// The namespace and name of a Function's route.
pub struct Location {
    pub namespace: String,
    pub name: String,
}

impl Location {
    /// With `keda` the route's backend is the interceptor, so it must be in the interceptor's namespace.
    pub fn of(namespace: &str, name: &str, exposure: &Exposure, deployer: Deployer, settings: &Functions) -> Self {
        let unique = unique_label(namespace, name);
        match deployer {
            Deployer::Keda => Self { namespace: settings.keda_namespace.0.clone(), name: unique },
            // OpenShift keeps a Route's host when it is cleared, so a Route without a host must be another object.
            Deployer::Raw if exposure.host().is_none() => Self { namespace: namespace.into(), name: unique },
            Deployer::Raw => Self { namespace: namespace.into(), name: name.into() },
        }
    }
}

struct Backend<'a> {
    service: &'a str,
    port_name: &'static str,
    port: u16,
}

pub fn render(parent: &Parent<'_>, exposure: &Exposure, location: &Location, deployer: Deployer) -> RouteObject {
    let backend = match deployer {
        Deployer::Raw => Backend { service: parent.name, port_name: function::PORT_NAME, port: function::SERVICE_PORT },
        Deployer::Keda => Backend { service: keda::INTERCEPTOR, port_name: "proxy", port: keda::INTERCEPTOR_PORT },
    };
    let mut labels = function::func_labels(parent.name);
    labels.insert(keys::FUNC_NAMESPACE.into(), parent.namespace.into());
    let metadata = if location.namespace == parent.namespace {
        parent.metadata_with(&location.name, labels, Default::default())
    } else {
        parent.unowned_metadata(Some(&location.namespace), &location.name, labels)
    };
    match exposure {
        Exposure::HttpRoute { host, gateway } => {
            let spec = json!({
                "parentRefs": [gateway],
                "hostnames": [host],
                "rules": [{"backendRefs": [{"name": backend.service, "port": backend.port}]}],
            });
            RouteObject::Custom(custom_object("gateway.networking.k8s.io/v1", "HTTPRoute", metadata, spec))
        }
        Exposure::Ingress { host, class, tls_secret } => {
            let tls = |secret| vec![IngressTLS { hosts: Some(vec![host.clone()]), secret_name: Some(secret) }];
            let spec = IngressSpec {
                ingress_class_name: class.clone(),
                tls: tls_secret.clone().map(tls),
                rules: Some(vec![ingress_rule(host, &backend)]),
                default_backend: None,
            };
            RouteObject::Ingress(Ingress { metadata, spec: Some(spec), status: None }.into())
        }
        Exposure::Route { host } => {
            let spec = json!({
                "host": host,
                "subdomain": host.is_none().then(|| unique_label(parent.namespace, parent.name)),
                "to": {"kind": "Service", "name": backend.service},
                "port": {"targetPort": backend.port_name},
                "tls": {"termination": "edge", "insecureEdgeTerminationPolicy": "Redirect"},
            });
            RouteObject::Custom(custom_object("route.openshift.io/v1", "Route", metadata, spec))
        }
    }
}

fn ingress_rule(host: &str, backend: &Backend<'_>) -> IngressRule {
    let port = ServiceBackendPort { name: Some(backend.port_name.into()), number: None };
    let service = IngressServiceBackend { name: backend.service.into(), port: Some(port) };
    let path = HTTPIngressPath {
        path: Some("/".into()),
        path_type: "Prefix".into(),
        backend: IngressBackend { service: Some(service), resource: None },
    };
    IngressRule { host: Some(host.into()), http: Some(HTTPIngressRuleValue { paths: vec![path] }) }
}
