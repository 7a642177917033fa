//! What the caches keep of Tollgate's own pods.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::ContainerPort;

use super::Caches;
use crate::{
    runtime::{
        Key,
        cache::Record,
        raw::{Fields, RawObject},
    },
    status,
};

#[derive(PartialEq)]
pub struct Replica {
    pub key: Key,
    pub version: u64,
    pub node: Box<str>,
    /// Of its webhook, while the Service sends to it.
    pub serving_address: Option<SocketAddr>,
    pub uses_host_network: bool,
}

impl Replica {
    pub(super) fn read(pod: &RawObject<'_>) -> Option<Self> {
        let spec = pod.fields.map("spec");
        let ports = spec
            .items("containers")
            .filter_map(|container| Fields::parse(container).get::<Vec<ContainerPort>>("ports"));
        let port =
            ports.flatten().find(|port| port.name.as_deref() == Some("webhook"))?.container_port.try_into().ok()?;
        let is_serving = status::pod::is_ready(&super::pods::summary(pod)) && !pod.is_terminating();
        let address = pod.fields.map("status").get::<IpAddr>("podIP").filter(|_| is_serving);
        Some(Self {
            key: pod.key.clone(),
            version: pod.version,
            node: spec.get("nodeName").unwrap_or_default(),
            serving_address: address.map(|address| SocketAddr::new(address, port)),
            uses_host_network: spec.get("hostNetwork") == Some(true),
        })
    }
}

impl Record for Replica {}

impl Caches {
    pub fn uses_host_network(&self) -> bool {
        self.replicas.all().iter().any(|replica| replica.uses_host_network)
    }
}
