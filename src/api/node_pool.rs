use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::Condition;

/// Which machines, and how many.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "tollgate.dev",
    version = "v1alpha1",
    kind = "NodePool",
    category = "tollgate",
    status = "NodePoolStatus",
    doc = "A NodePool is a few nodes that Proxies and Functions can be confined to, such as those that a database's firewall admits.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Type","type":"string","jsonPath":".spec.instanceType"}"#,
    printcolumn = r#"{"name":"Size","type":"integer","jsonPath":".spec.size"}"#,
    printcolumn = r#"{"name":"Epoch","type":"integer","jsonPath":".status.epochs[?(@.state==\"Current\")].number"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolSpec {
    /// The nodes' `node.kubernetes.io/instance-type`. Changing it starts the next epoch. Required.
    pub instance_type: Option<String>,
    /// The most nodes. Changing it scales the current epoch. Required.
    #[schemars(range(min = 0))]
    pub size: Option<i32>,
    /// The EC2NodeClass, which `aws` requires. Changing it starts the next epoch.
    pub node_class: Option<String>,
}

/// What Tollgate last saw of the NodePool.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolStatus {
    /// The generations of machines that exist, the current one last.
    pub epochs: Option<Vec<Epoch>>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready, with the reason when it is false.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Epoch {
    /// It counts up from 1.
    pub number: i64,
    /// The epoch's instance type.
    pub instance_type: String,
    /// Its node class.
    pub node_class: Option<String>,
    /// The most nodes that it may have.
    pub size: i32,
    /// Its nodes that are ready.
    pub ready_nodes: i64,
    /// `Current` takes new pods. `Retiring` goes once no pod uses it.
    pub state: EpochState,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum EpochState {
    Current,
    Retiring,
}
