//! Replaces ktunnels' pods without failing a connection.
//!
//! ktunnels' pods exit as soon as they are deleted, before Services stop sending to them. So once one of
//! Tollgate's pods is ready, the Services select only those, and the rollout waits for that to take effect.

use crate::{
    caches::{Caches, records::TunnelRecord},
    runtime::Key,
};

/// For kube-proxy to apply the last Service.
const BASE_SECONDS: usize = 10;
/// A low estimate of how fast Services are rewritten.
const SERVICES_A_SECOND: usize = 25;

/// How long a new pod must be ready before an old one is deleted.
pub fn min_ready_seconds(caches: &Caches, proxy: &Key) -> Option<i32> {
    let tunnels = caches.tunnels.count(TunnelRecord::on_proxy(&proxy.namespace, &proxy.name));
    caches.is_taking_over(proxy).then_some((BASE_SECONDS + tunnels / SERVICES_A_SECOND) as i32)
}
