//! Whether ktunnels' controller is still running.

use k8s_openapi::jiff::Timestamp;

use super::Caches;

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
}
