//! A Function's environment variables.

use std::collections::HashSet;

use crate::{
    api::function::{Env, EnvFrom, FieldReference, KeyReference, ResourceReference, ValueFrom},
    model::{
        fault::{Cause, Faults, quote},
        names,
        pod::{quantity, resources},
    },
};

const POD_FIELDS: [&str; 9] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];

pub(super) fn check(env: &[Env], env_from: &[EnvFrom], faults: &mut Faults) {
    let mut seen = HashSet::new();
    for (index, Env { name, value, value_from }) in env.iter().enumerate() {
        let field = format!("spec.env[{index}]");
        if let Some(name) = faults.require(format!("{field}.name"), name.as_ref(), "name the variable")
            && faults.check(format!("{field}.name"), variable_name(name)).is_some()
            && !seen.insert(name)
        {
            faults.add(Cause::Duplicate, format!("{field}.name"), format!("{name} is set twice; remove one"));
        }
        let Some(from) = value_from else { continue };
        if value.as_ref().is_some_and(|value| !value.is_empty()) {
            faults.add(Cause::Invalid, format!("{field}.value"), "cannot go with valueFrom; remove one");
        }
        check_value_from(&format!("{field}.valueFrom"), from, faults);
    }
    for (index, source) in env_from.iter().enumerate() {
        check_env_from(&format!("spec.envFrom[{index}]"), source, faults);
    }
}

fn variable_name(name: &str) -> Result<(), String> {
    if !name.is_empty() && name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=') {
        return Ok(());
    }
    // The message leaves out the name, which may be NAME=secret.
    Err("is not a variable's name; use printable ASCII characters other than '='".into())
}

fn is_data_key(key: &str) -> bool {
    (1..=names::MAX_SUBDOMAIN).contains(&key.len())
        && key != "."
        && !key.starts_with("..")
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

pub(super) fn required_name(field: String, name: Option<&String>, faults: &mut Faults) {
    faults.require(&field, name, "name the object").map(|name| faults.check(&field, names::object_name(name)));
}

fn exactly_one(field: &str, given: &[bool], choices: &str, faults: &mut Faults) {
    if given.iter().filter(|given| **given).count() != 1 && !faults.touches(field) {
        faults.add(Cause::Invalid, field, format!("needs exactly one of {choices}"));
    }
}

fn check_value_from(field: &str, from: &ValueFrom, faults: &mut Faults) {
    let ValueFrom { secret_key_ref, config_map_key_ref, field_ref, resource_field_ref } = from;
    let given =
        [secret_key_ref.is_some(), config_map_key_ref.is_some(), field_ref.is_some(), resource_field_ref.is_some()];
    exactly_one(field, &given, "secretKeyRef, configMapKeyRef, fieldRef and resourceFieldRef", faults);
    for (source, reference) in [("secretKeyRef", secret_key_ref), ("configMapKeyRef", config_map_key_ref)] {
        let Some(KeyReference { name, key, .. }) = reference else { continue };
        required_name(format!("{field}.{source}.name"), name.as_ref(), faults);
        if !key.as_deref().is_some_and(is_data_key) {
            let message = "must name a key; use letters, digits, '_', '-' and '.'";
            faults.add(Cause::Invalid, format!("{field}.{source}.key"), message);
        }
    }
    if let Some(FieldReference { field_path, api_version }) = field_ref {
        faults.check(format!("{field}.fieldRef.fieldPath"), pod_field(field_path.as_deref().unwrap_or_default()));
        if !matches!(api_version.as_deref(), None | Some("" | "v1")) {
            faults.add(Cause::Invalid, format!("{field}.fieldRef.apiVersion"), "must be v1, or left out");
        }
    }
    if let Some(reference) = resource_field_ref {
        check_resource(&format!("{field}.resourceFieldRef"), reference, faults);
    }
}

fn pod_field(path: &str) -> Result<(), String> {
    let key = |map: &str| path.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']");
    match key("metadata.labels").or(key("metadata.annotations")) {
        Some(key) => names::key(key),
        None if POD_FIELDS.contains(&path) => Ok(()),
        None => Err(format!(
            "{} cannot go in a variable; use metadata.labels['KEY'], metadata.annotations['KEY'], {}",
            quote(path),
            POD_FIELDS.join(", ")
        )),
    }
}

fn check_resource(field: &str, ResourceReference { resource, divisor }: &ResourceReference, faults: &mut Faults) {
    let divisors: &[&str] = match resource.as_deref().and_then(|resource| resource.split_once('.')) {
        Some(("limits" | "requests", "cpu")) => &["1", "1m"],
        Some(("limits" | "requests", "memory" | "ephemeral-storage")) => &["1", "1k", "1M", "1G", "1Ki", "1Mi", "1Gi"],
        _ => {
            let message = "must be like limits.memory: limits or requests, of cpu, memory or ephemeral-storage";
            return faults.add(Cause::Invalid, format!("{field}.resource"), message);
        }
    };
    // The API server writes 0 for a divisor that was left out.
    let divisor =
        divisor.as_ref().map(|divisor| resources::text(&divisor.0)).filter(|text| quantity::parse(text) != Some(0.0));
    if divisor.is_some_and(|divisor| !divisors.contains(&divisor.as_str())) {
        faults.add(Cause::Invalid, format!("{field}.divisor"), format!("must be one of {}", divisors.join(", ")));
    }
}

fn check_env_from(field: &str, from: &EnvFrom, faults: &mut Faults) {
    let sources = [("secretRef", &from.secret_ref), ("configMapRef", &from.config_map_ref)];
    exactly_one(field, &sources.map(|(_, source)| source.is_some()), "secretRef and configMapRef", faults);
    for (source, reference) in sources {
        reference
            .iter()
            .for_each(|reference| required_name(format!("{field}.{source}.name"), reference.name.as_ref(), faults));
    }
    if let Some(prefix) = from.prefix.as_deref().filter(|prefix| !prefix.is_empty()) {
        faults.check(format!("{field}.prefix"), variable_name(prefix));
    }
}
