//! Whether a stored Tunnel may be served. The Tunnel's status and its Proxy's configuration both follow this.

use std::sync::Arc;

use super::{
    Context,
    findings::{enforce, invalid},
};
use crate::{
    caches::records::TunnelRecord,
    model::{
        policy::{Attempt, Policy},
        proxy::Proxy,
        tunnel::Tunnel,
    },
    status::{conditions::Finding, reason::Reason},
};

pub struct Cleared {
    pub tunnel: Arc<Tunnel>,
    /// The rule that it breaks, under `mode: warn`.
    pub warning: Option<Finding>,
}

impl Context {
    pub(super) fn screen(
        &self,
        record: &TunnelRecord,
        proxy: Option<&Proxy>,
        policy: &Policy,
    ) -> Result<Cleared, Finding> {
        let tunnel = record.tunnel.clone().ok_or_else(|| invalid(&record.stored.faults))?;
        let attempt = Attempt {
            namespace: &record.stored.key.namespace,
            destination: &tunnel.destination,
            resolution: None,
            proxy_allows: proxy.and_then(|proxy| proxy.allowed_destinations.as_deref()),
        };
        let as_written = enforce(policy.judge(attempt), Reason::Denied)?;
        let as_resolved = match (self.lookups.resolution(record), &record.withdrawn) {
            (Some(resolution), _) => {
                enforce(policy.judge(Attempt { resolution: Some(&resolution), ..attempt }), Reason::ResolvesToDenied)?
            }
            // Until a lookup succeeds the last verdict stands, and the status carries it across a restart.
            (None, Some(message)) => return Err(Finding::no(Reason::ResolvesToDenied, &**message)),
            (None, None) => None,
        };
        Ok(Cleared { warning: as_written.or(as_resolved), tunnel })
    }
}
