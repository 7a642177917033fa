//! Whether a stored Tunnel may be served. The Tunnel's status and its Proxy's ConfigMap both follow this.

use crate::{
    caches::records::TunnelRecord,
    model::{
        policy::{Attempt, Policy},
        proxy::Proxy,
    },
    plan::Verdict,
    reconcile::Context,
    status::{conditions::Finding, reason::Reason},
};

impl Context {
    /// Checks the host as it is written, and then as it last resolved.
    pub(in crate::reconcile) fn check_policy(
        &self,
        record: &TunnelRecord,
        proxy: Option<&Proxy>,
        policy: &Policy,
    ) -> Verdict {
        let Some(tunnel) = &record.tunnel else {
            return Verdict::Invalid(Finding::no(Reason::Invalid, record.stored.faults.to_string()));
        };
        let attempt = Attempt {
            namespace: &record.stored.key.namespace,
            destination: &tunnel.destination,
            resolution: None,
            proxy_allows: proxy.and_then(|proxy| proxy.allowed_destinations.as_deref()),
        };
        let as_resolved = || match (self.lookups.resolution(record), &record.withdrawn) {
            (Some(resolution), _) => Verdict::of_violation(
                policy.judge(Attempt { resolution: Some(&resolution), ..attempt }),
                Reason::ResolvesToDenied,
            ),
            // The status keeps the last refusal across a restart, until a lookup succeeds.
            (None, Some(message)) => Verdict::Refused(Finding::no(Reason::ResolvesToDenied, &**message)),
            (None, None) => Verdict::Allowed,
        };
        Verdict::of_violation(policy.judge(attempt), Reason::Denied).and(as_resolved)
    }
}
