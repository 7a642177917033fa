//! Pods, and the chain of owners that says whose they are.

use std::{net::IpAddr, sync::Arc};

use serde_json::{Value, json};

use super::{Caches, owner};
use crate::{
    api::{Kind, keys},
    model::{function::CONTAINER, names::proxy_child},
    runtime::{
        Key,
        cache::{Index, Record},
        child::Owner,
        raw::{ControllerReference, Fields, RawObject},
    },
    status,
};

#[derive(PartialEq)]
pub struct PodRecord {
    pub key: Key,
    pub uid: String,
    /// In Unix seconds.
    pub created: i64,
    /// What its labels say, which only finds candidates. `Caches::owns_pod` decides.
    pub claimed_owner: Owner,
    /// Its ReplicaSet or Job.
    pub controller: ControllerReference,
    pub address: Option<IpAddr>,
    /// `None` until it is scheduled.
    pub node: Option<Box<str>>,
    /// Whether any container is.
    pub is_running: bool,
    pub ready: bool,
    pub is_terminating: bool,
    pub has_ended: bool,
    pub problem: Option<String>,
    pub termination_message: Option<String>,
    /// The label of the NodePool epoch that it needs, unless it has ended.
    pub epoch: Option<String>,
}

/// Pods and ReplicaSets never have an owner in another namespace.
fn claimed_owner(object: &RawObject<'_>) -> Option<Owner> {
    Owner::labelled(object).filter(|owner| owner.key.namespace == object.key.namespace)
}

impl PodRecord {
    pub(super) fn read(pod: &RawObject<'_>) -> Option<Self> {
        let claimed_owner = claimed_owner(pod)?;
        let controller = pod.controller().ok()??;
        let spec = pod.fields.map("spec");
        let status = pod.fields.map("status");
        let has_ended = matches!(status.get::<String>("phase").as_deref(), Some("Succeeded" | "Failed"));
        let list = |name| status.get::<Value>(name);
        // Only what a failing probe is described with, as the rest can be large.
        let containers = spec
            .items("containers")
            .map(Fields::parse)
            .filter(|container| container.get::<String>("name").as_deref() == Some(CONTAINER));
        let parts = |container: Fields<'_>| {
            ["name", "ports", "startupProbe", "readinessProbe"].map(|name| (name, container.get::<Value>(name)))
        };
        let container = containers.take(1).map(|container| Value::from_iter(parts(container)));
        let summary = json!({"spec": {"containers": Vec::from_iter(container)}, "status": {
            "conditions": list("conditions"),
            "containerStatuses": list("containerStatuses"),
            "initContainerStatuses": list("initContainerStatuses"),
        }});
        let selector = spec.map("nodeSelector");
        Some(Self {
            key: pod.key.clone(),
            uid: pod.uid().into(),
            created: pod.created(),
            claimed_owner,
            controller,
            address: status.get("podIP"),
            node: spec.get("nodeName"),
            is_running: status
                .items("containerStatuses")
                .any(|status| !Fields::parse(status).map("state").text("running").is_empty()),
            ready: status::conditions::is_ready(&summary),
            is_terminating: pod.is_terminating(),
            has_ended,
            problem: status::pod::problem(&summary),
            termination_message: status::pod::termination_message(&summary),
            epoch: selector.names().find(|label| label.starts_with(keys::EPOCH_PREFIX) && !has_ended).map(String::from),
        })
    }

    pub fn on_epoch(label: &str) -> Index {
        Index::of(label)
    }

    /// Whether Services send to it.
    pub fn is_serving(&self) -> bool {
        self.ready && !self.is_terminating
    }

    /// Whether it is on a node and has not started, for no reason that its status gives.
    /// A pod gets its address only after its volumes are mounted.
    pub fn may_lack_a_volume(&self) -> bool {
        self.node.is_some()
            && self.address.is_none()
            && self.problem.is_none()
            && !self.is_terminating
            && !self.has_ended
    }
}

impl Record for PodRecord {
    fn heap_bytes(&self) -> usize {
        let ControllerReference { api_version, kind, name, uid } = &self.controller;
        let texts = [&self.problem, &self.termination_message].into_iter().flatten().map(String::as_str);
        texts.chain([api_version, kind, name, uid].map(Box::as_ref)).map(str::len).sum()
    }

    fn indexes(&self) -> Vec<Index> {
        [self.claimed_owner.index()].into_iter().chain(self.epoch.as_deref().map(Self::on_epoch)).collect()
    }
}

#[derive(PartialEq)]
pub struct ReplicaSetRecord {
    uid: Box<str>,
    deployment_uid: Box<str>,
    pub claimed_owner: Owner,
}

impl ReplicaSetRecord {
    pub(super) fn read(object: &RawObject<'_>) -> Option<Self> {
        Some(Self {
            uid: object.uid(),
            deployment_uid: object.controller().ok()??.uid,
            claimed_owner: claimed_owner(object)?,
        })
    }
}

impl Record for ReplicaSetRecord {
    const METADATA_ONLY: bool = true;

    fn heap_bytes(&self) -> usize {
        self.deployment_uid.len()
    }
}

impl Caches {
    /// The pods of a Proxy's or a Function's Deployment.
    pub fn pods_of(&self, kind: Kind, key: &Key) -> Vec<Arc<PodRecord>> {
        let mut pods = self.pods.find(owner(kind, key).index());
        pods.retain(|pod| self.owns_pod(pod));
        pods
    }

    /// Whether owner references lead from the pod to a Job or a Deployment of the owner that it claims.
    pub fn owns_pod(&self, pod: &PodRecord) -> bool {
        let claimed = &pod.claimed_owner;
        let controller = pod.key.sibling(&pod.controller.name);
        if *claimed.kind == *crate::render::build::POD_OWNER {
            return self.jobs.cache.get(&controller).is_some_and(|job| job.uid == pod.controller.uid);
        }
        let is_proxy = *claimed.kind == *Kind::Proxy.name();
        let name = if is_proxy { claimed.key.sibling(&proxy_child(&claimed.key.name)) } else { claimed.key.clone() };
        let chain = self.replica_sets.get(&controller).zip(self.deployments.cache.get(&name));
        chain.is_some_and(|(replica_set, deployment)| {
            replica_set.uid == pod.controller.uid
                && replica_set.deployment_uid == deployment.uid
                && deployment.owner.as_ref().is_some_and(|owner| owner.is(Some(claimed)))
        })
    }
}
