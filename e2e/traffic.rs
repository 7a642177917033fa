//! Bytes through Envoy.

use std::collections::HashSet;

use crate::support::{net::*, *};

fn pod_identities(sandbox: &Sandbox) -> Vec<(Value, Value)> {
    sandbox
        .pods()
        .iter()
        .map(|pod| (pod["metadata"]["uid"].clone(), pod["status"]["containerStatuses"][0]["restartCount"].clone()))
        .collect()
}

#[test]
fn a_port_forward_works_the_moment_a_tunnel_is_ready() {
    let sandbox = Sandbox::new("ready");
    sandbox.apply(&proxy("default", "{replicas: 2}"));
    sandbox.until("deployment/ktunnels-proxy-default", |found| found["status"]["readyReplicas"] == 2);
    set_host("xn--bcher-kva.my_db.test", Some(NODE));
    for (index, host) in [NODE, " BÜCHER.My_DB.test. ", "[fd00:244::1]"].iter().cycle().take(12).enumerate() {
        // Every other round edits the last Tunnel, whose old Ready must not count.
        let name = format!("db{}", index / 2);
        let greeting = format!("round {index}");
        let port = database_at(if host.contains(':') { "fd00:244::1" } else { NODE }, 0, &greeting);
        sandbox.apply(&tunnel(&name, host, port));
        sandbox.ready(&format!("tunnel/{name}"));
        assert_eq!(sandbox.forward(&name).connect().greeting, greeting);
    }
}

#[test]
fn a_change_closes_its_own_connections_and_no_others() {
    let sandbox = Sandbox::new("changes").with_database();
    let pods = pod_identities(&sandbox);
    let steady = sandbox.forward("db");
    let mut bystander = steady.connect();
    let port = database("old");
    database_at(&extra_address(201), port, "new host");
    let names = ["deleted", "rehosted", "reported", "moved"];
    sandbox.apply(&names.map(|name| tunnel(name, NODE, port)).concat());
    sandbox.ready("tunnels --all");
    let forwards = names.map(|name| sandbox.forward(name));
    let mut connections = forwards.each_ref().map(Forward::connect);

    let edited = ["rehosted", "reported"];
    let transit_ports = || edited.map(|name| sandbox.get(&format!("tunnel/{name}"))["status"]["transitPort"].take());
    let before = transit_ports();

    sandbox.kubectl("delete tunnel/deleted").ok();
    let edits = [
        tunnel("rehosted", "10.244.0.201", port),
        tunnel("reported", NODE, database("new port")),
        tunnel_on("other", "moved", NODE, port),
    ];
    sandbox.apply(&edits.concat());
    within(15, "closes", || ensure(connections.each_mut().map(Connection::is_open), |open| *open == [false; 4]));

    // New forwards: kubectl exits if one of the pings above met its connection closing.
    sandbox.ready("tunnel/rehosted tunnel/reported");
    assert_eq!(edited.map(|name| sandbox.forward(name).connect().greeting), ["new host", "new port"]);
    assert_eq!(transit_ports(), before);
    assert!(bystander.is_open());
    assert_eq!(pod_identities(&sandbox), pods);
    sandbox.until("service/deleted", Value::is_null);
}

#[test]
fn a_reset_from_the_database_does_not_end_the_port_forward() {
    let sandbox = Sandbox::new("reset").with_database();
    let forward = sandbox.forward("db");
    let mut bystander = forward.connect();
    for _ in 0..5 {
        assert_eq!(forward.connect().say("!").unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    }
    assert!(bystander.is_open());
}

#[test]
fn psql_talks_tls_to_postgresql_several_times_over_one_forward() {
    let postgres = postgres::Postgres::start("postgres.test", 202);
    let sandbox = Sandbox::new("psql");
    sandbox.apply(&(proxy("default", "") + &tunnel("db", "postgres.test", 5432)));
    sandbox.ready("tunnel/db");
    let forward = sandbox.forward("db");
    for round in 0..8 {
        let query = format!("select ssl, {round} from pg_stat_ssl where pid = pg_backend_pid()");
        assert_eq!(postgres.query(&forward, &query), format!("t|{round}\n"));
    }
}

#[test]
fn envoy_logs_and_counts_each_connection_and_hides_its_admin_interface() {
    let sandbox = Sandbox::new("envoy").with_database();
    assert!(sandbox.forward("db").connect().is_open());
    let pod = sandbox.pods().remove(0);
    let name = text(&pod["metadata"]["name"]);
    let address = text(&pod["status"]["podIP"]);

    let entry: Value = eventually("a log line", || {
        let log = sandbox.kubectl(&format!("logs {name}")).ok();
        log.lines().find_map(|line| serde_json::from_str(line).ok()).ok_or(log)
    });
    assert_eq!((&entry["tunnel"], &entry["bytes_received"]), (&json!("db"), &json!(5)));
    let stats = get(&address, 9901, "/stats/prometheus").unwrap().1;
    assert_contains(
        &stats,
        &["envoy_tcp_downstream_cx_total{envoy_tcp_prefix=\"db\"} 1", "envoy_server_concurrency{} 2"],
    );
    for request in ["GET /config_dump", "POST /quitquitquit", "POST /stats", "GET /stats/../config_dump"] {
        assert_eq!(
            http(tcp(&address, 9901).unwrap(), &format!("{request} HTTP/1.1\r\nHost: test"), b"").unwrap().0,
            404,
            "{request}"
        );
    }
    assert_eq!(items(&pod["spec"]["volumes"]).len(), 1, "no token is mounted");
}

#[test]
fn behind_a_network_policy_a_tunnel_turns_ready_unconfirmed() {
    let sandbox = Sandbox::new("hidden").with_database();
    let firewall = Firewall::add(&format!(
        "FORWARD -d {} -p tcp --dport 9901 -j DROP",
        text(&sandbox.pods()[0]["status"]["podIP"])
    ));
    sandbox.apply(&tunnel("late", NODE, database("late")));
    sandbox.reason("tunnel/late", "PortNotLoaded", "port 9901");
    assert_eq!(sandbox.reason("tunnel/late", "Unconfirmed", "")["status"]["ready"], true);
    assert_eq!(sandbox.forward("late").connect().greeting, "late");
    assert_eq!(condition(&sandbox.get("tunnel/db"), "Ready")["reason"], "Loaded");
    drop(firewall);
    sandbox.reason("tunnel/late", "Loaded", "");
}

#[test]
fn the_real_envoy_loads_every_golden_configuration() {
    let mut loaded = HashSet::new();
    // The golden files have words in place of Envoy's key.
    let issued = rcgen::generate_simple_self_signed(["envoy.test".to_string()]).unwrap();
    let [certificate, key] = [issued.cert.pem(), issued.signing_key.serialize_pem()].map(|pem| json!(pem).to_string());
    let files = std::fs::read_dir("src/render/golden").unwrap().map(|entry| entry.unwrap().path());
    for path in files.filter(|path| path.extension().unwrap() == "snap") {
        let snapshot = std::fs::read_to_string(&path).unwrap();
        let (_header, documents) = snapshot.split_once("\n---\n").unwrap();
        for config_map in serde_saphyr::from_multiple::<Value>(documents)
            .unwrap()
            .iter()
            .filter(|object| object["kind"] == "ConfigMap")
        {
            let directory = tempfile::tempdir().unwrap();
            let root = directory.path().display().to_string();
            for (name, content) in config_map["data"].as_object().unwrap() {
                let content = text(content).replace("\"CERTIFICATE\"", &certificate).replace("\"KEY\"", &key);
                std::fs::write(directory.path().join(name), content.replace("/etc/envoy", &root)).unwrap();
            }
            // In a network of its own, where it can bind its ports and reach nothing.
            let envoy = format!(
                "envoy -c {root}/envoy.json --disable-hot-restart --concurrency 1 --reject-unknown-dynamic-fields"
            );
            let process =
                Background::start(&format!("unshare --net sh -c 'ip link set lo up && exec {envoy} 2>/dev/null'"));
            let inside = format!("nsenter --net --target {}", process.child.id());
            let fetch =
                |path: &str| run(&format!("{inside} busybox wget -q -O - http://127.0.0.1:9901{path}")).result();
            let stats = eventually("Envoy", || fetch("/ready").and_then(|_| fetch("/stats")));

            let listeners = text(&config_map["data"]["listeners.yaml"]);
            let version = listeners.lines().next().unwrap().replace("version_info: ", "");
            // With Envoy's own static one.
            let count = |file: &str| text(&config_map["data"][file]).matches("\n-").count() + 1;
            let sidecars = usize::from(config_map["data"]["sign-in.jsonl"].is_string());
            let expected = [
                format!("lds.version_text: {version}"),
                format!("cds.version_text: {version}"),
                format!("total_listeners_active: {}\n", count("listeners.yaml")),
                format!("active_clusters: {}\n", count("clusters.yaml") + sidecars),
            ];
            assert_contains(&stats, &expected.each_ref().map(String::as_str));
            let sockets = run(&format!("{inside} ss -Htln")).ok();
            assert_eq!(
                sockets.lines().count(),
                count("listeners.yaml") - listeners.matches("{pipe: ").count(),
                "only the Tunnels and ports 9901 and 9902 are on TCP:\n{sockets}"
            );
            loaded.insert(path.clone());
        }
    }
    assert!(loaded.len() >= 3);
}
