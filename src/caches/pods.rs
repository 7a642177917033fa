//! Pods, and the chain of owners that says whose they are.

use std::{net::IpAddr, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{Container, Pod, PodSpec, PodStatus},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{Caches, owner};
use crate::{
    api::{Kind, keys},
    delivery::{NodeState, Phase, PodFacts},
    model::{
        function::{CONTAINER, is_commit},
        names::proxy_child,
    },
    render::{build, function::schedule},
    runtime::{
        Key,
        cache::{Index, Record, State},
        child::{Child, Owner},
        raw::{ControllerReference, Fields, RawObject},
    },
    status,
};

#[derive(PartialEq)]
pub struct PodRecord {
    pub key: Key,
    pub uid: String,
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
    pub termination_grace: Duration,
    /// Whether it has the annotation `keys::UNREACHABLE`.
    pub is_marked: bool,
    pub problem: Option<String>,
    /// In Unix seconds. Until then the problem is one that a healthy pod has too.
    pub problem_is_due: Option<i64>,
    pub termination_message: Option<String>,
    /// Only in a build's pod.
    pub build: Option<Box<BuildProgress>>,
    /// The label of the NodePool epoch that it needs, unless it has ended.
    pub epoch: Option<String>,
}

#[derive(PartialEq)]
pub struct BuildProgress {
    pub step: Option<String>,
    pub commit: Option<String>,
}

/// Pods and ReplicaSets never have an owner in another namespace.
fn claimed_owner(object: &RawObject<'_>) -> Option<Owner> {
    Owner::labelled(object).filter(|owner| owner.key.namespace == object.key.namespace)
}

/// Only what `status::pod` reads, as the rest can be large.
pub fn summary(pod: &RawObject<'_>) -> Pod {
    let (spec, status) = (pod.fields.map("spec"), pod.fields.map("status"));
    let mut containers = spec.items("containers").map(Fields::parse);
    let container = containers.find(|container| container.get::<String>("name").as_deref() == Some(CONTAINER));
    let container = container.map(|container| Container {
        name: CONTAINER.into(),
        ports: container.get("ports"),
        startup_probe: container.get("startupProbe"),
        readiness_probe: container.get("readinessProbe"),
        ..Container::default()
    });
    Pod {
        metadata: ObjectMeta { name: Some(pod.key.name.to_string()), ..ObjectMeta::default() },
        spec: Some(PodSpec {
            containers: Vec::from_iter(container),
            termination_grace_period_seconds: spec.get("terminationGracePeriodSeconds"),
            ..PodSpec::default()
        }),
        status: Some(PodStatus {
            conditions: status.get("conditions"),
            container_statuses: status.get("containerStatuses"),
            init_container_statuses: status.get("initContainerStatuses"),
            reason: status.get("reason"),
            message: status.get("message"),
            ..PodStatus::default()
        }),
    }
}

impl PodRecord {
    pub(super) fn read(pod: &RawObject<'_>) -> Option<Self> {
        Some(Self::read_as(pod, claimed_owner(pod)?, pod.controller().ok()??))
    }

    pub fn read_as(pod: &RawObject<'_>, claimed_owner: Owner, controller: ControllerReference) -> Self {
        let spec = pod.fields.map("spec");
        let status = pod.fields.map("status");
        let has_ended = matches!(status.get::<String>("phase").as_deref(), Some("Succeeded" | "Failed"));
        let summary = summary(pod);
        let selector = spec.map("nodeSelector");
        let build = (*claimed_owner.kind == *build::POD_OWNER).then(|| BuildProgress {
            step: status::pod::build_step(&summary).map(String::from),
            commit: status::pod::built_commit(&summary).filter(|text| is_commit(text)).map(String::from),
        });
        Self {
            build: build.map(Box::new),
            key: pod.key.clone(),
            uid: pod.uid().into(),
            claimed_owner,
            controller,
            address: status.get("podIP"),
            node: spec.get("nodeName"),
            is_running: status
                .items("containerStatuses")
                .any(|status| !Fields::parse(status).map("state").text("running").is_empty()),
            ready: status::pod::is_ready(&summary),
            is_terminating: pod.is_terminating(),
            has_ended,
            termination_grace: Duration::from_secs(
                spec.get("terminationGracePeriodSeconds").unwrap_or(u32::MAX).into(),
            ),
            is_marked: !pod.metadata.map("annotations").text(keys::UNREACHABLE).is_empty(),
            problem: status::pod::problem(&summary),
            problem_is_due: status::pod::problem_is_due(&summary),
            termination_message: status::pod::termination_message(&summary),
            epoch: selector.names().find(|label| label.starts_with(keys::EPOCH_PREFIX) && !has_ended).map(String::from),
        }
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
    /// `None` for a pod that has no node yet, or that has ended.
    pub fn pod_facts(&self, pod: &PodRecord) -> Option<PodFacts> {
        let node = pod.node.as_deref().filter(|_| !pod.has_ended)?;
        Some(PodFacts {
            name: pod.key.name.clone(),
            uid: pod.uid.as_str().into(),
            node: node.into(),
            node_state: self.node_state(node),
            address: pod.address,
            phase: match (pod.is_terminating, pod.ready) {
                (true, _) => Phase::Terminating,
                (false, true) => Phase::Ready,
                (false, false) => Phase::NotReady,
            },
            is_running: pod.is_running,
            termination_grace: pod.termination_grace,
            is_marked: pod.is_marked,
        })
    }

    pub fn node_state(&self, name: &str) -> NodeState {
        match self.nodes.get(&Key::new("", name)) {
            Some(node) if node.ready => NodeState::Ready,
            Some(node) if node.is_out_of_service => NodeState::Gone,
            None if self.nodes.state("") == State::Loaded => NodeState::Gone,
            _ => NodeState::NotReady,
        }
    }

    /// The pods of a Proxy's or a Function's Deployment.
    pub fn pods_of(&self, kind: Kind, key: &Key) -> Vec<Arc<PodRecord>> {
        let mut pods = self.pods.find(owner(kind, key).index());
        pods.retain(|pod| self.owns_pod(pod));
        pods
    }

    /// The pod of a Job that has these owner labels on its pods.
    pub fn pod_of_job(&self, claimed_owner: &Owner, job: &Child) -> Option<Arc<PodRecord>> {
        self.pods.find(claimed_owner.index()).into_iter().find(|pod| pod.controller.uid == job.uid)
    }

    /// Whether owner references lead from the pod to a Job or a Deployment of the owner that it claims.
    pub fn owns_pod(&self, pod: &PodRecord) -> bool {
        let claimed = &pod.claimed_owner;
        let controller = pod.key.sibling(&pod.controller.name);
        if [build::POD_OWNER, schedule::OWNER].contains(&&*claimed.kind) {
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
