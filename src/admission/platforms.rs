//! What OpenShift's console and Dapr's injector look for on a function.

use serde_json::Value;

use crate::model::function::DEFAULT_PORT;

type Entries = Vec<(&'static str, String)>;

/// Labels, then annotations.
pub fn openshift(name: &str, spec: &Value) -> (Entries, Entries) {
    let icon = match spec["runtime"].as_str() {
        Some("go") => Some("golang"),
        Some("node" | "typescript") => Some("nodejs"),
        Some("springboot") => Some("spring-boot"),
        Some(same @ ("python" | "quarkus")) => Some(same),
        _ => None,
    };
    let present = |entries: [(&'static str, Option<&str>); 2]| {
        entries.into_iter().filter_map(|(key, value)| Some((key, value?.to_string()))).collect()
    };
    let git = &spec["source"]["git"];
    (
        present([("app.kubernetes.io/instance", Some(name)), ("app.openshift.io/runtime", icon)]),
        present([("app.openshift.io/vcs-uri", git["url"].as_str()), ("app.openshift.io/vcs-ref", git["ref"].as_str())]),
    )
}

pub fn dapr(name: &str, spec: &Value) -> Entries {
    vec![
        ("dapr.io/enabled", "true".into()),
        ("dapr.io/app-id", name.into()),
        ("dapr.io/app-port", spec["port"].as_u64().unwrap_or(DEFAULT_PORT.into()).to_string()),
        ("dapr.io/metrics-port", "9092".into()),
        ("dapr.io/enable-api-logging", "true".into()),
    ]
}
