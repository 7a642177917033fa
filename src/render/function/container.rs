//! A Function's container and its volumes.

use k8s_openapi::{
    api::core::v1::{
        ConfigMapEnvSource, ConfigMapKeySelector, ConfigMapVolumeSource, Container, EmptyDirVolumeSource,
        EnvFromSource, EnvVar, EnvVarSource, PersistentVolumeClaimVolumeSource, Probe, SecretEnvSource,
        SecretKeySelector, SecretVolumeSource, Volume,
    },
    apimachinery::pkg::api::resource::Quantity,
};

use super::PORT_NAME;
use crate::{
    api::function::{Env, EnvFrom},
    model::{
        function::{Function, VolumeSource},
        image::Image,
        names::hex_digest,
    },
    render::{pod, unless_empty},
};

pub fn render(function: &Function, image: &Image) -> Container {
    let container = &function.pod.container;
    let has_address = container.env.iter().any(|variable| variable.name.as_deref() == Some("ADDRESS"));
    let address =
        (!has_address).then(|| EnvVar { name: "ADDRESS".into(), value: Some("0.0.0.0".into()), value_from: None });
    let mut resources = function.resources.clone();
    // The autoscaler measures CPU as a share of the request.
    if function.cpu_scale().is_some() && !resources.limits.contains_key("cpu") {
        resources.requests.entry("cpu".into()).or_insert("100m".into());
    }
    Container {
        name: "user-container".into(),
        image: Some(image.as_str().into()),
        ports: Some(vec![pod::tcp_port(PORT_NAME, container.port)]),
        env: Some(address.into_iter().chain(container.env.iter().cloned().map(variable)).collect()),
        env_from: unless_empty(container.env_from.iter().cloned().map(variables)),
        resources: Some(pod::requirements(&resources)),
        // A container that starts slowly gets a minute before it is restarted.
        liveness_probe: Some(Probe { failure_threshold: Some(6), ..pod::http_probe(&container.liveness, PORT_NAME) }),
        readiness_probe: Some(Probe { period_seconds: Some(2), ..pod::http_probe(&container.readiness, PORT_NAME) }),
        lifecycle: Some(pod::sleep_before_stop(pod::ENDPOINT_REMOVAL_SECONDS)),
        security_context: Some(pod::restricted_container()),
        termination_message_policy: Some(pod::LOG_ON_ERROR.into()),
        volume_mounts: unless_empty(container.volumes.iter().map(|(path, _)| pod::mount(&volume_name(path), path))),
        ..Container::default()
    }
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
        ..EnvVarSource::default()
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
