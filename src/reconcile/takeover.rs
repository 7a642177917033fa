//! Replaces ktunnels' pods without failing a connection.
//!
//! Those pods exit the moment they are told to, before Services stop sending to them. So once one
//! of ours is ready the Services select only ours, and the rollout is slowed to give them time.

use super::Context;
use crate::{caches::records::TunnelRecord, model::names::proxy_child, runtime::Key};

/// For kube-proxy to follow the last Service.
const BASE_SECONDS: usize = 10;
/// A cautious rate of rewriting Services.
const SERVICES_A_SECOND: usize = 25;

impl Context {
    /// ktunnels' keys stay in the ConfigMap until the last of its pods is replaced.
    pub(super) fn is_taking_over(&self, proxy: &Key) -> bool {
        let config_map = self.caches.config_maps.cache.get(&proxy.sibling(&proxy_child(&proxy.name)));
        config_map.is_some_and(|found| found.has_foreign_fields && found.value()["data"]["lds.json"].is_string())
    }

    /// How long a new pod must be ready before an old one is stopped.
    pub(super) fn handover_seconds(&self, proxy: &Key) -> Option<usize> {
        let tunnels = self.caches.tunnels.count(TunnelRecord::on_proxy(&proxy.namespace, &proxy.name));
        self.is_taking_over(proxy).then_some(BASE_SECONDS + tunnels / SERVICES_A_SECOND)
    }
}
