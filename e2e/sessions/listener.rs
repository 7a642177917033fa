//! Who gets through Envoy, and what it logs.

use std::sync::atomic::Ordering::SeqCst;

use crate::support::{net::*, sessions::*, *};

#[test]
fn only_the_holder_gets_through_and_nobody_else_makes_envoy_dial() {
    let sandbox = Sandbox::new("holder");
    let (port, dials) = counting_database(NODE, 0, "db");
    sandbox
        .apply(&(open_proxy("default", "{}") + &tunnel("db", NODE, port) + &guarded("other", NODE, database("other"))));
    let open = sandbox.connect("db");
    let mut before = open.connect();
    sandbox.apply(&guarded("db", NODE, port));
    before.closes_within(15);
    sandbox.ready("tunnels --all");

    sandbox.user("alice", &["connect"]);
    let [alice, bob] = [Key::new(), Key::new()];
    let hers = sandbox.send("create --as alice", &alice.session("hers", json!({})));
    let his = sandbox.send("create", &bob.session("his", json!({"spec": {"tunnel": "other"}})));
    sandbox.ready("sessions --all");
    let address = sandbox.pod_address("db");
    assert_eq!(bob.greeting(&sandbox.pod_address("other"), &his), "other");

    for (who, session, options) in [
        ("another key", &hers, bob.options()),
        ("another Tunnel's Session", &his, bob.options()),
        ("no key", &hers, String::new()),
        ("her key under another name", &his, alice.options()),
        ("TLS 1.2", &hers, alice.options() + " -tls1_2"),
    ] {
        assert_eq!(greeting(&address, session, &options), "", "{who}");
    }
    let control = format!("{}:9902", address.split(':').next().unwrap());
    let listeners = text(&sandbox.get("configmap/ktunnels-proxy-default")["data"]["listeners.yaml"]);
    let name = listeners.split('"').find(|word| word.ends_with(".invalid")).unwrap();
    let stop = format!("timeout 60 openssl s_client -quiet -connect {control} -servername {name} {}", alice.options());
    assert_contains(&pipe(&stop, "POST /quitquitquit HTTP/1.1\r\nHost: a\r\n\r\n").refusal(), &["alert"]);
    let forward = sandbox.forward("db");
    for bare in [&forward.address, &sandbox.service_address("db"), &open.address] {
        assert_eq!(Connection::open(bare).map(|connection| connection.greeting).ok(), None);
    }
    assert_eq!(alice.greeting(&address, &hers), "db");
    assert_eq!(dials.load(SeqCst), 2, "one from before Sessions were required, and hers");
    assert!(!alice.has_got_a_ticket());

    // Envoy writes its log in order, so the strangers' lines would have come first.
    let of_hers = |line: &Value| line["user"] == "alice" || line["session"] == "hers";
    let log = eventually("her lines", || {
        ensure(sandbox.access_log(), |log| log.iter().any(|line| of_hers(line) && line["event"] == "TcpConnectionEnd"))
    });
    assert_eq!(log.iter().filter(|line| of_hers(line)).count(), 2, "{log:?}");

    // Expiry is judged at the accept, so a client must not be able to hold a handshake open. The read gives up after 30 s.
    let (ip, port) = address.split_once(':').unwrap();
    assert_eq!(std::io::Read::read(&mut tcp(ip, port.parse().unwrap()).unwrap(), &mut [0]).unwrap(), 0);

    run(&sandbox.tollgate("session end hers")).ok();
    assert_eq!(alice.greeting(&address, &hers), "", "the listener's last Session is removed too");
}

#[test]
fn any_name_and_reason_stay_text_in_the_log_and_the_record() {
    let sandbox = Sandbox::new("record").with_guarded_database("{}");
    sandbox.user("team", &["connect"]);
    let reason = "fix \x1b[2J\u{9b}\u{202e}\n%s";
    let names = ["100%", "%DOWNSTREAM_REMOTE_ADDRESS%", "a\": *b &c #d '\\", "ünï\u{2028}\u{85}code"];
    let holders = names.map(|name| sandbox.start_connect(&["--as", name, "--as-group", "team", "--reason", reason]));
    let holders = holders.map(Holder::of);
    for (name, holder) in names.iter().zip(&holders) {
        assert!(holder.connect().is_open());
        let is_its = |line: &Value| line["user"] == *name && line["session"] == holder.name && line["bytes_sent"] != 0;
        let line = eventually(name, || sandbox.access_log().into_iter().find(is_its).ok_or("no line"));
        assert_eq!(line["tunnel"], "db");
        let released = ["time", "client", "destination", "bytes_received", "bytes_sent", "duration_ms", "flags"];
        assert!(released.iter().all(|key| line.get(key).is_some()), "{line}");
    }

    let [table, listed] = ["", "-o json"].map(|format| run(&sandbox.tollgate(&format!("session list {format}"))).ok());
    assert!(!(table.clone() + &listed).contains(['\x1b', '\u{9b}', '\u{202e}', '\u{2028}']), "{table:?}");
    assert_eq!(table.lines().count(), 1 + names.len());
    let listed = items(&serde_json::from_str::<Value>(&listed).unwrap()["sessions"]);
    assert!(names.iter().all(|name| listed.iter().any(|entry| entry["user"] == *name && entry["reason"] == reason)));
}

#[test]
fn a_listener_that_envoy_refuses_leaves_nothing_open() {
    let busybox = run("which busybox").ok();
    let envoy = run("which envoy").ok();
    let entrypoint = r#"ENTRYPOINT=["busybox","sh","/usr/local/bin/misspelling-envoy"]"#;
    run(&format!(
        "env {entrypoint} e2e/cluster image localhost/misspelling:v1.39 {busybox} {envoy} e2e/misspelling-envoy"
    ))
    .ok();
    let sandbox = Sandbox::new("refused")
        .with_guarded_database("{template: {spec: {envoy: {image: localhost/misspelling:v1.39}}}}");
    let port = database("misspelt");
    sandbox.apply(&with_metadata(&tunnel("misspelt", NODE, port), "annotations: {tollgate.dev/transit-port: '20000'}"));
    sandbox.ready("tunnel/misspelt");
    let address = sandbox.pod_address("misspelt");
    let mut open = Connection::open(&address).unwrap();
    sandbox.apply(&guarded("misspelt", NODE, port));
    open.closes_within(30);
    assert!(reaches(&address, "misspelt").is_err(), "the open listener has stayed");
    sandbox.kubectl("delete tunnel/misspelt").ok();

    sandbox.user("alice", &["connect"]);
    let mut connection = RawConnection::start(&sandbox, "alice", "hers", json!({}));
    let misspelt = sandbox.send("create", &Key::new().session("misspelt", json!({})));
    sandbox.reason("session/misspelt", "ListenerRefused", "");
    assert_eq!(Key::new().greeting(&sandbox.pod_address("db"), &misspelt), "", "a misspelt pin admits anyone");

    assert!(connection.is_open());
    run(&sandbox.tollgate("session end hers --timeout 120s")).ok();
    connection.closes_within(1);
}

#[test]
fn an_envoy_that_is_named_by_its_digest_serves_sessions() {
    let ctr = format!("ctr -a {} -n k8s.io images", cluster_dir().join("containerd.sock").display());
    let tagged = "docker.io/envoyproxy/envoy:distroless-v1.39.3";
    let listed = run(&format!("{ctr} ls name=={tagged}")).ok();
    let image =
        format!("localhost/envoy@{}", listed.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap());
    run(&format!("{ctr} tag --force {tagged} {image}")).ok();
    let sandbox =
        Sandbox::new("digest").with_guarded_database(&format!("{{template: {{spec: {{envoy: {{image: {image}}}}}}}}}"));
    assert_eq!(sandbox.connect("db").connect().greeting, "db");
}
