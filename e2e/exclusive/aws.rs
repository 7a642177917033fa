//! The `aws` provider on the real API server. The test plays AWS's controllers.

use super::Restore;
use crate::support::{net::*, *};

#[test]
fn aws_gets_a_load_balancer_a_karpenter_pool_for_each_epoch_and_a_build_account() {
    let _restore = Restore;
    let sandbox = Sandbox::new("aws");
    let exposed =
        manifest("Tunnel", "db", &format!("{{host: {NODE}, port: 5432, expose: {{sourceRanges: [192.0.2.0/24]}}}}"));
    let aws = "cloud: {provider: aws, aws: {buildRoleArn: the-role}}";
    tollgate::configure(aws);
    assert_contains(&sandbox.dry_run(&exposed).refusal(), &["spec.expose: is not enabled", "expose.enabled"]);
    tollgate::configure(&format!("{aws}\nexpose: {{enabled: true}}"));

    assert_contains(&sandbox.pipe("apply -f -", &exposed).warnings(), &["pod-readiness-gate-inject=enabled"]);
    let service = sandbox.until("service/db-external", |service| !service.is_null());
    assert_eq!(
        [&service["spec"]["loadBalancerClass"], &service["spec"]["loadBalancerSourceRanges"][0]],
        ["service.k8s.aws/nlb", "192.0.2.0/24"]
    );
    let annotation =
        |name| &service["metadata"]["annotations"][format!("service.beta.kubernetes.io/aws-load-balancer-{name}")];
    assert_eq!(["scheme", "target-group-attributes"].map(annotation), ["internal", "preserve_client_ip.enabled=true"]);
    sandbox.until("tunnel/db", |tunnel| condition(tunnel, "Exposed")["reason"] == "AddressPending");
    let says = |second: u8, type_: &str, reason: &str| {
        let about = json!({"kind": "Service", "namespace": sandbox.name, "name": "db-external", "uid": service["metadata"]["uid"]});
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": format!("e{second}")}, "involvedObject": about,
            "type": type_, "reason": reason, "message": "no subnets", "lastTimestamp": format!("2026-01-01T00:00:0{second}Z"),
        });
        sandbox.apply(&event.to_string());
    };
    says(1, "Warning", "FailedBuildModel");
    let refused = sandbox.until("tunnel/db", |tunnel| condition(tunnel, "Exposed")["reason"] == "LoadBalancerRefused");
    assert_eq!(condition(&refused, "Exposed")["message"], "its controller says FailedBuildModel: no subnets");
    says(2, "Normal", "SuccessfullyReconciled");
    sandbox.patch(
        "service/db-external --subresource status",
        json!({"status": {"loadBalancer": {"ingress": [{"hostname": "nlb.test"}]}}}),
    );
    sandbox.until("tunnel/db", |tunnel| {
        tunnel["status"]["endpoints"] == json!(["nlb.test:5432"]) && condition(tunnel, "Exposed")["status"] == "True"
    });

    let name = &sandbox.name;
    let ours = format!("nodepools.tollgate.dev/{}", sandbox.name);
    let pool =
        |class: &str| manifest("NodePool", name, &format!("{{instanceType: m7i.large, size: 2, nodeClass: {class}}}"));
    let theirs = |epoch: u8| format!("nodepools.karpenter.sh/tollgate-{name}-{epoch}");
    assert_contains(&sandbox.dry_run(&pool("null")).refusal(), &["spec.nodeClass: is required"]);
    run("kubectl delete crd nodepools.karpenter.sh --ignore-not-found").ok();
    sandbox.apply(&(pool("first") + &proxy("default", &format!("{{nodePool: {name}, drainTimeout: 1s}}"))));
    sandbox.reason(&ours, "CrdMissing", "install Karpenter");
    install_crds("karpenter");
    let rendered = sandbox.until(&theirs(1), |found| !found.is_null())["spec"].take();
    assert_eq!([&rendered["limits"]["nodes"], &rendered["template"]["spec"]["nodeClassRef"]["name"]], ["2", "first"]);

    let start_node = |epoch: u8| run(&format!("kubectl label node node pool.tollgate.dev/{name}.{epoch}=true")).ok();
    start_node(1);
    sandbox.ready("proxy/default");
    sandbox.apply(&pool("second"));
    sandbox.until(&theirs(2), |found| !found.is_null());
    // The next leader has only the status to go by.
    tollgate::kubectl(&format!("delete pod {} --wait=false", tollgate::leader().name)).ok();
    sandbox.until("proxy/default", |proxy| condition(proxy, "Progressing").to_string().contains("cannot be scheduled"));
    assert!(!sandbox.get(&theirs(1)).is_null());
    start_node(2);
    sandbox.until(&theirs(1), Value::is_null);

    set_host("git.test", None);
    let source =
        "{source: {git: {url: \"https://git.test/a\"}, pushTo: 111122223333.dkr.ecr.eu-central-1.amazonaws.com/a}}";
    sandbox.apply(&manifest("Function", "hello", source));
    sandbox.reason("function/hello", "Building", "its Job waits, as git.test does not resolve");
    assert_eq!(sandbox.list("jobs"), [Value::Null; 0]);
    set_host("git.test", Some(NODE));
    // This namespace is `restricted`, so the Job gets no pod.
    sandbox.reason("function/hello", "Building", "Pod Security baseline: FailedCreate: violates PodSecurity");
    assert_contains(
        &run(&sandbox.tollgate("rollout status function/hello --wait --timeout 1s")).stderr,
        &["waiting: ", "violates PodSecurity"],
    );
    assert_eq!(
        sandbox.get("service/hello")["metadata"]["labels"]["function.knative.dev/name"],
        Value::Null,
        "func list would fail"
    );
    assert_eq!(
        sandbox.get("serviceaccount/tollgate-build")["metadata"]["annotations"]["eks.amazonaws.com/role-arn"],
        "the-role"
    );
    assert_eq!(sandbox.list("jobs")[0]["spec"]["template"]["spec"]["serviceAccountName"], "tollgate-build");

    sandbox.kubectl(&format!("delete proxy/default function/hello tunnel/db {ours} --timeout 60s")).ok();
    assert_eq!(sandbox.get(&theirs(2)), Value::Null);
}
