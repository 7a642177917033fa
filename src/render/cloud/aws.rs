//! EKS, with the AWS Load Balancer Controller and Karpenter.

use serde_json::{Value, json};

use super::{CloudProvider, Machines, push, select_nodes};
use crate::{
    api::{keys, node_pool::Epoch},
    model::{
        fault::Faults,
        function::BuildSource,
        image::Image,
        load_balancer::LoadBalancer,
        names::{MAX_LABEL, shorten},
        node_pool::{EpochId, Node, NodePool},
        settings::cloud::{Aws, Dns},
    },
    render::{Parent, build},
};

const DEFAULT_CLI_IMAGE: &str = "public.ecr.aws/aws-cli/aws-cli:latest";
/// Envoy's own default. An NLB would otherwise drop a quiet connection after 350 s.
const IDLE_SECONDS: u32 = 3600;

/// A fixed script. The registry, its region and the file reach it as arguments.
const ECR_LOGIN: &str = r#"set -e; password=`aws ecr get-login-password --region "$2"`
printf '{"auths":{"%s":{"auth":"%s"}}}' "$1" "`printf AWS:%s "$password" | base64 -w0`" >"$3""#;

impl CloudProvider for Aws {
    fn expose(&self, service: &mut Value, wanted: &LoadBalancer, port: u16) {
        for (key, value) in [
            ("nlb-target-type", "ip"),
            ("scheme", if wanted.public { "internet-facing" } else { "internal" }),
            ("attributes", "load_balancing.cross_zone.enabled=true"),
            (&format!("listener-attributes.TCP-{port}"), &format!("tcp.idle_timeout.seconds={IDLE_SECONDS}")),
            // A TCP check on the transit port would open a connection to the database each time.
            ("healthcheck-protocol", "HTTP"),
            ("healthcheck-port", &crate::render::envoy::ADMIN_PORT.to_string()),
            ("healthcheck-path", "/ready"),
        ] {
            service["metadata"]["annotations"][format!("service.beta.kubernetes.io/aws-load-balancer-{key}")] =
                value.into();
        }
        let spec = &mut service["spec"];
        spec["type"] = "LoadBalancer".into();
        spec["loadBalancerClass"] = "service.k8s.aws/nlb".into();
        // A node port would be a way around the source ranges.
        spec["allocateLoadBalancerNodePorts"] = false.into();
        wanted
            .source_ranges
            .iter()
            .for_each(|range| push(&mut spec["loadBalancerSourceRanges"], range.0.to_string().into()));
    }

    fn expose_warning(&self) -> Option<&'static str> {
        None
    }

    fn endpoints(&self, service: &Value, _: &LoadBalancer, _: &[&Node]) -> Vec<String> {
        let balancers = service["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
        let hosts = balancers.filter_map(|balancer| balancer["hostname"].as_str().or(balancer["ip"].as_str()));
        hosts.map(|host| format!("{host}:{}", service["spec"]["ports"][0]["port"])).collect()
    }

    fn check_pool(&self, pool: &NodePool, faults: &mut Faults) {
        faults.require("spec.nodeClass", pool.node_class.as_ref(), "on aws, name an EC2NodeClass");
    }

    fn machines(&self, pool: &Parent<'_>, epoch: &Epoch, _: &[&Node]) -> Machines {
        let label = EpochId { pool: pool.name, number: epoch.number }.label();
        let body = json!({
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodePool",
            "spec": {
                "limits": {"nodes": epoch.size.to_string()},
                "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "5m"},
                "template": {
                    "metadata": {"labels": {label: "true"}},
                    "spec": {
                        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": epoch.node_class},
                        "requirements": [{"key": keys::INSTANCE_TYPE, "operator": "In", "values": [epoch.instance_type]}],
                        // Otherwise any pending pod could use up the pool, from inside the firewall.
                        "taints": [{"key": keys::NODE_POOL, "value": pool.name, "effect": "NoSchedule"}],
                    },
                },
            },
        });
        Machines::Provisioned(pool.unowned_child(
            "",
            &shorten(&format!("tollgate-{}-{}", pool.name, epoch.number), MAX_LABEL),
            body,
        ))
    }

    fn transform_pod(&self, pod: &mut Value, epoch: Option<EpochId<'_>>) {
        select_nodes(pod, epoch);
        if let Some(EpochId { pool, .. }) = epoch {
            push(
                &mut pod["tolerations"],
                json!({"key": keys::NODE_POOL, "operator": "Equal", "value": pool, "effect": "NoSchedule"}),
            );
        }
    }

    fn dns(&self) -> Option<&Dns> {
        None
    }

    fn transform_build(&self, template: &mut Value, source: &BuildSource) {
        template["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] = "true".into();
        let pod = &mut template["spec"];
        pod["serviceAccountName"] = build::ACCOUNT.into();
        // The default root volume of an EKS node.
        push(&mut pod["volumes"], json!({"name": build::WORK_VOLUME, "emptyDir": {"sizeLimit": "20Gi"}}));

        let registry = source.push_to.registry();
        let [_account, "dkr", "ecr", region, "amazonaws", "com", ..] = registry.split('.').collect::<Vec<_>>()[..]
        else {
            return;
        };
        let file = format!("{}/ecr.json", build::WORK);
        let image = self.cli_image.as_ref().map_or(DEFAULT_CLI_IMAGE, Image::as_str);
        for list in ["initContainers", "containers"] {
            for container in
                pod[list].as_array_mut().into_iter().flatten().filter(|container| container["command"][0] == "buildah")
            {
                push(&mut container["env"], json!({"name": "REGISTRY_AUTH_FILE", "value": file}));
            }
        }
        if let Some(steps) = pod["initContainers"].as_array_mut() {
            steps.insert(
                0,
                build::step("ecr-login", image, "sh", &["-c", ECR_LOGIN, "ecr-login", registry, region, &file]),
            );
        }
    }

    fn build_account(&self) -> Option<Value> {
        let annotations =
            self.build_role_arn.as_ref().map_or(json!({}), |role| json!({"eks.amazonaws.com/role-arn": role}));
        Some(
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": build::ACCOUNT, "annotations": annotations}}),
        )
    }
}
