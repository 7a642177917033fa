//! Holds back a new Tunnel's Service while a pod may still send its port to another destination.

use k8s_openapi::jiff::Timestamp;

use crate::{
    api::{Kind, keys},
    caches::{owner, pods::PodRecord, records::TunnelRecord},
    delivery::RouteState,
    model::transit_port::Grant,
    reconcile::Context,
};

/// The name of a pod that may still have the old listener on the Tunnel's port.
pub(super) fn pod(context: &Context, record: &TunnelRecord, grant: &Grant, state: &RouteState) -> Option<String> {
    // An invalid Tunnel gets no Service anyway.
    record.tunnel.as_ref()?;
    let now = Timestamp::now().as_second();
    let redirected = context.grants.redirected(record, grant.port, &context.caches, now)?;
    if has_service(context, record, grant) {
        return None;
    }
    let synced = redirected.saturating_add(context.settings().envoy.unconfirmed_after.0.as_secs() as i64);
    let may_have_it = |pod: &PodRecord| {
        if pod.has_ended || pod.node.is_none() {
            return false;
        }
        // The kubelet does not update a terminating pod's ConfigMap, and a Service with no ready pod still
        // sends to such a pod. Its ReplicaSet may be gone, so its owner is not checked.
        if pod.is_terminating {
            return pod.created <= synced;
        }
        let is_updated =
            if pod.ready { matches!(state, RouteState::Loaded(_) | RouteState::Unconfirmed) } else { now >= synced };
        !is_updated && context.caches.owns_pod(pod)
    };
    let pods = context.caches.pods.find(owner(Kind::Proxy, &record.proxy).index());
    pods.iter().filter(|pod| may_have_it(pod)).map(|pod| pod.key.name.to_string()).min()
}

/// Whether the Tunnel with this uid already has a Service on the port. An edit of its destination keeps that Service.
fn has_service(context: &Context, record: &TunnelRecord, grant: &Grant) -> bool {
    let key = &record.stored.key;
    let service = context.caches.services.owned(&owner(Kind::Tunnel, key), key).map(|service| service.value());
    service.is_some_and(|service| {
        service["metadata"]["ownerReferences"][0]["uid"] == *record.stored.uid
            && service["spec"]["selector"][keys::PROXY_SELECTOR] == *grant.proxy
            && service["spec"]["ports"][0]["targetPort"] == grant.port.number()
    })
}
