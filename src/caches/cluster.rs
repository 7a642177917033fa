//! What the caches keep of namespaces and nodes.

use serde_json::{Value, json};

use crate::{
    api::{Map, keys},
    model::node_pool::Node,
    runtime::{cache::Record, raw::RawObject},
    status::conditions::is_ready,
};

const CONTROL_PLANE: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

#[derive(PartialEq)]
pub struct NamespaceRecord {
    pub labels: Map,
    pub is_terminating: bool,
    has_unreadable_labels: bool,
}

impl NamespaceRecord {
    pub(super) fn read(object: &RawObject<'_>) -> Option<Self> {
        // The API server gives every namespace one label.
        let labels = object.metadata.get::<Map>("labels");
        Some(Self {
            has_unreadable_labels: labels.is_none(),
            labels: labels.unwrap_or_default(),
            is_terminating: object.is_terminating(),
        })
    }
}

impl Record for NamespaceRecord {
    const METADATA_ONLY: bool = true;

    fn unreadable_part(&self) -> Option<&'static str> {
        self.has_unreadable_labels.then_some("metadata.labels")
    }
}

pub(super) fn read_node(node: &RawObject<'_>) -> Option<Node> {
    let labels = node.metadata.map("labels");
    let status = node.fields.map("status");
    let addresses: Vec<Value> = status.get("addresses").unwrap_or_default();
    let address =
        |type_: &str| addresses.iter().find(|found| found["type"] == type_)?["address"].as_str()?.parse().ok();
    let is_control_plane = labels.names().any(|label| CONTROL_PLANE.contains(&label));
    let taints: Vec<Value> = node.fields.map("spec").get("taints").unwrap_or_default();
    Some(Node {
        is_out_of_service: taints.iter().any(|taint| taint["key"] == "node.kubernetes.io/out-of-service"),
        takes_workloads: !is_control_plane && node.fields.map("spec").get("unschedulable") != Some(true),
        name: node.key.name.to_string(),
        instance_type: labels.get(keys::INSTANCE_TYPE),
        ready: is_ready(&json!({"status": {"conditions": status.get::<Value>("conditions")}})),
        internal_address: address("InternalIP"),
        external_address: address("ExternalIP"),
        epoch_labels: labels.names().filter(|label| label.starts_with(keys::EPOCH_PREFIX)).map(String::from).collect(),
    })
}

impl Record for Node {}
