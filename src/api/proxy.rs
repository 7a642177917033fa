use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Map,
    condition::Condition,
    pod::{Amount, Native, Reference, Resources},
};

/// How the Proxy's pods run, and where they may connect.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "ktunnels.int128.github.io",
    version = "v1",
    kind = "Proxy",
    plural = "proxies",
    namespaced,
    category = "tollgate",
    status = "ProxyStatus",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    doc = "A Proxy is a Deployment of Envoy that carries the Tunnels which name it.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.ready"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ProxySpec {
    /// The number of Envoy pods. Defaults to 1.
    #[schemars(range(min = 0, max = 100))]
    pub replicas: Option<i32>,
    /// The NodePool whose nodes the pods run on. Whoever sets it must be allowed to create pods or Deployments.
    pub node_pool: Option<String>,
    /// Changes to the pods.
    pub template: Option<Template>,
    /// If given, Tunnels may lead only to these destinations. This narrows the cluster's policy and never widens it.
    pub allowed_destinations: Option<Vec<Destinations>>,
    /// The NetworkPolicy peers that may use the Tunnels' Services. Without any, Envoy serves only port-forwards
    /// and exposed Tunnels.
    pub allow_from: Option<Vec<Native>>,
    /// How long a pod that is being replaced keeps serving its open connections. Defaults to 5s.
    #[serde(default, deserialize_with = "super::duration::text")]
    pub drain_timeout: Option<String>,
    /// The database logins that its Tunnels can sign in with. With any, the pods get a sidecar. Whoever sets them must be
    /// allowed to create pods or Deployments.
    pub logins: Option<Vec<Login>>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    /// What a Tunnel's `postgres.login` calls it. Required.
    pub name: Option<String>,
    /// A Secret with `username`, `password`, `host` and `port`, and perhaps `dbname`, `ca.crt` and `sslmode`. Required.
    pub secret_name: Option<String>,
    /// Another Secret, from which only `ca.crt` is taken.
    pub ca_secret_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Template {
    /// The pods' labels and annotations. Whoever sets them must be allowed to create pods or Deployments.
    pub metadata: Option<PodMetadata>,
    /// The pods' spec. Whoever sets anything but `envoy.resources` must be allowed to create pods or Deployments.
    pub spec: Option<PodSpec>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct PodMetadata {
    /// Labels for the pods.
    pub labels: Option<Map>,
    /// Annotations for the pods.
    pub annotations: Option<Map>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSpec {
    /// The Envoy container.
    pub envoy: Option<Envoy>,
    /// Secrets for pulling the image.
    pub image_pull_secrets: Option<Vec<Reference>>,
    /// Labels that a node must have to run the pods.
    pub node_selector: Option<Map>,
    /// As in a pod's spec.
    pub tolerations: Option<Vec<Native>>,
    /// As in a pod's spec.
    pub affinity: Option<Native>,
    /// As in a pod's spec. `labelSelector` defaults to the Proxy's own pods. Without any, the pods spread over nodes and zones.
    pub topology_spread_constraints: Option<Vec<Native>>,
    /// The pods' PriorityClass.
    pub priority_class_name: Option<String>,
    /// The pods' service account; its token is not mounted. Whoever sets it must be allowed to create pods or Deployments.
    pub service_account_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Envoy {
    /// The Envoy image. Defaults to Tollgate's own choice, which moves with upgrades.
    /// Whoever sets it must be allowed to create pods or Deployments in the namespace.
    pub image: Option<String>,
    /// CPU and memory. If given, it replaces the default as a whole.
    pub resources: Option<Resources>,
}

/// A set of destinations: any of the hosts or ranges, on any of the ports.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Destinations {
    /// Host names, in which `*` stands for any characters.
    pub hosts: Option<Vec<String>>,
    /// Address ranges, such as `10.0.0.0/8`. A name matches by what it resolves to.
    pub cidrs: Option<Vec<String>>,
    /// Ports, or ranges such as `5432-5439`. Defaults to all.
    pub ports: Option<Vec<Amount>>,
}

/// What Tollgate last saw of the Proxy.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxyStatus {
    /// True when at least one Envoy pod is ready. The same as the Ready condition.
    pub ready: Option<bool>,
    /// The pods that exist.
    pub replicas: Option<i64>,
    /// The label selector of the pods, for autoscalers.
    pub selector: Option<String>,
    /// The pods that have started and are not known to have stopped, even if their objects are gone.
    pub pods: Option<Vec<RecordedPod>>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready, Available and Progressing; and while a pod does not answer, Degraded.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RecordedPod {
    /// The pod's name.
    pub name: String,
    /// Its uid.
    pub uid: String,
    /// Its node.
    pub node: String,
    /// Its IP address.
    pub address: String,
    /// How long it may run once it is deleted.
    pub termination_grace_period_seconds: i64,
}
