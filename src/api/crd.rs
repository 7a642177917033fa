use serde_json::{Value, json};

use super::{Kind, keys};

/// Raise it in a release that adds a field, so that a replica of the last one does not take the field away again.
pub const CRD_REVISION: u32 = 3;

/// The `status.observedGeneration` of an object that Tollgate has not seen.
pub const UNOBSERVED: i64 = -1;

/// The CustomResourceDefinition of `kind`.
pub fn crd(kind: Kind) -> Value {
    let mut crd = (kind.definition().crd)();
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    // A Proxy often has no spec. The API server also excuses a stored value that breaks a bound,
    // but not one that is missing, so `required` would lock old objects.
    if let Some(root) = schema.as_object_mut() {
        root.remove("required");
    }
    tidy(schema);
    for path in keys_kept_when_empty(kind) {
        let pointer =
            format!("/properties/spec/properties/{}", path.replace('.', "/properties/").replace("[]", "/items"));
        schema.pointer_mut(&pointer).into_iter().for_each(|field| field["nullable"] = true.into());
    }
    // kstatus, by which Flux and Helm wait, takes an object without a status as done.
    if kind != Kind::Session {
        schema["properties"]["status"]["default"] = json!({"observedGeneration": UNOBSERVED});
    }
    // Deleting a CRD deletes every object of its kind.
    crd["metadata"]["annotations"] = json!({
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "helm.sh/resource-policy": "keep",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
        keys::CRD_REVISION: CRD_REVISION.to_string(),
    });
    crd
}

/// Admission refuses these when they are empty, so the API server must not drop them first.
fn keys_kept_when_empty(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Tunnel => &[
            "sessions",
            "sessions.maxDuration",
            "sessions.approval",
            "sessions.reason",
            "postgres",
            "postgres.memberOf",
            "expose.sourceRanges",
        ],
        Kind::Proxy => &[
            "allowedDestinations",
            "allowedDestinations[].hosts",
            "allowedDestinations[].cidrs",
            "allowedDestinations[].ports",
        ],
        Kind::Function | Kind::NodePool | Kind::Session => &[],
    }
}

fn tidy(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    // Without `nullable` the API server drops a null, so that it means the same as absent.
    schema.remove("nullable");
    schema.remove("default");
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(tidy),
            ("items" | "additionalProperties", value) => tidy(value),
            _ => {}
        }
    }
}
