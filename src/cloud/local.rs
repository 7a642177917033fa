//! Any cluster, with the nodes that it already has.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Toleration;
use serde_json::Value;

use super::{BuildPod, CloudProvider, ExternalService, Machines};
use crate::{
    api::{
        Map, keys,
        node_pool::{Epoch, EpochState},
    },
    model::{
        fault::Faults,
        function::BuildSource,
        node_pool::{EpochId, Node, NodePool},
        settings::cloud::{Dns, Local},
        tunnel::load_balancer::LoadBalancer,
    },
};

/// A client needs only a few addresses.
const MAX_ENDPOINTS: usize = 10;

impl CloudProvider for Local {
    fn external_service(&self, wanted: &LoadBalancer, _: u16) -> ExternalService {
        // For a NodePort, external-dns would publish the nodes' external addresses.
        let is_private = wanted.hostname.is_some() && !wanted.public;
        let annotations = keys::external_dns("access", is_private.then_some("private"));
        // Any other policy gives Envoy a node's address in place of the client's.
        let external_traffic_policy = (!wanted.source_ranges.is_empty()).then_some("Local");
        ExternalService { type_: "NodePort", annotations, external_traffic_policy, ..ExternalService::default() }
    }

    fn expose_warning(&self, wanted: &LoadBalancer, _: &Map) -> Option<&'static str> {
        wanted
            .source_ranges
            .is_empty()
            .then_some("is open to whoever can reach a node; list its clients in sourceRanges")
    }

    fn endpoints(&self, service: &Value, wanted: &LoadBalancer, nodes: &[&Node]) -> Vec<String> {
        let Some(port) = service["spec"]["ports"][0]["nodePort"].as_u64().and_then(|port| port.try_into().ok()) else {
            return Vec::new();
        };
        let ready = nodes.iter().filter(|node| node.ready);
        let addresses =
            ready.filter_map(|node| node.external_address.filter(|_| wanted.public).or(node.internal_address));
        addresses.take(MAX_ENDPOINTS).map(|address| SocketAddr::new(address, port).to_string()).collect()
    }

    fn check_pool(&self, _: &NodePool, _: &mut Faults) {}

    fn machines(&self, pool: &str, epoch: &Epoch, nodes: &[&Node]) -> Machines {
        let label = EpochId { pool, number: epoch.number }.label();
        let is_member = |node: &Node| node.epoch_labels.contains(&label);
        let mut chosen = nodes.to_vec();
        match epoch.state {
            EpochState::Retiring => chosen.retain(|node| is_member(node)),
            EpochState::Current => chosen.retain(|node| {
                node.instance_type.as_ref() == Some(&epoch.instance_type) && (node.takes_workloads || is_member(node))
            }),
        }
        // A node stays in its epoch while it is not ready or is cordoned, as a firewall may list its address.
        chosen.sort_by_key(|node| (!is_member(node), !node.ready, &node.name));
        Machines::Labelled(chosen.iter().take(epoch.size.max(0) as usize).map(|node| node.name.clone()).collect())
    }

    fn pool_toleration(&self, _: &str) -> Option<Toleration> {
        None
    }

    fn dns(&self) -> Option<&Dns> {
        Some(&self.dns)
    }

    fn build_pod(&self, source: &BuildSource) -> BuildPod {
        let pushes_without_tls = self.insecure_registries.iter().any(|registry| registry.covers(&source.push_to));
        let insecure_registries = self.insecure_registries.iter().map(|registry| registry.as_str().into()).collect();
        BuildPod { pushes_without_tls, insecure_registries, ..BuildPod::default() }
    }
}
