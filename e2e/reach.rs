//! Who can get a connection to a Tunnel, and to which pods `tollgate-connect` leads.

use crate::support::{net::*, *};

const POLICY: &str = "networkpolicy/ktunnels-proxy-default";

/// Gives the prefix that runs a command in a new pod.
fn client_pod(sandbox: &Sandbox) -> String {
    sandbox.busybox("client", &["sleep", "3600"]);
    format!("kubectl -n {} exec client --", sandbox.name)
}

#[test]
fn a_proxy_serves_only_port_forwards_until_allow_from_names_a_peer() {
    let sandbox = Sandbox::new("closed");
    let (port, dialled) = counting_database(NODE, 0, "db");
    sandbox.apply(&(proxy("default", "{drainTimeout: 3m}") + &tunnel("db", NODE, port)));
    sandbox.ready("tunnel/db");
    let other = Sandbox::new("closed-other");
    let client = client_pod(&other);
    let addresses = [sandbox.service_address("db"), sandbox.pod_address("db")];
    let greetings = || addresses.each_ref().map(|address| greeting_from(&client, address));
    assert_eq!(greetings(), ["", ""]);
    assert!(reaches(&addresses[1], "db").is_err());
    assert_eq!(dialled.load(std::sync::atomic::Ordering::SeqCst), 0);
    assert_eq!(sandbox.forward("db").connect().greeting, "db");

    // A Proxy that cannot have its NetworkPolicy stays closed.
    sandbox.apply("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: ktunnels-proxy-default}, spec: {podSelector: {matchLabels: {a: b}}}}");
    let peers = json!([{"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "client"}}}]);
    let allow_from = |peers: &Value| sandbox.patch("proxy/default", json!({"spec": {"allowFrom": peers}}));
    allow_from(&peers);
    sandbox.reason("proxy/default", "Conflict", "NetworkPolicy ktunnels-proxy-default exists");
    assert_contains(&text(&sandbox.get("configmap/ktunnels-proxy-default")["data"]["listeners.yaml"]), &["127.0.0.1"]);
    sandbox.kubectl(&format!("delete {POLICY}")).ok();
    eventually("both ways", || ensure(greetings(), |greetings| *greetings == ["db", "db"]));

    // The kubelet gives a draining pod no new listeners, so the policy stays until that pod is stopped.
    let mut open = Connection::open(&addresses[1]).unwrap();
    sandbox.kubectl("delete pods --all --wait=false").ok();
    eventually("a new pod", || {
        ensure(sandbox.pods(), |pods| pods.len() == 1 && condition(&pods[0], "Ready")["status"] == "True")
    });
    assert!(open.is_open());
    allow_from(&Value::Null);
    within(20, "no policy", || ensure(sandbox.get(POLICY), Value::is_null));
    assert!(!open.is_open());
    assert_eq!(greetings(), ["", ""]);
}

#[test]
fn source_ranges_hold_at_a_node_port_and_at_the_pod() {
    let sandbox = Sandbox::new("ranges");
    let [listed, unlisted] = [1, 2].map(Outsider::new);
    let port = database("db");
    let exposed = |range: &str| {
        manifest(
            "Tunnel",
            "db",
            &format!(
                "{{host: {NODE}, port: {port}, expose: {{sourceRanges: [{range}, {range}/32, 'fd00:245::/64']}}}}"
            ),
        )
    };
    let objects = proxy("default", "{}") + &exposed(&listed.address) + &tunnel("other", NODE, database("other"));
    assert!(!sandbox.pipe("apply -f -", &objects).warnings().contains("spec.expose"));
    sandbox.ready("tunnels --all");
    let endpoint =
        text(&sandbox.until("tunnel/db", |tunnel| tunnel["status"]["endpoints"].is_array())["status"]["endpoints"][0]);
    let pod = sandbox.pod_address("db");
    let admits = |outsider: &Outsider| {
        eventually("the listed client", || {
            ensure(greeting_from(&outsider.prefix(), &endpoint), |greeting| greeting == "db")
        });
    };
    admits(&listed);
    assert_eq!(greeting_from(&listed.prefix(), &sandbox.pod_address("other")), "");
    let client = client_pod(&sandbox);
    for prefix in [unlisted.prefix(), client] {
        for address in [&endpoint, &pod, &sandbox.service_address("db"), &sandbox.service_address("db-external")] {
            assert_eq!(greeting_from(&prefix, address), "", "{prefix} to {address}");
        }
    }
    assert_eq!(sandbox.connect("db").connect().greeting, "db");
    let clients =
        eventually("log lines", || ensure(json!(sandbox.access_log()).to_string(), |log| log.contains("10.245.")));
    assert_contains(&clients, &[&format!("\"client\":\"{}:", listed.address)]);

    sandbox.apply(&exposed(&unlisted.address));
    admits(&unlisted);
    assert_eq!(greeting_from(&listed.prefix(), &endpoint), "");
}

#[test]
fn the_role_for_connecting_reaches_only_a_proxys_pods() {
    let sandbox = Sandbox::new("connect-role").with_database();
    sandbox.busybox("postgres", &["nc", "-ll", "-p", "5432", "-e", "busybox", "echo", "postgres"]);
    sandbox.kubectl("create rolebinding admin --clusterrole admin --user admin").ok();
    let bind = "create rolebinding connect --clusterrole tollgate-connect --user developer --user editor --as admin";
    eventually("a namespace's admin to grant it", || sandbox.kubectl(bind).result());
    sandbox.kubectl("create rolebinding edit --clusterrole edit --user editor").ok();
    sandbox.kubectl("create role own --verb get,create --resource pods,pods/portforward").ok();
    sandbox.kubectl("create rolebinding own --role own --user unrelated").ok();
    eventually("the bindings", || sandbox.kubectl("auth can-i get pods --as unrelated").result());

    let forward = |user: &str, target: &str| {
        format!("kubectl -n {} port-forward --address 127.0.0.1 --as {user} {target}", sandbox.name)
    };
    for websockets in [true, false] {
        let line = format!(
            "timeout 30 env KUBECTL_PORT_FORWARD_WEBSOCKETS={websockets} {}",
            forward("developer", "pod/postgres :5432")
        );
        assert_contains(&run(&line).refusal(), &["reaches only a Proxy's pods"]);
    }
    assert_eq!(Forward::start(&forward("developer", "svc/db :proxy")).connect().greeting, "db");
    assert_eq!(Forward::start(&sandbox.tollgate("connect db:0 --as developer")).connect().greeting, "db");
    for user in ["editor", "admin", "unrelated"] {
        assert_eq!(Forward::start(&forward(user, "pod/postgres :5432")).connect().greeting, "postgres", "{user}");
    }

    let ended = run(&sandbox.tollgate("session end -A --user developer")).refusal();
    assert_contains(&ended, &["Tunnels that do not require Sessions are not cut: ", &format!("{}/db", sandbox.name)]);
}
