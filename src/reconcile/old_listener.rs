//! Holds back a new Tunnel's Service while a pod may still send its port to another destination.

use k8s_openapi::jiff::Timestamp;

use super::Context;
use crate::{
    api::{Kind, keys},
    caches::{owner, pods::PodRecord, records::TunnelRecord},
    model::transit_port::Grant,
    status::{conditions::Finding, delivery::RouteState, reason::Reason},
};

impl Context {
    /// Why the Tunnel must have no Service yet, if it must not.
    pub(super) fn old_listener(&self, record: &TunnelRecord, grant: &Grant, state: &RouteState) -> Option<Finding> {
        let now = Timestamp::now().as_second();
        let redirected = self.grants.redirected(record, grant.port, &self.caches, now)?;
        if self.has_service_to(record, grant) {
            return None;
        }
        let synced = redirected.saturating_add(self.settings().envoy.unconfirmed_after.0.as_secs() as i64);
        let may_have_it = |pod: &PodRecord| match (pod.is_terminating, pod.ready) {
            _ if pod.has_ended || !pod.is_scheduled => false,
            // The kubelet no longer updates its ConfigMap, and a Service with no ready pod still sends to it.
            // It may also have outlived its ReplicaSet.
            (true, _) => pod.created <= synced,
            _ if !self.caches.owns_pod(pod) => false,
            (false, true) => !matches!(state, RouteState::Loaded(_) | RouteState::Unconfirmed),
            (false, false) => now < synced,
        };
        let pods = self.caches.pods.find(owner(Kind::Proxy, &record.proxy).index());
        let pod = pods.iter().filter(|pod| may_have_it(pod)).map(|pod| &pod.key.name).min()?;
        let message =
            format!("pod {pod} may still send port {} to its last destination; the Service waits for it", grant.port);
        Some(Finding::no(Reason::PortNotLoaded, message))
    }

    /// Whether this very Tunnel already has a Service on the port. An edit of its destination keeps that.
    fn has_service_to(&self, record: &TunnelRecord, grant: &Grant) -> bool {
        let key = &record.stored.key;
        let service = self.caches.services.owned(&owner(Kind::Tunnel, key), key).map(|service| service.value());
        service.is_some_and(|service| {
            service["metadata"]["ownerReferences"][0]["uid"] == *record.stored.uid
                && service["spec"]["selector"][keys::PROXY_SELECTOR] == *grant.proxy
                && service["spec"]["ports"][0]["targetPort"] == grant.port.number()
        })
    }
}
