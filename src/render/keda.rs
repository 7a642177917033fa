//! What KEDA's HTTP add-on needs to scale a Function on its requests.

use serde_json::{Value, json};

use super::Parent;
use crate::model::{
    function::Scale,
    names::{MAX_LABEL, shorten},
    settings::functions::Functions,
};

pub const INTERCEPTOR: &str = "keda-add-ons-http-interceptor-proxy";
pub const INTERCEPTOR_PORT: u16 = 8080;

const IDLE_SECONDS: u32 = 300;
const REQUESTS_A_SECOND: u32 = 100;

pub fn bridge_name(function: &str) -> String {
    const SUFFIX: &str = "-interceptor-bridge";
    shorten(function, MAX_LABEL - SUFFIX.len()) + SUFFIX
}

pub fn bridge_host(namespace: &str, function: &str) -> String {
    format!("{}.{namespace}.svc", bridge_name(function))
}

/// Gives the interceptor a name in the Function's namespace, by which it tells whom a request is for.
pub fn bridge(parent: &Parent<'_>, settings: &Functions) -> Value {
    let interceptor = format!("{INTERCEPTOR}.{}.svc.{}", settings.keda_namespace.0, settings.cluster_domain.0);
    let spec = json!({"type": "ExternalName", "externalName": interceptor});
    parent.child(&bridge_name(parent.name), json!({"apiVersion": "v1", "kind": "Service", "spec": spec}))
}

pub fn scaled_object(parent: &Parent<'_>, scale: Scale, public_host: Option<&str>, settings: &Functions) -> Value {
    let inside = bridge_host(parent.namespace, parent.name);
    let hosts = [Some(format!("{inside}.{}", settings.cluster_domain.0)), Some(inside), public_host.map(String::from)];
    parent.child(
        parent.name,
        json!({
            "apiVersion": "http.keda.sh/v1alpha1",
            "kind": "HTTPScaledObject",
            "metadata": {"labels": super::function::func_labels(parent.name)},
            "spec": {
                "hosts": hosts.into_iter().flatten().collect::<Vec<_>>(),
                "scaleTargetRef": {
                    "apiVersion": "apps/v1",
                    "kind": "Deployment",
                    "name": parent.name,
                    "service": parent.name,
                    "port": 80,
                },
                "replicas": {"min": scale.min, "max": scale.max},
                "scaledownPeriod": IDLE_SECONDS,
                "scalingMetric": {"requestRate": {"targetValue": REQUESTS_A_SECOND}},
            },
        }),
    )
}
