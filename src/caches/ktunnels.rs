//! Whether ktunnels' controller or its pods are still running.

use k8s_openapi::jiff::Timestamp;

use super::Caches;
use crate::{model::names::proxy_child, runtime::Key};

pub const NAMESPACE: &str = "ktunnels-system";
pub const LEASE: &str = "a39e7441.int128.github.io";

pub const WAITING: &str =
    "Tollgate waits, as ktunnels' controller holds its Lease; scale it to zero in ktunnels-system";

impl Caches {
    pub fn ktunnels_is_running(&self) -> bool {
        self.ktunnels_lease.all().iter().any(|lease| {
            let spec = lease.value()["spec"].take();
            let renewed = spec["renewTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
            let duration = spec["leaseDurationSeconds"].as_i64().unwrap_or(0);
            spec["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty())
                && renewed.is_some_and(|renewed| Timestamp::now().as_second() <= renewed.as_second() + duration)
        })
    }

    /// ktunnels' keys stay in the ConfigMap until the last of its pods is replaced.
    pub fn is_taking_over(&self, proxy: &Key) -> bool {
        let config_map = self.config_maps.cache.get(&proxy.sibling(&proxy_child(&proxy.name)));
        config_map.is_some_and(|found| found.has_foreign_fields && found.value()["data"]["lds.json"].is_string())
    }

    /// Its pods lack our labels, and so does its ConfigMap until that is adopted. Before then, only a status shows them.
    pub fn may_run_ktunnels_pods(&self, proxy: &Key) -> bool {
        self.ktunnels_is_running()
            || self.is_taking_over(proxy)
            || self.proxies.get(proxy).is_some_and(|record| record.has_ktunnels_status)
            || self.tunnels_of(proxy).iter().any(|tunnel| tunnel.grant.is_some() && !tunnel.status_names_proxy)
    }
}
