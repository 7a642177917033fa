//! What OpenShift's console, Dapr and KEDA expect of a function.

use serde_json::Value;

use crate::{
    api::{function::Deployer, keys},
    model::{
        fault::{Cause, Fault},
        function::{DEFAULT_PORT, Function},
        settings::Settings,
    },
};

/// KEDA calls its autoscaler `keda-hpa-NAME`, which must fit a label.
const MAX_KEDA_NAME: usize = 54;
/// Dapr makes a Service `ID-dapr`.
const MAX_DAPR_ID: usize = 58;
const DAPR_ID: &str = "dapr.io/app-id";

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
        (keys::DAPR_ENABLED, "true".into()),
        (DAPR_ID, name.into()),
        ("dapr.io/app-port", spec["port"].as_u64().unwrap_or(DEFAULT_PORT.into()).to_string()),
        ("dapr.io/metrics-port", "9092".into()),
        ("dapr.io/enable-api-logging", "true".into()),
    ]
}

/// The names that are too long for the controllers that the Function needs.
pub fn name_faults(name: &str, function: &Function, settings: &Settings) -> Vec<Fault> {
    let mut faults = Vec::new();
    if function.deployer == Deployer::Keda && name.len() > MAX_KEDA_NAME {
        let message = format!("is too long for KEDA; use at most {MAX_KEDA_NAME} characters, or deployer: raw");
        faults.push(Fault::new(Cause::Invalid, "metadata.name", message));
    }
    let given = |key: &str| function.pod.annotations.get(key).map(String::as_str);
    let has_dapr = given(keys::DAPR_ENABLED).map_or(settings.decorators.dapr, |enabled| enabled == "true");
    if has_dapr && given(DAPR_ID).unwrap_or(name).len() > MAX_DAPR_ID {
        let field = given(DAPR_ID).map_or("metadata.name".into(), |_| format!("spec.annotations.{DAPR_ID}"));
        let message = format!(
            "is too long for Dapr; use at most {MAX_DAPR_ID} characters, or a shorter {DAPR_ID} in spec.annotations"
        );
        faults.push(Fault::new(Cause::Invalid, field, message));
    }
    faults
}
