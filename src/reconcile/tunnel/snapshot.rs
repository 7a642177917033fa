//! Reads what a Tunnel's plan depends on.

use serde_json::Value;

use super::{grant, old_listener};
use crate::{
    caches::records::TunnelRecord,
    delivery::RouteState,
    model::{transit_port::Grant, tunnel::Route},
    plan::{
        Verdict,
        tunnel::{HostnameClaim, Port, ProxyState, Snapshot},
    },
    reconcile::Context,
    runtime::controller::Why,
    status::{conditions::Finding, reason::Reason},
};

pub(super) fn read(context: &Context, record: &TunnelRecord, spec: &Value) -> Result<Snapshot, Why> {
    let settings = context.settings();
    let proxy = context.caches.proxies.get(&record.proxy).filter(|proxy| !proxy.stored.is_terminating);
    // Read `is_pending` before the policy check, or an answer that arrives in between skips it.
    let is_pending = context.lookups.is_pending(record);
    let resolution = context.lookups.resolution(record);
    let verdict = if record.stored.is_terminating {
        Verdict::Refused(Finding::no(Reason::Deleting, "it is being deleted"))
    } else {
        context.check_policy(record, resolution.as_deref(), proxy.as_ref().map(|proxy| &*proxy.proxy), &settings.policy)
    };
    // Waiting keeps a name that resolves to a denied address from being served at all.
    if is_pending && verdict.refusal().is_none() {
        return Err("its host has not been looked up yet");
    }

    let held = grant::held(record, &context.caches.tunnels);
    let route = held.map_or(RouteState::Unknown, |grant| route_state(context, record, grant));
    let port =
        held.cloned().map_or(Port::NotGranted, |grant| match old_listener::pod(context, record, &grant, &route) {
            Some(pod) => Port::OldListener { grant, pod },
            None => Port::Held(grant),
        });
    let proxy = match proxy {
        None => ProxyState::Missing,
        Some(_) if context.deliveries.is_taking_over(&record.proxy) => ProxyState::TakingOver,
        Some(_) => ProxyState::Present,
    };
    Ok(Snapshot {
        tunnel: record.tunnel.clone(),
        resolved_host: context.resolved_host(record, resolution.as_deref()),
        host: spec["host"].as_str().map(String::from),
        ambiguities: record.ambiguities.clone(),
        settings,
        verdict,
        port,
        proxy,
        route,
        hostname: hostname_claim(context, record),
    })
}

pub(super) fn route_state(context: &Context, record: &TunnelRecord, grant: &Grant) -> RouteState {
    let Some(tunnel) = record.tunnel.clone() else { return RouteState::Unknown };
    context.deliveries.state(&record.proxy, &Route::new(record.stored.key.name.clone(), grant.port, tunnel))
}

fn hostname_claim(context: &Context, record: &TunnelRecord) -> HostnameClaim {
    if record.stored.is_terminating && !record.holds_hostname {
        return HostnameClaim::Terminating;
    }
    match record.hostname().and_then(|hostname| context.caches.hostname_holder(hostname)) {
        Some(holder) if holder != record.stored.key => HostnameClaim::HeldBy(holder.to_string()),
        _ => HostnameClaim::Allowed,
    }
}
