//! A Proxy has a ConfigMap with its Tunnels' routes, and a Deployment of Envoy.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::{
    apps::v1::Deployment, core::v1::ConfigMap, networking::v1::NetworkPolicy, policy::v1::PodDisruptionBudget,
};

use super::{CurrentEpoch, Report, Verdict, Wanted};
use crate::{
    api::{keys, proxy::ProxyStatus},
    model::{
        node_pool::EpochId,
        policy::Attempt,
        port_history::PortHistory,
        proxy::{Proxy, control_name},
        session::{Access, MAX_PER_PROXY, MAX_PER_USER, SessionId},
        session_keys::SessionKeys,
        settings::Settings,
        tunnel::Route,
    },
    render::{self, Parent, envoy, proxy::DeploymentOptions},
    status::{
        conditions::{ConditionWriter, Finding, POLICY_WARNING, READY},
        gitops,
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
    pub tollgate_namespace: Arc<str>,
    /// `None` while the ConfigMap must not change.
    pub routes: Option<Routes>,
    /// Set while ktunnels' pods are being replaced.
    pub min_ready_seconds: Option<i32>,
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
    pub config: Option<Config>,
    pub network_policy: Wanted<NetworkPolicy>,
    /// `None` leaves the Deployment as it is.
    pub deployment: Option<Deployment>,
    pub disruption_budget: Wanted<PodDisruptionBudget>,
}

pub struct Config {
    pub config_map: ConfigMap,
    /// What Envoy reports once it has loaded it.
    pub version: String,
    /// How many of the routes it had room for.
    pub routes: usize,
    /// The Sessions that it had room for.
    pub sessions: Vec<SessionId>,
}

/// A Proxy that is invalid or refused still gets its ConfigMap, so that its pods lose the Tunnels that are withdrawn.
pub fn children(parent: &Parent<'_>, snapshot: &Snapshot) -> Children {
    let Snapshot { proxy, settings, .. } = snapshot;
    let envoy = render::proxy::envoy_pod(proxy, settings, snapshot.ipv6_cluster);
    let config = snapshot.routes.as_ref().map(|Routes { routes, history, keys, accesses, is_marked_for_sessions }| {
        let control_name = &control_name(parent.namespace, parent.name);
        let accesses = &within_limits(accesses);
        let filter = |route: &Route| {
            let destination = &route.tunnel.destination;
            let proxy_allows = proxy.allowed_destinations.as_deref();
            let attempt = Attempt { namespace: parent.namespace, destination, resolution: None, proxy_allows };
            settings.policy.address_filter(attempt, route.tunnel.sessions.is_some())
        };
        let config = envoy::Config::new(
            routes,
            &filter,
            keys.as_deref().map(|keys| envoy::Sessions { keys, control_name, accesses }),
            envoy,
        );
        let config_map = render::proxy::config_map(parent, &config, history, *is_marked_for_sessions);
        let sessions = accesses.iter().take(config.sessions).map(|access| access.id.clone()).collect();
        Config { config_map, version: config.version, routes: config.routes, sessions }
    });
    let mut children = Children { config, ..Children::default() };
    if snapshot.routes.is_some() {
        let policy = |peers| render::proxy::network_policy(parent, peers, &snapshot.tollgate_namespace);
        children.network_policy = proxy.allow_from.as_deref().map(policy).into();
    }
    if let (None, Ok(number)) = (snapshot.verdict.refusal(), &snapshot.epoch) {
        let epoch = proxy.node_pool.as_deref().zip(*number).map(|(pool, number)| EpochId { pool, number });
        let options = DeploymentOptions { envoy, epoch, min_ready_seconds: snapshot.min_ready_seconds };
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
}

pub fn status(
    name: &str,
    snapshot: &Snapshot,
    Applied { failure, workload }: Applied,
    mut status: ProxyStatus,
    conditions: ConditionWriter<'_>,
) -> Report<ProxyStatus> {
    let refusal = snapshot.verdict.refusal().or(snapshot.epoch.as_ref().err()).cloned();
    let ready = refusal.or(failure).unwrap_or_else(|| Workload::available(workload.as_ref()));
    status.ready = Some(ready.is_true);
    status.replicas = Some(workload.as_ref().map_or(0, |workload| workload.rollout.replicas.current));
    status.selector = Some(format!("{}={name}", keys::PROXY_SELECTOR));
    status.observed_generation = Some(conditions.generation);
    conditions.set(&mut status.conditions, READY, Some(&ready));
    Workload::set_conditions(workload.as_ref(), conditions, &mut status.conditions);
    conditions.set(&mut status.conditions, POLICY_WARNING, snapshot.verdict.warning());
    gitops::set(conditions, &mut status.conditions);
    Report { status, ready: Some(ready) }
}
