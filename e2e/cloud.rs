//! The `local` provider.

use crate::support::{net::*, *};

#[test]
fn an_exposed_tunnel_is_reached_through_a_node_port() {
    let sandbox = Sandbox::new("nodeport");
    let exposed = |port: u16| {
        manifest("Tunnel", "db", &format!("{{host: {NODE}, port: {port}, expose: {{hostname: DB.vpn.test}}}}"))
    };
    let warnings = sandbox.pipe("apply -f -", &(proxy("default", "{}") + &exposed(database("first")))).warnings();
    assert_contains(&warnings, &["spec.expose: is open to whoever can reach a node; list its clients in sourceRanges"]);
    let endpoint =
        text(&sandbox.until("tunnel/db", |tunnel| tunnel["status"]["endpoints"].is_array())["status"]["endpoints"][0]);
    eventually("traffic", || reaches(&endpoint, "first"));
    let before = sandbox.get("service/db-external")["metadata"].take();
    for prefix in ["external-dns", "external-dns.alpha"] {
        assert_eq!(before["annotations"][format!("{prefix}.kubernetes.io/hostname")], "db.vpn.test");
        assert_eq!(before["annotations"][format!("{prefix}.kubernetes.io/access")], "private");
    }

    let rival = manifest("Tunnel", "rival", "{host: a.test, port: 1, expose: {hostname: db.vpn.test}}");
    let refusal = eventually("a refusal", || {
        ensure(pipe("kubectl -n default create --dry-run=server -f -", &rival), |output| output.code != 0)
    });
    assert_contains(
        &refusal.stderr,
        &[&format!("spec.expose.hostname: is already claimed by Tunnel {}/db", sandbox.name)],
    );

    let port = database("second");
    sandbox.apply(&exposed(port));
    eventually("traffic", || reaches(&endpoint, "second"));
    assert_eq!(
        sandbox.until("service/db-external", |service| service["spec"]["ports"][0]["port"] == port)["metadata"]["uid"],
        before["uid"]
    );

    sandbox.apply(&tunnel("db", NODE, port));
    sandbox.until("service/db-external", Value::is_null);
    sandbox
        .until("tunnel/db", |tunnel| tunnel["status"]["endpoints"].is_null() && condition(tunnel, "Exposed").is_null());
}

#[test]
fn an_epoch_change_keeps_a_proxy_serving_and_a_pool_in_use_stays() {
    let sandbox = Sandbox::new("epochs");
    let name = &sandbox.name;
    let object = format!("nodepools.tollgate.dev/{}", sandbox.name);
    let pool = |instance_type: &str, size: u8| {
        manifest("NodePool", name, &format!("{{instanceType: {instance_type}, size: {size}}}"))
    };
    let relabel = |instance_type: &str| {
        run(&format!("kubectl label node node --overwrite node.kubernetes.io/instance-type={instance_type}")).ok()
    };
    let epochs = |expected: Value| {
        let summary = |epoch: &Value| {
            json!([epoch["number"], epoch["instanceType"], epoch["size"], epoch["readyNodes"], epoch["state"]])
        };
        sandbox
            .until(&object, |pool| items(&pool["status"]["epochs"]).iter().map(summary).collect::<Value>() == expected);
    };
    let node_labels = || {
        sandbox.get("node/node")["metadata"]["labels"]
            .as_object()
            .unwrap()
            .keys()
            .filter(|key| key.contains(name))
            .cloned()
            .collect::<Vec<_>>()
    };

    relabel("small");
    sandbox.apply(
        &(open_proxy("default", &format!("{{nodePool: {name}, drainTimeout: 15s}}"))
            + &tunnel("db", NODE, database("db"))),
    );
    sandbox.reason("proxy/default", "NodePoolNotFound", name);
    // They come first by name, and no kubelet is behind them.
    let nodes = [("cordoned", "", true), ("control-plane", "node-role.kubernetes.io/control-plane: ''", false)].map(|(role, label, is_cordoned)| {
        format!(
            "---\n{{apiVersion: v1, kind: Node, metadata: {{name: a-{role}, labels: {{node.kubernetes.io/instance-type: small, {label}}}}},
              spec: {{unschedulable: {is_cordoned}, taints: [{{key: absent, effect: NoSchedule}}]}}}}\n"
        )
    });
    sandbox.apply(&nodes.concat());
    assert_contains(&run(&sandbox.tollgate("rollout status proxy/default --wait")).refusal(), &["no NodePool"]);
    sandbox.apply(&pool("small", 1));
    run(&sandbox.tollgate("rollout status proxy/default --wait --timeout 120s")).ok();
    sandbox.ready("tunnel/db");
    sandbox.apply(&pool("small", 2));
    epochs(json!([[1, "small", 2, 1, "Current"]]));
    assert_eq!(sandbox.kubectl(&format!("get nodes -l pool.tollgate.dev/{name}.1 -o name")).ok(), "node/node\n");
    sandbox.pipe("delete -f -", &nodes.concat()).ok();
    assert_eq!(sandbox.list("replicasets").len(), 1, "a new size rolls no pod");

    let address = sandbox.service_address("db");
    eventually("traffic", || reaches(&address, "db"));
    let failures = throughout(
        || reaches(&address, "db"),
        || {
            sandbox.apply(&pool("large", 2));
            sandbox.reason(&object, "NoReadyNode", "no ready node of type large");
            sandbox.until("proxy/default", |proxy| {
                condition(proxy, "Progressing").to_string().contains("cannot be scheduled")
            });
            epochs(json!([[1, "small", 2, 1, "Retiring"], [2, "large", 2, 0, "Current"]]));
            relabel("large");
            epochs(json!([[2, "large", 2, 1, "Current"]]));
        },
    );
    assert_eq!(failures, [""; 0]);
    assert_eq!(node_labels(), [format!("pool.tollgate.dev/{name}.2")]);
    let events = sandbox.list("events --field-selector reason=DeploymentChanged");
    assert_eq!(events.iter().map(|event| text(&event["message"])).collect::<Vec<_>>(), ["changed: nodeSelector"]);

    sandbox.kubectl("scale proxy/default --replicas 0").ok();
    eventually("no pods", || ensure(sandbox.list("pods"), Vec::is_empty));
    sandbox.kubectl(&format!("delete {object} --wait=false")).ok();
    sandbox.reason(&object, "Deleting", "still in use");
    assert_eq!(node_labels().len(), 1);
    sandbox.kubectl("delete proxy/default").ok();
    sandbox.until(&object, Value::is_null);
    assert_eq!((node_labels(), &sandbox.get("node/node")["spec"]["taints"]), (Vec::new(), &Value::Null));
}
