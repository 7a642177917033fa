//! The container that signs in for a Proxy's users, and its volumes.

use k8s_openapi::api::core::v1::{
    Container, KeyToPath, ProjectedVolumeSource, SecretProjection, Volume, VolumeProjection,
};

use super::{map, pod};
use crate::model::{
    pod::resources::Resources,
    sign_in::{CONFIG_DIRECTORY, CONTAINER, LOGINS_DIRECTORY, Login},
};

fn volume_name(login: &Login) -> String {
    format!("login-{}", login.name)
}

/// It belongs among the init containers, so that it starts before Envoy and stops after it.
pub fn container(image: &str, logins: &[Login], config_volume: &str) -> Container {
    let mount =
        |login: &Login| pod::read_only_mount(&volume_name(login), &format!("{LOGINS_DIRECTORY}/{}", login.name));
    let resources =
        Resources { requests: map([("cpu", "10m"), ("memory", "32Mi")]), limits: map([("memory", "256Mi")]) };
    Container {
        restart_policy: Some("Always".into()),
        volume_mounts: Some(
            [pod::read_only_mount(config_volume, CONFIG_DIRECTORY)]
                .into_iter()
                .chain(logins.iter().map(mount))
                .collect(),
        ),
        ..pod::own_container(CONTAINER, image, vec!["sidecar".into()], &resources)
    }
}

/// The Secrets are optional, so that a missing one does not stop the pod.
pub fn volume(login: &Login) -> Volume {
    let source = |name: &String, keys: &[&str]| {
        let item = |key: &&str| KeyToPath { key: key.to_string(), path: key.to_string(), mode: None };
        let secret =
            SecretProjection { name: name.clone(), items: Some(keys.iter().map(item).collect()), optional: Some(true) };
        VolumeProjection { secret: Some(secret), ..VolumeProjection::default() }
    };
    let keys = ["ca.crt", "username", "password", "host", "port", "dbname", "sslmode"];
    let sources = match &login.ca_secret {
        Some(authority) => vec![source(&login.secret, &keys[1..]), source(authority, &keys[..1])],
        None => vec![source(&login.secret, &keys)],
    };
    let projected = ProjectedVolumeSource { sources: Some(sources), ..ProjectedVolumeSource::default() };
    Volume { name: volume_name(login), projected: Some(projected), ..Volume::default() }
}
