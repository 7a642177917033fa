//! What a tenant stores has no effect on another namespace.

use crate::support::{net::*, tollgate::Audit, *};

#[test]
fn an_object_past_a_limit_is_refused() {
    let sandbox = Sandbox::new("limits");
    let labels: serde_json::Map<_, _> = (0..5000).map(|index| (format!("l{index}"), json!(""))).collect();
    let metadata = [
        (format!("labels: {}", json!(labels)), "metadata.labels: has", "the limit is 16384"),
        (format!("annotations: {{a: {}}}", "x".repeat(70_000)), "metadata.annotations: has", "the limit is 65536"),
    ];
    let create = |manifest: &str| sandbox.pipe("create --dry-run=server -f -", manifest).refusal();
    let pool = manifest("NodePool", "limits", "{instanceType: any}");
    for object in [proxy("default", "{}"), tunnel("db", NODE, 1), function("hello", ""), pool] {
        for (fields, field, limit) in &metadata {
            assert_contains(&create(&with_metadata(&object, fields)), &[field, limit]);
        }
    }
    let env: Vec<_> = (0..1100).map(|index| json!({"name": format!("V{index}")})).collect();
    assert_contains(&create(&function("hello", &format!("env: {}", json!(env)))), &["spec: has", "the limit is 2048"]);
}

#[test]
fn a_pod_that_only_has_our_labels_is_never_probed_or_patched() {
    let victim = Sandbox::new("labels-victim").with_database();
    let tenant = Sandbox::new("labels-tenant");
    let labels = json!({
        "tollgate.dev/owner-kind": "Proxy",
        "tollgate.dev/owner-name": "default",
        "tollgate.dev/owner-namespace": victim.name,
    });
    let security = json!({
        "allowPrivilegeEscalation": false, "runAsNonRoot": true,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    // It logs each request, and answers with 404.
    let container = json!({
        "name": "a", "image": "localhost/busybox:1", "args": ["httpd", "-f", "-v", "-p", "9901"], "securityContext": security,
    });
    let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "forged", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    });
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "forged", "labels": labels}, "spec": spec});
    for sandbox in [&tenant, &victim] {
        eventually("a service account", || {
            sandbox.pipe("apply --server-side -f -", &format!("{deployment}{pod}")).result()
        });
    }
    for sandbox in [&tenant, &victim] {
        sandbox.ready("pod/forged");
        sandbox.until("deployment/forged", |deployment| deployment["status"]["readyReplicas"] == 1);
    }

    victim.apply(&tunnel("later", NODE, 1));
    victim.reason("tunnel/later", "Loaded", "");
    victim.reason("tunnel/db", "Loaded", "");
    for sandbox in [&tenant, &victim] {
        let forged: Vec<_> =
            sandbox.pods().into_iter().filter(|pod| pod["spec"]["containers"][0]["name"] == "a").collect();
        assert_eq!(forged.len(), 2);
        for pod in forged {
            assert_eq!(pod["metadata"]["annotations"], Value::Null);
            assert_eq!(sandbox.kubectl(&format!("logs {}", text(&pod["metadata"]["name"]))).ok(), "");
        }
    }
}

#[test]
fn an_object_that_is_being_deleted_takes_no_host_from_another() {
    let tenant = Sandbox::new("terminating");
    let victim = Sandbox::new("terminating-victim");
    let exposed = |sandbox: &Sandbox| {
        let spec = format!("{{host: {NODE}, port: 1, expose: {{hostname: {}.vpn.test}}}}", sandbox.name);
        let expose = format!("expose: {{type: Ingress, host: {}.example.test}}", sandbox.name);
        [manifest("Tunnel", "db", &spec), function("hello", &expose)]
    };
    tenant.apply(&exposed(&tenant).map(|object| with_metadata(&object, "finalizers: [example.com/hold]")).concat());
    victim.apply(&exposed(&victim).concat());
    let uids = || {
        ["service/db-external", "ingress/hello"]
            .map(|child| victim.until(child, |found| !found.is_null())["metadata"]["uid"].take())
    };
    let before = uids();

    tenant.kubectl("delete tunnel/db function/hello --wait=false").ok();
    for (object, expose) in [
        ("tunnel/db", json!({"hostname": format!("{}.vpn.test", victim.name)})),
        ("function/hello", json!({"host": format!("{}.example.test", victim.name)})),
    ] {
        let patch = format!("patch {object} --type merge -p '{}'", json!({"spec": {"expose": expose}}));
        assert_contains(&tenant.kubectl(&patch).refusal(), &["spec: cannot change while the object is being deleted"]);
        tenant.patch(object, json!({"metadata": {"finalizers": null}}));
        tenant.until(object, Value::is_null);
    }
    assert_eq!(uids(), before);
}

#[test]
fn an_external_service_that_a_quota_refuses_shows_on_exposed_alone() {
    let sandbox = Sandbox::new("quota").with_database();
    sandbox.limit("services.nodeports", 0, "create service nodeport probe --tcp 80");
    sandbox.patch("tunnel/db", json!({"spec": {"expose": {}}}));
    let tunnel = sandbox.until("tunnel/db", |tunnel| condition(tunnel, "Exposed")["reason"] == "StepFailed");
    assert_contains(&text(&condition(&tunnel, "Exposed")["message"]), &["Service db-external", "exceeded quota"]);
    sandbox.reason("tunnel/db", "Loaded", "");
    assert_eq!(sandbox.connect("db").connect().greeting, "db");

    sandbox.kubectl("delete quota/services.nodeports").ok();
    sandbox.until("tunnel/db", |tunnel| condition(tunnel, "Exposed")["status"] == "True");
}

#[test]
fn events_are_read_only_for_a_pod_that_is_stuck() {
    let sandbox = Sandbox::new("stuck");
    sandbox.apply(&function("hello", "volumes: [{secret: absent, path: /absent}]"));
    sandbox.reason("function/hello", "NoReadyPod", "cannot mount a volume");
    let mut reads = Audit::from_start().requests();
    reads.retain(|entry| {
        entry["objectRef"]["resource"] == "events" && !["create", "patch"].contains(&&*text(&entry["verb"]))
    });
    assert!(!reads.is_empty());
    for read in reads {
        assert_eq!(read["verb"], "list");
        assert_contains(&text(&read["requestURI"]), &["/namespaces/", "involvedObject.uid"]);
    }
}

#[test]
fn a_namespace_at_its_budget_is_refused_more_and_keeps_what_it_has() {
    let sandbox = Sandbox::new("budget");
    let large = |name: &str, hosts: usize| {
        proxy(name, &json!({"replicas": 0, "allowedDestinations": [{"hosts": vec!["a"; hosts]}]}).to_string())
    };
    let create = |manifests: &str| sandbox.pipe("create -f -", manifests);
    create(&large("small", 1)).ok();
    let refusal =
        ["metadata.namespace: has objects that take", "policy.maxMemoryPerNamespace of 32.0Mi; delete or shrink"];
    assert_contains(
        &create(&(0..70).map(|index| large(&format!("p{index}"), 2000)).collect::<String>()).refusal(),
        &refusal,
    );
    // What was admitted just now counts twice for a moment, so the budget is reached only when a refusal lasts.
    let stored = eventually("a full namespace", || {
        let before = sandbox.list("proxies").len();
        tollgate::Audit::from_now().writes_over_renewals(2);
        create(&(0..20).map(|index| large(&format!("more-{before}-{index}"), 2000)).collect::<String>());
        ensure(sandbox.list("proxies").len(), |after| *after == before)
    });
    assert!((55..=68).contains(&stored), "{stored}");
    Sandbox::new("budget-other").dry_run(&large("other", 2000)).ok();

    let replace = |manifest: &str| sandbox.pipe("replace -f -", manifest);
    let resized = |name: &str, hosts: usize| {
        let mut object = sandbox.get(&format!("proxy/{name}"));
        object["spec"]["allowedDestinations"][0]["hosts"] = json!(vec!["a"; hosts]);
        object.to_string()
    };
    assert_contains(&replace(&resized("small", 2040)).refusal(), &refusal);
    for name in ["p0", "p1", "p2", "p3", "p4", "p5"] {
        sandbox.reason(&format!("proxy/{name}"), "NoReadyPod", "scaled to zero");
        eventually("a smaller one", || replace(&resized(name, 1)).result());
    }
    eventually("room", || replace(&resized("small", 2000)).result());
}
