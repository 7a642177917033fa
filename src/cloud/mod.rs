//! What differs between clouds. A provider returns data, and a renderer puts it in place.

mod aws;
mod local;

use k8s_openapi::api::core::v1::Toleration;
use serde_json::Value;

use crate::{
    api::{Map, node_pool::Epoch},
    model::{
        fault::Faults,
        function::BuildSource,
        node_pool::{Node, NodePool},
        settings::{
            Settings,
            cloud::{Dns, Provider},
        },
        tunnel::load_balancer::LoadBalancer,
    },
};

/// The project whose objects `Machines::Provisioned` holds.
pub const PROVISIONER: &str = "Karpenter";
/// The group, version and kind of those objects.
pub const PROVISIONER_KIND: (&str, &str, &str) = ("karpenter.sh", "v1", "NodePool");

/// What makes a Service reachable from outside the cluster.
#[derive(Default)]
pub struct ExternalService {
    pub type_: &'static str,
    pub annotations: Map,
    pub load_balancer_class: Option<String>,
    pub allocate_node_ports: Option<bool>,
    pub source_ranges: Vec<String>,
    pub external_traffic_policy: Option<&'static str>,
}

/// The nodes of one epoch of a NodePool.
pub enum Machines {
    /// Existing nodes, by name, which get the epoch's label.
    Labelled(Vec<String>),
    /// The spec of an object that asks the provisioner for nodes as pods need them.
    Provisioned(Value),
}

/// What a build's pod needs on this cloud.
#[derive(Default)]
pub struct BuildPod {
    pub annotations: Map,
    /// The annotations of the service account, if builds need one.
    pub service_account: Option<Map>,
    pub pushes_without_tls: bool,
    pub insecure_registries: Vec<String>,
    pub login: Option<RegistryLogin>,
}

/// A first step of a build, which signs in to the registry.
pub struct RegistryLogin {
    pub name: &'static str,
    pub image: String,
    /// A fixed shell script. It gets `arguments`, and then the path to write the credentials to.
    pub script: &'static str,
    pub arguments: Vec<String>,
    pub file_name: &'static str,
}

pub trait CloudProvider: Send + Sync {
    /// `port` is the Service's.
    fn external_service(&self, wanted: &LoadBalancer, port: u16) -> ExternalService;

    /// What a user who exposes a Tunnel should know.
    fn expose_warning(&self, wanted: &LoadBalancer, namespace_labels: &Map) -> Option<&'static str>;

    /// The addresses of an external Service, once it has any.
    fn endpoints(&self, service: &Value, wanted: &LoadBalancer, nodes: &[&Node]) -> Vec<String>;

    fn check_pool(&self, pool: &NodePool, faults: &mut Faults);

    fn machines(&self, pool: &str, epoch: &Epoch, nodes: &[&Node]) -> Machines;

    /// What a pod must tolerate to run on the pool's nodes.
    fn pool_toleration(&self, pool: &str) -> Option<Toleration>;

    /// What all pods add to their DNS configuration. The policy resolves names in the same way.
    fn dns(&self) -> Option<&Dns>;

    fn build_pod(&self, source: &BuildSource) -> BuildPod;
}

pub fn provider(settings: &Settings) -> &dyn CloudProvider {
    match settings.cloud.provider {
        Provider::Local => &settings.cloud.local,
        Provider::Aws => &settings.cloud.aws,
    }
}
