//! A Function's command, port, environment and volumes.

use std::{collections::HashSet, time::Duration};

use super::{DEFAULT_PORT, Probes};
use crate::{
    api::function::{EmptyDir, Env, EnvFrom, FunctionSpec, KeyReference, Volume},
    model::{
        destination::tcp_port,
        fault::{Cause, Faults, quote},
        names,
        pod::resources,
        proxy::DRAIN_TIMEOUTS,
        span::Span,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub port: u16,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub probes: Probes,
    pub drain: Option<Duration>,
    pub env: Vec<Env>,
    pub env_from: Vec<EnvFrom>,
    /// Each with its path.
    pub volumes: Vec<(String, VolumeSource)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum VolumeSource {
    Secret(String),
    ConfigMap(String),
    Claim { name: String, read_only: bool },
    EmptyDir { in_memory: bool, size_limit: Option<String> },
}

impl Container {
    pub(super) fn check(spec: &mut FunctionSpec, faults: &mut Faults) -> Self {
        let probes = Probes::check(spec.health.take().unwrap_or_default(), faults);
        let env = spec.env.take().unwrap_or_default();
        let env_from = spec.env_from.take().unwrap_or_default();
        check_env(&env, faults);
        env_from
            .iter()
            .enumerate()
            .for_each(|(index, source)| check_env_from(&format!("spec.envFrom[{index}]"), source, faults));
        Self {
            port: spec.port.and_then(|port| faults.check("spec.port", tcp_port(port.into()))).unwrap_or(DEFAULT_PORT),
            command: spec.command.take().unwrap_or_default(),
            args: spec.args.take().unwrap_or_default(),
            probes,
            drain: Span::check("spec.drainTimeout", spec.drain_timeout.take(), DRAIN_TIMEOUTS, faults),
            env,
            env_from,
            volumes: volumes(spec.volumes.take().unwrap_or_default(), faults),
        }
    }
}

/// The rule of every supported Kubernetes version; later ones allow more.
fn variable_name(name: &str) -> Result<(), String> {
    if is_data_key(name) && !name.starts_with(|first: char| first.is_ascii_digit()) {
        return Ok(());
    }
    // The message leaves out the name, which may be NAME=secret.
    Err("is not a variable's name; use letters, digits, '_', '-' and '.', not starting with a digit".into())
}

fn is_data_key(key: &str) -> bool {
    (1..=names::MAX_SUBDOMAIN).contains(&key.len())
        && key != "."
        && !key.starts_with("..")
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

fn required_name(field: String, name: Option<&String>, faults: &mut Faults) {
    faults.require(&field, name, "name the object").map(|name| faults.check(&field, names::object_name(name)));
}

fn exactly_one(field: &str, given: &[bool], choices: &str, faults: &mut Faults) {
    if given.iter().filter(|given| **given).count() != 1 && !faults.touches(field) {
        faults.add(Cause::Invalid, field, format!("needs exactly one of {choices}"));
    }
}

fn check_env(env: &[Env], faults: &mut Faults) {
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
        let field = format!("{field}.valueFrom");
        let sources = [("secretKeyRef", &from.secret_key_ref), ("configMapKeyRef", &from.config_map_key_ref)];
        exactly_one(&field, &sources.map(|(_, source)| source.is_some()), "secretKeyRef and configMapKeyRef", faults);
        for (source, reference) in sources {
            let Some(KeyReference { name, key, .. }) = reference else { continue };
            required_name(format!("{field}.{source}.name"), name.as_ref(), faults);
            if !key.as_deref().is_some_and(is_data_key) {
                faults.add(
                    Cause::Invalid,
                    format!("{field}.{source}.key"),
                    "must name a key; use letters, digits, '_', '-' and '.'",
                );
            }
        }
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

fn volumes(given: Vec<Volume>, faults: &mut Faults) -> Vec<(String, VolumeSource)> {
    let mut seen = HashSet::new();
    let checked = given.into_iter().enumerate().filter_map(|(index, volume)| {
        let field = format!("spec.volumes[{index}]");
        let path = faults.require(
            format!("{field}.path"),
            volume.path.as_deref(),
            "say where to mount it, such as /etc/config",
        );
        let path = path.and_then(|path| faults.check(format!("{field}.path"), mount_path(path)));
        if let Some(path) = path.as_ref().filter(|path| !seen.insert((*path).clone())) {
            faults.add(
                Cause::Duplicate,
                format!("{field}.path"),
                format!("{} is mounted twice; change one", quote(path)),
            );
        }
        path.zip(source(&field, volume, faults))
    });
    checked.collect()
}

/// The path without repeated or trailing slashes, so that two spellings of one are seen as a clash.
fn mount_path(path: &str) -> Result<String, String> {
    let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    if path.starts_with('/')
        && !parts.is_empty()
        && !parts.contains(&"..")
        && !path.contains(|c: char| c == ':' || c.is_control())
    {
        return Ok(format!("/{}", parts.join("/")));
    }
    Err(format!("{} cannot be mounted on; use an absolute path below /, without '..' or ':'", quote(path)))
}

fn source(field: &str, volume: Volume, faults: &mut Faults) -> Option<VolumeSource> {
    let mut named = |source: &str, name: Option<String>| {
        required_name(format!("{field}.{source}"), name.as_ref(), faults);
        name
    };
    match (volume.secret, volume.config_map, volume.persistent_volume_claim, volume.empty_dir) {
        (name @ Some(_), None, None, None) => named("secret", name).map(VolumeSource::Secret),
        (None, name @ Some(_), None, None) => named("configMap", name).map(VolumeSource::ConfigMap),
        (None, None, Some(claim), None) => {
            let name = named("persistentVolumeClaim.claimName", claim.claim_name)?;
            Some(VolumeSource::Claim { name, read_only: claim.read_only == Some(true) })
        }
        (None, None, None, Some(EmptyDir { medium, size_limit })) => {
            if !matches!(medium.as_deref(), None | Some("" | "Memory")) {
                faults.add(Cause::Invalid, format!("{field}.emptyDir.medium"), "must be Memory, or left out");
            }
            let size_limit = size_limit.and_then(|size| {
                faults.check(format!("{field}.emptyDir.sizeLimit"), resources::amount("memory", size.0))
            });
            Some(VolumeSource::EmptyDir { in_memory: medium.as_deref() == Some("Memory"), size_limit })
        }
        _ => {
            if !["secret", "configMap", "persistentVolumeClaim", "emptyDir"]
                .iter()
                .any(|source| faults.touches(&format!("{field}.{source}")))
            {
                faults.add(
                    Cause::Invalid,
                    field,
                    "needs exactly one of secret, configMap, persistentVolumeClaim and emptyDir",
                );
            }
            None
        }
    }
}
