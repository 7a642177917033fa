//! A Proxy has a ConfigMap with its Tunnels' routes, and a Deployment of Envoy.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::{
    apps::v1::Deployment, core::v1::ConfigMap, networking::v1::NetworkPolicy, policy::v1::PodDisruptionBudget,
};

use super::{CurrentEpoch, Report, Verdict, Wanted};
use crate::{
    api::{
        keys,
        proxy::{ProxyStatus, RecordedPod},
    },
    delivery::{NodeState, Phase, PodFacts},
    model::{
        node_pool::EpochId,
        policy::Attempt,
        proxy::{Proxy, control_name},
        session::{Access, MAX_PER_PROXY, MAX_PER_USER, SessionId, keys::SessionKeys},
        settings::Settings,
        tunnel::{Route, port_history::PortHistory},
    },
    render::{self, Parent, envoy, proxy::DeploymentOptions},
    status::{
        conditions::{ConditionWriter, DEGRADED, Finding, POLICY_WARNING, READY},
        gitops,
        reason::Reason,
        workload::Workload,
    },
};

pub struct Snapshot {
    pub proxy: Arc<Proxy>,
    pub settings: Arc<Settings>,
    pub verdict: Verdict,
    pub epoch: CurrentEpoch,
    /// Whether the cluster's Services are IPv6.
    pub ipv6_cluster: bool,
    /// `None` if Tollgate's pods are on the nodes' network, where no selector finds them.
    pub tollgate_namespace: Option<Arc<str>>,
    /// Whether children can be named after it.
    pub has_valid_name: bool,
    /// Set while ktunnels' pods are being replaced.
    pub min_ready_seconds: Option<i32>,
    /// Tollgate's own image, if the Proxy has logins.
    pub sidecar_image: Option<Arc<str>>,
}

pub struct Routes {
    /// The oldest Tunnel's first.
    pub routes: Vec<Route>,
    pub history: Arc<PortHistory>,
    pub keys: Option<Arc<SessionKeys>>,
    /// The active Sessions of these routes, the oldest first.
    pub accesses: Vec<Access>,
    /// See `render::proxy::config_map`.
    pub is_marked_for_sessions: bool,
}

#[derive(Default)]
pub struct Children {
    pub network_policy: Wanted<NetworkPolicy>,
    /// `None` leaves the Deployment as it is.
    pub deployment: Option<Deployment>,
    pub disruption_budget: Wanted<PodDisruptionBudget>,
}

/// Envoy's files.
pub struct Files {
    pub config: envoy::Config,
    /// The Sessions that they had room for.
    pub sessions: Vec<SessionId>,
}

/// A Proxy that is invalid or refused still gets them, so that its pods lose the Tunnels that are withdrawn.
pub fn files(
    namespace: &str,
    name: &str,
    proxy: &Proxy,
    settings: &Settings,
    ipv6_cluster: bool,
    routes: &Routes,
) -> Files {
    let Routes { routes, keys, accesses, .. } = routes;
    let control_name = &control_name(namespace, name);
    let accesses = &within_limits(accesses);
    let filter = |route: &Route| {
        let destination = &route.tunnel.destination;
        let proxy_allows = proxy.allowed_destinations.as_deref();
        let attempt = Attempt { namespace, destination, resolution: None, proxy_allows };
        settings.policy.address_filter(attempt, route.tunnel.sessions.map(|_| route.requirements))
    };
    let sessions = keys.as_deref().map(|keys| envoy::SessionConfig { keys, control_name, accesses });
    let config = envoy::Config::new(routes, &filter, sessions, render::proxy::envoy_pod(proxy, settings, ipv6_cluster));
    Files { sessions: accesses.iter().take(config.sessions).map(|access| access.id.clone()).collect(), config }
}

pub fn config_map(parent: &Parent<'_>, files: &Files, routes: &Routes) -> ConfigMap {
    render::proxy::config_map(parent, &files.config, &routes.history, routes.is_marked_for_sessions)
}

/// All but the ConfigMap.
pub fn children(parent: &Parent<'_>, snapshot: &Snapshot) -> Children {
    let Snapshot { proxy, settings, .. } = snapshot;
    let envoy = render::proxy::envoy_pod(proxy, settings, snapshot.ipv6_cluster);
    let mut children = Children::default();
    if snapshot.has_valid_name {
        let policy = |peers| render::proxy::network_policy(parent, peers, snapshot.tollgate_namespace.as_deref());
        children.network_policy = proxy.allow_from.as_deref().map(policy).into();
    }
    if let (None, Ok(number)) = (snapshot.verdict.refusal(), &snapshot.epoch) {
        let epoch = proxy.node_pool.as_deref().zip(*number).map(|(pool, number)| EpochId { pool, number });
        let options = DeploymentOptions {
            envoy,
            epoch,
            min_ready_seconds: snapshot.min_ready_seconds,
            sidecar_image: snapshot.sidecar_image.as_deref(),
        };
        children.deployment = Some(render::proxy::deployment(parent, proxy, settings, &options));
        // With one pod, a budget would either allow every eviction or block the drain of its node.
        children.disruption_budget = (proxy.replicas >= 2).then(|| render::proxy::disruption_budget(parent)).into();
    }
    children
}

/// Admission has the same limits, but requests that come at once can pass it together.
fn within_limits(accesses: &[Access]) -> Vec<&Access> {
    let mut counts = HashMap::<&str, usize>::new();
    let within = accesses.iter().filter(|&access| {
        let count = counts.entry(&access.session.stamp.user.username).or_default();
        *count += 1;
        *count <= MAX_PER_USER
    });
    within.take(MAX_PER_PROXY).collect()
}

pub struct Applied {
    /// Why a step failed.
    pub failure: Option<Finding>,
    pub workload: Option<Workload>,
    /// Those that are not known to have stopped.
    pub pods: Vec<PodFacts>,
    /// What to say of each that does not answer.
    pub silent_pods: Vec<String>,
}

/// A pod without an address cannot be asked, so it is not worth recording.
fn recorded(pod: &PodFacts) -> Option<RecordedPod> {
    Some(RecordedPod {
        name: pod.name.to_string(),
        uid: pod.uid.to_string(),
        node: pod.node.to_string(),
        address: pod.address?.to_string(),
        termination_grace_period_seconds: pod.termination_grace.as_secs() as i64,
    })
}

/// What to assume of a pod in the status, until its object has been read.
pub fn recalled(pod: &RecordedPod) -> PodFacts {
    PodFacts {
        name: pod.name.as_str().into(),
        uid: pod.uid.as_str().into(),
        node: pod.node.as_str().into(),
        node_state: NodeState::NotReady,
        address: pod.address.parse().ok(),
        phase: Phase::NotReady,
        is_running: true,
        termination_grace: Duration::from_secs(
            u32::try_from(pod.termination_grace_period_seconds).unwrap_or(u32::MAX).into(),
        ),
        is_marked: false,
    }
}

pub fn status(
    name: &str,
    snapshot: &Snapshot,
    Applied { failure, workload, pods, silent_pods }: Applied,
    mut status: ProxyStatus,
    conditions: ConditionWriter<'_>,
) -> Report<ProxyStatus> {
    let refusal = snapshot.verdict.refusal().or(snapshot.epoch.as_ref().err()).cloned();
    let ready = refusal.or(failure).unwrap_or_else(|| Workload::available(workload.as_ref()));
    status.ready = Some(ready.is_true);
    status.replicas = Some(workload.as_ref().map_or(0, |workload| workload.rollout.replicas.current));
    status.selector = Some(format!("{}={name}", keys::PROXY_SELECTOR));
    status.pods = Some(Vec::from_iter(pods.iter().filter_map(recorded))).filter(|pods| !pods.is_empty());
    status.observed_generation = Some(conditions.generation);
    conditions.set(&mut status.conditions, READY, Some(&ready));
    Workload::set_conditions(workload.as_ref(), conditions, &mut status.conditions);
    let degraded = (!silent_pods.is_empty()).then(|| Finding::yes(Reason::PodUnreachable, silent_pods.join("; ")));
    conditions.set(&mut status.conditions, DEGRADED, degraded.as_ref());
    conditions.set(&mut status.conditions, POLICY_WARNING, snapshot.verdict.warning());
    gitops::set(conditions, &mut status.conditions);
    Report { status, ready: Some(ready) }
}
