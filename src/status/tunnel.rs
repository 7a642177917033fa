use super::{
    conditions::{self, Finding, READY},
    delivery::RouteState,
    reason::Reason,
};
use crate::{
    api::{keys, tunnel::TunnelStatus},
    model::{port_history::MAX_PORTS, transit_port::Grant},
};

/// Whether the status already promises that this generation of the spec is served.
pub fn was_ready(status: &TunnelStatus, generation: i64) -> bool {
    match conditions::find(&status.conditions, READY) {
        Some(ready) => ready.is_true() && ready.observed_generation == generation,
        // ktunnels wrote no conditions.
        None => status.ready == Some(true),
    }
}

/// The Ready condition of a Tunnel that nothing else stands in the way of. `None` leaves it as it is.
pub fn readiness(state: &RouteState, grant: &Grant, was_ready: bool) -> Option<Finding> {
    let Grant { proxy, port } = grant;
    Some(match state {
        RouteState::Unknown | RouteState::Unreachable if was_ready => return None,
        RouteState::Unknown | RouteState::NotLoaded => {
            Finding::no(Reason::PortNotLoaded, format!("Proxy {proxy} has not loaded port {port} yet"))
        }
        RouteState::Unreachable => Finding::no(
            Reason::PortNotLoaded,
            format!(
                "port 9901 of Proxy {proxy} is unreachable, so this waits for the kubelet's sync; check NetworkPolicies"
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
        RouteState::LeftOut => full(proxy),
        RouteState::Unconfirmed => Finding::yes(
            Reason::Unconfirmed,
            format!("the kubelet must have synced by now, but port 9901 of Proxy {proxy} is unreachable"),
        ),
        RouteState::Loaded(upstream) if !upstream.resolved => Finding::yes(
            Reason::HostNotResolved,
            format!("Proxy {proxy} serves port {port} but cannot resolve the host; check spec.host"),
        ),
        RouteState::Loaded(_) => Finding::yes(Reason::Loaded, format!("Proxy {proxy} serves port {port}")),
    })
}

pub fn full(proxy: &str) -> Finding {
    Finding::no(Reason::ProxyFull, format!("Proxy {proxy} has no room; add a Proxy and name it in spec.proxy.name"))
}

pub fn out_of_ports(proxy: &str) -> Finding {
    let message = format!(
        "Proxy {proxy} has {MAX_PORTS} ports in use or freed within a day; wait, or add a Proxy and name it in spec.proxy.name"
    );
    Finding::no(Reason::ProxyFull, message)
}

/// The Reachable condition of a Tunnel that has a health check, while Envoy has a verdict.
pub fn reachability(state: &RouteState) -> Option<Finding> {
    let RouteState::Loaded(upstream) = state else { return None };
    Some(match (upstream.healthy, upstream.resolved) {
        (true, _) => Finding::yes(Reason::HealthCheckPassed, "Envoy can connect to the destination"),
        (false, true) => Finding::no(Reason::HealthCheckFailed, "Envoy cannot connect to the destination"),
        (false, false) => Finding::no(Reason::HostNotResolved, "Envoy cannot resolve the host"),
    })
}
