//! A Function's container and its volumes.

use k8s_openapi::{
    api::core::v1::{
        ConfigMapEnvSource, ConfigMapKeySelector, ConfigMapVolumeSource, Container, EmptyDirVolumeSource,
        EnvFromSource, EnvVar, EnvVarSource, ObjectFieldSelector, PersistentVolumeClaimVolumeSource, Probe,
        ResourceFieldSelector, SecretEnvSource, SecretKeySelector, SecretVolumeSource, Volume,
    },
    apimachinery::pkg::api::resource::Quantity,
};

use super::PORT_NAME;
use crate::{
    api::function::{Env, EnvFrom},
    model::{
        function::{CONTAINER, DEFAULT_PORT, Function, Probes, VolumeSource},
        names::hex_digest,
        pod::{image::Image, resources},
    },
    render::{pod, unless_empty},
};

pub fn render(function: &Function, image: &Image) -> Container {
    let container = &function.pod.container;
    let is_given = |name: &str| container.env.iter().any(|variable| variable.name.as_deref() == Some(name));
    // func's images set LISTEN_ADDRESS to port 8080, and that beats every other variable.
    // Another image may get its own from envFrom, which a variable here would override.
    let needs_address = container.port != DEFAULT_PORT && (container.env_from.is_empty() || function.runtime.is_some());
    let listen_address = needs_address.then(|| ("LISTEN_ADDRESS", format!("[::]:{}", container.port)));
    let defaults = [("ADDRESS", "0.0.0.0".into()), ("PORT", container.port.to_string())]
        .into_iter()
        .chain(listen_address)
        .filter(|(name, _)| !is_given(name));
    let defaults = defaults.map(|(name, value)| EnvVar { name: name.into(), value: Some(value), value_from: None });
    let Probes { liveness, readiness, startup } = &container.probes;
    let mut resources = function.resources.clone();
    // The autoscaler measures CPU as a share of the request.
    if function.cpu_scale().is_some() && !resources.limits.contains_key("cpu") {
        resources.requests.entry("cpu".into()).or_insert("100m".into());
    }
    let mut security = pod::restricted_container();
    // An image that starts as root expects the usual capabilities, as to change its user.
    security.capabilities.take_if(|_| container.user == Some(0));
    Container {
        name: CONTAINER.into(),
        command: unless_empty(container.command.clone()),
        args: unless_empty(container.args.clone()),
        image: Some(image.as_str().into()),
        image_pull_policy: Some(
            container.pull_policy.map_or(image.pull_policy().into(), |policy| format!("{policy:?}")),
        ),
        ports: Some(vec![pod::tcp_port(PORT_NAME, container.port)]),
        env: Some(defaults.chain(container.env.iter().cloned().map(variable)).collect()),
        env_from: unless_empty(container.env_from.iter().cloned().map(variables)),
        resources: Some(pod::requirements(&resources)),
        startup_probe: Some(Probe {
            period_seconds: Some(1),
            failure_threshold: Some(startup.as_secs() as i32),
            ..probe(liveness.as_deref())
        }),
        liveness_probe: Some(Probe { failure_threshold: Some(6), ..probe(liveness.as_deref()) }),
        readiness_probe: Some(Probe { period_seconds: Some(2), ..probe(readiness.as_deref()) }),
        lifecycle: Some(pod::sleep_before_stop(pod::drain_seconds(container.drain))),
        security_context: Some(security),
        termination_message_policy: Some(pod::LOG_ON_ERROR.into()),
        volume_mounts: unless_empty(container.volumes.iter().map(|(path, _)| pod::mount(&volume_name(path), path))),
        ..Container::default()
    }
}

fn probe(path: Option<&str>) -> Probe {
    path.map_or_else(|| pod::tcp_probe(PORT_NAME), |path| pod::http_probe(path, PORT_NAME))
}

/// Validation has made sure that names and keys are present.
fn variable(Env { name, value, value_from }: Env) -> EnvVar {
    let value_from = value_from.map(|from| EnvVarSource {
        secret_key_ref: from.secret_key_ref.map(|from| SecretKeySelector {
            name: from.name.unwrap_or_default(),
            key: from.key.unwrap_or_default(),
            optional: from.optional,
        }),
        config_map_key_ref: from.config_map_key_ref.map(|from| ConfigMapKeySelector {
            name: from.name.unwrap_or_default(),
            key: from.key.unwrap_or_default(),
            optional: from.optional,
        }),
        field_ref: from.field_ref.map(|from| ObjectFieldSelector {
            api_version: Some("v1".into()),
            field_path: from.field_path.unwrap_or_default(),
        }),
        resource_field_ref: from.resource_field_ref.map(|from| ResourceFieldSelector {
            container_name: None,
            resource: from.resource.unwrap_or_default(),
            divisor: Some(Quantity(from.divisor.map_or("1".into(), |divisor| resources::text(&divisor.0)))),
        }),
    });
    EnvVar { name: name.unwrap_or_default(), value, value_from }
}

fn variables(EnvFrom { prefix, secret_ref, config_map_ref }: EnvFrom) -> EnvFromSource {
    EnvFromSource {
        prefix,
        secret_ref: secret_ref
            .map(|from| SecretEnvSource { name: from.name.unwrap_or_default(), optional: from.optional }),
        config_map_ref: config_map_ref
            .map(|from| ConfigMapEnvSource { name: from.name.unwrap_or_default(), optional: from.optional }),
    }
}

/// From the path, which is unique. A Secret's name may have dots, and a volume's may not.
fn volume_name(path: &str) -> String {
    format!("volume-{}", hex_digest(path))
}

pub fn volume(path: &str, source: &VolumeSource) -> Volume {
    let named = Volume { name: volume_name(path), ..Volume::default() };
    match source.clone() {
        VolumeSource::Secret(name) => {
            Volume { secret: Some(SecretVolumeSource { secret_name: Some(name), ..Default::default() }), ..named }
        }
        VolumeSource::ConfigMap(name) => {
            Volume { config_map: Some(ConfigMapVolumeSource { name, ..Default::default() }), ..named }
        }
        VolumeSource::Claim { name, read_only } => {
            let claim = PersistentVolumeClaimVolumeSource { claim_name: name, read_only: read_only.then_some(true) };
            Volume { persistent_volume_claim: Some(claim), ..named }
        }
        VolumeSource::EmptyDir { in_memory, size_limit } => {
            let medium = in_memory.then(|| "Memory".into());
            Volume { empty_dir: Some(EmptyDirVolumeSource { medium, size_limit: size_limit.map(Quantity) }), ..named }
        }
    }
}
