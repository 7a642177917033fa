//! Any cluster, with the nodes that it already has.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{CloudProvider, Machines, push, select_nodes};
use crate::{
    api::node_pool::{Epoch, EpochState},
    model::{
        fault::Faults,
        function::BuildSource,
        load_balancer::LoadBalancer,
        node_pool::{EpochId, Node, NodePool},
        settings::cloud::{Dns, Local},
    },
    render::{Parent, build},
};

/// Every node answers, and a client needs only a few.
const MAX_ENDPOINTS: usize = 10;

impl CloudProvider for Local {
    fn expose(&self, service: &mut Value, _: &LoadBalancer, _: u16) {
        service["spec"]["type"] = "NodePort".into();
    }

    fn expose_warning(&self) -> Option<&'static str> {
        Some("a NodePort listens on every node address and ignores sourceRanges; guard it with a firewall")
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

    fn machines(&self, pool: &Parent<'_>, epoch: &Epoch, nodes: &[&Node]) -> Machines {
        let label = EpochId { pool: pool.name, number: epoch.number }.label();
        let is_member = |node: &Node| node.epoch_labels.contains(&label);
        let mut chosen = nodes.to_vec();
        match epoch.state {
            EpochState::Retiring => chosen.retain(|node| is_member(node)),
            EpochState::Current => chosen.retain(|node| node.instance_type.as_ref() == Some(&epoch.instance_type)),
        }
        // Members stay even while they are not ready, as a firewall may list their addresses.
        chosen.sort_by_key(|node| (!is_member(node), !node.ready, &node.name));
        Machines::Labelled(chosen.iter().take(epoch.size.max(0) as usize).map(|node| node.name.clone()).collect())
    }

    fn transform_pod(&self, pod: &mut Value, epoch: Option<EpochId<'_>>) {
        select_nodes(pod, epoch);
        for domain in &self.dns.searches {
            push(&mut pod["dnsConfig"]["searches"], domain.as_str().into());
        }
        if let Some(ndots) = self.dns.ndots {
            push(&mut pod["dnsConfig"]["options"], json!({"name": "ndots", "value": ndots.to_string()}));
        }
    }

    fn dns(&self) -> Option<&Dns> {
        Some(&self.dns)
    }

    fn transform_build(&self, template: &mut Value, source: &BuildSource) {
        push(&mut template["spec"]["volumes"], json!({"name": build::WORK_VOLUME, "emptyDir": {}}));
        if self.insecure_registries.iter().any(|registry| registry.covers(&source.push_to))
            && let Some(arguments) = template["spec"]["containers"][0]["args"].as_array_mut()
        {
            arguments.insert(1, "--tls-verify=false".into());
        }
    }

    fn build_account(&self) -> Option<Value> {
        None
    }
}
