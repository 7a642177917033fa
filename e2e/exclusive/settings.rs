use super::Restore;
use crate::support::{net::*, *};

#[test]
fn settings_reload_and_a_bad_file_leaves_the_old_ones_in_force() {
    let _restore = Restore;
    let sandbox = Sandbox::new("reload").with_database();
    let replicas = tollgate::replicas();
    let pods = sandbox.pods();
    let rule = format!("deny: [{{name: trial, cidrs: [{NODE}], namespaces: [{}]}}]", sandbox.name);
    let another = tunnel("another", NODE, 1);

    tollgate::configure(&format!("policy: {{mode: warn, {rule}}}\ndecorators: {{rules: [{{labels: {{added: x}}}}]}}"));
    let waived = tollgate::total("tollgate_policy_warnings_total");
    assert_contains(
        &sandbox.dry_run(&another).warnings(),
        &["Warning: spec.host: would be refused: rule \"trial\" denies"],
    );
    assert_eq!(tollgate::total("tollgate_policy_warnings_total"), waived + 1.0);
    assert_eq!(
        sandbox.until("tunnel/db", |tunnel| condition(tunnel, "PolicyWarning")["status"] == "True")["status"]["ready"],
        true
    );
    sandbox.until("service/db", |service| service["metadata"]["labels"]["added"] == "x");

    let tried = rule.replace("name: trial", "name: trial, mode: warn").replace("]}]", "]}, {name: firm, ports: [22]}]");
    tollgate::configure(&format!("policy: {{{tried}}}"));
    assert_contains(&sandbox.dry_run(&another).warnings(), &["would be refused: rule \"trial\" denies"]);
    assert_contains(&sandbox.dry_run(&tunnel("ssh", NODE, 22)).refusal(), &["spec.port: rule \"firm\" denies"]);
    assert_eq!(sandbox.forward("db").connect().greeting, "db");

    tollgate::configure(&format!("policy: {{{rule}}}"));
    sandbox.reason("tunnel/db", "Denied", "rule \"trial\" denies");
    sandbox.until("tunnel/db", |tunnel| tunnel["metadata"]["labels"]["added"].is_null());

    tollgate::configure("policy:\n  denny: []");
    assert_contains(&sandbox.dry_run(&another).refusal(), &["spec.host: rule \"trial\" denies"]);
    assert_eq!(tollgate::total("tollgate_settings_in_force"), 0.0);
    let (checks, fault) = laptop::doctor(&sandbox.tollgate("doctor"));
    assert!(checks.ends_with("leader settings:fault") && fault.contains("is invalid"), "{checks}: {fault}");
    assert_contains(&replicas[0].log(), &["keeping the old settings", "line 2: policy.denny: unknown field"]);

    tollgate::configure("policy: {maxTunnelsPerNamespace: 1}");
    assert_contains(
        &sandbox.dry_run(&another).refusal(),
        &["metadata.namespace: is at its policy.maxTunnelsPerNamespace of 1"],
    );
    sandbox.ready("tunnel/db");
    assert_eq!(tollgate::replicas(), replicas);
    assert_eq!(sandbox.pods()[0]["metadata"]["uid"], pods[0]["metadata"]["uid"]);
}

#[test]
fn with_ipv6_a_proxy_serves_on_its_pods_ipv6_address() {
    let _restore = Restore;
    let sandbox = Sandbox::new("ipv6");
    tollgate::configure("envoy: {ipv6: true}");
    let sandbox = sandbox.with_open_database();
    let address = text(&sandbox.pods()[0]["status"]["podIPs"][1]["ip"]);
    let port = annotated_port(&sandbox.get("tunnel/db"));
    eventually("traffic", || reaches(&format!("[{address}]:{port}"), "db"));
    assert_eq!(get(&address, 9901, "/ready").unwrap().0, 200);
    assert_eq!(sandbox.forward("db").connect().greeting, "db");
}

#[test]
fn an_object_out_of_scope_is_left_alone_and_tunnels_follow_their_proxy() {
    let _restore = Restore;
    let inside = Sandbox::new("inside");
    let outside = Sandbox::new("outside");
    let scope =
        format!("{{namespaces: [{}], labelSelector: '!ignored', fieldSelector: metadata.name!=skipped}}", inside.name);
    tollgate::configure(&format!(
        "runtime: {{proxy: {{scope: {scope}, workers: 1}}}}\nexpose: {{enabled: true, domains: [vpn.test]}}"
    ));
    assert_contains(&tollgate::leader().log(), &["takes effect at the next restart"]);
    tollgate::restart_at_once();

    let ignored = |manifest: &str| with_metadata(manifest, "labels: {ignored: x}");
    let left_alone = [
        (&outside, proxy("default", "{}")),
        (&outside, tunnel("db", NODE, 1)),
        (&inside, ignored(&proxy("labelled", "{}"))),
        (&inside, proxy("skipped", "{}")),
        (&inside, tunnel_on("skipped", "on-skipped", NODE, 1)),
        (&inside, tunnel_on("labelled", "on-labelled", NODE, 1)),
    ];
    for (sandbox, manifest) in &left_alone {
        assert_contains(&sandbox.pipe("apply -f -", manifest).warnings(), &["is outside Tollgate's runtime.scope"]);
    }
    // The schema's bounds hold where Tollgate checks nothing.
    assert_contains(&outside.dry_run(&tunnel("zero", NODE, 0)).refusal(), &["spec.port", "greater than or equal to 1"]);
    inside.apply(&(proxy("default", "{}") + &ignored(&tunnel("db", NODE, 1))));
    inside.ready("tunnel/db");
    for (sandbox, manifest) in &left_alone {
        let object = sandbox.send("get", manifest)["items"][0].take();
        assert_eq!(
            (&object["status"], &object["metadata"]["labels"]["app.kubernetes.io/name"]),
            (&json!({"observedGeneration": -1}), &Value::Null)
        );
    }
    assert_eq!(
        [inside.list("deployments").len(), inside.list("services").len(), outside.list("deployments,services").len()],
        [1, 1, 0]
    );

    // Out of scope a Tunnel is not checked, so it cannot take a DNS name from the Tunnel that has it.
    for (name, proxy) in [("elder", "labelled"), ("younger", "default")] {
        let spec =
            format!("{{host: a.test, port: 1, proxy: {{name: {proxy}}}, expose: {{hostname: shared.vpn.test}}}}");
        inside.apply(&manifest("Tunnel", name, &spec));
    }
    let exposed = |name: &str, reason: &str| {
        let found = inside.until(&format!("tunnel/{name}"), |tunnel| condition(tunnel, "Exposed")["reason"] == reason);
        text(&condition(&found, "Exposed")["message"])
    };
    exposed("younger", "AddressAssigned");

    inside.kubectl("label proxy/labelled ignored-").ok();
    inside.ready("tunnel/on-labelled");
    assert_contains(&exposed("elder", "Conflict"), &["spec.expose.hostname", "/younger"]);
    assert_eq!(inside.get("service/elder-external"), Value::Null);
    inside.kubectl("delete tunnel/younger").ok();
    exposed("elder", "AddressAssigned");
}
