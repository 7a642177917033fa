//! A NodePool has one generation of nodes for each epoch that is current or still has pods.

use std::sync::Arc;

use serde_json::Value;

use super::Report;
use crate::{
    api::node_pool::{Epoch, EpochState, NodePoolStatus},
    cloud::{Machines, provider},
    model::{
        node_pool::{EpochId, Node},
        settings::Settings,
    },
    render::{self, Parent},
    status::{
        conditions::{ConditionWriter, Finding, READY, condition},
        gitops,
        reason::Reason,
    },
};

pub struct Snapshot {
    pub settings: Arc<Settings>,
    pub lifecycle: Lifecycle,
    /// The oldest first.
    pub epochs: Vec<Epoch>,
    /// The numbers of the epochs that may have pods.
    pub epochs_in_use: Vec<i64>,
    pub nodes: Vec<Arc<Node>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifecycle {
    Active,
    /// Terminating, but a Proxy or a Function names it. One that is scaled to zero has no pod, and still needs its pool.
    StillNamed,
    Terminating,
}

impl Snapshot {
    /// The epochs whose nodes are still wanted.
    pub fn kept_epochs(&self) -> impl Iterator<Item = &Epoch> {
        let keeps_current = self.lifecycle != Lifecycle::Terminating;
        self.epochs.iter().filter(move |epoch| {
            self.epochs_in_use.contains(&epoch.number) || (epoch.state == EpochState::Current && keeps_current)
        })
    }
}

#[derive(Default)]
pub struct Children {
    /// The objects that ask a provisioner for nodes. The current epoch's is last.
    pub provisioners: Vec<Value>,
    pub node_labels: Vec<NodeLabel>,
}

pub struct NodeLabel {
    pub node: String,
    pub label: String,
}

pub fn children(parent: &Parent<'_>, snapshot: &Snapshot) -> Children {
    let nodes: Vec<&Node> = snapshot.nodes.iter().map(Arc::as_ref).collect();
    let mut children = Children::default();
    for epoch in snapshot.kept_epochs() {
        let label = EpochId { pool: parent.name, number: epoch.number }.label();
        match provider(&snapshot.settings).machines(parent.name, epoch, &nodes) {
            Machines::Labelled(names) => {
                children.node_labels.extend(names.into_iter().map(|node| NodeLabel { node, label: label.clone() }))
            }
            Machines::Provisioned(spec) => {
                children.provisioners.push(render::node_pool::provisioner(parent, epoch.number, spec))
            }
        }
    }
    children
}

pub enum Applied {
    /// The pass stopped before the children, to record a new epoch first.
    NewEpoch,
    /// The children could not be applied. This is the Ready condition.
    Failed(Finding),
    /// With the current epoch's provisioner as it is in the cluster, if the provider uses one.
    Done(Option<Value>),
}

pub fn status(
    name: &str,
    snapshot: &Snapshot,
    applied: Applied,
    mut status: NodePoolStatus,
    conditions: ConditionWriter<'_>,
) -> Report<NodePoolStatus> {
    let mut epochs = snapshot.epochs.clone();
    let ready = match applied {
        Applied::NewEpoch => None,
        Applied::Failed(finding) => Some(finding),
        Applied::Done(provisioner) => {
            let counted = |epoch: &Epoch| {
                let label = EpochId { pool: name, number: epoch.number }.label();
                let ready = snapshot.nodes.iter().filter(|node| node.ready && node.epoch_labels.contains(&label));
                Epoch { ready_nodes: ready.count() as i64, ..epoch.clone() }
            };
            epochs = snapshot.kept_epochs().map(counted).collect();
            epochs.last().map(|epoch| readiness(epoch, provisioner.as_ref(), snapshot.lifecycle))
        }
    };
    let ready = ready.unwrap_or_else(|| Finding::no(Reason::NoReadyNode, "a new epoch is starting"));
    status.epochs = Some(epochs);
    status.observed_generation = Some(conditions.generation);
    conditions.set(&mut status.conditions, READY, Some(&ready));
    gitops::set(conditions, &mut status.conditions);
    Report { status, ready: Some(ready) }
}

fn readiness(epoch: &Epoch, provisioner: Option<&Value>, lifecycle: Lifecycle) -> Finding {
    let Epoch { number, ready_nodes, instance_type, .. } = epoch;
    if lifecycle != Lifecycle::Active {
        return Finding::no(Reason::Deleting, "it is still in use; move or delete its Proxies and Functions");
    }
    if *ready_nodes > 0 {
        return Finding::yes(Reason::NodesReady, format!("epoch {number} has {ready_nodes} ready nodes"));
    }
    match provisioner.map(|object| condition(object, READY).unwrap_or(&Value::Null)) {
        Some(ready) if ready["status"] == "True" => {
            Finding::yes(Reason::NodesReady, format!("epoch {number} starts nodes as pods need them"))
        }
        Some(ready) => {
            let why = ready["message"].as_str().unwrap_or("it has not answered yet");
            Finding::no(Reason::NoReadyNode, format!("the provisioner of epoch {number} is not ready: {why}"))
        }
        None => Finding::no(Reason::NoReadyNode, format!("epoch {number} has no ready node of type {instance_type}")),
    }
}
