//! Which changes need the access review. Any field does, unless it is listed here as harmless.

use std::collections::BTreeSet;

use serde_json::Value;

/// These give a pod no other code, identity, data, node or priority.
const HARMLESS_FOR_PROXIES: [&str; 5] = [
    "spec.allowFrom",
    "spec.allowedDestinations",
    "spec.drainTimeout",
    "spec.replicas",
    "spec.template.spec.envoy.resources",
];
const HARMLESS_FOR_FUNCTIONS: [&str; 8] = [
    "spec.deployer",
    "spec.drainTimeout",
    "spec.expose",
    "spec.health",
    "spec.port",
    "spec.resources",
    "spec.runtime",
    "spec.scale",
];

/// Maps whose fields are judged one by one.
const PARENTS: [&str; 5] =
    ["spec", "spec.template", "spec.template.metadata", "spec.template.spec", "spec.template.spec.envoy"];

/// Removing a field is not reviewed, as a Proxy's defaults take no rights.
pub fn proxy_fields(old: &Value, new: &Value) -> Vec<String> {
    let changes = changes("spec", old, new).into_iter().filter(|(_, new)| new.is_some());
    changes.map(|(field, _)| field).filter(|field| !HARMLESS_FOR_PROXIES.contains(&field.as_str())).collect()
}

pub fn function_fields(old: &Value, new: &Value) -> Vec<String> {
    let changes = changes("spec", old, new).into_iter();
    changes.map(|(field, _)| field).filter(|field| !HARMLESS_FOR_FUNCTIONS.contains(&field.as_str())).collect()
}

/// Each field that differs, with its new value unless that is empty.
fn changes<'a>(field: &str, old: &Value, new: &'a Value) -> Vec<(String, Option<&'a Value>)> {
    if !PARENTS.contains(&field) {
        return (given(old) != given(new)).then(|| (field.into(), given(new))).into_iter().collect();
    }
    let names: BTreeSet<_> = [old, new].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
    names.into_iter().flat_map(|name| changes(&format!("{field}.{name}"), &old[name], &new[name])).collect()
}

fn given(value: &Value) -> Option<&Value> {
    let is_empty = match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    };
    (!is_empty).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    #[test]
    fn a_field_is_reviewed_unless_it_is_harmless_or_unchanged() {
        let proxy = value(
            "{replicas: 2, future: 1, template: {spec: {priorityClassName: high, imagePullSecrets: [{name: a}],
              tolerations: [], envoy: {resources: {limits: {cpu: 1}}}}}}",
        );
        assert_eq!(
            proxy_fields(&Value::Null, &proxy),
            ["spec.future", "spec.template.spec.imagePullSecrets", "spec.template.spec.priorityClassName"]
        );
        assert_eq!([proxy_fields(&proxy, &proxy), proxy_fields(&proxy, &Value::Null)], [[""; 0]; 2]);

        let old = value("{image: a, env: [{name: A}], port: 1}");
        let new = value("{image: a, future: 1, labels: {}}");
        assert_eq!(function_fields(&old, &new), ["spec.env", "spec.future"]);
    }
}
