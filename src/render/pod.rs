//! The parts of a pod and its Deployment that several kinds share.

use std::time::Duration;

use k8s_openapi::{
    api::{
        apps::v1::{DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{
            Capabilities, Container, ContainerPort, HTTPGetAction, Lifecycle, LifecycleHandler, LocalObjectReference,
            PodAffinityTerm, PodAntiAffinity, PodDNSConfig, PodDNSConfigOption, PodSecurityContext, PodSpec, Probe,
            ResourceRequirements, SeccompProfile, SecurityContext, SleepAction, TCPSocketAction,
            TopologySpreadConstraint, VolumeMount, WeightedPodAffinityTerm,
        },
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};

use super::unless_empty;
use crate::{
    api::Map,
    cloud::provider,
    model::{
        node_pool::EpochId,
        pod::{placement::Placement, resources::Resources},
        settings::Settings,
    },
};

/// Long enough for Services to stop sending new connections to a terminating pod.
const ENDPOINT_REMOVAL_SECONDS: i64 = 5;
const PROBE_SECONDS: i32 = 3;
/// The user of distroless images.
pub const DISTROLESS_USER: i64 = 65532;
pub const LOG_ON_ERROR: &str = "FallbackToLogsOnError";

/// A pod's spec with its placement and DNS, including what the epoch and the cloud provider add.
pub fn base_spec(placement: &Placement, epoch: Option<EpochId<'_>>, settings: &Settings) -> PodSpec {
    let provider = provider(settings);
    let epoch_label = epoch.map(|epoch| (epoch.label(), "true".into()));
    let pool_toleration = epoch.and_then(|epoch| provider.pool_toleration(epoch.pool));
    let dns_config = provider.dns().map(|dns| PodDNSConfig {
        nameservers: None,
        searches: unless_empty(dns.searches.iter().map(|domain| domain.as_str().to_string())),
        options: dns
            .ndots
            .map(|ndots| vec![PodDNSConfigOption { name: Some("ndots".into()), value: Some(ndots.to_string()) }]),
    });
    PodSpec {
        node_selector: unless_empty(placement.node_selector.clone().into_iter().chain(epoch_label)),
        tolerations: unless_empty(placement.tolerations.iter().cloned().chain(pool_toleration)),
        affinity: placement.affinity.clone(),
        priority_class_name: placement.priority_class.clone(),
        dns_config: dns_config.filter(|config| *config != PodDNSConfig::default()),
        // Otherwise every Tunnel's Service adds seven variables to the environment.
        enable_service_links: Some(false),
        ..PodSpec::default()
    }
}

/// Spreads the pods of one template over nodes and zones where it can, unless the spec has constraints of its own.
///
/// The zones are an affinity, as the scheduler scores no constraint on a node that lacks the key of any.
pub fn spread(selector: LabelSelector, mut spec: PodSpec) -> PodSpec {
    if spec.topology_spread_constraints.is_some() {
        return spec;
    }
    let of_template = Some(vec!["pod-template-hash".to_string()]);
    spec.topology_spread_constraints = Some(vec![TopologySpreadConstraint {
        topology_key: "kubernetes.io/hostname".into(),
        max_skew: 1,
        when_unsatisfiable: "ScheduleAnyway".into(),
        label_selector: Some(selector.clone()),
        match_label_keys: of_template.clone(),
        ..TopologySpreadConstraint::default()
    }]);
    let pod_affinity_term = PodAffinityTerm {
        topology_key: "topology.kubernetes.io/zone".into(),
        label_selector: Some(selector),
        match_label_keys: of_template,
        ..PodAffinityTerm::default()
    };
    spec.affinity.get_or_insert_default().pod_anti_affinity.get_or_insert(PodAntiAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(vec![WeightedPodAffinityTerm {
            weight: 1,
            pod_affinity_term,
        }]),
        required_during_scheduling_ignored_during_execution: None,
    });
    spec
}

/// The API server fills each of the two fields in from the other, so a removed name would come back unless both are written.
pub fn with_service_account(name: Option<&str>, spec: PodSpec) -> PodSpec {
    let name = Some(name.unwrap_or_default().to_string());
    PodSpec { service_account: name.clone(), service_account_name: name, ..spec }
}

/// With `restricted_container`, what Pod Security `restricted` asks for.
pub fn restricted_pod(user: i64, settings: &Settings) -> PodSecurityContext {
    // The kubelet can verify `runAsNonRoot` only for a numeric user.
    let user = (!settings.pods.platform_assigns_user).then_some(user);
    PodSecurityContext {
        run_as_non_root: Some(true),
        run_as_user: user,
        run_as_group: user,
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..PodSecurityContext::default()
    }
}

pub fn restricted_container() -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
        ..SecurityContext::default()
    }
}

/// Runs a command of Tollgate's own image.
pub fn own_container(name: &str, image: &str, args: Vec<String>, resources: &Resources) -> Container {
    Container {
        name: name.into(),
        image: Some(image.into()),
        image_pull_policy: Some("IfNotPresent".into()),
        args: Some(args),
        resources: Some(requirements(resources)),
        security_context: Some(SecurityContext { read_only_root_filesystem: Some(true), ..restricted_container() }),
        ..Container::default()
    }
}

/// With none unavailable, an old pod stops only after a new one is ready, so a rollout that never finishes costs no pod.
pub fn rolling_update(max_unavailable: i32) -> DeploymentStrategy {
    DeploymentStrategy {
        type_: Some("RollingUpdate".into()),
        rolling_update: Some(RollingUpdateDeployment {
            max_unavailable: Some(IntOrString::Int(max_unavailable)),
            max_surge: Some(IntOrString::String("25%".into())),
        }),
    }
}

pub fn disruption_budget(metadata: ObjectMeta, selector: LabelSelector) -> PodDisruptionBudget {
    let spec = PodDisruptionBudgetSpec {
        max_unavailable: Some(IntOrString::Int(1)),
        min_available: None,
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
        selector: Some(selector),
    };
    PodDisruptionBudget { metadata, spec: Some(spec), status: None }
}

pub fn drain_seconds(drain: Option<Duration>) -> i64 {
    drain.map_or(ENDPOINT_REMOVAL_SECONDS, |drain| drain.as_secs() as i64)
}

/// The kubelet sleeps, as the image may have no shell.
pub fn sleep_before_stop(seconds: i64) -> Lifecycle {
    let sleep = LifecycleHandler { sleep: Some(SleepAction { seconds }), ..LifecycleHandler::default() };
    Lifecycle { pre_stop: Some(sleep), ..Lifecycle::default() }
}

pub fn references(names: &[String]) -> Option<Vec<LocalObjectReference>> {
    unless_empty(names.iter().map(|name| LocalObjectReference { name: name.clone() }))
}

pub fn requirements(resources: &Resources) -> ResourceRequirements {
    let amounts =
        |amounts: &Map| unless_empty(amounts.iter().map(|(name, text)| (name.clone(), Quantity(text.clone()))));
    ResourceRequirements { requests: amounts(&resources.requests), limits: amounts(&resources.limits), claims: None }
}

pub fn tcp_port(name: &str, port: u16) -> ContainerPort {
    ContainerPort {
        name: Some(name.into()),
        container_port: port.into(),
        protocol: Some("TCP".into()),
        ..ContainerPort::default()
    }
}

pub fn http_probe(path: &str, port_name: &str) -> Probe {
    let port = IntOrString::String(port_name.into());
    let http_get = HTTPGetAction { path: Some(path.into()), port, ..HTTPGetAction::default() };
    Probe { http_get: Some(http_get), timeout_seconds: Some(PROBE_SECONDS), ..Probe::default() }
}

pub fn tcp_probe(port_name: &str) -> Probe {
    let tcp_socket = TCPSocketAction { port: IntOrString::String(port_name.into()), host: None };
    Probe { tcp_socket: Some(tcp_socket), timeout_seconds: Some(PROBE_SECONDS), ..Probe::default() }
}

pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), ..VolumeMount::default() }
}

pub fn read_only_mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { read_only: Some(true), ..mount(volume, path) }
}
