use std::net::Ipv4Addr;

use super::{Request, Verdict};
use crate::{
    api::{Kind, Object},
    cloud::provider,
    model::{
        destination::Host,
        domain::Domain,
        fault::{Cause, Faults, clip, closest},
        function::expose::Claim,
        policy::Attempt,
        proxy::MAX_TUNNELS,
        session::rules::{SESSIONS_FIELD, check_sessions_are_kept, has_lost_sessions, sessions_revision},
        sign_in::LOGIN_FIELD,
        tunnel::{PROXY_FIELD, Tunnel, load_balancer::claimed_by, proxy_name, stored_grant, transit_port::TransitPort},
    },
};

/// The port for the Tunnel's annotation. Nothing is reserved, so a dry run leaves no trace.
pub fn transit_port(request: &Request<'_>, tunnel: &Object) -> Option<TransitPort> {
    let proxy = proxy_name(&tunnel.spec);
    let name = tunnel.metadata.name();
    let Request { namespace, neighbours, .. } = *request;
    let is_taken = |port| {
        neighbours.port_users(namespace, proxy, port).iter().any(|user| Some(user.as_str()) != name)
            || neighbours.port_is_resting(namespace, proxy, port, name.unwrap_or_default())
    };
    let proposed_port = match request.old {
        None => TransitPort::annotated(tunnel),
        Some(old) => match (stored_grant(old), TransitPort::annotated(old)) {
            (Some(grant), _) if grant.proxy == proxy => return Some(grant.port),
            (_, Some(port)) if proxy_name(&old.spec) == proxy => return Some(port),
            (grant, annotated) => grant.map(|grant| grant.port).or(annotated).filter(|port| port.is_allocatable()),
        },
    };
    let seed = name.or(tunnel.metadata.generate_name.as_deref()).unwrap_or_default();
    let last = || neighbours.last_port(namespace, proxy, name?).filter(|port| !is_taken(*port));
    proposed_port.filter(|port| !is_taken(*port)).or_else(last).or_else(|| TransitPort::allocate(seed, is_taken))
}

/// A Tunnel that has lost the field keeps the annotation until someone writes the field again.
pub fn requires_sessions(request: &Request<'_>, tunnel: &Object) -> bool {
    let sessions = &tunnel.spec["sessions"];
    sessions["required"] == true || (sessions.is_null() && has_lost_sessions(request.old.unwrap_or(tunnel)))
}

/// It rises with each edit that ends the Tunnel's Sessions. The leader may see only the last of two quick edits.
pub fn next_sessions_revision(request: &Request<'_>, tunnel: &Object) -> Option<i64> {
    let old = request.old?;
    let started_for = |object: &Object| {
        let checked = Tunnel::check(object.metadata.name()?, &object.spec, &mut Faults::default())?;
        checked
            .sessions
            .map(|_| (checked.destination.to_string(), proxy_name(&object.spec).to_string(), checked.postgres))
    };
    let ends_sessions = old.spec["sessions"]["required"] == true && started_for(old) != started_for(tunnel);
    let revision = sessions_revision(old);
    if ends_sessions { Some(revision.unwrap_or_default().wrapping_add(1)) } else { revision }
}

pub fn validate(request: &Request<'_>, name: &str, object: &Object, verdict: &mut Verdict) {
    let Request { namespace, neighbours, settings, old, .. } = *request;
    let tunnel = Tunnel::check(name, &object.spec, &mut verdict.faults);
    check_sessions_are_kept(object, &mut verdict.faults);
    request.check_service_name(name, verdict);
    if old.is_none() {
        verdict.apply(settings.policy.judge_tunnel_count(|| neighbours.tunnels_in(namespace)));
    }

    let wanted = proxy_name(&object.spec);
    let proxy = neighbours.proxy(namespace, wanted);
    if proxy.is_none() && !verdict.faults.touches(PROXY_FIELD) {
        let advice = closest(wanted, neighbours.proxy_names(namespace))
            .map_or("the Tunnel waits for it".into(), |name| format!("did you mean \"{}\"?", clip(&name, 40)));
        verdict.warn(PROXY_FIELD, format!("no Proxy \"{}\" here; {advice}", clip(wanted, 28)));
    }
    if old.is_none_or(|old| proxy_name(&old.spec) != wanted) && neighbours.tunnels_on(namespace, wanted) >= MAX_TUNNELS
    {
        let message = format!("this Proxy has its limit of {MAX_TUNNELS} Tunnels; add a Proxy and name it here");
        verdict.faults.add(Cause::Forbidden, PROXY_FIELD, message);
    }

    let Some(tunnel @ Tunnel { destination, expose, .. }) = &tunnel else { return };
    if let Some(hostname) = tunnel.hostname() {
        check_hostname(request, name, hostname, verdict);
    }
    if let Some(expose) = expose {
        expose.permit(&settings.expose, &mut verdict.faults);
        if let Some(warning) = provider(settings)
            .expose_warning(expose, &request.neighbours.namespace_labels(namespace))
            .filter(|_| settings.expose.enabled)
        {
            verdict.warn("spec.expose", warning);
        }
    }
    if let Some(postgres) = &tunnel.postgres {
        // The same name on another Proxy is another login.
        if old.is_none_or(|old| old.spec["postgres"] != object.spec["postgres"] || proxy_name(&old.spec) != wanted) {
            verdict.privileged.push("spec.postgres".into());
        }
        if proxy.as_ref().is_some_and(|proxy| proxy.logins.iter().all(|login| login.name != postgres.login)) {
            verdict.warn(
                LOGIN_FIELD,
                format!("is not in spec.logins of Proxy {}; the Tunnel waits for it", clip(wanted, 28)),
            );
        }
    }
    let proxy_allows = proxy.as_ref().and_then(|proxy| proxy.allowed_destinations.as_deref());
    verdict.apply(
        settings.policy.judge_tunnel(
            Attempt { namespace, destination, resolution: None, proxy_allows },
            tunnel.sessions.is_some(),
        ),
    );
    let had_sessions_here =
        old.is_some_and(|old| old.spec["sessions"]["required"] == true && proxy_name(&old.spec) == wanted);
    if tunnel.sessions.is_some() && !had_sessions_here && neighbours.runs_ktunnels_pods(namespace, wanted) {
        let message = format!(
            "cannot hold while Proxy {wanted} may run ktunnels' pods, which serve anyone; finish the takeover, and wait for the Proxy to roll out"
        );
        verdict.faults.add(Cause::Forbidden, SESSIONS_FIELD, message);
    }
    if let Some(other) = neighbours.tunnel_to(namespace, destination, name) {
        verdict.warn("spec.host", format!("Tunnel {other} has the same host and port"));
    }
    // 010.0.0.1 is 8.0.0.1, which few people expect.
    let typed = object.spec["host"].as_str().unwrap_or_default().trim().trim_end_matches('.');
    if let Host::Address(address) = destination.host
        && !typed.contains(':')
        && typed.parse::<Ipv4Addr>().is_err()
    {
        verdict.warn("spec.host", format!("is read as {address}; write it that way if you mean it"));
    }
}

fn check_hostname(request: &Request<'_>, name: &str, hostname: &Domain, verdict: &mut Verdict) {
    // A Tunnel keeps its DNS name even if a race admitted another with the same.
    let old = request.old.and_then(|old| Tunnel::check(name, &old.spec, &mut Faults::default()));
    if old.is_some_and(|old| old.hostname() == Some(hostname)) {
        return;
    }
    let own = format!("{}/{name}", request.namespace);
    if let Some(claimant) = request.neighbours.tunnels_published_as(hostname).into_iter().find(|other| *other != own) {
        verdict.faults.push(claimed_by(Kind::Tunnel, &claimant));
    }
    if let Some(function) = request.neighbours.claimants(&Claim::Host(hostname.as_str().into())).first() {
        verdict.faults.push(claimed_by(Kind::Function, function));
    }
}
