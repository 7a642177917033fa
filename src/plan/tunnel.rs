//! A Tunnel has a Service, and a second one if it is exposed. Its status says whether Envoy serves it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use serde_json::Value;

use super::{Report, Verdict};
use crate::{
    api::{
        Kind, keys,
        tunnel::{Requires, SessionsStatus, TunnelStatus},
    },
    cloud::provider,
    delivery::RouteState,
    model::{
        fault::Faults,
        node_pool::Node,
        session::rules::Requirements,
        settings::Settings,
        sign_in::LoginReport,
        tunnel::{
            Tunnel,
            load_balancer::{LoadBalancer, claimed_by},
            port_history::MAX_PORTS,
            transit_port::Grant,
        },
    },
    render::{self, Parent, tunnel::Backend},
    status::{
        conditions::{self, ConditionWriter, EXPOSED, Finding, POLICY_WARNING, REACHABLE, READY, SPEC_WARNING},
        gitops,
        reason::Reason,
    },
};

pub struct Snapshot {
    /// `None` if the spec has a fault.
    pub tunnel: Option<Arc<Tunnel>>,
    pub resolved_host: Option<Arc<str>>,
    /// `spec.host` as it is written.
    pub host: Option<String>,
    pub ambiguities: Option<Box<str>>,
    pub requirements: Requirements,
    pub settings: Arc<Settings>,
    pub verdict: Verdict,
    pub port: Port,
    pub proxy: ProxyState,
    /// What the Proxy's pods have loaded of this Tunnel.
    pub route: RouteState,
    pub hostname: HostnameClaim,
    /// `None` unless it signs in.
    pub login: Option<LoginState>,
}

pub enum LoginState {
    NotOnProxy,
    NotTried,
    Tried(LoginReport),
}

/// The Tunnel's transit port.
pub enum Port {
    NotGranted,
    /// The Proxy of this name has none left.
    Exhausted(String),
    /// The Proxy of this name is not known, and the ConfigMap that it left says which ports are resting.
    AwaitsProxy(String),
    /// Granted in this pass. It is used only once the status has it.
    Reserved(Grant),
    /// In the status, but a pod may still send it to another destination, so it gets no Service yet.
    Redirected(Grant),
    Held(Grant),
}

impl Port {
    pub fn grant(&self) -> Option<&Grant> {
        if let Self::Reserved(grant) = self { Some(grant) } else { self.stored_grant() }
    }

    pub fn stored_grant(&self) -> Option<&Grant> {
        if let Self::Held(grant) | Self::Redirected(grant) = self { Some(grant) } else { None }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ProxyState {
    Missing,
    /// Tollgate's pods are replacing ktunnels', and one of them is ready.
    TakingOver,
    Present,
}

/// Whether the Tunnel may have the DNS name that it asks for.
pub enum HostnameClaim {
    Allowed,
    /// Another Tunnel, as `NAMESPACE/NAME`, has it. Two replicas can admit both at once.
    HeldBy(String),
    /// The Tunnel is terminating, and did not have the name before.
    Terminating,
}

#[derive(Default)]
pub struct Children {
    pub service: Option<Service>,
    pub external_service: Option<Service>,
}

/// Without a stored grant there is no Service, as its port could go to another database.
pub fn children(parent: &Parent<'_>, snapshot: &Snapshot) -> Children {
    let (Some(tunnel), Port::Held(grant)) = (&snapshot.tunnel, &snapshot.port) else { return Children::default() };
    let backend =
        Backend { port: tunnel.destination.port, grant, only_our_pods: snapshot.proxy == ProxyState::TakingOver };
    let external_service = snapshot.load_balancer().and_then(Result::ok).map(|wanted| {
        let cloud = provider(&snapshot.settings).external_service(wanted, backend.port);
        render::tunnel::external_service(parent, &backend, wanted.hostname.as_ref(), cloud)
    });
    Children { service: Some(render::tunnel::service(parent, &backend)), external_service }
}

pub struct Applied {
    /// Why a step failed.
    pub failure: Option<Finding>,
    /// The Tunnel works without its external Service, so an error here shows only on Exposed.
    /// `None` if it asks for none.
    pub external_service: Option<Result<ExternalService, Finding>>,
}

pub struct ExternalService {
    pub name: String,
    /// As it is in the cluster.
    pub live: Option<Value>,
    /// Those that would answer on a node port.
    pub nodes: Vec<Arc<Node>>,
    /// What its controller said last, if that was a warning.
    pub refusal: Option<String>,
}

pub fn status(
    snapshot: &Snapshot,
    applied: Applied,
    mut status: TunnelStatus,
    conditions: ConditionWriter<'_>,
) -> Report<TunnelStatus> {
    let was_served = snapshot.port.stored_grant().is_some() && was_served(&status, conditions.generation);
    let ready = snapshot.refusal().or(applied.failure).or_else(|| snapshot.readiness(was_served));

    status.sessions = snapshot.tunnel.as_ref().and_then(|tunnel| tunnel.sessions).map(|rules| SessionsStatus {
        requires: if snapshot.requirements.approval { Requires::Approval } else { Requires::Session },
        requires_reason: snapshot.requirements.reason,
        max_duration: humantime::format_duration(snapshot.settings.sessions.limit(rules).0).to_string(),
    });
    status.database = match &snapshot.login {
        Some(LoginState::Tried(report)) => report.database.clone(),
        Some(LoginState::NotTried) => status.database,
        Some(LoginState::NotOnProxy) | None => None,
    };
    let load_balancer = snapshot.load_balancer();
    let hostname = load_balancer.clone().and_then(Result::ok).and_then(|wanted| wanted.hostname.as_ref());
    status.hostname = hostname.map(|hostname| hostname.as_str().into());
    let refusal = applied.external_service.as_ref().and_then(|service| service.as_ref().ok()?.refusal.clone());
    let refusal = refusal.map(|why| Finding::no(Reason::LoadBalancerRefused, format!("its controller says {why}")));
    let endpoints =
        load_balancer.zip(applied.external_service).map(|(wanted, live)| endpoints(wanted?, live?, &snapshot.settings));
    status.endpoints = endpoints.clone().and_then(Result::ok);
    let assigned = |_| Finding::yes(Reason::AddressAssigned, "see status.endpoints");
    let exposed = endpoints.map(|found| refusal.unwrap_or_else(|| found.map_or_else(|why| why, assigned)));
    conditions.set(&mut status.conditions, EXPOSED, exposed.as_ref());

    status.resolved_host = snapshot.resolved_host.as_deref().map(String::from);
    status.observed_host = snapshot.resolved_host.as_ref().and(snapshot.host.clone());
    let grant = snapshot.port.grant();
    status.transit_port = grant.map(|grant| grant.port.number().into());
    status.proxy = grant.map(|grant| grant.proxy.clone());
    if let Some(ready) = &ready {
        status.ready = Some(ready.is_true);
        status.observed_generation = Some(conditions.generation);
        conditions.set(&mut status.conditions, READY, Some(ready));
    }
    // Reachable stays as it is whenever Ready does, which is while a new leader has not asked the pods yet.
    let has_health_check = snapshot.tunnel.as_ref().is_some_and(|tunnel| tunnel.health_check.is_some());
    if ready.is_some() || !has_health_check {
        let reachable = reachability(snapshot.route_state()).filter(|_| has_health_check);
        conditions.set(&mut status.conditions, REACHABLE, reachable.as_ref());
    }
    conditions.set(&mut status.conditions, POLICY_WARNING, snapshot.verdict.warning());
    let ambiguous = |faults| Finding::yes(Reason::AmbiguousDuration, format!("{faults}; it is read as minutes"));
    conditions.set(&mut status.conditions, SPEC_WARNING, snapshot.ambiguities.as_ref().map(ambiguous).as_ref());
    gitops::set(conditions, &mut status.conditions);
    Report { status, ready }
}

impl Snapshot {
    /// How the Tunnel asks to be exposed, or why it may not be. `None` if it does not ask.
    pub fn load_balancer(&self) -> Option<Result<&LoadBalancer, Finding>> {
        let wanted = self.tunnel.as_ref()?.expose.as_deref()?;
        let mut faults = Faults::default();
        wanted.permit(&self.settings.expose, &mut faults);
        Some(match &self.hostname {
            HostnameClaim::Terminating => Err(Finding::no(Reason::Deleting, "it is being deleted")),
            _ if !faults.is_empty() => Err(Finding::no(Reason::Denied, faults.to_string())),
            HostnameClaim::HeldBy(holder) => {
                Err(Finding::no(Reason::Conflict, claimed_by(Kind::Tunnel, holder).to_string()))
            }
            HostnameClaim::Allowed => Ok(wanted),
        })
    }

    /// Why the Tunnel cannot be served, whatever its Proxy has loaded.
    fn refusal(&self) -> Option<Finding> {
        self.verdict.refusal().cloned().or_else(|| match &self.port {
            Port::Exhausted(proxy) => Some(Finding::no(
                Reason::ProxyFull,
                format!(
                    "Proxy {proxy} has {MAX_PORTS} ports in use or freed within a day; wait, or add a Proxy and name it in spec.proxy.name"
                ),
            )),
            Port::AwaitsProxy(proxy) => Some(proxy_not_found(proxy)),
            _ => None,
        })
    }

    fn route_state(&self) -> &RouteState {
        match (&self.port, &self.route) {
            // A Tunnel that was deleted and applied again can find its route still loaded, but has no Service yet.
            (Port::Reserved(_), RouteState::Loaded(_) | RouteState::Unconfirmed | RouteState::OldRoute { .. }) => {
                &RouteState::NotLoaded
            }
            (_, state) => state,
        }
    }

    /// The Ready condition by what the Proxy has loaded. `None` leaves the condition as it is.
    fn readiness(&self, was_served: bool) -> Option<Finding> {
        let Grant { proxy, port } = self.port.grant()?;
        if self.proxy == ProxyState::Missing {
            return Some(proxy_not_found(proxy));
        }
        match (&self.login, self.route_state()) {
            (Some(LoginState::NotOnProxy), _) => {
                let message =
                    format!("Proxy {proxy} lacks the login; add it to its spec.logins, or correct spec.postgres.login");
                return Some(Finding::no(Reason::LoginNotFound, message));
            }
            (Some(LoginState::NotTried), RouteState::Loaded(_)) => {
                return (!was_served)
                    .then(|| Finding::no(Reason::PortNotLoaded, format!("Proxy {proxy} has not tried the login yet")));
            }
            (
                Some(LoginState::Tried(LoginReport { problem: Some(problem), .. })),
                RouteState::Loaded(_) | RouteState::OldRoute { .. },
            ) => {
                return Some(Finding::no(Reason::LoginFailed, format!("Proxy {proxy} cannot sign in: {problem}")));
            }
            _ => {}
        }
        let not_loaded = format!("Proxy {proxy} has not loaded port {port} yet");
        Some(match self.route_state() {
            RouteState::Unknown | RouteState::Unreachable(_) | RouteState::OldRoute { is_inherited: true, .. }
                if was_served =>
            {
                return None;
            }
            RouteState::OldRoute { why, .. } => {
                Finding::no(Reason::OldSpecServed, format!("an earlier spec may still be served: {why}"))
            }
            RouteState::Unknown | RouteState::NotLoaded if matches!(self.port, Port::Redirected(_)) => {
                let message = format!(
                    "Proxy {proxy} may still send port {port} to its last destination; the Service waits for it"
                );
                Finding::no(Reason::PortNotLoaded, message)
            }
            RouteState::Unknown | RouteState::NotLoaded => Finding::no(Reason::PortNotLoaded, not_loaded),
            RouteState::NudgeRefused(cause) => {
                Finding::no(Reason::PortNotLoaded, format!("{not_loaded}, and waits for the kubelet's sync: {cause}"))
            }
            RouteState::Unreachable(pod) => Finding::no(
                Reason::PortNotLoaded,
                format!(
                    "port 9901 of Proxy {proxy} is unreachable, so this waits for the kubelet's sync; check NetworkPolicies, and {pod}"
                ),
            ),
            RouteState::NoReadyPod(why) => {
                Finding::no(Reason::NoReadyPod, format!("Proxy {proxy} has no ready pod: {why}"))
            }
            RouteState::Refused => Finding::no(
                Reason::ListenerRefused,
                format!(
                    "Proxy {proxy} cannot listen on port {port}, which another container of its pod may have; see its log, \
                     or create the Tunnel again with another port in the annotation {}",
                    keys::TRANSIT_PORT
                ),
            ),
            RouteState::LeftOut => Finding::no(
                Reason::ProxyFull,
                format!("Proxy {proxy} has no room; add a Proxy and name it in spec.proxy.name"),
            ),
            RouteState::Unconfirmed => Finding::yes(
                Reason::Unconfirmed,
                format!("the kubelet must have synced by now, but port 9901 of Proxy {proxy} is unreachable"),
            ),
            RouteState::Loaded(upstream) if !upstream.resolved => Finding::no(
                Reason::HostNotResolved,
                format!("Proxy {proxy} serves port {port} but cannot resolve the host; check spec.host"),
            ),
            RouteState::Loaded(_) => Finding::yes(Reason::Loaded, format!("Proxy {proxy} serves port {port}")),
        })
    }
}

fn proxy_not_found(proxy: &str) -> Finding {
    Finding::no(
        Reason::ProxyNotFound,
        format!("no Proxy {proxy} in this namespace; create it, or correct spec.proxy.name"),
    )
}

/// Whether the status already says that this generation of the spec is served.
fn was_served(status: &TunnelStatus, generation: i64) -> bool {
    match conditions::find(&status.conditions, READY) {
        Some(ready) => {
            let is_unresolved = ready.reason == Reason::HostNotResolved.to_string();
            (ready.is_true() || is_unresolved) && ready.observed_generation == generation
        }
        // ktunnels wrote no conditions.
        None => status.ready == Some(true),
    }
}

fn endpoints(wanted: &LoadBalancer, service: ExternalService, settings: &Settings) -> Result<Vec<String>, Finding> {
    let nodes: Vec<&Node> = service.nodes.iter().map(Arc::as_ref).collect();
    let endpoints = service.live.map(|live| provider(settings).endpoints(&live, wanted, &nodes));
    let pending = || Finding::no(Reason::AddressPending, format!("Service {} has no address yet", service.name));
    endpoints.filter(|endpoints| !endpoints.is_empty()).ok_or_else(pending)
}

/// The Reachable condition, once Envoy's health check has a result.
fn reachability(state: &RouteState) -> Option<Finding> {
    let RouteState::Loaded(upstream) = state else { return None };
    Some(match (upstream.healthy, upstream.resolved) {
        (true, _) => Finding::yes(Reason::HealthCheckPassed, "Envoy can connect to the destination"),
        (false, true) => Finding::no(Reason::HealthCheckFailed, "Envoy cannot connect to the destination"),
        (false, false) => Finding::no(Reason::HostNotResolved, "Envoy cannot resolve the host"),
    })
}
