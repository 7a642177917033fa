//! The parts of a pod's spec that several kinds share.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::quantity;
use crate::{
    api::{
        self, Map, keys,
        pod::{Amount, Reference},
    },
    model::{
        fault::{Cause, Faults, quote},
        names,
    },
};

/// Requests and limits that the API server will accept on a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Resources {
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub requests: Map,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub limits: Map,
}

impl Resources {
    pub fn check(field: &str, given: api::pod::Resources, faults: &mut Faults) -> Self {
        if given.claims.is_some_and(|claims| !claims.is_empty()) {
            faults.add(Cause::Invalid, format!("{field}.claims"), "cannot work, as the pod has no claims; remove it");
        }
        let requests = amounts(&format!("{field}.requests"), given.requests, faults);
        let limits = amounts(&format!("{field}.limits"), given.limits, faults);
        for (name, request) in &requests {
            if let Some(limit) = limits.get(name).filter(|limit| quantity::parse(request) > quantity::parse(limit)) {
                let message = format!("{request} is more than the limit of {limit}; lower it or raise the limit");
                faults.add(Cause::Invalid, format!("{field}.requests.{name}"), message);
            }
        }
        Self { requests, limits }
    }
}

fn amounts(field: &str, given: Option<BTreeMap<String, Amount>>, faults: &mut Faults) -> Map {
    let entries = given.into_iter().flatten();
    entries
        .filter_map(|(name, Amount(value))| {
            let checked = resource_name(&name).and_then(|()| amount(&name, value));
            Some((name.clone(), faults.check(names::entry_field(field, &name), checked)?))
        })
        .collect()
}

fn resource_name(name: &str) -> Result<(), String> {
    match name {
        "cpu" | "memory" | "ephemeral-storage" => Ok(()),
        _ if name.contains('/') || name.starts_with("hugepages-") => names::key(name),
        _ => Err("is not a resource; use cpu, memory or ephemeral-storage".into()),
    }
}

pub fn text(amount: &Value) -> String {
    amount.as_str().map_or_else(|| amount.to_string(), |text| text.trim().into())
}

pub fn amount(name: &str, value: Value) -> Result<String, String> {
    let text = text(&value);
    match quantity::parse(&text).filter(|_| text.len() <= 64) {
        None => Err(format!("{} is not a quantity; write one like 100m, 2 or 128Mi", quote(&text))),
        Some(amount) if amount < 0.0 => Err(format!("{text} is negative; use zero or more")),
        Some(amount) if name == "memory" && amount > 0.0 && amount < 1.0 => {
            Err(format!("{text} is less than a byte; for mebibytes write Mi"))
        }
        Some(_) => Ok(text),
    }
}

/// The names of image pull Secrets.
pub fn pull_secrets(field: &str, given: Option<Vec<Reference>>, faults: &mut Faults) -> Vec<String> {
    let mut secrets = Vec::new();
    for (index, Reference { name }) in given.into_iter().flatten().enumerate() {
        // Kubernetes ignores an entry without a name, and templates often leave one.
        let Some(name) = name.filter(|name| !name.is_empty() && !secrets.contains(name)) else { continue };
        faults.check(format!("{field}[{index}].name"), names::object_name(&name));
        secrets.push(name);
    }
    secrets
}

/// Labels and annotations that a user asks to have on pods.
pub fn check_pod_metadata(
    labels_field: &str,
    labels: &Map,
    annotations_field: &str,
    annotations: &Map,
    faults: &mut Faults,
) {
    for (field, map) in [(labels_field, labels), (annotations_field, annotations)] {
        // A stamp that is rendered would undo every `kubectl rollout restart`.
        for key in map.keys().filter(|key| keys::is_reserved(key) || *key == keys::RESTARTED_AT) {
            faults.add(
                Cause::Forbidden,
                names::entry_field(field, key),
                format!("{} is reserved; use another key", quote(key)),
            );
        }
    }
    names::check_labels(labels_field, labels, faults);
    names::check_annotations(annotations_field, annotations, faults);
}
