//! A Function's Deployment, Service and autoscaler, named and labelled as Knative's `func` does.

use serde_json::{Value, json};

use super::{Parent, references, restricted_container, restricted_pod, unless_empty};
use crate::{
    api::{Map, keys},
    model::{
        decoration::Decoration,
        function::{Function, Scale, VolumeSource},
        image::Image,
        names::hex_digest,
        settings::Settings,
    },
};

/// The user that `func`'s own images run as.
const USER: u32 = 1001;
const TARGET_CPU_PERCENT: u32 = 80;

/// What the Deployment, its pods and the Service carry: the decorators' keys, the spec's, and `func`'s.
fn decoration(parent: &Parent<'_>, function: &Function) -> Decoration {
    let mut decoration = Decoration {
        labels: function.pod.labels.clone(),
        annotations: function.pod.annotations.clone(),
        ..Decoration::default()
    };
    decoration.add_missing(parent.decoration);
    decoration.labels.extend(func_labels(parent.name));
    decoration.labels.extend(function.runtime.clone().map(|runtime| (keys::FUNC_RUNTIME.into(), runtime)));
    decoration
        .annotations
        .insert(keys::FUNC_DEPLOYER.into(), json!(function.deployer).as_str().unwrap_or_default().into());
    decoration
}

pub(super) fn func_labels(name: &str) -> Map {
    Map::from([(keys::FUNC.into(), "true".into()), (keys::FUNC_NAME.into(), name.into())])
}

pub fn deployment(parent: &Parent<'_>, function: &Function, image: &Image, settings: &Settings) -> Value {
    let for_pods = Parent { decoration: &parent.decoration.for_pods(), ..*parent };
    let Decoration { mut labels, mut annotations, .. } = decoration(&for_pods, function);
    labels.extend(parent.owner_labels());
    // They change before the build, and would roll the old image under a revision that it is not.
    annotations.retain(|key, _| !key.starts_with(keys::OPENSHIFT_VCS));
    let pod = &function.pod;
    let volumes: Vec<_> = pod.container.volumes.iter().map(|(path, source)| volume(path, source)).collect();
    let mut security = restricted_pod(USER, settings);
    security["fsGroup"] = security["runAsUser"].clone();
    let fixed = function.fixed_replicas();
    let body = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"annotations": {keys::FIXED_SCALE: fixed.map(|_| "true")}},
        "spec": {
            // Absent unless it is fixed, so that an autoscaler's choice is never undone.
            "replicas": fixed,
            // Immutable, so it holds only what can never change.
            "selector": {"matchLabels": parent.owner_labels()},
            "strategy": super::surge_only(),
            "template": {
                "metadata": {"labels": labels, "annotations": annotations},
                "spec": {
                    "serviceAccountName": pod.service_account,
                    "automountServiceAccountToken": pod.service_account.is_none().then_some(false),
                    "enableServiceLinks": false,
                    "imagePullSecrets": references(&pod.image_pull_secrets),
                    "securityContext": security,
                    "containers": [container(function, image)],
                    "volumes": unless_empty(volumes),
                },
            },
        },
    });
    Parent { decoration: &decoration(parent, function), ..*parent }.child(parent.name, body)
}

fn container(function: &Function, image: &Image) -> Value {
    let container = &function.pod.container;
    let has_address = container.env.iter().any(|variable| variable.name.as_deref() == Some("ADDRESS"));
    let address = (!has_address).then(|| json!({"name": "ADDRESS", "value": "0.0.0.0"}));
    let mut resources = function.resources.clone();
    // Use of CPU is measured against the request.
    if function.cpu_scale().is_some() && !resources.limits.contains_key("cpu") {
        resources.requests.entry("cpu".into()).or_insert("100m".into());
    }
    let probe = |path: &str| json!({"path": path, "port": "http"});
    let mounts = container.volumes.iter().map(|(path, _)| json!({"name": volume_name(path), "mountPath": path}));
    json!({
        "name": "user-container",
        "image": image.as_str(),
        "ports": [{"name": "http", "containerPort": container.port, "protocol": "TCP"}],
        "env": address.into_iter().chain(container.env.iter().map(|variable| json!(variable))).collect::<Vec<_>>(),
        "envFrom": unless_empty(&container.env_from),
        "resources": resources,
        // A slow start gets a minute before the container is restarted.
        "livenessProbe": {"httpGet": probe(&container.liveness), "failureThreshold": 6, "timeoutSeconds": 3},
        "readinessProbe": {"httpGet": probe(&container.readiness), "periodSeconds": 2, "timeoutSeconds": 3},
        "lifecycle": super::shutdown_delay(super::ENDPOINT_REMOVAL_SECONDS),
        "securityContext": restricted_container(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": unless_empty(mounts.collect::<Vec<_>>()),
    })
}

/// From the path, which is unique. A Secret's name may have dots, and a volume's may not.
fn volume_name(path: &str) -> String {
    format!("volume-{}", hex_digest(path))
}

fn volume(path: &str, source: &VolumeSource) -> Value {
    let (kind, source) = match source {
        VolumeSource::Secret(name) => ("secret", json!({"secretName": name})),
        VolumeSource::ConfigMap(name) => ("configMap", json!({"name": name})),
        VolumeSource::Claim { name, read_only } => {
            ("persistentVolumeClaim", json!({"claimName": name, "readOnly": read_only.then_some(true)}))
        }
        VolumeSource::EmptyDir { in_memory, size_limit } => {
            ("emptyDir", json!({"medium": in_memory.then_some("Memory"), "sizeLimit": size_limit}))
        }
    };
    json!({"name": volume_name(path), kind: source})
}

/// `route` is the admitted host and the namespace of the object that exposes it.
pub fn service(parent: &Parent<'_>, function: &Function, route: Option<(&str, &str)>) -> Value {
    let body = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"annotations": {
            keys::FUNC_ROUTE_HOST: route.map(|(host, _)| host),
            keys::FUNC_ROUTE_NAMESPACE: route.map(|(_, namespace)| namespace),
        }},
        "spec": {
            "type": "ClusterIP",
            "selector": parent.owner_labels(),
            // By name, so that old and new pods both serve while the port changes.
            "ports": [{"name": "http", "protocol": "TCP", "port": 80, "targetPort": "http"}],
        },
    });
    Parent { decoration: &decoration(parent, function), ..*parent }.child(parent.name, body)
}

pub fn autoscaler(parent: &Parent<'_>, scale: Scale) -> Value {
    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": TARGET_CPU_PERCENT}});
    parent.child(
        parent.name,
        json!({
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": parent.name},
                "minReplicas": scale.min,
                "maxReplicas": scale.max,
                "metrics": [{"type": "Resource", "resource": cpu}],
            },
        }),
    )
}
