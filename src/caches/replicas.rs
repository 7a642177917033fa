//! What the caches keep of Tollgate's own pods.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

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
    pub image: Arc<str>,
    created: i64,
}

impl Replica {
    pub(super) fn read(pod: &RawObject<'_>) -> Option<Self> {
        let spec = pod.fields.map("spec");
        let (image, port) = spec.items("containers").map(Fields::parse).find_map(|container| {
            let ports = container.get::<Vec<ContainerPort>>("ports")?;
            let port = ports.into_iter().find(|port| port.name.as_deref() == Some("webhook"))?;
            Some((container.get("image")?, port.container_port.try_into().ok()?))
        })?;
        let is_serving = status::pod::is_ready(&super::pods::summary(pod)) && !pod.is_terminating();
        let address = pod.fields.map("status").get::<IpAddr>("podIP").filter(|_| is_serving);
        Some(Self {
            key: pod.key.clone(),
            version: pod.version,
            node: spec.get("nodeName").unwrap_or_default(),
            serving_address: address.map(|address| SocketAddr::new(address, port)),
            uses_host_network: spec.get("hostNetwork") == Some(true),
            image,
            created: pod.created(),
        })
    }
}

impl Record for Replica {}

impl Caches {
    /// That of the newest replica that is ready, so that an upgrade which fails reaches no Proxy.
    pub fn own_image(&self) -> Option<Arc<str>> {
        let replicas = self.replicas.all();
        let newest = replicas
            .iter()
            .max_by_key(|replica| (replica.serving_address.is_some(), replica.created, &replica.key.name));
        newest.map(|replica| replica.image.clone())
    }

    pub fn uses_host_network(&self) -> bool {
        self.replicas.all().iter().any(|replica| replica.uses_host_network)
    }
}
