//! The Deployment of a Proxy or a Function.

use std::collections::BTreeSet;

use kube::runtime::events::EventType;
use serde_json::Value;

use super::{Context, findings::of_error, subject::Subject};
use crate::{
    api::Kind,
    caches::{owner, pods::PodRecord, registry},
    model::{names::proxy_child, node_pool::EpochId, settings::Settings},
    render::cloud::provider,
    runtime::{
        Key,
        children::key_of,
        controller::{Flow, Outcome},
        write,
    },
    status::{
        conditions::Finding,
        reason::Reason,
        workload::{AtZeroReplicas, Workload},
    },
};

/// The parts of a Deployment's spec that differ, by name only: a value could be a secret.
fn changed_parts(before: &Value, after: &Value) -> String {
    let changes = json_patch::diff(&before["spec"], &after["spec"]);
    let parts = changes.iter().map(|change| {
        let path = change.path().as_str().trim_start_matches("/template").trim_start_matches("/spec");
        let depth = if path.starts_with("/containers/") {
            3
        } else if path.starts_with("/metadata/") {
            2
        } else {
            1
        };
        path.split('/').skip(1).take(depth).filter(|step| step.parse::<usize>().is_err()).collect::<Vec<_>>().join(".")
    });
    Vec::from_iter(parts.collect::<BTreeSet<_>>()).join(", ")
}

impl Context {
    /// Whether a workload in `pool` must wait for the NodePools to load.
    pub(super) fn awaits_pools(&self, pool: Option<&str>) -> bool {
        pool.is_some() && self.caches.node_pools.is_loading()
    }

    /// The epoch that new pods of a workload in `pool` go to.
    pub(super) fn epoch<'a>(&self, pool: Option<&'a str>) -> Result<Option<EpochId<'a>>, Finding> {
        let Some(pool) = pool else { return Ok(None) };
        registry::check(&*self.caches.node_pools, "").map_err(|error| of_error(&error))?;
        let number =
            self.caches.node_pools.get(&Key::new("", pool)).and_then(|record| Some(record.epochs.last()?.number));
        let missing = || {
            Finding::no(
                Reason::NodePoolNotFound,
                format!("no NodePool {pool} has an epoch; create it, or correct spec.nodePool"),
            )
        };
        number.map(|number| Some(EpochId { pool, number })).ok_or_else(missing)
    }

    /// Applies `manifest` as the provider would have it, and records what that changed.
    pub(super) async fn apply_deployment(
        &self,
        subject: &Subject,
        mut manifest: Value,
        pool: Option<&str>,
        settings: &Settings,
    ) -> Outcome {
        let epoch = self.epoch(pool).map_err(|_| write::Error::Stale)?;
        provider(settings).transform_pod(&mut manifest["spec"]["template"]["spec"], epoch);
        let deployments = &self.caches.deployments;
        let key = key_of(&manifest);
        let before = deployments.owned(&subject.owner, &key);
        deployments.apply(&subject.owner, manifest).await?;
        if let Some((before, after)) =
            before.zip(deployments.cache.get(&key)).filter(|(before, after)| before.version != after.version)
        {
            let parts = changed_parts(&before.value(), &after.value());
            if !parts.is_empty() {
                self.events.record(subject, EventType::Normal, "DeploymentChanged", &format!("changed: {parts}")).await;
            }
        }
        Ok(Flow::Continue)
    }

    pub(super) fn proxy_workload(&self, proxy: &Key) -> Option<Workload> {
        self.workload(
            Kind::Proxy,
            proxy,
            &proxy.sibling(&proxy_child(&proxy.name)),
            AtZeroReplicas::Stopped("spec.replicas"),
        )
    }

    pub(super) fn workload(&self, kind: Kind, key: &Key, deployment: &Key, zero: AtZeroReplicas) -> Option<Workload> {
        let owner = owner(kind, key);
        let deployment = self.caches.deployments.owned(&owner, deployment)?;
        let pods = self.caches.pods_of(kind, key);
        let problem = pods.iter().filter(|pod| !pod.is_terminating).filter_map(|pod| self.problem(pod)).min();
        Some(Workload::new(&deployment.value(), problem, zero))
    }

    pub(super) fn problem(&self, pod: &PodRecord) -> Option<String> {
        let unmounted = || self.mount_failures.of(pod).map(|message| format!("cannot mount a volume: {message}"));
        pod.problem.clone().or_else(unmounted)
    }
}
