//! How large an object of our kinds may be. Every replica keeps these parts in memory.

use serde_json::Value;

use crate::{
    api::{Map, Object, keys},
    model::fault::{Cause, Faults},
};

/// Keys and values together.
pub const MAX_LABEL_BYTES: usize = 16 << 10;
/// Keys and values together, without kubectl's copy of the manifest.
pub const MAX_ANNOTATION_BYTES: usize = 64 << 10;
/// The length of the spec's JSON.
pub const MAX_SPEC_BYTES: usize = 128 << 10;
/// Fields and list items at any depth. Parsed, each takes up to a few hundred bytes.
pub const MAX_SPEC_ENTRIES: usize = 2048;

struct Limit {
    field: &'static str,
    max: usize,
    unit: &'static str,
    measure: fn(&Object) -> usize,
}

const LIMITS: [Limit; 4] = [
    Limit {
        field: "metadata.labels",
        max: MAX_LABEL_BYTES,
        unit: "bytes",
        measure: |object| map_bytes(&object.metadata.labels),
    },
    Limit {
        field: "metadata.annotations",
        max: MAX_ANNOTATION_BYTES,
        unit: "bytes",
        measure: |object| map_bytes(&object.metadata.annotations),
    },
    Limit {
        field: "spec",
        max: MAX_SPEC_ENTRIES,
        unit: "fields and list items",
        measure: |object| entries(&object.spec),
    },
    Limit { field: "spec", max: MAX_SPEC_BYTES, unit: "bytes", measure: |object| object.spec.to_string().len() },
];

/// Records each part that is past its limit. One that was stored that way may stay or shrink.
pub fn check(object: &Object, old: Option<&Object>, faults: &mut Faults) {
    for Limit { field, max, unit, measure } in LIMITS {
        let size = measure(object);
        if size > max && old.is_none_or(|old| size > measure(old)) {
            faults.add(Cause::Invalid, field, format!("has {size} {unit}, and the limit is {max}; remove some"));
        }
    }
}

/// The most bytes that a replica keeps for the object's labels, annotations and spec. The spec is kept twice: as text, and parsed.
pub fn memory(object: &Object) -> usize {
    const ENTRY_BYTES: usize = 256;
    let Object { metadata, spec, .. } = object;
    map_bytes(&metadata.labels) + map_bytes(&metadata.annotations) + 2 * text_bytes(spec) + ENTRY_BYTES * entries(spec)
}

fn text_bytes(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(fields) => fields.iter().map(|(key, field)| key.len() + text_bytes(field)).sum(),
        other => other.as_str().map_or(0, str::len),
    }
}

fn map_bytes(map: &Option<Map>) -> usize {
    let entries = map.iter().flatten().filter(|(key, _)| *key != keys::LAST_APPLIED);
    entries.map(|(key, value)| key.len() + value.len()).sum()
}

fn entries(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(|item| 1 + entries(item)).sum(),
        Value::Object(fields) => fields.values().map(|field| 1 + entries(field)).sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_part_may_reach_its_limit_and_a_stored_one_may_stay_past_it() {
        let text = |bytes: usize| "x".repeat(bytes);
        type Make<'a> = &'a dyn Fn(usize) -> Value;
        let cases: [(Make, usize, &str); 4] = [
            (&|n| json!({"metadata": {"labels": {"a": text(n - 1)}}}), 16384, "metadata.labels: has 16385 bytes"),
            (
                &|n| json!({"metadata": {"annotations": {"a": text(n - 1), keys::LAST_APPLIED: text(n)}}}),
                65536,
                "metadata.annotations: has 65537 bytes",
            ),
            (&|n| json!({"spec": {"a": vec![0; n - 1]}}), 2048, "spec: has 2049 fields and list items"),
            (&|n| json!({"spec": {"a": text(n - 8)}}), 131_072, "spec: has 131073 bytes"),
        ];
        for (make, max, refusal) in cases {
            let faults = |size: usize, old: Option<usize>| {
                let object = |size| serde_json::from_value::<Object>(make(size)).unwrap();
                let mut faults = Faults::default();
                check(&object(size), old.map(object).as_ref(), &mut faults);
                faults.to_string()
            };
            assert_eq!([faults(max, None), faults(max + 1, Some(max + 1))], ["", ""]);
            for old in [None, Some(max)] {
                assert_eq!(faults(max + 1, old), format!("{refusal}, and the limit is {max}; remove some"));
            }
        }
    }
}
