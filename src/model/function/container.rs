//! A Function's command, user, port and volumes.

use std::{collections::HashSet, time::Duration};

use super::{
    DEFAULT_PORT, Probes,
    env::{self, required_name},
};
use crate::{
    api::function::{EmptyDir, Env, EnvFrom, FunctionSpec, PullPolicy, Volume},
    model::{
        destination::tcp_port,
        fault::{Cause, Faults, quote},
        pod::resources,
        proxy::DRAIN_TIMEOUTS,
        span::Span,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub port: u16,
    pub pull_policy: Option<PullPolicy>,
    pub user: Option<u32>,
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
        let has_runtime = spec.runtime.as_ref().is_some_and(|runtime| !runtime.is_empty());
        let probes = Probes::check(spec.health.take().unwrap_or_default(), has_runtime, faults);
        let env = spec.env.take().unwrap_or_default();
        let env_from = spec.env_from.take().unwrap_or_default();
        env::check(&env, &env_from, faults);
        let user =
            spec.run_as_user.map(|user| user.try_into().map_err(|_| format!("{user} is negative; use 0 or more")));
        Self {
            port: spec.port.and_then(|port| faults.check("spec.port", tcp_port(port.into()))).unwrap_or(DEFAULT_PORT),
            pull_policy: spec.image_pull_policy,
            user: user.and_then(|user| faults.check("spec.runAsUser", user)),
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
