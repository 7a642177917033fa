//! The policy on stored Tunnels. No test connects to a destination while it is denied.

use crate::support::{net::*, *};

#[test]
fn a_name_that_comes_to_resolve_into_a_denied_range_is_withdrawn() {
    let sandbox = Sandbox::new("policy-dns");
    set_host("moving.test", Some(NODE));
    sandbox.apply(&(proxy("default", "") + &tunnel("db", "moving.test", database("db"))));
    sandbox.reason("tunnel/db", "Loaded", "");
    let forward = sandbox.forward("db");
    let mut connection = forward.connect();

    set_host("moving.test", Some("10.244.0.250"));
    connection.closes_within(30);
    sandbox.reason("tunnel/db", "ResolvesToDenied", "rule \"vault\" denies");

    set_host("moving.test", None);
    let failed = format!("object={}/moving.test}}: tollgate::reconcile::tunnel::lookup: cannot resolve", sandbox.name);
    eventually("a failed lookup", || ensure(tollgate::leader().log().contains(&failed), |logged| *logged));
    sandbox.apply(&tunnel("later", NODE, 1));
    sandbox.ready("tunnel/later");
    assert_eq!(condition(&sandbox.get("tunnel/db"), "Ready")["reason"], "ResolvesToDenied");
    assert!(!sandbox.get("configmap/ktunnels-proxy-default").to_string().contains("moving.test"));

    set_host("moving.test", Some(NODE));
    sandbox.reason("tunnel/db", "Loaded", "");
    assert_eq!(sandbox.forward("db").connect().greeting, "db");
}

#[test]
fn a_short_name_is_resolved_in_the_proxys_namespace_before_it_is_served() {
    let sandbox = Sandbox::new("policy-search");
    sandbox.kubectl("create service clusterip alias --clusterip None").ok();
    sandbox.patch("service/alias", json!({"spec": {"selector": null}}));
    sandbox.apply(
        "{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [10.244.0.250]}],
          metadata: {name: alias, labels: {kubernetes.io/service-name: alias}}}",
    );
    let lookup = format!("busybox nslookup -type=a alias.{}.svc.cluster.local {NODE}", sandbox.name);
    eventually("DNS", || ensure(run(&lookup).stdout, |answer| answer.contains("10.244.0.250")));
    sandbox.apply(&(proxy("default", "{replicas: 0}") + &tunnel("db", "alias", 1)));
    let denied = sandbox.reason("tunnel/db", "ResolvesToDenied", "alias (resolved to 10.244.0.250)");
    assert_eq!(denied["status"]["transitPort"], Value::Null);

    sandbox.apply(&tunnel("edited", NODE, 1));
    sandbox.reason("tunnel/edited", "NoReadyPod", "");
    let mut versions =
        Background::start(&format!("kubectl -n {} get configmap ktunnels-proxy-default --watch -o json", sandbox.name));
    versions.line_with("edited_");
    sandbox.apply(&(tunnel("edited", "alias", 1) + &tunnel("later", NODE, 2)));
    sandbox.reason("tunnel/edited", "ResolvesToDenied", "");
    while let Ok(clusters) = ensure(versions.line_with("\"clusters.yaml\": \""), |clusters| {
        !clusters.contains("later_") || clusters.contains("edited_")
    }) {
        assert!(!clusters.contains("alias"), "an edited host was published before its lookup");
    }
}

#[test]
fn what_outlives_its_deletion_serves_nothing() {
    let sandbox = Sandbox::new("outlive").with_database();
    sandbox.apply(&with_metadata(&tunnel("held", NODE, 1), "finalizers: [example.com/hold]"));
    sandbox.ready("tunnel/held");
    sandbox.kubectl("delete tunnel/held --wait=false").ok();
    sandbox.reason("tunnel/held", "Deleting", "");
    sandbox.patch("tunnel/held", json!({"metadata": {"finalizers": null}}));

    sandbox.kubectl("delete proxy/default --cascade=orphan").ok();
    sandbox.until("configmap/ktunnels-proxy-default", |found| {
        text(&found["data"]["listeners.yaml"]).contains("resources: []")
    });
    sandbox.apply(&open_proxy("default", "{}"));
    sandbox.ready("tunnel/db");
    eventually("traffic", || reaches(&sandbox.service_address("db"), "db"));
}

#[test]
fn a_proxy_narrows_the_policy_and_cannot_widen_it() {
    let sandbox = Sandbox::new("policy-narrow").with_database();
    let forward = sandbox.forward("db");
    let mut connection = forward.connect();
    sandbox.apply(&proxy("default", "{allowedDestinations: [{cidrs: [0.0.0.0/0], ports: [5432]}]}"));
    sandbox.reason("tunnel/db", "Denied", "spec.allowedDestinations");
    connection.closes_within(15);

    assert_contains(
        &sandbox.dry_run(&tunnel("a", NODE, 1)).refusal(),
        &["spec.host: 10.244.0.1:1 is not in the Proxy's spec.allowedDestinations"],
    );
    assert_contains(
        &sandbox.dry_run(&tunnel("a", "10.244.0.250", 5432)).refusal(),
        &["spec.host: rule \"vault\" denies"],
    );
    sandbox.dry_run(&tunnel("a", NODE, 5432)).ok();

    sandbox
        .patch("tunnel/db", json!({"metadata": {"labels": {"still": "editable"}, "finalizers": ["example.com/hold"]}}));
    sandbox.kubectl("delete tunnel/db --wait=false").ok();
    sandbox.patch("tunnel/db", json!({"metadata": {"finalizers": null}}));
    sandbox.until("tunnel/db", Value::is_null);
}
