//! Rights and budgets that depend on the settings.

use super::{Restore, large_objects::noise};
use crate::support::{net::*, sessions::RawConnection, *};

#[test]
fn tollgate_makes_no_route_and_lends_no_pool_that_the_user_could_not_have() {
    let _restore = Restore;
    let sandbox = Sandbox::new("rights");
    let keda = Sandbox::new("rights-keda");
    tollgate::configure(&format!(
        "{{cloud: {{provider: aws}}, expose: {{enabled: true, domains: [test]}},
          functions: {{domain: fn.test, gateway: {{name: web}}, kedaNamespace: {}}},
          decorators: {{rules: [{{match: {{labels: sidecar}}, annotations: {{example.com/inject: 'true'}}}}]}}}}",
        keda.name
    ));
    sandbox.kubectl("create rolebinding limited --clusterrole tollgate-edit --user limited").ok();
    sandbox.kubectl("create rolebinding edit --clusterrole edit --user editor").ok();
    let apply = |manifest: &str| sandbox.pipe("apply --as editor --dry-run=server -f -", manifest);
    eventually("the bindings", || apply(&function("a", "expose: {type: HTTPRoute}")).result());
    apply(&function("a", "expose: {type: Ingress, host: a.test}")).ok();
    apply(&function("a", "deployer: keda, expose: {type: HTTPRoute}")).ok();
    let in_keda = |resource| format!("needs the right to create {resource} in namespace {}", keda.name);
    for (fields, field, need) in [
        (
            "expose: {type: HTTPRoute, host: a.test}",
            "host",
            format!("needs the right to create httproutes in namespace {}", sandbox.name),
        ),
        ("deployer: keda, expose: {type: Ingress, host: a.test}", "host", in_keda("ingresses")),
        ("deployer: keda, expose: {type: HTTPRoute, gateway: {name: public}}", "gateway", in_keda("httproutes")),
    ] {
        assert_contains(&apply(&function("a", fields)).refusal(), &[&format!("spec.expose.{field}: {need}")]);
    }
    keda.kubectl("create rolebinding edit --clusterrole edit --user editor").ok();
    eventually("the binding", || {
        apply(&function("a", "deployer: keda, expose: {type: Ingress, host: a.test}")).result()
    });

    let pooled = [proxy("a", "{nodePool: theirs}"), function("a", "nodePool: theirs")];
    for object in &pooled {
        assert_contains(
            &apply(object).refusal(),
            &["spec.nodePool: needs the verb use on nodepools.tollgate.dev/theirs"],
        );
    }
    sandbox.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: pool},
        rules: [{apiGroups: [tollgate.dev], resources: [nodepools], resourceNames: [theirs], verbs: [use]}]}",
    );
    sandbox.kubectl("create rolebinding pool --role pool --user editor").ok();
    eventually("the verb", || apply(&pooled.concat()).result());
    assert_contains(&apply(&proxy("a", "{nodePool: other}")).refusal(), &["needs the verb use"]);

    let published =
        |name, host| manifest("Tunnel", name, &format!("{{host: {NODE}, port: 1, expose: {{hostname: {host}}}}}"));
    sandbox.apply(
        &(function("hello", "scale: {min: 0}, expose: {type: Ingress, host: hello.test}")
            + &published("db", "db.test")),
    );
    for (rival, refusal) in [
        (published("a", "hello.test"), "spec.expose.hostname: is already claimed by Function"),
        (function("a", "expose: {type: Ingress, host: db.test}"), "spec.expose.host: is already claimed by Tunnel"),
    ] {
        eventually(refusal, || ensure(apply(&rival).stderr, |said| said.contains(refusal)));
    }
    sandbox.kubectl("label function/hello other= --as limited").ok();
    let refusal = sandbox.kubectl("label function/hello sidecar= --as limited").refusal();
    assert_contains(&refusal, &["metadata.labels: decides what a pod runs"]);
    sandbox.kubectl("delete tunnel/db").ok();
}

#[test]
fn what_passes_no_webhook_is_bounded_too_and_affects_only_its_namespace() {
    let _restore = Restore;
    let tenant = Sandbox::new("swollen").with_guarded_database("{}");
    tenant.user("alice", &["connect"]);
    let mut hers = RawConnection::start(&tenant, "alice", "a", json!({}));
    let other = Sandbox::new("swollen-other");
    tollgate::configure("policy: {maxMemoryPerNamespace: 1Mi}");
    tenant.apply(&(0..12).map(|index| proxy(&format!("p{index}"), "{replicas: 0}")).collect::<String>());
    for index in 0..12 {
        let config_map = format!("configmap/ktunnels-proxy-p{index}");
        tenant.until(&config_map, |found| !found.is_null());
    }
    for index in 0..12 {
        let annotations = json!({"note": noise(index)[..250_000]});
        tenant.patch(&format!("configmap/ktunnels-proxy-p{index}"), json!({"metadata": {"annotations": annotations}}));
    }
    tenant.reason("proxy/p0", "WatchFailed", "take more than twice policy.maxMemoryPerNamespace");
    assert_eq!(tenant.list("proxies,deployments").len(), 26);
    tenant.patch("session/a", json!({"spec": {"ended": true}}));
    hers.closes_within(10);
    let other = other.with_database();
    assert_eq!(other.connect("db").connect().greeting, "db");

    tenant.kubectl(&format!("delete proxies {}", (1..12).map(|index| format!("p{index} ")).collect::<String>())).ok();
    tenant.reason("proxy/p0", "NoReadyPod", "scaled to zero");
}
