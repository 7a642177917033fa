//! The optional fields of Tunnels and Proxies.

use crate::support::{net::*, *};

fn with_options(name: &str, host: &str, port: u16, options: &str) -> String {
    manifest("Tunnel", name, &format!("{{host: {host}, port: {port}, {options}}}"))
}

#[test]
fn timeouts_limits_and_health_checks_take_effect() {
    let sandbox = Sandbox::new("options");
    let port = database("db");
    let address = extra_address(205);
    let _black_hole = Firewall::add(&format!("INPUT -d {address} -p tcp --dport 1 -j DROP"));
    set_host("checked.test", Some(&address));
    let tunnels = [
        with_options("idle", NODE, port, "idleTimeout: 1s"),
        with_options("single", NODE, port, "maxConnections: 1"),
        with_options("slow", &address, 1, "connectTimeout: 200ms"),
        with_options("checked", &address, port, "healthCheck: {interval: 1s}"),
        with_options("named", "checked.test", port, "healthCheck: {interval: 1h}"),
    ];
    sandbox.apply(&(open_proxy("default", "{}") + &tunnels.concat()));
    sandbox.ready("tunnels --all");
    let pod = sandbox.pods().remove(0);
    let open = |name: &str| {
        Connection::open(&format!(
            "{}:{}",
            text(&pod["status"]["podIP"]),
            annotated_port(&sandbox.get(&format!("tunnel/{name}")))
        ))
    };
    let logged = |name: &str| {
        eventually("a log line", || {
            let log = sandbox.kubectl(&format!("logs {}", text(&pod["metadata"]["name"]))).ok();
            log.lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok())
                .find(|entry| entry["tunnel"] == name)
                .ok_or(log)
        })
    };

    let mut idle = eventually("a greeting within the idle time", || open("idle"));
    let mut only = open("single").unwrap();
    assert!(open("single").is_err() && open("slow").is_err());
    assert_contains(&text(&logged("single")["flags"]), &["UO"]);
    assert!(logged("slow")["duration_ms"].as_u64() < Some(5000), "sooner than the default");
    logged("idle");
    assert_eq!((idle.is_open(), only.is_open()), (false, true));

    // On a busy machine the greeting itself can take the idle time.
    let silent = sandbox.tollgate("connect idle:0 -- bash -c 'cat </dev/tcp/127.0.0.1/$TOLLGATE_IDLE_PORT'");
    let warning = "warning: idle: a connection was closed after the Tunnel's idleTimeout of 1s";
    eventually("the warning", || ensure(run(&silent).stderr, |said| said.contains(warning)));
    assert_contains(
        &text(&sandbox.get("configmap/ktunnels-proxy-default")["data"]["listeners.yaml"]),
        &[r#"idle_timeout: "0s",stat_prefix: "single""#],
    );

    let reachable = |status: &str| {
        ["tunnel/checked", "tunnel/named"]
            .map(|name| sandbox.until(name, |tunnel| condition(tunnel, "Reachable")["status"] == status))
    };
    assert_eq!(reachable("False")[1]["status"]["ready"], true);
    database_at(&address, port, "late");
    reachable("True");
    assert_eq!(open("named").unwrap().greeting, "late");
    assert_eq!(condition(&sandbox.get("tunnel/idle"), "Reachable"), Value::Null);
}

#[test]
fn a_client_that_has_gone_stops_counting_although_the_database_never_closes() {
    let sandbox = Sandbox::new("gone");
    let server = std::net::TcpListener::bind((NODE, 0)).unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let greet = |mut stream: std::net::TcpStream| std::io::Write::write_all(&mut stream, b"db\n").map(|()| stream);
        server.incoming().flatten().take(1000).map(greet).collect::<Vec<_>>()
    });
    let tunnels = [("vanished", ""), ("closed", "idleTimeout: 20s")];
    let tunnels = tunnels.map(|(name, more)| with_options(name, NODE, port, &format!("maxConnections: 1, {more}")));
    sandbox.apply(&(open_proxy("default", "{}") + &tunnels.concat()));
    sandbox.ready("tunnels --all");
    let pod = text(&sandbox.pods()[0]["status"]["podIP"]);
    let [vanished, closed] = ["vanished", "closed"].map(|name| annotated_port(&sandbox.get(&format!("tunnel/{name}"))));

    reaches(&format!("{pod}:{closed}"), "db").unwrap();
    let held = tcp(&pod, vanished as u16).unwrap();
    held.peek(&mut [0]).unwrap();
    // Its host answers as one that has restarted would, and only when Envoy sends something.
    let rule = format!(
        "INPUT -s {pod} -p tcp --dport {} -j REJECT --reject-with tcp-reset",
        held.local_addr().unwrap().port()
    );
    let _restarted = Firewall::add(&rule);
    assert!(Connection::open(&format!("{pod}:{vanished}")).is_err());
    for port in [closed, vanished] {
        eventually("a free slot", || reaches(&format!("{pod}:{port}"), "db"));
    }
}

#[test]
fn new_connections_follow_a_dns_failover_and_an_outage_cuts_none() {
    let sandbox = Sandbox::new("failover");
    let port = database("primary");
    let standby = extra_address(206);
    database_at(&standby, port, "standby");
    set_host("failover.test", None);
    sandbox.apply(&(proxy("default", "{}") + &tunnel("db", "failover.test", port)));
    sandbox.reason("tunnel/db", "HostNotResolved", "check spec.host");
    let logged = format!(
        "object={}/failover.test}}: tollgate::reconcile::tunnel::lookup: cannot resolve the host",
        sandbox.name
    );
    assert_contains(&tollgate::leader().log(), &[&logged]);
    set_host("failover.test", Some(NODE));
    sandbox.reason("tunnel/db", "Loaded", "");
    let forward = sandbox.forward("db");
    let mut old = forward.connect();

    set_host("failover.test", Some(&standby));
    within(13, "the standby", || reaches(&forward.address, "standby"));
    let outage = Firewall::on_dns_from(&text(&sandbox.pods()[0]["status"]["podIP"]), "-j REJECT");
    eventually("a failed lookup", || ensure(outage.packets(), |packets| *packets > 0));
    assert_eq!(forward.connect().greeting, "standby");
    assert!(old.is_open() && old.greeting == "primary");
}

#[test]
fn pod_options_scaling_the_budget_and_the_network_policy() {
    let sandbox = Sandbox::new("production");
    sandbox.kubectl("create serviceaccount edge").ok();
    run(&format!("kubectl create priorityclass {} --value 7", sandbox.name)).ok();
    let spec = format!(
        "{{allowFrom: [{{podSelector: {{}}}}], drainTimeout: 2s, template: {{metadata: {{labels: {{team: data}}, annotations: {{note: x}}}}, spec: {{
            serviceAccountName: edge, priorityClassName: {}, tolerations: [{{key: dedicated, operator: Exists}}],
            topologySpreadConstraints: [{{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}}],
            affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{{matchExpressions: [{{key: spot, operator: DoesNotExist}}]}}]}}}}}}}}}}}}",
        sandbox.name
    );
    sandbox.apply(&proxy("default", &spec));
    sandbox.ready("proxy/default");
    let pod = sandbox.pods().remove(0);
    let metadata = &pod["metadata"];
    let running = &pod["spec"];
    assert_eq!(
        [
            &metadata["labels"]["team"],
            &metadata["annotations"]["note"],
            &running["serviceAccountName"],
            &running["tolerations"][0]["key"]
        ],
        ["data", "x", "edge", "dedicated"]
    );
    assert!(
        running["priority"] == 7
            && running["affinity"].is_object()
            && running["topologySpreadConstraints"][0]["labelSelector"].is_object()
    );

    let budget = "pdb/ktunnels-proxy-default";
    let policy = "networkpolicy/ktunnels-proxy-default";
    let rules = sandbox.get(policy)["spec"]["ingress"].take();
    assert_eq!((&rules[0]["ports"][0]["port"], &rules[1]), (&json!(9901), &json!({"from": [{"podSelector": {}}]})));
    assert_eq!(rules[0]["ports"][1]["port"], 9902);
    let tollgate = &rules[0]["from"][0]["podSelector"]["matchLabels"]["app.kubernetes.io/name"];
    assert_eq!(items(&tollgate::get(&format!("pods -l app.kubernetes.io/name={}", text(tollgate)))["items"]).len(), 2);
    assert_eq!(sandbox.get(budget), Value::Null);
    // Scaling passes no webhook, so the bound is the schema's.
    let too_many = sandbox.kubectl("scale proxy/default --replicas 101").refusal();
    assert_contains(&too_many, &["spec.replicas", "less than or equal to 100"]);
    sandbox.kubectl("scale proxy/default --replicas 2").ok();
    sandbox.until(budget, |budget| budget["status"]["disruptionsAllowed"] == 1);
    sandbox.until("proxy/default --subresource scale", |scale| scale["status"]["replicas"] == 2);

    sandbox.patch("proxy/default", json!({"spec": {"replicas": 1, "allowFrom": []}}));
    sandbox.until(budget, Value::is_null);
    assert_eq!(items(&sandbox.get(policy)["spec"]["ingress"]).len(), 1);
    sandbox.patch("proxy/default", json!({"spec": {"allowFrom": null}}));
    sandbox.until(policy, Value::is_null);
}
