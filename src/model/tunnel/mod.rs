pub mod clients;
pub mod load_balancer;
pub mod port_history;
pub mod transit_port;

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use self::{
    clients::Clients,
    load_balancer::LoadBalancer,
    transit_port::{Grant, TransitPort},
};
use super::{
    destination::Destination,
    domain::Domain,
    fault::{Cause, Faults},
    input::decode::decode,
    names,
    session::rules::{Requirements, SessionRules},
    sign_in::Postgres,
    span::Span,
};
use crate::api::{Object, tunnel::TunnelSpec};

pub const PROXY_FIELD: &str = "spec.proxy.name";
pub const DEFAULT_PROXY: &str = "default";
const DEFAULT_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// What a valid Tunnel asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Tunnel {
    pub destination: Destination,
    /// `None` never closes an idle connection.
    pub idle_timeout: Option<Duration>,
    pub connect_timeout: Option<Duration>,
    pub max_connections: Option<u32>,
    /// The interval.
    pub health_check: Option<Duration>,
    pub expose: Option<Box<LoadBalancer>>,
    /// `Some` if it requires Sessions.
    pub sessions: Option<SessionRules>,
    pub postgres: Option<Box<Postgres>>,
}

impl Tunnel {
    /// The DNS name that it asks to be published under.
    pub fn hostname(&self) -> Option<&Domain> {
        self.expose.as_ref()?.hostname.as_ref()
    }

    /// Records every fault. It gives a value whenever the destination is sound, so that
    /// the policy's faults can be shown beside the others.
    pub fn check(name: &str, spec: &Value, faults: &mut Faults) -> Option<Self> {
        faults.check("metadata.name", names::service_name(name));
        let given: TunnelSpec = decode("spec", spec, faults);
        let destination = Destination::parse(given.host.as_deref(), given.port, faults);
        faults.check(PROXY_FIELD, names::label_sized_name(proxy_name(spec)));
        let mut span = |field, text, min| Span::check(field, text, min..=Duration::MAX, faults);
        let idle_timeout =
            span("spec.idleTimeout", given.idle_timeout, Duration::ZERO).filter(|timeout| !timeout.is_zero());
        let connect_timeout = span("spec.connectTimeout", given.connect_timeout, Duration::from_millis(1));
        let health_check = given.health_check.map(|check| {
            span("spec.healthCheck.interval", check.interval, Duration::from_secs(1)).unwrap_or(DEFAULT_CHECK_INTERVAL)
        });
        let max_connections = given.max_connections.and_then(|max| {
            let positive = u32::try_from(max).ok().filter(|max| *max > 0);
            faults.check(
                "spec.maxConnections",
                positive.ok_or(format!("{max} would refuse every connection; use 1 or more")),
            )
        });
        let expose = given.expose.map(|given| LoadBalancer::check(given, faults).into());
        let sessions = given.sessions.and_then(|given| SessionRules::check(given, faults));
        if sessions.is_some() && expose.is_some() {
            let message = "cannot be used with spec.sessions, as a Session needs a port-forward; remove one of them";
            faults.add(Cause::Forbidden, "spec.expose", message);
        }
        if given.postgres.is_some() && sessions.is_none() && !faults.touches("spec.sessions") {
            let message = "would let anyone in without a password; add sessions: {required: true}";
            faults.add(Cause::Forbidden, "spec.postgres", message);
        }
        let postgres = given.postgres.and_then(|given| Postgres::check(given, &spec["postgres"], faults)).map(Box::new);
        Some(Self {
            postgres,
            destination: destination?,
            idle_timeout,
            connect_timeout,
            max_connections,
            health_check,
            expose,
            sessions,
        })
    }
}

/// The Proxy that a Tunnel names, whether or not the rest of it is valid.
pub fn proxy_name(spec: &Value) -> &str {
    spec["proxy"]["name"].as_str().map(str::trim).filter(|name| !name.is_empty()).unwrap_or(DEFAULT_PROXY)
}

/// The grant in a Tunnel's status.
pub fn stored_grant(tunnel: &Object) -> Option<Grant> {
    let port = TransitPort::new(tunnel.status.get("transitPort")?.as_i64()?)?;
    // ktunnels recorded no Proxy, so its grant is on the one that the spec names.
    let proxy = tunnel.status["proxy"].as_str().unwrap_or_else(|| proxy_name(&tunnel.spec));
    Some(Grant { proxy: proxy.into(), port })
}

/// A Tunnel as its Proxy serves it.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub name: Arc<str>,
    pub port: TransitPort,
    pub tunnel: Arc<Tunnel>,
    /// The full name that the host means. Envoy dials it without searching, and dials nothing until it is known.
    pub resolved_host: Option<Arc<str>>,
    pub clients: Clients,
    /// What its Sessions meet.
    pub requirements: Requirements,
}

impl Route {
    pub fn new(name: Arc<str>, port: TransitPort, tunnel: Arc<Tunnel>) -> Self {
        Self {
            name,
            port,
            tunnel,
            resolved_host: None,
            clients: Clients::PortForwards,
            requirements: Requirements::default(),
        }
    }

    /// Whether both are of one spec of one Tunnel, on one port.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.name, self.port, &self.tunnel) == (&other.name, other.port, &other.tunnel)
    }

    /// The name of the route's cluster in Envoy. It changes with the destination, which changes
    /// the listener too, and only a changed listener closes the connections to the old host.
    /// It also changes with who may connect, so that a pod with the old listener can be told apart.
    pub fn cluster(&self) -> String {
        let clients = match &self.clients {
            Clients::PortForwards => String::new(),
            Clients::Ranges(ranges) => names::hex_digest(format!("{ranges:?}")),
            Clients::Any => "0".into(),
        };
        self.cluster_prefix() + &clients
    }

    /// As much of the cluster's name as follows from the Tunnel alone.
    pub fn cluster_prefix(&self) -> String {
        let sessions = if self.tunnel.sessions.is_some() { " sessions" } else { "" };
        let postgres = self.tunnel.postgres.as_ref().map(|postgres| json!(postgres).to_string()).unwrap_or_default();
        let identity = format!("{} {}{sessions}{postgres}", self.port, self.tunnel.destination);
        format!("{}_{:08x}", self.name, names::digest(identity) >> 32)
    }
}
