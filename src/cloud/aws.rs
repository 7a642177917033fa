//! EKS, with the AWS Load Balancer Controller and Karpenter.

use k8s_openapi::api::core::v1::Toleration;
use serde_json::{Value, json};

use super::{BuildPod, CloudProvider, ExternalService, Machines, RegistryLogin};
use crate::{
    api::{Map, keys, node_pool::Epoch},
    model::{
        fault::Faults,
        function::BuildSource,
        node_pool::{EpochId, Node, NodePool},
        pod::image::Image,
        proxy::ADMIN_PORT,
        settings::cloud::{Aws, Dns},
        tunnel::load_balancer::LoadBalancer,
    },
};

const DEFAULT_CLI_IMAGE: &str = "public.ecr.aws/aws-cli/aws-cli:2.37.1";
/// Envoy's keepalive probes count as traffic, so this only bounds how long an NLB keeps a dead connection.
const IDLE_SECONDS: u32 = 3600;

/// Its arguments are the registry, the region and the file to write.
const ECR_LOGIN: &str = r#"set -e; password=`aws ecr get-login-password --region "$2"`
printf '{"auths":{"%s":{"auth":"%s"}}}' "$1" "`printf AWS:%s "$password" | base64 -w0`" >"$3""#;

impl CloudProvider for Aws {
    fn external_service(&self, wanted: &LoadBalancer, port: u16) -> ExternalService {
        let annotation =
            |key: &str, value: &str| (format!("service.beta.kubernetes.io/aws-load-balancer-{key}"), value.into());
        // Without it, the controller stops updating a load balancer that has an IPv6 range.
        let has_ipv6 = wanted.source_ranges.iter().any(|range| range.0.addr().is_ipv6());
        let dualstack = has_ipv6.then(|| annotation("ip-address-type", "dualstack"));
        // Envoy applies the ranges too, so it must see the client's address and not the load balancer's.
        let client_address = (!wanted.source_ranges.is_empty())
            .then(|| annotation("target-group-attributes", "preserve_client_ip.enabled=true"));
        ExternalService {
            type_: "LoadBalancer",
            external_traffic_policy: None,
            annotations: Map::from_iter(dualstack.into_iter().chain(client_address).chain([
                annotation("nlb-target-type", "ip"),
                annotation("scheme", if wanted.public { "internet-facing" } else { "internal" }),
                annotation("attributes", "load_balancing.cross_zone.enabled=true"),
                annotation(
                    &format!("listener-attributes.TCP-{port}"),
                    &format!("tcp.idle_timeout.seconds={IDLE_SECONDS}"),
                ),
                // A TCP check on the transit port would open a connection to the database each time.
                annotation("healthcheck-protocol", "HTTP"),
                annotation("healthcheck-port", &ADMIN_PORT.to_string()),
                annotation("healthcheck-path", "/ready"),
            ])),
            load_balancer_class: Some(self.load_balancer_class.clone().unwrap_or("service.k8s.aws/nlb".into())),
            // A node port would be a way around the source ranges.
            allocate_node_ports: Some(false),
            source_ranges: wanted.source_ranges.iter().map(|range| range.0.to_string()).collect(),
        }
    }

    fn expose_warning(&self, _: &LoadBalancer, namespace_labels: &Map) -> Option<&'static str> {
        // EKS Auto Mode has the label under another prefix.
        let has_gate = namespace_labels
            .iter()
            .any(|(key, value)| key.ends_with("/pod-readiness-gate-inject") && value == "enabled");
        (!has_gate)
            .then_some("a rollout drops traffic; label the namespace elbv2.k8s.aws/pod-readiness-gate-inject=enabled")
    }

    fn endpoints(&self, service: &Value, _: &LoadBalancer, _: &[&Node]) -> Vec<String> {
        let balancers = service["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
        let hosts = balancers.filter_map(|balancer| balancer["hostname"].as_str().or(balancer["ip"].as_str()));
        hosts.map(|host| format!("{host}:{}", service["spec"]["ports"][0]["port"])).collect()
    }

    fn check_pool(&self, pool: &NodePool, faults: &mut Faults) {
        faults.require(
            "spec.nodeClass",
            pool.node_class.as_ref(),
            &format!("on aws, name its {}", self.node_class.kind),
        );
    }

    fn machines(&self, pool: &str, epoch: &Epoch, _: &[&Node]) -> Machines {
        let label = EpochId { pool, number: epoch.number }.label();
        let capacity_types: &[&str] = if self.spot { &["on-demand", "spot"] } else { &["on-demand"] };
        Machines::Provisioned(json!({
            "limits": {"nodes": epoch.size.to_string()},
            "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "5m"},
            "template": {
                "metadata": {"labels": {label: "true"}},
                "spec": {
                    "nodeClassRef": {"group": self.node_class.group, "kind": self.node_class.kind, "name": epoch.node_class},
                    "expireAfter": self.expire_after,
                    "requirements": [
                        {"key": keys::INSTANCE_TYPE, "operator": "In", "values": [epoch.instance_type]},
                        {"key": "karpenter.sh/capacity-type", "operator": "In", "values": capacity_types},
                    ],
                    // Without the taint, any pending pod could run on these nodes, inside the firewall.
                    "taints": [{"key": keys::NODE_POOL, "value": pool, "effect": "NoSchedule"}],
                },
            },
        }))
    }

    fn pool_toleration(&self, pool: &str) -> Option<Toleration> {
        Some(Toleration {
            key: Some(keys::NODE_POOL.into()),
            operator: Some("Equal".into()),
            value: Some(pool.into()),
            effect: Some("NoSchedule".into()),
            toleration_seconds: None,
        })
    }

    fn dns(&self) -> Option<&Dns> {
        None
    }

    fn build_pod(&self, source: &BuildSource) -> BuildPod {
        let registry = source.push_to.registry();
        let login = match registry.split('.').collect::<Vec<_>>()[..] {
            [_account, "dkr", "ecr", region, "amazonaws", "com", ..] => Some(RegistryLogin {
                name: "ecr-login",
                image: self.cli_image.as_ref().map_or(DEFAULT_CLI_IMAGE, Image::as_str).into(),
                script: ECR_LOGIN,
                arguments: vec![registry.into(), region.into()],
                file_name: "ecr.json",
            }),
            _ => None,
        };
        let role = self.build_role_arn.clone().map(|role| ("eks.amazonaws.com/role-arn".into(), role));
        BuildPod {
            annotations: Map::from([("karpenter.sh/do-not-disrupt".into(), "true".into())]),
            service_account: Some(role.into_iter().collect()),
            // The default root volume of an EKS node.
            login,
            ..BuildPod::default()
        }
    }
}
