//! Whether a stored Tunnel may be served. The Tunnel's status and its Proxy's ConfigMap both follow this.

use crate::{
    caches::records::TunnelRecord,
    model::{
        destination::Resolution,
        pod::image::Image,
        policy::{Attempt, Policy},
        proxy::Proxy,
        session::rules::Requirements,
        settings::Settings,
        tunnel::{Route, Tunnel, clients::Clients},
    },
    plan::Verdict,
    reconcile::Context,
    status::{conditions::Finding, reason::Reason},
};

impl Context {
    /// What the Proxy should serve of the Tunnel, if anything.
    pub(in crate::reconcile) fn route(
        &self,
        record: &TunnelRecord,
        proxy: Option<&Proxy>,
        settings: &Settings,
    ) -> Option<Route> {
        // A new host waits for its first lookup. A host that was served before a restart does not.
        let awaits_lookup = record.stored.status_is_stale && self.lookups.is_pending(record);
        if record.stored.is_terminating || awaits_lookup {
            return None;
        }
        let port = super::grant::held(record, &self.caches.tunnels)?.port;
        // One answer gives both the verdict and the name, so that Envoy dials what was judged.
        let resolution = self.lookups.resolution(record);
        let verdict = self.check_policy(record, resolution.as_deref(), proxy, &settings.policy);
        let tunnel = record.tunnel.clone().filter(|_| verdict.refusal().is_none())?;
        let resolved_host = self.resolved_host(record, resolution.as_deref());
        let expose = tunnel.expose.as_deref().filter(|expose| expose.is_permitted(&settings.expose));
        let clients = Clients::of(expose, proxy, self.caches.has_network_policy(&record.proxy));
        let requirements = requirements(record, resolution.as_deref(), &settings.policy);
        Some(Route { name: record.stored.key.name.clone(), port, tunnel, resolved_host, clients, requirements })
    }

    /// What the Tunnel and the policy now ask of its Sessions.
    pub(in crate::reconcile) fn requirements(&self, record: &TunnelRecord) -> Requirements {
        requirements(record, self.lookups.resolution(record).as_deref(), &self.settings().policy)
    }

    /// Checks the host as it is written, and then as it last resolved.
    pub(in crate::reconcile) fn check_policy(
        &self,
        record: &TunnelRecord,
        resolution: Option<&Resolution>,
        proxy: Option<&Proxy>,
        policy: &Policy,
    ) -> Verdict {
        let Some(tunnel) = &record.tunnel else {
            return Verdict::Invalid(Finding::no(Reason::Invalid, record.stored.faults.to_string()));
        };
        if let Some(Err(problem)) = proxy.and_then(|proxy| proxy.image.as_ref()).map(Image::check_envoy_version) {
            let message = format!("the image of Proxy {} {problem}", record.proxy.name);
            return Verdict::Refused(Finding::no(Reason::EnvoyTooOld, message));
        }
        let attempt = Attempt {
            namespace: &record.stored.key.namespace,
            destination: &tunnel.destination,
            resolution: None,
            proxy_allows: proxy.and_then(|proxy| proxy.allowed_destinations.as_deref()),
        };
        let as_resolved = || match (resolution, &record.withdrawn) {
            (Some(_), _) => Verdict::of_violation(
                policy.judge_tunnel(Attempt { resolution, ..attempt }, tunnel.sessions.is_some()),
                Reason::ResolvesToDenied,
            ),
            // The status keeps the last refusal across a restart, until a lookup succeeds.
            (None, Some(message)) => Verdict::Refused(Finding::no(Reason::ResolvesToDenied, &**message)),
            (None, None) => Verdict::Allowed,
        };
        Verdict::of_violation(policy.judge_tunnel(attempt, tunnel.sessions.is_some()), Reason::Denied).and(as_resolved)
    }
}

fn requirements(record: &TunnelRecord, resolution: Option<&Resolution>, policy: &Policy) -> Requirements {
    let Some(Tunnel { destination, sessions: Some(rules), .. }) = record.tunnel.as_deref() else {
        return Requirements::default();
    };
    let attempt = Attempt { namespace: &record.stored.key.namespace, destination, resolution, proxy_allows: None };
    let known = rules.requirements.and(policy.requirements(attempt));
    // The status keeps the last answer across a restart, until a lookup succeeds.
    if record.lookup_key().is_some() && resolution.is_none() { known.and(record.requirements) } else { known }
}
