//! From untrusted JSON to a typed shape, reporting each field of the wrong type.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::{Path, Segment};

use crate::{
    api::duration::NO_UNIT,
    model::fault::{Cause, Faults, clip},
};

/// Decodes what it can of `value`, which stands at `field`. A part that does not fit is recorded and left out.
pub fn decode<T: DeserializeOwned + Default>(field: &str, value: &Value, faults: &mut Faults) -> T {
    if value.is_null() {
        return T::default();
    }
    if let Ok(decoded) = T::deserialize(value)
        && !value.is_array()
    {
        return decoded;
    }
    let mut value = Cow::Borrowed(value);
    for _ in 0..Faults::MAX {
        if !value.is_object() {
            faults.add(Cause::Invalid, field, format!("must be a map, not {}", describe(&value)));
            break;
        }
        let error = match serde_path_to_error::deserialize(&*value) {
            Ok(decoded) => return decoded,
            Err(error) => error,
        };
        let path = clip(&format!("{field}.{}", error.path()), 200).escape_debug().to_string();
        let Some(found) = remove(value.to_mut(), error.path()) else {
            faults.add(Cause::Invalid, field, explain(error.inner(), &value));
            break;
        };
        faults.add(Cause::Invalid, path, explain(error.inner(), &found));
    }
    T::default()
}

/// Takes out the value at `path`. If that is a list's item the list goes too, so no later index shifts.
fn remove(root: &mut Value, path: &Path) -> Option<Value> {
    let steps: Vec<String> = path
        .iter()
        .map(|segment| match segment {
            Segment::Seq { index } => format!("/{index}"),
            other => format!("/{}", other.to_string().replace('~', "~0").replace('/', "~1")),
        })
        .collect();
    let found = root.pointer(&steps.concat())?.clone();
    let (depth, key) = path.iter().enumerate().rev().find_map(|(depth, segment)| match segment {
        Segment::Map { key } => Some((depth, key)),
        _ => None,
    })?;
    root.pointer_mut(&steps[..depth].concat())?.as_object_mut()?.remove(key)?;
    Some(found)
}

/// Serde's own message quotes the value, which may be a password, and speaks of Rust types.
fn explain(error: &serde_json::Error, found: &Value) -> String {
    let message = error.to_string();
    if message.starts_with(NO_UNIT) {
        return message;
    }
    if let Some(field) = message.strip_prefix("missing field ") {
        return format!("needs the field {field}");
    }
    let wanted = match message.rsplit_once(", expected ").map_or("", |(_, wanted)| wanted) {
        "i32" | "i64" | "u16" | "u32" | "usize" | "a nonzero u32" | "a nonzero usize" => {
            return match found {
                Value::String(text) if text.trim().parse::<i32>().is_ok() => {
                    "must be a number, not text; remove the quotes".into()
                }
                Value::Number(number) if !number.is_f64() => "is out of range; use a smaller positive number".into(),
                _ => format!("must be a whole number, not {}", describe(found)),
            };
        }
        "a string" if found.is_number() || found.is_boolean() || found.is_array() => {
            return format!("must be text, not {}; put it in quotes", describe(found));
        }
        "a string" => "text",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        choices if message.starts_with("unknown variant") => return format!("must be {choices}"),
        _ if found.is_object() => return "is a map of the wrong shape; see `kubectl explain`".into(),
        _ => "a map",
    };
    format!("must be {wanted}, not {}", describe(found))
}

fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "empty",
        Value::Bool(_) => "true or false",
        Value::Number(number) if number.is_f64() => "a fraction",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

/// Removes null fields at every depth, as the API server does before admission.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
