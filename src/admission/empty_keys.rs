//! Refuses a key with nothing under it, where leaving the key out would open something.
//!
//! Only admission does, as a stored object has long been served as if the key were absent.

use serde_json::Value;

use crate::{
    api::{Kind, Object, keys},
    model::{
        fault::Faults,
        input::{empty_keys, limits::MAX_SPEC_BYTES},
    },
};

pub fn check_spec(kind: Kind, spec: &Value, faults: &mut Faults) {
    match kind {
        Kind::Tunnel => empty_keys::check_tunnel(spec, faults),
        Kind::Proxy => empty_keys::check_proxy(spec, faults),
        Kind::Function | Kind::NodePool | Kind::Session => {}
    }
}

/// `kubectl apply` sends no empty key, but its copy of the manifest has them.
pub fn check_last_applied(kind: Kind, object: &Object, old: Option<&Object>, faults: &mut Faults) {
    let applied = object.metadata.annotation(keys::LAST_APPLIED);
    let is_new = old.is_none_or(|old| old.metadata.annotation(keys::LAST_APPLIED) != applied);
    // Most manifests have no empty key, and need not be parsed.
    let suspect = applied.filter(|text| is_new && text.len() <= 2 * MAX_SPEC_BYTES && text.contains(":null"));
    if let Some(manifest) = suspect.and_then(|text| serde_json::from_str::<Value>(text).ok()) {
        check_spec(kind, &manifest["spec"], faults);
    }
}
