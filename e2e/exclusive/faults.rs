use std::collections::HashMap;

use super::{Restore, scale_to_zero};
use crate::support::{net::*, tollgate::Audit, *};

fn lease_holder() -> Value {
    tollgate::get("lease/tollgate")["spec"]["holderIdentity"].take()
}

/// The address and port of each of Tollgate's connections, with the bytes that the API server has sent on it.
fn sockets_to_the_api_server() -> HashMap<(String, String), usize> {
    let replicas = tollgate::replicas();
    let sockets = run("ss -HOtni state established sport = :6443").ok();
    let socket = |line: &str| {
        let (address, port) = line.split_whitespace().nth(3)?.rsplit_once(':')?;
        let address = address.trim_start_matches("[::ffff:").trim_end_matches(']');
        let sent = line.split_whitespace().find_map(|word| word.strip_prefix("bytes_sent:")?.parse().ok());
        replicas
            .iter()
            .any(|replica| replica.address == address)
            .then(|| ((address.into(), port.into()), sent.unwrap_or(0)))
    };
    sockets.lines().filter_map(socket).collect()
}

fn silence<'a>(sockets: impl Iterator<Item = &'a (String, String)>) -> Vec<Firewall> {
    let rules = sockets.flat_map(|(address, port)| {
        [
            format!("INPUT -s {address} -p tcp --sport {port} -j DROP"),
            format!("OUTPUT -d {address} -p tcp --dport {port} -j DROP"),
        ]
    });
    rules.map(|rule| Firewall::add(&rule)).collect()
}

/// A large edit of each object shows which connections carry its watches. There are at least `count`.
fn silence_watches_of(sandbox: &Sandbox, objects: [&str; 2], count: usize) -> Vec<Firewall> {
    const BALLAST: usize = 60_000;
    let watches = eventually("the watches", || {
        let before = sockets_to_the_api_server();
        let ballast = format!("{:?}{}", std::time::Instant::now(), "x".repeat(BALLAST));
        for object in objects {
            sandbox.patch(object, json!({"metadata": {"annotations": {"ballast": ballast}}}));
        }
        let mut sockets = sockets_to_the_api_server();
        sockets.retain(|socket, sent| before.get(socket).is_some_and(|before| *sent > before + BALLAST));
        ensure(sockets, |sockets| sockets.len() >= count)
    });
    silence(watches.keys())
}

#[track_caller]
fn serves_a_new_tunnel_within_a_minute(sandbox: &Sandbox, name: &str) {
    let manifest = tunnel(name, NODE, database(name));
    within(60, "new Tunnel", || {
        sandbox.pipe("apply --request-timeout 10s -f -", &manifest).result()?;
        sandbox.kubectl(&format!("wait --for condition=Ready --timeout 1s tunnel/{name}")).result()
    });
    assert_eq!(sandbox.forward(name).connect().greeting, name);
}

#[test]
fn a_rolling_restart_fails_no_admission_and_rewrites_nothing() {
    let sandbox = Sandbox::new("restart").with_database();
    set_host("named.test", Some(NODE));
    sandbox.apply(&(tunnel("named", "named.test", 1) + &tunnel("unresolved", "absent.test", 1)));
    sandbox.apply(&proxy(
        "rounded",
        "{template: {spec: {envoy: {resources: {requests: {cpu: '0.010', memory: 1024Ki}}}}}}",
    ));
    sandbox.ready("tunnel/db tunnel/named proxy/default proxy/rounded");
    sandbox.reason("tunnel/unresolved", "HostNotResolved", "");
    // Each leader records once that it is not ready.
    let is_expected = |write: &String| write.starts_with(&format!("create events {}/unresolved.", sandbox.name));
    let own = |writes: Vec<String>| {
        Vec::from_iter(writes.into_iter().filter(|write| write.contains(&sandbox.name) && !is_expected(write)))
    };
    eventually("rest", || ensure(Audit::from_now().writes_over_renewals(2), Vec::is_empty));

    // Earlier tests' namespaces can take minutes to go.
    let going =
        run("kubectl get namespaces --field-selector status.phase=Terminating -o jsonpath={..metadata.name}").ok();
    let audit = Audit::from_now();
    let old = tollgate::leader();
    assert_eq!(throughout(tollgate::admits, tollgate::restart), [""; 0]);
    assert_ne!(tollgate::leader().name, old.name);
    // Longer than a round of lookups and of polls, and it includes a watch being renewed.
    let mut writes = Audit::from_now().writes_over_renewals(11);
    writes.retain(|write| !going.split_whitespace().any(|namespace| write.contains(&format!(" {namespace}/"))));
    writes.retain(|write| !is_expected(write));
    assert_eq!(writes, [""; 0], "at rest only the Lease is written");
    assert_eq!(own(audit.writes()), [""; 0], "so no empty or partial configuration was published either");
}

#[test]
fn a_restart_during_a_dns_outage_keeps_the_name_that_envoy_dials() {
    let sandbox = Sandbox::new("dns-outage");
    set_host("kept.test", Some(NODE));
    sandbox.apply(&(proxy("default", "{replicas: 0}") + &tunnel("db", "kept.test", 1)));
    sandbox.until("tunnel/db", |tunnel| tunnel["status"]["resolvedHost"] == "kept.test");

    let _outage = Firewall::on_dns_from("10.244.0.0/24", "-j REJECT");
    tollgate::restart_at_once();
    let failure = format!("{}/kept.test}}: tollgate::reconcile::tunnel::lookup: cannot resolve the host", sandbox.name);
    eventually("a failed lookup", || ensure(tollgate::leader().log(), |log| log.contains(&failure)));
    // The new leader has then passed over the first Tunnel, and written the configuration again.
    sandbox.apply(&tunnel("later", NODE, 2));
    sandbox.reason("tunnel/later", "NoReadyPod", "");
    let clusters = |config: &Value| text(&config["data"]["clusters.yaml"]);
    let config = sandbox.until("configmap/ktunnels-proxy-default", |config| clusters(config).contains("later_"));
    assert_eq!(sandbox.get("tunnel/db")["status"]["resolvedHost"], "kept.test");
    assert_contains(&clusters(&config), &["\"kept.test.\""]);
}

#[test]
fn a_leader_that_loses_the_lease_stops_writing_and_one_that_quits_hands_it_over() {
    let _restore = Restore;
    let sandbox = Sandbox::new("lease").with_database();
    let usurp = || {
        tollgate::kubectl(&format!(
        r#"patch lease tollgate --type merge -p '{{"spec": {{"holderIdentity": "usurper", "renewTime": "{:.6}"}}}}'"#,
        k8s_openapi::jiff::Timestamp::now()
    )).result().map(drop)
    };
    let failures = throughout(usurp, || {
        eventually("no leader", || ensure(tollgate::total("tollgate_leader"), |leaders| *leaders == 0.0));
        assert!(laptop::doctor(&sandbox.tollgate("doctor")).0.ends_with("certificate leader:fault"));
        let audit = Audit::from_now();
        sandbox.apply(&tunnel("waiting", NODE, 1));
        eventually("warm caches", || {
            ensure(tollgate::total("tollgate_objects{kind=\"Tunnel\",ready=\"false\"}"), |count| *count >= 2.0)
        });
        assert_eq!(
            (audit.writes(), &sandbox.get("tunnel/waiting")["status"]),
            (Vec::new(), &json!({"observedGeneration": -1}))
        );
    });
    assert_eq!(failures, [""; 0]);
    tollgate::kubectl(r#"patch lease tollgate --type merge -p '{"spec": {"holderIdentity": null}}'"#).ok();
    sandbox.ready("tunnel/waiting");

    let old = tollgate::leader();
    let audit = Audit::from_now();
    let mut holders = Background::start(
        "kubectl -n tollgate-system get lease tollgate --watch -o custom-columns=H:.spec.holderIdentity",
    );
    holders.line_with(&old.name);
    tollgate::kubectl(&format!("delete pod {} --wait=false", old.name)).ok();
    // Released, and not left to expire.
    holders.line_with("<none>");
    within(10, "successor", || {
        ensure(lease_holder(), |holder| holder.as_str().is_some_and(|holder| holder != old.name))
    });
    assert!(audit.writes().iter().all(|write| !write.contains(&sandbox.name)));
}

#[test]
fn work_resumes_after_the_api_server_dies_or_the_watches_go_silent() {
    let _restore = Restore;
    let sandbox = Sandbox::new("outage").with_database();
    let replicas = tollgate::replicas();

    let sockets = sockets_to_the_api_server();
    assert!(sockets.len() > 20, "{sockets:?}");
    let silence = silence(sockets.keys());
    serves_a_new_tunnel_within_a_minute(&sandbox, "after-silence");
    drop(silence);

    let connect = sandbox.connect("db");
    run("e2e/cluster signal KILL kube-apiserver").ok();
    assert_eq!(connect.connect().greeting, "db", "the connection waits for the API server");
    serves_a_new_tunnel_within_a_minute(&sandbox, "after-crash");
    assert_eq!(tollgate::replicas(), replicas, "no replica restarted");
}

#[test]
fn a_watch_that_lags_behind_the_others_brings_no_false_ready_and_costs_no_orphan() {
    let sandbox = Sandbox::new("lag");
    sandbox.apply(&(proxy("default", "{replicas: 0}") + &function("hello", "")));
    sandbox.ready("function/hello");

    // On each replica, one of Deployments and two of Proxies.
    let _silence = silence_watches_of(&sandbox, ["deployment/hello", "proxy/default"], 6);
    sandbox.patch("function/hello", json!({"spec": {"image": "localhost/absent:1"}}));
    sandbox.kubectl("delete proxy/default --cascade=orphan").ok();

    let reported = sandbox.until("function/hello", |found| found["status"]["observedGeneration"] == 2);
    assert_eq!(condition(&reported, "Ready")["reason"], "RollingOut");
    let orphan = sandbox.get("configmap/ktunnels-proxy-default");
    assert!(!orphan.is_null() && orphan["metadata"]["ownerReferences"].is_null(), "{orphan}");
}

#[test]
fn a_write_that_has_not_seen_a_child_orphaned_does_not_own_it_again() {
    const CONFIG: &str = "configmap/ktunnels-proxy-default";
    let sandbox = Sandbox::new("lag-orphan");
    sandbox.apply(&(proxy("default", "{replicas: 0}") + &tunnel("db", NODE, 1)));
    sandbox.until(CONFIG, |config| config.to_string().contains("db_"));

    let _silence = silence_watches_of(&sandbox, [CONFIG, "proxy/default"], 8);
    sandbox.kubectl("delete proxy/default --cascade=orphan").ok();
    let audit = Audit::from_now();
    sandbox.kubectl("delete tunnel/db").ok();
    let reads_the_owner = |request: &Value| {
        let object = &request["objectRef"];
        request["verb"] == "list" && object["resource"] == "proxies" && object["namespace"] == *sandbox.name
    };
    eventually("a look at the Proxy", || audit.requests().into_iter().find(reads_the_owner).ok_or("none"));
    let orphan = sandbox.get(CONFIG);
    assert!(!orphan.is_null() && orphan["metadata"]["ownerReferences"].is_null(), "{orphan}");
}

#[test]
fn with_tollgate_scaled_to_zero_everything_else_carries_on() {
    let _restore = Restore;
    let sandbox = Sandbox::new("zero").with_open_database();
    let doomed = Sandbox::new("doomed");
    doomed.apply(
        &(open_proxy("default", "{replicas: 0}")
            + &with_metadata(&tunnel("db", NODE, 1), "finalizers: [example.com/hold]")),
    );
    let address = sandbox.service_address("db");
    let mut connection = eventually("traffic", || Connection::open(&address));
    scale_to_zero();

    assert!(connection.is_open());
    assert_contains(
        &sandbox.dry_run(&tunnel("new", NODE, 1)).refusal(),
        &["failed calling webhook \"mutate.tollgate.dev\""],
    );
    assert_contains(&laptop::doctor(&sandbox.tollgate("doctor")).1, &["Tollgate has no ready pod"]);
    let developer = laptop::Laptop::new(&sandbox, "--clusterrole edit");
    let (checks, fault) = laptop::doctor(&format!("{TOLLGATE} doctor {}", developer.through(&laptop::api_server())));
    assert!(checks.ends_with("webhooks:fault") && fault.contains("failed calling webhook"), "{checks}: {fault}");
    sandbox.kubectl("create configmap other").ok();
    sandbox.kubectl("create service clusterip other --tcp 80").ok();
    run(&format!("kubectl delete namespace {} --wait=false", doomed.name)).ok();
    sandbox.kubectl("delete pods --all").ok();
    eventually("traffic", || reaches(&address, "db"));
    doomed.until("tunnel/db", |tunnel| tunnel["metadata"]["deletionTimestamp"].is_string());
    doomed.patch("tunnel/db", json!({"metadata": {"finalizers": null}}));
    doomed.until(&format!("namespace/{}", doomed.name), Value::is_null);
}
