//! What differs between clouds. A provider only renders objects, for the controllers that do the work, and reads their status.

mod aws;
mod local;

use serde_json::Value;

use super::Parent;
use crate::{
    api::node_pool::Epoch,
    model::{
        fault::Faults,
        function::BuildSource,
        load_balancer::LoadBalancer,
        node_pool::{EpochId, Node, NodePool},
        settings::{
            Settings,
            cloud::{Dns, Provider},
        },
    },
};

/// The project whose objects `Machines::Provisioned` holds, and their group, version and kind.
pub const PROVISIONER: &str = "Karpenter";
pub const PROVISIONER_KIND: (&str, &str, &str) = ("karpenter.sh", "v1", "NodePool");

/// What makes up one epoch of a pool.
pub enum Machines {
    /// Existing nodes, by name, which are to carry the epoch's label.
    Labelled(Vec<String>),
    /// An object that asks a provisioner for nodes as pods need them.
    Provisioned(Value),
}

pub trait CloudProvider: Send + Sync {
    /// Turns a Service into one that is reached from outside the cluster.
    fn expose(&self, service: &mut Value, wanted: &LoadBalancer, port: u16);

    /// What a user who exposes a Tunnel should know.
    fn expose_warning(&self) -> Option<&'static str>;

    /// The addresses of a Service that `expose` made, once they exist.
    fn endpoints(&self, service: &Value, wanted: &LoadBalancer, nodes: &[&Node]) -> Vec<String>;

    fn check_pool(&self, pool: &NodePool, faults: &mut Faults);

    fn machines(&self, pool: &Parent<'_>, epoch: &Epoch, nodes: &[&Node]) -> Machines;

    /// Confines a pod's spec to an epoch's nodes, and adds whatever else the provider's pods need.
    fn transform_pod(&self, pod: &mut Value, epoch: Option<EpochId<'_>>);

    /// What `transform_pod` changes about resolving names, which the policy must mirror.
    fn dns(&self) -> Option<&Dns>;

    /// Gives a build's pod template its work volume and its access to the registry.
    fn transform_build(&self, template: &mut Value, source: &BuildSource);

    /// The service account that a namespace needs before its first build.
    fn build_account(&self) -> Option<Value>;
}

pub fn provider(settings: &Settings) -> &dyn CloudProvider {
    match settings.cloud.provider {
        Provider::Local => &settings.cloud.local,
        Provider::Aws => &settings.cloud.aws,
    }
}

fn select_nodes(pod: &mut Value, epoch: Option<EpochId<'_>>) {
    if let Some(epoch) = epoch {
        pod["nodeSelector"][epoch.label()] = "true".into();
    }
}

/// Appends to a list that may be absent.
fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = vec![item].into(),
    }
}
