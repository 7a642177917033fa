//! The JSON Patch from an object to its admitted form. It touches only what differs.

use serde::Serialize;
use serde_json::{Value, json};

use crate::api::{Map, Object};

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Operation {
    /// Also replaces what is there.
    Add {
        path: String,
        value: Value,
    },
    Remove {
        path: String,
    },
}

pub fn between(before: &Object, after: &Object) -> Vec<Operation> {
    let mut patch = Vec::new();
    diff_map("/metadata/labels", &before.metadata.labels, &after.metadata.labels, &mut patch);
    diff_map("/metadata/annotations", &before.metadata.annotations, &after.metadata.annotations, &mut patch);
    if let (None, Some(name)) = (before.metadata.name(), after.metadata.name()) {
        patch.push(Operation::Add { path: "/metadata/name".into(), value: name.into() });
    }
    diff_spec("/spec", &before.spec, &after.spec, &mut patch);
    patch
}

fn diff_map(path: &str, before: &Option<Map>, after: &Option<Map>, patch: &mut Vec<Operation>) {
    let Some(after) = after.as_ref().filter(|after| before.is_some() || !after.is_empty()) else { return };
    let Some(before) = before else {
        return patch.push(Operation::Add { path: path.into(), value: json!(after) });
    };
    let removed = before.keys().filter(|key| !after.contains_key(*key));
    patch.extend(removed.map(|key| Operation::Remove { path: join(path, key) }));
    let set = after.iter().filter(|(key, value)| before.get(*key) != Some(value));
    patch.extend(set.map(|(key, value)| Operation::Add { path: join(path, key), value: json!(value) }));
}

fn diff_spec(path: &str, before: &Value, after: &Value, patch: &mut Vec<Operation>) {
    match after {
        _ if before == after => {}
        Value::Object(fields) if before.is_object() => {
            let removed = before.as_object().into_iter().flatten().filter(|(key, _)| !fields.contains_key(*key));
            patch.extend(removed.map(|(key, _)| Operation::Remove { path: join(path, key) }));
            for (key, value) in fields.iter().filter(|(key, value)| before[key] != **value) {
                diff_spec(&join(path, key), &before[key], value, patch);
            }
        }
        _ => patch.push(Operation::Add { path: path.into(), value: after.clone() }),
    }
}

fn join(path: &str, key: &str) -> String {
    let mut pointer = String::with_capacity(path.len() + key.len() + 4);
    pointer.extend([path, "/"]);
    for character in key.chars() {
        match character {
            '~' => pointer.push_str("~0"),
            '/' => pointer.push_str("~1"),
            other => pointer.push(other),
        }
    }
    pointer
}
