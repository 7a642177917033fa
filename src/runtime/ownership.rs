//! Takes back the fields that others set on a child.
//!
//! Server-side apply restores a value that was changed, but leaves whatever was added: a second
//! port, a `command`, all that ktunnels wrote. Once such a field is recorded as ours, the next apply removes it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use serde_json::{Map, Value, json};

use super::write::FIELD_MANAGER;

/// Others may set these: labels and annotations, the stamp of `kubectl rollout restart` among them, and scale.
const SHARED: [&str; 4] = ["f:metadata", "f:status", "f:replicas", "f:paused"];
/// The fields under which shared ones are found.
const MIXED: [&str; 2] = ["f:spec", "f:template"];
const RELOADER_PREFIX: &str = "STAKATER_";

/// `entries` with others' fields moved to us, or `None` if there are none to move.
pub fn reclaim(entries: Vec<ManagedFieldsEntry>) -> Option<Vec<ManagedFieldsEntry>> {
    let (mut ours, mut others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| {
        entry.manager.as_deref() == Some(FIELD_MANAGER) && entry.operation.as_deref() == Some("Apply")
    });
    let mut taken = json!({});
    let mut template = None;
    for entry in others.iter_mut().filter(|entry| entry.subresource.as_deref().is_none_or(str::is_empty)) {
        if let Some(FieldsV1(fields)) = &mut entry.fields_v1
            && let Some(fields) = take(fields)
        {
            json_patch::merge(&mut taken, &fields);
            template = Some(entry.clone());
        }
    }
    let template = template?;
    let mut ours = ours.pop().unwrap_or(ManagedFieldsEntry {
        manager: Some(FIELD_MANAGER.into()),
        operation: Some("Apply".into()),
        fields_v1: None,
        ..template
    });
    json_patch::merge(&mut ours.fields_v1.get_or_insert_default().0, &taken);
    others.push(ours);
    Some(others)
}

/// Reloader's variable, and the certificate that cert-manager puts in a Route. An Ingress's `tls` has no parts.
fn is_anothers_part(name: &str, fields: &Value) -> bool {
    name.contains(RELOADER_PREFIX) || (name == "f:tls" && fields.as_object().is_some_and(|parts| !parts.is_empty()))
}

fn take(fields: &mut Value) -> Option<Value> {
    let fields = fields.as_object_mut()?;
    let mut taken = Map::new();
    fields.retain(|name, value| {
        if is_anothers_part(name, value) {
            return true;
        }
        if MIXED.contains(&name.as_str()) || value.to_string().contains(RELOADER_PREFIX) {
            taken.extend(take(value).map(|inner| (name.clone(), inner)));
            return value.as_object().is_some_and(|rest| !rest.is_empty());
        }
        let stays = name == "." || SHARED.contains(&name.as_str());
        if !stays {
            taken.insert(name.clone(), value.take());
        }
        stays
    });
    (!taken.is_empty()).then_some(Value::Object(taken))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    fn reclaimed(entries: &str) -> Value {
        json!(reclaim(serde_json::from_value(value(entries)).unwrap()))
    }

    #[test]
    fn a_restart_a_label_and_a_status_are_no_intrusion() {
        let entries = "[{manager: tollgate, operation: Apply, fieldsV1: {'f:spec': {'f:selector': {}}}},
            {manager: kubectl, fieldsV1: {'f:metadata': {'f:labels': {}}, 'f:spec': {'f:template': {'f:metadata': {'f:annotations': {}}}}}},
            {manager: controller, subresource: status, fieldsV1: {'f:other': {}}}]";
        assert_eq!(reclaimed(entries), Value::Null);
    }

    #[test]
    fn added_fields_become_ours_and_shared_ones_stay() {
        let entries = "[{manager: old, operation: Update, apiVersion: v1, fieldsV1: {'f:spec': {'f:replicas': {}, 'f:ports': {'.': {}}}}}]";
        let expected = "[{manager: old, operation: Update, apiVersion: v1, fieldsV1: {'f:spec': {'f:replicas': {}}}},
            {manager: tollgate, operation: Apply, apiVersion: v1, fieldsV1: {'f:spec': {'f:ports': {'.': {}}}}}]";
        assert_eq!(reclaimed(entries), value(expected));
    }
}
