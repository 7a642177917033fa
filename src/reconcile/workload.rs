//! What the caches show of a Proxy's or a Function's Deployment.

use super::Context;
use crate::{
    api::Kind,
    caches::{owner, records::PodRecord},
    model::names::proxy_child,
    runtime::{Key, cache::Index},
    status::workload::{Workload, Zero},
};

impl Context {
    pub(super) fn proxy_workload(&self, proxy: &Key) -> Option<Workload> {
        self.workload(Kind::Proxy, proxy, &proxy.sibling(&proxy_child(&proxy.name)), Zero::Stopped("spec.replicas"))
    }

    pub(super) fn workload(&self, kind: Kind, key: &Key, deployment: &Key, zero: Zero) -> Option<Workload> {
        let owner = owner(kind, key);
        let deployment = self.caches.deployments.owned(&owner, deployment)?;
        let pods = self.caches.pods.find(owner.index());
        let trouble = pods.iter().filter(|pod| !pod.deleting).filter_map(|pod| self.trouble(pod)).min();
        Some(Workload::new(&deployment.value(), trouble, zero))
    }

    pub(super) fn trouble(&self, pod: &PodRecord) -> Option<String> {
        // A pod gets its address only after its volumes are mounted.
        let failures =
            if pod.address.is_none() { self.caches.mount_failures.find(Index::of(&pod.uid)) } else { Vec::new() };
        let unmounted = || failures.iter().map(|failure| format!("cannot mount a volume: {}", failure.message)).min();
        pod.trouble.clone().or_else(unmounted)
    }
}
