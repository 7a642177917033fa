//! A Proxy's ConfigMap, Deployment, PodDisruptionBudget and NetworkPolicy.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{
            ConfigMap, ConfigMapVolumeSource, Container, PodSpec, PodTemplateSpec, Probe, SecurityContext,
            TopologySpreadConstraint, Volume,
        },
        networking::v1::{
            NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
        },
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};
use kube::core::{Selector, SelectorExt};

use super::{Parent, envoy, map, matching, pod, sidecar, unless_empty};
use crate::{
    api::{Map, keys},
    model::{
        names::{hex_digest, proxy_child},
        node_pool::EpochId,
        pod::{image::Image, quantity, resources::Resources},
        proxy::{ADMIN_PORT, CONTROL_PORT, Proxy},
        settings::{self, DEFAULT_ENVOY_IMAGE, Settings},
        sign_in,
        tunnel::port_history::PortHistory,
    },
};

/// How long the connections of a changed or deleted Tunnel stay open.
const LISTENER_DRAIN_SECONDS: u32 = 5;
/// How long Envoy has to exit, once it has drained.
const EXIT_SECONDS: i64 = 10;
const CONFIG_VOLUME: &str = "envoy-config";

/// A ConfigMap of format 2 can be marked as requiring Sessions, and an admission policy that outlives the upgrade
/// refuses to drop that mark while it is true. So it is set to false first, and goes with the next write.
pub fn config_map(
    parent: &Parent<'_>,
    config: &envoy::Config,
    ports: &PortHistory,
    is_marked_for_sessions: bool,
) -> ConfigMap {
    let history = ports.annotation().map(|history| (keys::PORT_HISTORY.into(), history));
    let mark = is_marked_for_sessions.then(|| (keys::REQUIRES_SESSIONS.into(), "false".into()));
    let files = [
        (envoy::BOOTSTRAP_FILE, config.bootstrap.as_str()),
        (envoy::CLUSTERS_FILE, &config.clusters),
        (envoy::LISTENERS_FILE, &config.listeners),
    ];
    let identity = config.identity.as_deref().map(|identity| (envoy::IDENTITY_FILE, identity));
    let sign_in = config.sign_in.as_deref().map(|lines| (sign_in::CONFIG_FILE, lines));
    ConfigMap {
        metadata: parent.metadata_with(
            &proxy_child(parent.name),
            Map::new(),
            history.into_iter().chain(mark).collect(),
        ),
        data: Some(map(files.into_iter().chain(identity).chain(sign_in))),
        ..ConfigMap::default()
    }
}

/// What a Proxy's Deployment depends on, apart from its spec and the settings.
pub struct DeploymentOptions<'a> {
    pub envoy: envoy::PodOptions,
    pub epoch: Option<EpochId<'a>>,
    pub min_ready_seconds: Option<i32>,
    pub sidecar_image: Option<&'a str>,
}

/// The pod template holds no decoration and nothing about Tunnels, so that neither can restart a pod.
pub fn deployment(
    parent: &Parent<'_>,
    proxy: &Proxy,
    settings: &Settings,
    options: &DeploymentOptions<'_>,
) -> Deployment {
    let mut labels = proxy.labels.clone();
    labels.extend(parent.owner_labels());
    labels.insert(keys::PROXY_SELECTOR.into(), parent.name.into());
    let strategy = pod::rolling_update(repels_itself(proxy, &labels).into());
    let mut annotations = proxy.annotations.clone();
    annotations.insert(keys::BOOTSTRAP.into(), hex_digest(envoy::bootstrap(options.envoy)));
    let template = PodTemplateSpec {
        metadata: Some(ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..ObjectMeta::default() }),
        spec: Some(pod_spec(parent, proxy, settings, options)),
    };
    let spec = DeploymentSpec {
        replicas: Some(proxy.replicas),
        min_ready_seconds: options.min_ready_seconds,
        selector: selector(parent),
        strategy: Some(strategy),
        template,
        ..DeploymentSpec::default()
    };
    Deployment { metadata: parent.metadata(&proxy_child(parent.name)), spec: Some(spec), status: None }
}

fn pod_spec(parent: &Parent<'_>, proxy: &Proxy, settings: &Settings, options: &DeploymentOptions<'_>) -> PodSpec {
    let spread = proxy.placement.spread.iter().cloned().map(|constraint| TopologySpreadConstraint {
        label_selector: constraint.label_selector.or_else(|| Some(selector(parent))),
        ..constraint
    });
    let config_map = ConfigMapVolumeSource { name: proxy_child(parent.name), ..ConfigMapVolumeSource::default() };
    let config = Volume { name: CONFIG_VOLUME.into(), config_map: Some(config_map), ..Volume::default() };
    let spec = PodSpec {
        init_containers: options
            .sidecar_image
            .map(|image| vec![sidecar::container(image, &proxy.logins, CONFIG_VOLUME)]),
        automount_service_account_token: Some(false),
        image_pull_secrets: pod::references(&proxy.image_pull_secrets),
        topology_spread_constraints: unless_empty(spread),
        termination_grace_period_seconds: Some(pod::drain_seconds(proxy.drain) + EXIT_SECONDS),
        security_context: Some(pod::restricted_pod(pod::DISTROLESS_USER, settings)),
        containers: vec![container(proxy, &settings.envoy)],
        volumes: Some([config].into_iter().chain(proxy.logins.iter().map(sidecar::volume)).collect()),
        ..pod::with_service_account(
            proxy.service_account.as_deref(),
            pod::base_spec(&proxy.placement, options.epoch, settings),
        )
    };
    pod::spread(selector(parent), spec)
}

fn container(proxy: &Proxy, settings: &settings::Envoy) -> Container {
    let image = proxy.envoy_image(settings).map_or(DEFAULT_ENVOY_IMAGE, Image::as_str);
    let options = [
        ("--config-path", format!("{}/{}", envoy::DIRECTORY, envoy::BOOTSTRAP_FILE)),
        ("--concurrency", settings.workers.to_string()),
        ("--drain-time-s", LISTENER_DRAIN_SECONDS.to_string()),
        ("--log-level", "warn".into()),
        // Envoy would warn for each denied range of each Tunnel that its API for ranges may change.
        ("--component-log-level", "misc:error".into()),
    ];
    let args = options.into_iter().flat_map(|(flag, value)| [flag.into(), value]);
    // An unknown field would otherwise be only a warning, and could leave a listener open.
    let switches = ["--disable-hot-restart", "--reject-unknown-dynamic-fields"];
    Container {
        name: "envoy".into(),
        image: Some(image.into()),
        image_pull_policy: Some(proxy.envoy_image(settings).map_or("IfNotPresent", Image::pull_policy).into()),
        args: Some(args.chain(switches.map(String::from)).collect()),
        ports: Some(vec![pod::tcp_port("admin", ADMIN_PORT)]),
        resources: Some(pod::requirements(&resources(proxy))),
        // It never gives up, as a restart would not make DNS answer.
        startup_probe: Some(Probe {
            period_seconds: Some(1),
            failure_threshold: Some(i32::MAX),
            ..pod::http_probe("/ready", "admin")
        }),
        readiness_probe: Some(Probe {
            period_seconds: Some(2),
            failure_threshold: Some(5),
            ..pod::http_probe(envoy::SERVING_PATH, "admin")
        }),
        lifecycle: Some(pod::sleep_before_stop(pod::drain_seconds(proxy.drain))),
        security_context: Some(SecurityContext {
            read_only_root_filesystem: Some(true),
            ..pod::restricted_container()
        }),
        termination_message_policy: Some(pod::LOG_ON_ERROR.into()),
        volume_mounts: Some(vec![pod::read_only_mount(CONFIG_VOLUME, envoy::DIRECTORY)]),
        ..Container::default()
    }
}

fn selector(parent: &Parent<'_>) -> LabelSelector {
    matching(map([(keys::PROXY_SELECTOR, parent.name)]))
}

/// Whether required anti-affinity keeps its pods apart. With no spare node, a new one can start only after an old one stops.
fn repels_itself(proxy: &Proxy, labels: &Map) -> bool {
    let anti_affinity = proxy.placement.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref());
    let terms = anti_affinity
        .into_iter()
        .flat_map(|terms| &terms.required_during_scheduling_ignored_during_execution)
        .flatten();
    let mut selectors = terms.filter_map(|term| Selector::try_from(term.label_selector.clone()?).ok());
    selectors.any(|selector| selector.matches(labels))
}

fn resources(proxy: &Proxy) -> Resources {
    proxy.resources.clone().unwrap_or_else(|| Resources {
        requests: map([("cpu", "10m"), ("memory", "64Mi")]),
        limits: map([("memory", "384Mi")]),
    })
}

pub fn envoy_pod(proxy: &Proxy, settings: &Settings, ipv6_cluster: bool) -> envoy::PodOptions {
    let limit = resources(proxy).limits.get("memory").and_then(|limit| quantity::parse(limit));
    // Kubernetes reads a limit of zero as none.
    let memory = envoy::Memory(limit.map(|bytes| bytes as u64).filter(|bytes| *bytes > 0));
    envoy::PodOptions {
        ipv6: settings.envoy.ipv6.unwrap_or(ipv6_cluster),
        memory,
        has_sidecar: !proxy.logins.is_empty(),
    }
}

pub fn disruption_budget(parent: &Parent<'_>) -> PodDisruptionBudget {
    pod::disruption_budget(parent.metadata(&proxy_child(parent.name)), selector(parent))
}

/// A port-forward starts inside the pod, so no NetworkPolicy applies to it.
pub fn network_policy(
    parent: &Parent<'_>,
    peers: &[NetworkPolicyPeer],
    tollgate_namespace: Option<&str>,
) -> NetworkPolicy {
    let tcp = |port: u16| NetworkPolicyPort {
        protocol: Some("TCP".into()),
        port: Some(IntOrString::Int(port.into())),
        end_port: None,
    };
    let from_tollgate = NetworkPolicyIngressRule {
        // On the nodes' network, Cilium matches Tollgate by no address, and on Calico it can come from a tunnel's.
        from: tollgate_namespace.map(|namespace| {
            vec![NetworkPolicyPeer {
                namespace_selector: Some(matching(map([("kubernetes.io/metadata.name", namespace)]))),
                pod_selector: Some(matching(map([(keys::APP_NAME, "tollgate")]))),
                ip_block: None,
            }]
        }),
        ports: Some(vec![tcp(ADMIN_PORT), tcp(CONTROL_PORT)]),
    };
    // A rule with an empty `from` would admit everyone.
    let from_peers = (!peers.is_empty()).then(|| NetworkPolicyIngressRule { from: Some(peers.into()), ports: None });
    let spec = NetworkPolicySpec {
        pod_selector: selector(parent).into(),
        policy_types: Some(vec!["Ingress".into()]),
        ingress: Some([from_tollgate].into_iter().chain(from_peers).collect()),
        egress: None,
    };
    NetworkPolicy { metadata: parent.metadata(&proxy_child(parent.name)), spec: Some(spec) }
}
