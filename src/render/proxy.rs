use serde_json::{Value, json};

use super::{
    ENDPOINT_REMOVAL_SECONDS, Parent, envoy, references, restricted_container, restricted_pod, shutdown_delay,
    unless_empty,
};
use crate::{
    api::{Map, keys},
    model::{
        image::Image,
        names::{hex_digest, proxy_child},
        port_history::PortHistory,
        proxy::Proxy,
        quantity,
        resources::Resources,
        settings::{self, DEFAULT_ENVOY_IMAGE, Settings},
    },
};

/// How long the connections of a changed or deleted Tunnel stay open.
const LISTENER_DRAIN_SECONDS: u32 = 5;
/// What Envoy gets to exit in, once it has drained.
const EXIT_SECONDS: u64 = 10;
/// The user of distroless images.
const USER: u32 = 65532;

pub fn config_map(parent: &Parent<'_>, config: &envoy::Config, ports: &PortHistory) -> Value {
    parent.child(
        &proxy_child(parent.name),
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"annotations": {keys::PORT_HISTORY: ports.annotation()}},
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
    let mut labels = proxy.labels.clone();
    let mut annotations = proxy.annotations.clone();
    let placement = &proxy.placement;
    annotations.insert(keys::BOOTSTRAP.into(), hex_digest(bootstrap));
    let spread = placement.spread.iter().map(|constraint| {
        let mut constraint = json!(constraint);
        if constraint["labelSelector"].is_null() {
            constraint["labelSelector"] = selector(parent);
        }
        constraint
    });
    labels.extend(parent.owner_labels());
    labels.insert(keys::PROXY_SELECTOR.into(), parent.name.into());
    parent.child(
        &name,
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "spec": {
                "replicas": proxy.replicas,
                "selector": selector(parent),
                "strategy": super::surge_only(),
                "template": {
                    "metadata": {"labels": labels, "annotations": annotations},
                    "spec": {
                        "automountServiceAccountToken": false,
                        // Otherwise every Tunnel's Service adds seven variables to the environment.
                        "enableServiceLinks": false,
                        "imagePullSecrets": references(&proxy.image_pull_secrets),
                        "serviceAccountName": proxy.service_account,
                        "nodeSelector": unless_empty(&placement.node_selector),
                        "tolerations": unless_empty(&placement.tolerations),
                        "affinity": placement.affinity,
                        "topologySpreadConstraints": unless_empty(spread.collect::<Vec<_>>()),
                        "priorityClassName": placement.priority_class,
                        "terminationGracePeriodSeconds": drain_seconds(proxy) + EXIT_SECONDS,
                        "securityContext": restricted_pod(USER, settings),
                        "containers": [container(proxy, &settings.envoy)],
                        "volumes": [{"name": "envoy-config", "configMap": {"name": name}}],
                    },
                },
            },
        }),
    )
}

fn selector(parent: &Parent<'_>) -> Value {
    json!({"matchLabels": {keys::PROXY_SELECTOR: parent.name}})
}

fn drain_seconds(proxy: &Proxy) -> u64 {
    proxy.drain.map_or(ENDPOINT_REMOVAL_SECONDS, |drain| drain.as_secs())
}

/// With one pod, a budget would either allow everything or block the draining of its node.
pub fn disruption_budget(parent: &Parent<'_>, proxy: &Proxy) -> Option<Value> {
    let spec = json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": selector(parent)});
    let body = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "spec": spec});
    (proxy.replicas >= 2).then(|| parent.child(&proxy_child(parent.name), body))
}

/// A port-forward enters the pod from the inside, and so passes whatever this says.
pub fn network_policy(parent: &Parent<'_>, proxy: &Proxy, tollgate_namespace: &str) -> Option<Value> {
    let peers = proxy.allow_from.as_ref()?;
    let tollgate = json!({
        "from": [{
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tollgate_namespace}},
            "podSelector": {"matchLabels": {keys::APP_NAME: "tollgate"}},
        }],
        "ports": [{"protocol": "TCP", "port": envoy::ADMIN_PORT}],
    });
    // A rule with an empty `from` would admit everyone.
    let rules: Vec<_> = [tollgate].into_iter().chain((!peers.is_empty()).then(|| json!({"from": peers}))).collect();
    let spec = json!({"podSelector": selector(parent), "policyTypes": ["Ingress"], "ingress": rules});
    Some(parent.child(
        &proxy_child(parent.name),
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "spec": spec}),
    ))
}

fn resources(proxy: &Proxy) -> Resources {
    proxy.resources.clone().unwrap_or_else(|| Resources {
        requests: Map::from([("cpu".into(), "10m".into()), ("memory".into(), "64Mi".into())]),
        limits: Map::from([("memory".into(), "256Mi".into())]),
    })
}

pub fn envoy_pod(proxy: &Proxy, ipv6: bool) -> envoy::Pod {
    let limit = resources(proxy).limits.get("memory").and_then(|limit| quantity::parse(limit));
    // Kubernetes reads a limit of zero as none.
    envoy::Pod { ipv6, memory: envoy::Memory(limit.map(|bytes| bytes as u64).filter(|bytes| *bytes > 0)) }
}

fn container(proxy: &Proxy, settings: &settings::Envoy) -> Value {
    let image = proxy.image.as_ref().or(settings.image.as_ref()).map_or(DEFAULT_ENVOY_IMAGE, Image::as_str);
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
        "resources": resources(proxy),
        "readinessProbe": {"httpGet": ready, "periodSeconds": 2, "timeoutSeconds": 3, "failureThreshold": 5},
        "lifecycle": shutdown_delay(drain_seconds(proxy)),
        "securityContext": security,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "envoy-config", "mountPath": envoy::DIRECTORY, "readOnly": true}],
    })
}
