//! Replaces ktunnels' pods without failing a connection.
//!
//! ktunnels' pods exit as soon as they are deleted, before Services stop sending to them. So once one of
//! Tollgate's pods is ready, the Services select only those, and the rollout waits for that to take effect.

use crate::{
    caches::{Caches, records::TunnelRecord},
    model::names::proxy_child,
    runtime::Key,
};

/// For kube-proxy to apply the last Service.
const BASE_SECONDS: usize = 10;
/// A low estimate of how fast Services are rewritten.
const SERVICES_A_SECOND: usize = 25;

/// ktunnels' keys stay in the ConfigMap until the last of its pods is replaced.
pub fn is_under_way(caches: &Caches, proxy: &Key) -> bool {
    let config_map = caches.config_maps.cache.get(&proxy.sibling(&proxy_child(&proxy.name)));
    config_map.is_some_and(|found| found.has_foreign_fields && found.value()["data"]["lds.json"].is_string())
}

/// How long a new pod must be ready before an old one is deleted.
pub fn min_ready_seconds(caches: &Caches, proxy: &Key) -> Option<i32> {
    let tunnels = caches.tunnels.count(TunnelRecord::on_proxy(&proxy.namespace, &proxy.name));
    is_under_way(caches, proxy).then_some((BASE_SECONDS + tunnels / SERVICES_A_SECOND) as i32)
}
