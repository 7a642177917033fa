use crate::support::{tollgate::WebhookClient, *};

fn wishing(manifest: &str, port: u64) -> String {
    with_metadata(manifest, &format!("annotations: {{tollgate.dev/transit-port: \"{port}\"}}"))
}

fn granted(sandbox: &Sandbox, name: &str, proxy: &str) -> u64 {
    let tunnel = sandbox.until(&format!("tunnel/{name}"), |tunnel| {
        tunnel["status"]["proxy"] == proxy && tunnel["status"]["transitPort"] == annotated_port(tunnel)
    });
    annotated_port(&tunnel)
}

#[test]
fn defaults_and_labels_are_filled_in_and_the_fields_are_explained() {
    let sandbox = Sandbox::new("defaults");
    let tunnel = sandbox.send("create", &manifest("Tunnel", "db", "{host: DB.Test., port: 5432}"));
    assert_eq!(tunnel["spec"], json!({"host": "DB.Test.", "port": 5432, "proxy": {"name": "default"}}));
    let labels = json!({
        "app.kubernetes.io/name": "db",
        "app.kubernetes.io/component": "tunnel",
        "app.kubernetes.io/managed-by": "tollgate",
        "tollgate.dev/proxy": "default",
    });
    assert_eq!(tunnel["metadata"]["labels"], labels);
    for verb in ["create", "apply", "apply --server-side"] {
        assert_eq!(
            sandbox.send(&format!("{verb} --dry-run=server"), &proxy("default", ""))["spec"],
            json!({"replicas": 1})
        );
    }
    sandbox.reason("tunnel/db", "ProxyNotFound", "no Proxy default");
    let table = sandbox.kubectl("get tunnels").ok();
    let header: Vec<_> = table.lines().next().unwrap().split_whitespace().collect();
    assert_eq!(header, ["NAME", "READY", "HOST", "PORT", "PROXY", "TRANSIT", "REASON", "REQUIRES", "AGE"]);
    assert_contains(&table, &["ProxyNotFound", &annotated_port(&tunnel).to_string()]);
    assert_contains(&sandbox.kubectl("explain tunnel.spec.host").ok(), &["DNS name or IP address"]);
}

#[test]
fn a_transit_port_is_right_however_the_tunnel_is_written() {
    let sandbox = Sandbox::new("ports");
    let db = tunnel("db", "db.test", 5432);
    let port = annotated_port(&sandbox.send("create --dry-run=server", &db));
    assert_eq!(annotated_port(&sandbox.send("create", &db)), port, "a dry run leaves no trace");
    assert_eq!(granted(&sandbox, "db", "default"), port);
    assert_eq!(annotated_port(&sandbox.send("replace", &db)), port);
    assert_eq!(annotated_port(&sandbox.send("apply --server-side --force-conflicts", &wishing(&db, 12345))), port);

    sandbox.send("create", &wishing(&tunnel("copy", "db.test", 1), port));
    assert_ne!(granted(&sandbox, "copy", "default"), port);
    let generated = tunnel("x", "db.test", 2).replace("name: x", "generateName: x-");
    let [first, second] =
        [(); 2].map(|()| granted(&sandbox, &text(&sandbox.send("create", &generated)["metadata"]["name"]), "default"));
    assert_ne!(first, second);

    sandbox.kubectl("delete tunnel/db").ok();
    sandbox.apply(&db);
    assert_eq!(granted(&sandbox, "db", "default"), port, "a Tunnel applied again gets its old port");

    sandbox.apply(&wishing(&tunnel_on("busy", "holder", "db.test", 3), port));
    assert_eq!(granted(&sandbox, "holder", "busy"), port);
    sandbox.apply(&tunnel_on("idle", "db", "db.test", 5432));
    assert_eq!(granted(&sandbox, "db", "idle"), port);
    sandbox.apply(&tunnel_on("busy", "db", "db.test", 5432));
    let moved = granted(&sandbox, "db", "busy");
    assert_ne!(moved, port);
    assert_eq!(granted(&sandbox, "holder", "busy"), port);
    let service = sandbox.until("service/db", |service| service["spec"]["ports"][0]["targetPort"] == moved);
    assert_eq!(service["spec"]["selector"], json!({"ktunnels.int128.github.io/proxy": "busy"}));
}

#[test]
fn likely_mistakes_get_warnings_and_a_taken_name_is_refused() {
    let sandbox = Sandbox::new("warnings");
    sandbox.apply(&(proxy("staging", "{replicas: 0}") + &tunnel_on("staging", "first", "db.test", 1)));
    sandbox.kubectl("create service clusterip taken --tcp 80").ok();
    for (manifest, expected) in [
        (
            tunnel_on("stagign", "a", "a.test", 1),
            "Warning: spec.proxy.name: no Proxy \"stagign\" here; did you mean \"staging\"?\n",
        ),
        (tunnel("a", "a.test", 1), "Warning: spec.proxy.name: no Proxy \"default\" here; the Tunnel waits for it\n"),
        (tunnel_on("staging", "a", "DB.test.", 1), "Warning: spec.host: Tunnel first has the same host and port\n"),
        (
            tunnel_on("staging", "a", "012.0.0.1", 1),
            "Warning: spec.host: is read as 10.0.0.1; write it that way if you mean it\n",
        ),
        (
            tunnel_on("staging", "taken", "a.test", 1),
            "metadata.name: a Service named taken exists and is not this Tunnel's; choose another name\n",
        ),
    ] {
        eventually(expected, || ensure(sandbox.dry_run(&manifest).stderr, |printed| printed.ends_with(expected)));
    }
}

#[test]
fn only_someone_who_may_run_pods_chooses_the_image() {
    let sandbox = Sandbox::new("rights");
    sandbox.kubectl("create rolebinding limited --clusterrole tollgate-edit --user limited").ok();
    sandbox.kubectl("create rolebinding editors --clusterrole edit --group editors").ok();
    sandbox.kubectl("create rolebinding viewer --clusterrole view --user viewer").ok();
    let with_image =
        |image: &str| proxy("edge", &format!("{{replicas: 0, template: {{spec: {{envoy: {{image: {image}}}}}}}}}"));
    let apply_as = |who: &str, manifest: &str| sandbox.pipe(&format!("apply --as {who} -f -"), manifest);

    eventually("the binding", || apply_as("limited", &with_image("null")).result());
    let refusal = apply_as("limited", &with_image("localhost/a:1")).refusal();
    assert_contains(
        &refusal,
        &["spec.template.spec.envoy.image: decides what a pod runs", "create pods or Deployments"],
    );
    let placed = proxy(
        "placed",
        "{nodePool: a, template: {spec: {serviceAccountName: a, priorityClassName: system-node-critical, imagePullSecrets: [{name: a}]}}}",
    );
    assert_contains(
        &apply_as("limited", &placed).refusal(),
        &[
            "spec.nodePool: decides what",
            "serviceAccountName: decides what",
            "priorityClassName: decides what",
            "imagePullSecrets: decides what",
        ],
    );
    apply_as("someone --as-group editors", &with_image("localhost/a:1")).ok();
    apply_as(
        "limited",
        &with_image("localhost/a:1").replace("replicas: 0", "replicas: 0, allowedDestinations: [{ports: [1]}]"),
    )
    .ok();
    assert_contains(
        &apply_as("limited", &with_image("localhost/b:1")).refusal(),
        &["envoy.image: decides what a pod runs"],
    );

    sandbox.kubectl("get proxies --as viewer").ok();
    assert_contains(&sandbox.kubectl("delete proxy/edge --as viewer").refusal(), &["cannot delete"]);
    assert_eq!(sandbox.get("proxy/edge")["metadata"]["annotations"]["tollgate.dev/created-by"], "limited");
}

#[test]
fn a_bad_request_gets_a_4xx_and_a_review_always_gets_its_uid() {
    let client = WebhookClient::new();
    let replica = tollgate::replicas().remove(0);
    let good = tollgate::review(json!({"host": "db.test", "port": 1}));
    let edited = |from: &str, to: &str| String::from_utf8(good.clone()).unwrap().replace(from, to).into_bytes();
    for path in ["/mutate", "/validate"] {
        let post = |content_type, body: &[u8]| client.post(&replica, path, content_type, body).unwrap();
        assert_eq!(post("application/json", b"{\"request\": ").0, 400);
        assert_eq!(post("application/json", b"{}").0, 400);
        assert_eq!(post("application/json", "[".repeat(100_000).as_bytes()).0, 400);
        assert_eq!(post("text/plain", &good).0, 415);
        let oversize = format!(
            "POST {path} HTTP/1.1\r\nHost: test\r\nContent-Type: application/json\r\nContent-Length: {}",
            (7 << 20) + 1
        );
        assert_eq!(net::http(client.connect(&replica).unwrap(), &oversize, b"").unwrap().0, 413);

        let padding = format!("\"padding\":\"{}\",\"name\"", "x".repeat(6 << 20));
        let mutated = edited("\"name\"", "\"annotations\":{\"tollgate.dev/created-by\":\"someone\"},\"name\"");
        for (body, refusal) in [
            (mutated.clone(), None),
            (String::from_utf8(mutated).unwrap().replace("\"name\"", &padding).into_bytes(), None),
            (edited("Tunnel", "Stranger"), None),
            (edited("CREATE", "DELETE"), None),
            (edited("\"object\"", "\"other\""), Some("object: is missing")),
            (edited("\"name\":\"db\"", "\"name\":7"), Some("request has the wrong shape")),
            (tollgate::review(json!({"host": "x".repeat(200_000)})), Some("spec: is larger than 128 KiB")),
        ] {
            let (status, answer) = post("application/json; charset=utf-8", &body);
            let response = serde_json::from_str::<Value>(&answer).unwrap()["response"].take();
            assert_eq!(
                (status, &response["uid"], &response["allowed"]),
                (200, &json!("the-uid"), &json!(refusal.is_none())),
                "{answer}"
            );
            assert_contains(&answer, refusal.as_slice());
        }
    }
}

#[test]
fn metrics_count_admissions_reconciles_objects_and_ports() {
    let sandbox = Sandbox::new("metrics").with_database();
    sandbox.dry_run(&tunnel("bad", "", 1)).refusal();
    for series in [
        "tollgate_admissions_total{kind=\"Tunnel\",operation=\"CREATE\",result=\"allowed\",webhook=\"validate\"}",
        "tollgate_admissions_total{kind=\"Tunnel\",operation=\"CREATE\",result=\"refused\",webhook=\"mutate\"}",
        "tollgate_admission_duration_seconds_count",
        "tollgate_reconciles_total{controller=\"tunnel\"}",
        "tollgate_reconcile_duration_seconds_count{controller=\"proxy\"}",
        "tollgate_queue_wait_seconds_count",
        "tollgate_objects{kind=\"Tunnel\",ready=\"true\"}",
        "tollgate_transit_ports_in_use",
        "tollgate_certificate_expiry_timestamp_seconds",
        "process_resident_memory_bytes",
    ] {
        assert!(tollgate::total(series) > 0.0, "{series}");
    }
    assert_eq!(tollgate::total("tollgate_leader"), 1.0);
    let scraped = net::get(&tollgate::leader().address, 8080, "/metrics").unwrap().1;
    assert_contains(
        &scraped,
        &["tollgate_queue_depth{", "tollgate_queue_retries_total{", "tollgate_reconcile_errors_total{"],
    );
    assert!(!scraped.contains(&sandbox.name));
}
