use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Map,
    condition::Condition,
    pod::{Amount, Reference, Resources},
};

/// What the Function runs, how it scales, and who can reach it.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "tollgate.dev",
    version = "v1alpha1",
    kind = "Function",
    namespaced,
    category = "tollgate",
    status = "FunctionStatus",
    doc = "A Function is a container that answers HTTP, with a Deployment, a Service and optionally a public URL.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"URL","type":"string","jsonPath":".status.url"}"#,
    printcolumn = r#"{"name":"Address","type":"string","jsonPath":".status.address"}"#,
    printcolumn = r#"{"name":"Pods","type":"integer","jsonPath":".status.readyReplicas"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct FunctionSpec {
    /// The container image. Required, unless there is a `source`.
    pub image: Option<String>,
    /// A repository to build the image from.
    pub source: Option<Source>,
    /// Defaults to `Always` for the tag `latest` or none, and otherwise to `IfNotPresent`.
    pub image_pull_policy: Option<PullPolicy>,
    /// The user and the group that the container runs as. Defaults to 1001. 0 is root, which needs Pod Security `baseline`.
    #[schemars(range(min = 0))]
    pub run_as_user: Option<i32>,
    /// Replaces the image's entrypoint.
    pub command: Option<Vec<String>>,
    /// Replaces the image's arguments.
    pub args: Option<Vec<String>>,
    /// How long a pod that is stopping goes on with the requests that it has, from `1s` to `1h`. Defaults to `5s`.
    #[serde(default, deserialize_with = "super::duration::text")]
    pub drain_timeout: Option<String>,
    /// The NodePool whose nodes the pods and the builds run on.
    pub node_pool: Option<String>,
    /// The language of a `func` image, such as `go` or `node`. It labels the children, and selects `func`'s health paths.
    pub runtime: Option<String>,
    /// The port that the container listens on. Defaults to 8080.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// Environment variables. Unless they are given, `PORT` is `port`, `ADDRESS` is `0.0.0.0`, and `LISTEN_ADDRESS` follows a `port` other than 8080.
    pub env: Option<Vec<Env>>,
    /// Secrets and ConfigMaps whose keys all become environment variables.
    pub env_from: Option<Vec<EnvFrom>>,
    /// Volumes, each with a path and one source.
    pub volumes: Option<Vec<Volume>>,
    /// CPU and memory. A Function that scales on CPU and names no amount of it requests 100m.
    pub resources: Option<Resources>,
    /// How many pods run. Without it a `raw` Function starts one, and leaves the count to you or your own autoscaler.
    pub scale: Option<Scale>,
    /// How the kubelet probes the container.
    pub health: Option<Health>,
    /// The service account that the pods run as. Without one, no token is mounted.
    pub service_account_name: Option<String>,
    /// Secrets for pulling the image.
    pub image_pull_secrets: Option<Vec<Reference>>,
    /// Labels for the Deployment, its pods and the Service.
    pub labels: Option<Map>,
    /// Annotations for the Deployment, its pods and the Service.
    pub annotations: Option<Map>,
    /// `raw` scales on CPU; `keda` scales on requests, down to zero, and needs KEDA's HTTP add-on. Defaults to `raw`.
    pub deployer: Option<Deployer>,
    /// How the Function is reached from outside the cluster. By default it is not.
    pub expose: Option<Expose>,
    /// Calls that are made to the Function at set times. At most 20.
    pub schedules: Option<Vec<Schedule>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    /// A name that no other schedule of the Function has. Required.
    pub name: Option<String>,
    /// When to call, as a CronJob writes it: five fields such as `30 2 * * mon-fri`, or a word such as `@daily`. Required.
    pub cron: Option<String>,
    /// A zone such as `Europe/Paris`. Defaults to UTC.
    pub time_zone: Option<String>,
    /// The path, with any query, that gets a POST. Defaults to `/`.
    pub path: Option<String>,
    /// How long the call may take, from `1s` to `24h`. Defaults to `5m`.
    #[serde(default, deserialize_with = "super::duration::text")]
    pub timeout: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// The repository and its revision.
    pub git: Option<Git>,
    /// The directory that holds the Dockerfile. Defaults to the top.
    pub context_dir: Option<String>,
    /// The image repository that each build pushes to, under a tag of its own and any that is given here. Required.
    pub push_to: Option<String>,
    /// A Secret with `.dockerconfigjson` for the registry, `git-credentials` for the repository, or both.
    pub secret: Option<String>,
    /// The build's CPU, memory and disk. Unless they are given, it may use 4Gi of `memory` and 20Gi of `ephemeral-storage`.
    pub resources: Option<Resources>,
    /// Any text, such as a date. Changing it starts a new build, of the commit that `git.ref` then points to.
    pub build_request: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Git {
    /// An https, http or git URL, without credentials. Required.
    pub url: Option<String>,
    /// A branch, a tag or a full commit id. A branch is built once, and not followed. Defaults to `HEAD`.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Deployer {
    #[default]
    Raw,
    Keda,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Env {
    /// The variable's name.
    pub name: Option<String>,
    /// Its value.
    pub value: Option<String>,
    /// Where its value comes from instead.
    pub value_from: Option<ValueFrom>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValueFrom {
    /// A key of a Secret.
    pub secret_key_ref: Option<KeyReference>,
    /// A key of a ConfigMap.
    pub config_map_key_ref: Option<KeyReference>,
    /// A field of the pod.
    pub field_ref: Option<FieldReference>,
    /// A request or a limit of the container.
    pub resource_field_ref: Option<ResourceReference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldReference {
    /// Such as `metadata.name` or `status.podIP`.
    pub field_path: Option<String>,
    /// Only `v1`, which is the default.
    pub api_version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ResourceReference {
    /// Such as `limits.memory`.
    pub resource: Option<String>,
    /// The unit of the value, such as `1Mi`. Defaults to 1.
    pub divisor: Option<Amount>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct KeyReference {
    /// The object's name.
    pub name: Option<String>,
    /// The key in it.
    pub key: Option<String>,
    /// Start without it if it is missing.
    pub optional: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvFrom {
    /// A Secret.
    pub secret_ref: Option<OptionalReference>,
    /// A ConfigMap.
    pub config_map_ref: Option<OptionalReference>,
    /// Put before each key to make the variable's name.
    pub prefix: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct OptionalReference {
    /// The object's name.
    pub name: Option<String>,
    /// Start without it if it is missing.
    pub optional: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    /// Where it is mounted. Required.
    pub path: Option<String>,
    /// The name of a Secret.
    pub secret: Option<String>,
    /// The name of a ConfigMap.
    pub config_map: Option<String>,
    /// A PersistentVolumeClaim.
    pub persistent_volume_claim: Option<ClaimVolume>,
    /// A scratch directory that lasts as long as the pod.
    pub empty_dir: Option<EmptyDir>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimVolume {
    /// The claim's name.
    pub claim_name: Option<String>,
    /// Mount it read-only.
    pub read_only: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EmptyDir {
    /// `Memory` for a tmpfs. Defaults to the node's disk.
    pub medium: Option<String>,
    /// The most that it may hold.
    pub size_limit: Option<Amount>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Scale {
    /// The fewest pods. Defaults to 1, and with `keda` to 0.
    #[schemars(range(min = 0))]
    pub min: Option<i32>,
    /// The most pods. Defaults to `min`, and with `keda` to at least 10.
    #[schemars(range(min = 0))]
    pub max: Option<i32>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// A path. With a `runtime` it defaults to `/health/liveness`; without one, only the port is checked.
    pub liveness: Option<String>,
    /// A path. With a `runtime` it defaults to `/health/readiness`; without one, only the port is checked.
    pub readiness: Option<String>,
    /// True only checks that the port is open, and false gives the default paths, whatever the `runtime`.
    pub tcp: Option<bool>,
    /// How long the container may take to pass its first probe, from `1s` to `1h`. Defaults to `5m`.
    #[serde(default, deserialize_with = "super::duration::text")]
    pub startup_timeout: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Expose {
    /// The kind of object that exposes the Function.
    #[serde(rename = "type")]
    pub type_: Option<ExposeType>,
    /// The host name. Defaults to one under the domain in Tollgate's settings.
    pub host: Option<String>,
    /// For `HTTPRoute`: the Gateway. Defaults to the one in the settings.
    pub gateway: Option<Gateway>,
    /// For `Ingress`: the class. Defaults to the one in the settings, and then to the cluster's.
    pub ingress_class_name: Option<String>,
    /// For `Ingress` with the `raw` deployer: a Secret with the host's certificate.
    pub tls_secret_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum ExposeType {
    ClusterLocal,
    #[serde(rename = "HTTPRoute")]
    HttpRoute,
    Ingress,
    Route,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gateway {
    /// The Gateway's name. Required.
    pub name: Option<String>,
    /// Its namespace. Defaults to the Function's.
    pub namespace: Option<String>,
    /// One of its listeners. Defaults to all.
    pub section_name: Option<String>,
}

/// What Tollgate last saw of the Function.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FunctionStatus {
    /// Where the Function is reached from outside, once a router has admitted it.
    pub url: Option<String>,
    /// With `expose`, the host that the Function holds. No other Function can take it.
    pub host: Option<String>,
    /// Where it is reached from inside the cluster.
    pub address: Option<String>,
    /// With `source`, the last image that was built, by digest.
    pub built_image: Option<String>,
    /// The commit that it was built from.
    pub built_commit: Option<String>,
    /// A fingerprint of the `source` that it stands for, without `buildRequest`.
    pub built_source: Option<String>,
    /// Fingerprints of parts of that `source`.
    pub built_from: Option<Fingerprints>,
    /// The commit of a build that is running or has failed. Any other try builds the same.
    pub fetched: Option<Fetched>,
    /// The last ten versions that were rolled out, oldest first.
    pub revisions: Option<Vec<Revision>>,
    /// How each schedule last ran.
    pub schedules: Option<Vec<ScheduleStatus>>,
    /// With `keda`, the last request of `tollgate invoke` for a pod.
    pub wake: Option<Wake>,
    /// With `keda`, a fingerprint of the last pod template that had a ready pod.
    pub ready_template: Option<String>,
    /// True from when KEDA may set the number of pods until its objects are gone.
    pub scaled_by_keda: Option<bool>,
    /// The pods that exist.
    pub replicas: Option<i64>,
    /// The pods that are ready.
    pub ready_replicas: Option<i64>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready, Available, Progressing; with `expose`, Exposed; with `source`, Built; with `schedules`, Scheduled; and with an autoscaler, ScalingActive.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Fingerprints {
    /// Of the fields that decide which commit is built.
    pub commit: String,
    /// Of the fields that decide which image a commit gives.
    pub image: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Fetched {
    /// Its id.
    pub commit: String,
    /// What `builtFrom.commit` will be.
    pub from: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Revision {
    /// It rises with each rollout.
    pub number: i64,
    /// The ControllerRevision that holds its spec.
    pub name: String,
    /// The image that it runs.
    pub image: String,
    /// The commit that the image was built from.
    pub commit: Option<String>,
    /// The `builtFrom.image` of that build.
    pub built_from: Option<String>,
    /// When its rollout began.
    pub time: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScheduleStatus {
    /// The schedule's name.
    pub name: String,
    /// The Job of the last run that has ended.
    pub last_job: Option<String>,
    /// When that run began.
    pub last_run_time: Option<String>,
    /// When the last run that succeeded began.
    pub last_successful_time: Option<String>,
    /// Why the last run failed, if it did.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Wake {
    /// The value of the annotation `tollgate.dev/wake`.
    pub request: String,
    /// Until when a pod is kept for it.
    pub until: String,
}
