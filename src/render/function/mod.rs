//! A Function's Deployment, Service, autoscaler and budget, named and labelled as Knative's `func` does.

mod container;
pub mod schedule;

use k8s_openapi::{
    api::{
        apps::v1::{ControllerRevision, Deployment, DeploymentSpec, DeploymentStrategy},
        autoscaling::v2::{
            ContainerResourceMetricSource, CrossVersionObjectReference, HorizontalPodAutoscaler,
            HorizontalPodAutoscalerSpec, MetricSpec, MetricTarget,
        },
        core::v1::{PodSecurityContext, PodSpec, PodTemplateSpec, Service, ServicePort, ServiceSpec, Sysctl},
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, runtime::RawExtension, util::intstr::IntOrString},
};
use serde_json::{Value, json};

use super::{Parent, keda, map, matching, pod, unless_empty};
use crate::{
    api::{
        Map,
        function::{Deployer, Revision},
        keys,
    },
    model::{
        decoration::Decoration,
        function::{CONTAINER, Function, Scale},
        node_pool::EpochId,
        pod::{image::Image, placement::Placement},
        settings::Settings,
    },
};

/// The user that `func`'s own images run as.
const USER: i64 = 1001;
/// How long the container has to exit, once it has drained.
const EXIT_SECONDS: i64 = 25;
/// How long a rollout may stand still, beyond the time to start.
const PROGRESS_SECONDS: i32 = 300;
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;
const TARGET_CPU_PERCENT: i32 = 80;
pub(super) const PORT_NAME: &str = "http";
pub(super) const SERVICE_PORT: u16 = 80;

/// The labels and annotations of the Deployment, its pods and the Service: the decorators', the spec's and `func`'s.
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

fn metadata(parent: &Parent<'_>, function: &Function, annotations: Map) -> ObjectMeta {
    Parent { decoration: &decoration(parent, function), ..*parent }.metadata_with(parent.name, Map::new(), annotations)
}

/// Where the Function is called from inside the cluster.
pub fn address(Parent { namespace, name, .. }: &Parent<'_>, function: &Function) -> String {
    match function.deployer {
        Deployer::Keda => format!("http://{}:{}", keda::bridge_host(namespace, name), keda::INTERCEPTOR_PORT),
        Deployer::Raw => format!("http://{name}.{namespace}.svc"),
    }
}

pub(super) fn func_labels(name: &str) -> Map {
    map([(keys::FUNC, "true"), (keys::FUNC_NAME, name)])
}

pub fn deployment(
    parent: &Parent<'_>,
    function: &Function,
    image: &Image,
    revision: &str,
    epoch: Option<EpochId<'_>>,
    has_single_node_volume: bool,
    settings: &Settings,
) -> Deployment {
    let for_pods = Parent { decoration: &parent.decoration.for_pods(), ..*parent };
    let Decoration { mut labels, mut annotations, .. } = decoration(&for_pods, function);
    labels.extend(parent.owner_labels());
    // Another name for the same commit must not replace the pods.
    annotations.retain(|key, _| !key.starts_with(keys::OPENSHIFT_VCS));
    // Without a mounted token, Dapr's sidecar exits when it opens its Kubernetes secret store.
    if annotations.get(keys::DAPR_ENABLED).is_some_and(|enabled| enabled == "true")
        && function.pod.service_account.is_none()
    {
        annotations.entry("dapr.io/disable-builtin-k8s-secret-store".into()).or_insert("true".into());
    }
    // A new pod could wait for ever for the volume that an old one has.
    let recreate = DeploymentStrategy { type_: Some("Recreate".into()), rolling_update: None };
    let startup_seconds = function.pod.container.probes.startup.as_secs() as i32;
    let drain_seconds = pod::drain_seconds(function.pod.container.drain) as i32;
    let (strategy, wait_seconds) =
        if has_single_node_volume { (recreate, drain_seconds) } else { (pod::rolling_update(0), 0) };
    let spec = pod_spec(function, image, epoch, settings);
    let template = PodTemplateSpec {
        metadata: Some(ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..ObjectMeta::default() }),
        spec: Some(if has_single_node_volume { spec } else { pod::spread(matching(parent.owner_labels()), spec) }),
    };
    let spec = DeploymentSpec {
        // Absent unless the scale is fixed, so that an autoscaler's choice is never undone.
        replicas: function.fixed_replicas(),
        // A selector is immutable, so it has only the labels that never change.
        selector: matching(parent.owner_labels()),
        strategy: Some(strategy),
        progress_deadline_seconds: Some(PROGRESS_SECONDS + wait_seconds + startup_seconds),
        template,
        ..DeploymentSpec::default()
    };
    let fixed_scale = spec.replicas.map(|_| (keys::FIXED_SCALE, "true"));
    let annotations = map(fixed_scale.into_iter().chain([(keys::FUNCTION_REVISION, revision)]));
    Deployment { metadata: metadata(parent, function, annotations), spec: Some(spec), status: None }
}

fn pod_spec(function: &Function, image: &Image, epoch: Option<EpochId<'_>>, settings: &Settings) -> PodSpec {
    let volumes = function.pod.container.volumes.iter().map(|(path, source)| container::volume(path, source));
    PodSpec {
        automount_service_account_token: function.pod.service_account.is_none().then_some(false),
        image_pull_secrets: pod::references(&function.pod.image_pull_secrets),
        security_context: Some(pod_security(function, settings)),
        termination_grace_period_seconds: Some(pod::drain_seconds(function.pod.container.drain) + EXIT_SECONDS),
        containers: vec![container::render(function, image)],
        volumes: unless_empty(volumes),
        ..pod::with_service_account(
            function.pod.service_account.as_deref(),
            pod::base_spec(&Placement::default(), epoch, settings),
        )
    }
}

fn pod_security(function: &Function, settings: &Settings) -> PodSecurityContext {
    let container = &function.pod.container;
    let restricted = pod::restricted_pod(USER, settings);
    let user = container.user.map(i64::from).or(restricted.run_as_user);
    let low_port = Sysctl { name: "net.ipv4.ip_unprivileged_port_start".into(), value: "0".into() };
    PodSecurityContext {
        run_as_non_root: Some(user != Some(0)),
        run_as_user: user,
        run_as_group: user,
        fs_group: user,
        sysctls: (container.port < FIRST_UNPRIVILEGED_PORT).then(|| vec![low_port]),
        ..restricted
    }
}

pub fn disruption_budget(parent: &Parent<'_>) -> PodDisruptionBudget {
    pod::disruption_budget(parent.metadata(parent.name), matching(parent.owner_labels()))
}

/// It is never changed, so it keeps the number that the revision first had.
pub fn controller_revision(parent: &Parent<'_>, revision: &Revision, spec: &Value) -> ControllerRevision {
    let data = Some(RawExtension(json!({"spec": spec})));
    ControllerRevision { metadata: parent.metadata(&revision.name), data, revision: revision.number }
}

/// A route that a router has admitted.
pub struct AdmittedRoute<'a> {
    pub host: &'a str,
    pub namespace: &'a str,
}

/// `func list` fails for the whole namespace if it finds a Service whose Function is not deployed.
pub fn service(
    parent: &Parent<'_>,
    function: &Function,
    route: Option<AdmittedRoute<'_>>,
    is_deployed: bool,
) -> Service {
    let route = route.map(|route| [(keys::FUNC_ROUTE_HOST, route.host), (keys::FUNC_ROUTE_NAMESPACE, route.namespace)]);
    let spec = ServiceSpec {
        type_: Some("ClusterIP".into()),
        selector: Some(parent.owner_labels()),
        ports: Some(vec![ServicePort {
            name: Some(PORT_NAME.into()),
            protocol: Some("TCP".into()),
            port: SERVICE_PORT.into(),
            // By name, so that old and new pods both serve while the port changes.
            target_port: Some(IntOrString::String(PORT_NAME.into())),
            ..ServicePort::default()
        }]),
        ..ServiceSpec::default()
    };
    let mut metadata = metadata(parent, function, map(route.into_iter().flatten()));
    metadata.labels.get_or_insert_default().retain(|key, _| is_deployed || key != keys::FUNC_NAME);
    Service { metadata, spec: Some(spec), status: None }
}

pub fn autoscaler(parent: &Parent<'_>, scale: Scale) -> HorizontalPodAutoscaler {
    let target = MetricTarget {
        type_: "Utilization".into(),
        average_utilization: Some(TARGET_CPU_PERCENT),
        ..MetricTarget::default()
    };
    // A metric of the whole pod stops working when a sidecar requests no CPU.
    let cpu = ContainerResourceMetricSource { container: CONTAINER.into(), name: "cpu".into(), target };
    let spec = HorizontalPodAutoscalerSpec {
        scale_target_ref: CrossVersionObjectReference {
            api_version: Some("apps/v1".into()),
            kind: "Deployment".into(),
            name: parent.name.into(),
        },
        min_replicas: Some(scale.min),
        max_replicas: scale.max,
        metrics: Some(vec![MetricSpec {
            type_: "ContainerResource".into(),
            container_resource: Some(cpu),
            ..MetricSpec::default()
        }]),
        behavior: None,
    };
    HorizontalPodAutoscaler { metadata: parent.metadata(parent.name), spec: spec.into(), status: None }
}
