//! What KEDA's HTTP add-on needs to scale a Function on its requests.

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use serde_json::{Value, json};

use super::{Parent, custom_object, function};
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
pub fn bridge(parent: &Parent<'_>, settings: &Functions) -> Service {
    let interceptor = format!("{INTERCEPTOR}.{}.svc.{}", settings.keda_namespace.0, settings.cluster_domain.0);
    let spec =
        ServiceSpec { type_: Some("ExternalName".into()), external_name: Some(interceptor), ..ServiceSpec::default() };
    Service { metadata: parent.metadata(&bridge_name(parent.name)), spec: Some(spec), status: None }
}

pub fn scaled_object(parent: &Parent<'_>, scale: Scale, public_host: Option<&str>, settings: &Functions) -> Value {
    let inside = bridge_host(parent.namespace, parent.name);
    let hosts = [Some(format!("{inside}.{}", settings.cluster_domain.0)), Some(inside), public_host.map(String::from)];
    let spec = json!({
        "hosts": hosts.into_iter().flatten().collect::<Vec<_>>(),
        "scaleTargetRef": {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "name": parent.name,
            "service": parent.name,
            "port": function::SERVICE_PORT,
        },
        "replicas": {"min": scale.min, "max": scale.max},
        "scaledownPeriod": IDLE_SECONDS,
        "scalingMetric": {"requestRate": {"targetValue": REQUESTS_A_SECOND}},
    });
    let metadata = parent.metadata_with(parent.name, function::func_labels(parent.name), Default::default());
    custom_object("http.keda.sh/v1alpha1", "HTTPScaledObject", metadata, spec)
}
