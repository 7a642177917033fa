//! Reads what a Tunnel's plan depends on.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::grant;
use crate::{
    api::{Kind, keys},
    caches::{owner, records::TunnelRecord},
    delivery::RouteState,
    model::{
        proxy::Proxy,
        tunnel::{Route, transit_port::Grant},
    },
    plan::{
        Verdict,
        tunnel::{HostnameClaim, LoginState, Port, ProxyState, Snapshot},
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
    let port = match held {
        Some(grant) if may_be_misled(context, record, grant, &route) => Port::Redirected(grant.clone()),
        Some(grant) => Port::Held(grant.clone()),
        None if proxy.is_none() && context.caches.port_history_is_skipped(&record.proxy) => {
            Port::AwaitsProxy(record.proxy.name.to_string())
        }
        None => Port::NotGranted,
    };
    let is_served = matches!(route, RouteState::Loaded(_) | RouteState::Unconfirmed);
    let moved = is_served.then(|| context.deliveries.objection_to_move(&record.stored.key.name, &record.proxy));
    let route = moved.flatten().map_or(route, |why| RouteState::OldRoute { why: why.into(), is_inherited: true });
    let login = login_state(context, record, proxy.as_ref().map(|proxy| &*proxy.proxy), held);
    let proxy = match proxy {
        None => ProxyState::Missing,
        Some(_) if context.deliveries.with(&record.proxy, |delivery| delivery.is_taking_over) == Some(true) => {
            ProxyState::TakingOver
        }
        Some(_) => ProxyState::Present,
    };
    Ok(Snapshot {
        tunnel: record.tunnel.clone(),
        resolved_host: context.resolved_host(record, resolution.as_deref()),
        host: spec["host"].as_str().map(String::from),
        ambiguities: record.ambiguities.clone(),
        requirements: context.requirements(record),
        settings,
        verdict,
        port,
        proxy,
        route,
        hostname: hostname_claim(context, record),
        login,
    })
}

pub(super) fn route_state(context: &Context, record: &TunnelRecord, grant: &Grant) -> RouteState {
    let Some(tunnel) = record.tunnel.clone() else { return RouteState::Unknown };
    let route = Route::new(record.stored.key.name.clone(), grant.port, tunnel);
    context.deliveries.with(&record.proxy, |delivery| delivery.state(&route)).unwrap_or(RouteState::Unknown)
}

fn login_state(
    context: &Context,
    record: &TunnelRecord,
    proxy: Option<&Proxy>,
    grant: Option<&Grant>,
) -> Option<LoginState> {
    let tunnel = record.tunnel.as_ref()?;
    let wanted = &tunnel.postgres.as_ref()?.login;
    if proxy.is_none_or(|proxy| proxy.logins.iter().all(|login| login.name != *wanted)) {
        return Some(LoginState::NotOnProxy);
    }
    let route = grant.map(|grant| Route::new(record.stored.key.name.clone(), grant.port, tunnel.clone()));
    let report = route.and_then(|route| context.deliveries.with(&record.proxy, |delivery| delivery.login(&route))?);
    Some(report.map_or(LoginState::NotTried, LoginState::Tried))
}

/// Whether a new Tunnel's Service could reach a pod that sends its port to another destination.
fn may_be_misled(context: &Context, record: &TunnelRecord, grant: &Grant, route: &RouteState) -> bool {
    let key = &record.stored.key;
    // An edit of its destination keeps the Tunnel's Service.
    let has_service = || {
        let service = context.caches.services.owned(&owner(Kind::Tunnel, key), key).map(|service| service.value());
        service.is_some_and(|service| {
            service["metadata"]["ownerReferences"][0]["uid"] == *record.stored.uid
                && service["spec"]["selector"][keys::PROXY_SELECTOR] == *grant.proxy
                && service["spec"]["ports"][0]["targetPort"] == grant.port.number()
        })
    };
    !matches!(route, RouteState::Loaded(_) | RouteState::Unconfirmed)
        && context.grants.redirected(record, grant.port, &context.caches, Timestamp::now().as_second()).is_some()
        && !has_service()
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
