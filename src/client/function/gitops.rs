//! Functions that are kept in git.

use serde_json::{Value, json};

use crate::{
    api::keys,
    model::{decoration::Decoration, input::decode::drop_nulls},
};

const ARGO_TRACKING: &str = "argocd.argoproj.io/tracking-id";
/// Each with the field manager that it writes as, and the label or annotation that it puts on its objects.
const TOOLS: [(&str, &str, &str); 3] = [
    ("Argo CD", "argocd-controller", ARGO_TRACKING),
    ("Flux", "kustomize-controller", "kustomize.toolkit.fluxcd.io/name"),
    ("Flux", "helm-controller", "helm.toolkit.fluxcd.io/name"),
];
/// With one of these labels or annotations, Flux leaves the object alone.
const FLUX_EXEMPTIONS: [(&str, &str); 3] = [
    ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
    ("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent"),
    ("kustomize.toolkit.fluxcd.io/ssa", "Ignore"),
];

/// The tool that would undo an edit of the object.
pub fn manager(object: &Value) -> Option<&'static str> {
    let metadata = &object["metadata"];
    let entry = |key: &str| metadata["labels"][key].as_str().or(metadata["annotations"][key].as_str());
    let has_written =
        |manager| metadata["managedFields"].as_array().into_iter().flatten().any(|entry| entry["manager"] == manager);
    let is_exempt =
        FLUX_EXEMPTIONS.iter().any(|(key, value)| entry(key).is_some_and(|found| found.eq_ignore_ascii_case(value)));
    let (tool, ..) = TOOLS.into_iter().find(|(_, manager, key)| entry(key).is_some() || has_written(*manager))?;
    (tool != "Flux" || !is_exempt).then_some(tool)
}

/// The labels and annotations that the object's author wrote, without those that tools have added.
pub fn written_metadata(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let record = metadata["annotations"][keys::DECORATED].as_str();
    let added: Decoration = record.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let is_tracking =
        |key: &str| TOOLS.iter().any(|(.., name)| key == *name || key.strip_suffix("space") == Some(name));
    let mut written = json!({});
    for (field, added) in [("labels", added.labels), ("annotations", added.annotations)] {
        let mut entries = metadata[field].as_object().cloned().unwrap_or_default();
        entries.retain(|key, _| {
            !(added.contains_key(key) || keys::is_reserved(key) || key == keys::LAST_APPLIED || is_tracking(key))
        });
        written[field] = json!(Some(entries).filter(|entries| !entries.is_empty()));
    }
    drop_nulls(&mut written);
    written
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    #[test]
    fn a_tool_is_known_by_its_mark_or_its_fields_unless_it_leaves_the_object_alone() {
        for (metadata, expected) in [
            ("managedFields: [{manager: kubectl}], labels: {app.kubernetes.io/instance: a}", None),
            ("managedFields: [{manager: argocd-controller}]", Some("Argo CD")),
            ("annotations: {argocd.argoproj.io/tracking-id: a}", Some("Argo CD")),
            ("labels: {helm.toolkit.fluxcd.io/name: a}", Some("Flux")),
            (
                "labels: {kustomize.toolkit.fluxcd.io/name: a}, annotations: {kustomize.toolkit.fluxcd.io/ssa: ifnotpresent}",
                None,
            ),
        ] {
            assert_eq!(manager(&value(&format!("metadata: {{{metadata}}}"))), expected, "{metadata}");
        }
    }
}
