use serde_json::{Value, json};

use super::{
    ENDPOINT_REMOVAL_SECONDS, Parent, envoy, references, restricted_container, restricted_pod, shutdown_delay,
    unless_empty,
};
use crate::{
    api::keys,
    model::{
        image::Image,
        names::{hex_digest, proxy_child},
        proxy::Proxy,
        settings::{self, DEFAULT_ENVOY_IMAGE, Settings},
    },
};

/// How long the connections of a changed or deleted Tunnel stay open.
const LISTENER_DRAIN_SECONDS: u32 = 5;
/// The user of distroless images.
const USER: u32 = 65532;

pub fn config_map(parent: &Parent<'_>, config: &envoy::Config) -> Value {
    parent.child(
        &proxy_child(parent.name),
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "data": {
                envoy::BOOTSTRAP_FILE: config.bootstrap,
                envoy::CLUSTERS_FILE: config.clusters,
                envoy::LISTENERS_FILE: config.listeners,
            },
        }),
    )
}

/// The pod template holds no decoration and nothing about Tunnels, so neither can restart a pod.
pub fn deployment(parent: &Parent<'_>, proxy: &Proxy, settings: &Settings, bootstrap: &str) -> Value {
    let name = proxy_child(parent.name);
    let mut labels = parent.owner_labels();
    labels.insert(keys::PROXY_SELECTOR.into(), parent.name.into());
    parent.child(
        &name,
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "spec": {
                "replicas": proxy.replicas,
                "selector": {"matchLabels": {keys::PROXY_SELECTOR: parent.name}},
                "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
                "template": {
                    "metadata": {"labels": labels, "annotations": {keys::BOOTSTRAP: hex_digest(bootstrap)}},
                    "spec": {
                        "automountServiceAccountToken": false,
                        // Otherwise every Tunnel's Service adds seven variables to the environment.
                        "enableServiceLinks": false,
                        "imagePullSecrets": references(&proxy.image_pull_secrets),
                        "nodeSelector": unless_empty(&proxy.node_selector),
                        "securityContext": restricted_pod(USER, settings),
                        "containers": [container(proxy, &settings.envoy)],
                        "volumes": [{"name": "envoy-config", "configMap": {"name": name}}],
                    },
                },
            },
        }),
    )
}

fn container(proxy: &Proxy, settings: &settings::Envoy) -> Value {
    let image = proxy.image.as_ref().or(settings.image.as_ref()).map_or(DEFAULT_ENVOY_IMAGE, Image::as_str);
    let resources = match &proxy.resources {
        Some(resources) => json!(resources),
        None => json!({"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}}),
    };
    let mut security = restricted_container();
    security["readOnlyRootFilesystem"] = true.into();
    let ready = json!({"path": "/ready", "port": "admin"});
    json!({
        "name": "envoy",
        "image": image,
        "args": [
            "--config-path", format!("{}/{}", envoy::DIRECTORY, envoy::BOOTSTRAP_FILE),
            "--concurrency", settings.workers.to_string(),
            "--drain-time-s", LISTENER_DRAIN_SECONDS.to_string(),
            "--log-level", "warn",
            "--disable-hot-restart",
        ],
        "ports": [{"name": "admin", "containerPort": envoy::ADMIN_PORT, "protocol": "TCP"}],
        "resources": resources,
        "readinessProbe": {"httpGet": ready, "periodSeconds": 2, "timeoutSeconds": 3, "failureThreshold": 5},
        "lifecycle": shutdown_delay(ENDPOINT_REMOVAL_SECONDS),
        "securityContext": security,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "envoy-config", "mountPath": envoy::DIRECTORY, "readOnly": true}],
    })
}
