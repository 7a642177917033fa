//! The Deployment of a Proxy or a Function.

use std::collections::BTreeSet;

use k8s_openapi::{api::apps::v1::Deployment, jiff::Timestamp};
use kube::{ResourceExt, runtime::events::EventType};
use serde_json::Value;

use super::{Context, failure, object::OwnObject, warnings::Subject};
use crate::{
    api::Kind,
    caches::{owner, pods::PodRecord, registry},
    model::names::proxy_child,
    plan::CurrentEpoch,
    runtime::{
        Key,
        controller::{Flow, Outcome},
    },
    status::{
        conditions::Finding,
        reason::Reason,
        workload::{AtZeroReplicas, Workload},
    },
};

impl Context {
    /// Whether a workload in `pool` must wait for the NodePools to load.
    pub(super) fn awaits_pools(&self, pool: Option<&str>) -> bool {
        pool.is_some() && self.caches.node_pools.is_loading()
    }

    pub(super) fn current_epoch(&self, pool: Option<&str>) -> CurrentEpoch {
        let Some(pool) = pool else { return Ok(None) };
        registry::check(&*self.caches.node_pools, "").map_err(|error| failure::of_error(&error))?;
        let number = self.caches.node_pools.get(&Key::new("", pool)).and_then(|record| record.current_epoch());
        number.map(Some).ok_or_else(|| {
            let message = format!("no NodePool {pool} has an epoch; create it, or correct spec.nodePool");
            Finding::no(Reason::NodePoolNotFound, message)
        })
    }

    /// Applies `deployment`, and records an Event that says what changed.
    pub(super) async fn apply_deployment(&self, object: &OwnObject, deployment: &Deployment) -> Outcome {
        let deployments = &self.caches.deployments;
        let key = object.key.sibling(&deployment.name_any());
        let before = deployments.owned(&object.owner, &key);
        deployments.apply(&object.owner, deployment).await?;
        if let Some((before, after)) = before.zip(deployments.cache.get(&key))
            && before.version != after.version
        {
            let parts = changed_parts(&before.value(), &after.value());
            if !parts.is_empty() {
                self.events.record(object, EventType::Normal, "DeploymentChanged", &format!("changed: {parts}")).await;
            }
        }
        Ok(Flow::Continue)
    }

    pub(super) fn proxy_workload(&self, proxy: &Key) -> Option<Workload> {
        let deployment = proxy.sibling(&proxy_child(&proxy.name));
        self.workload(Kind::Proxy, proxy, &deployment, AtZeroReplicas::Stopped("spec.replicas"))
    }

    pub(super) fn workload(
        &self,
        kind: Kind,
        key: &Key,
        deployment: &Key,
        at_zero: AtZeroReplicas,
    ) -> Option<Workload> {
        let deployment = self.caches.deployments.owned(&owner(kind, key), deployment)?;
        let pods = self.caches.pods_of(kind, key);
        let problem = pods
            .iter()
            .filter(|pod| !pod.is_terminating && !pod.has_ended)
            .filter_map(|pod| self.pod_problem(pod))
            .min();
        Some(Workload::new(&deployment.value(), problem, at_zero))
    }

    pub(super) fn pod_problem(&self, pod: &PodRecord) -> Option<String> {
        let unmounted = self.warnings.of(Subject::Pod, &pod.key, &pod.uid).filter(|_| pod.may_lack_a_volume());
        let node = pod
            .node
            .as_deref()
            .filter(|node| self.caches.nodes.get(&Key::new("", node)).is_some_and(|node| !node.ready));
        let on_silent_node = node.map(|node| format!("named {} is on node {node}, which is not ready", pod.key.name));
        let problem =
            pod.problem.clone().filter(|_| pod.problem_is_due.is_none_or(|due| due <= Timestamp::now().as_second()));
        on_silent_node.or(problem).or(unmounted.map(|warning| format!("cannot mount a volume: {warning}")))
    }
}

/// The parts of a Deployment's spec that differ. It gives names only, as a value could be a secret.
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
