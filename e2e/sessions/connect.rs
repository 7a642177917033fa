//! `tollgate connect` and `tollgate doctor` where a Session is required.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
};

use crate::support::{laptop::doctor, net::*, postgres::Postgres, sessions::*, *};

#[test]
fn one_command_reaches_postgresql_and_ends_its_session_however_it_exits() {
    let postgres = Postgres::start("guarded.test", 209);
    let sandbox = Sandbox::new("session-psql");
    sandbox.apply(&(proxy("default", "{replicas: 2, drainTimeout: 1s}") + &guarded("db", "guarded.test", 5432)));
    sandbox.user("alice", &["connect"]);
    sandbox.until("deployment/ktunnels-proxy-default", |found| found["status"]["readyReplicas"] == 2);
    let mut alice = Holder::of(sandbox.start_connect(&["--as", "alice", "--for", "1h", "--reason", "ticket 7"]));
    let is_tls = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
    assert_eq!(postgres.query(&alice.forward, is_tls), "t\n");
    let as_the_database_saw_it =
        postgres.query(&alice.forward, "select host(inet_client_addr()) || chr(58) || inet_client_port()");
    let lines = eventually("both lines", || {
        let lines = sandbox.access_log().into_iter().filter(|line| line["source"] == as_the_database_saw_it.trim());
        ensure(Vec::from_iter(lines), |lines| lines.len() == 2)
    });
    assert!(lines.iter().all(|line| line["user"] == "alice"), "{lines:?}");
    assert!(
        lines[0]["time"] == lines[1]["time"] && text(&lines[0]["event_time"]) < text(&lines[1]["event_time"]),
        "{lines:?}"
    );
    let table = sandbox.kubectl("get sessions --no-headers").ok();
    assert_eq!(Vec::from_iter(table.split_whitespace().take(5)), [&alice.name, "alice", "db", "Active", "Loaded"]);
    let spec = sandbox.get(&alice.session)["spec"].take();
    assert_eq!([&spec["duration"], &spec["reason"]], ["1h", "ticket 7"]);
    assert!(tollgate::leader().metric("tollgate_sessions{state=\"Active\"") >= 1.0);

    sandbox.kubectl("delete pods --all").ok();
    assert_eq!(postgres.query(&alice.forward, "select 1"), "1\n");
    assert_eq!(sandbox.list("sessions").len(), 1);

    alice.signal("INT");
    assert_eq!(alice.exit_code(), Some(0));
    let mut terminated = sandbox.hold("alice");
    terminated.signal("TERM");
    assert_eq!(terminated.exit_code(), Some(143));
    assert_eq!(run(&sandbox.tollgate("connect db:0 --as alice -- sh -c 'exit 7'")).code, 7);
    let ends = sandbox.list("sessions").into_iter().map(|session| session["spec"]["stamp"]["end"]["username"].clone());
    assert_eq!(Vec::from_iter(ends), ["alice"; 3]);
    eventually("Events", || {
        let events = sandbox.kubectl(&format!("events --for {}", alice.session)).ok();
        ensure(events, |events| {
            events.contains("\"alice\" has Tunnel db until") && events.contains("ended by \"alice\"")
        })
    });
}

#[test]
fn bytes_cross_whole_and_a_half_close_gets_its_reply() {
    let sandbox = Sandbox::new("session-bytes").with_guarded_database("{}");
    let connect = sandbox.connect("db");
    let sent = Vec::from_iter((0..8_000_000).map(|index| b'a' + (index % 23) as u8));
    let mut stream = TcpStream::connect(&connect.address).unwrap();
    let mut upload = stream.try_clone().unwrap();
    let mut received = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| upload.write_all(&sent).and_then(|()| upload.shutdown(Shutdown::Write)).unwrap());
        stream.read_to_end(&mut received).unwrap();
    });
    assert!(received == [b"db\n", &sent[..]].concat(), "{} bytes", received.len());
    assert!(connect.connect().say("!").is_err() && connect.connect().is_open());
}

#[test]
fn a_missing_verb_is_named_and_doctor_goes_as_far_as_the_user_may() {
    let sandbox = Sandbox::new("session-verbs").with_guarded_database("{}");
    sandbox.apply(&(tunnel("open", NODE, 1) + &guarded("other", NODE, 2)));
    sandbox.user("alice", &["connect"]);
    sandbox.user("bob", &["request"]);
    sandbox.user("carol", &[]);
    let refusal = run(&sandbox.tollgate("connect db --as carol")).refusal();
    assert_contains(&refusal, &["for the verb connect on Tunnel db, or for request"]);
    assert_contains(&run(&sandbox.tollgate("connect other --as alice")).refusal(), &["connect on Tunnel other"]);
    assert_contains(
        &run(&sandbox.tollgate("connect db --as alice --for 13h")).refusal(),
        &["spec.duration: is longer than sessions.maxDuration"],
    );
    let all = run(&sandbox.tollgate("connect --all --as bob -- env"));
    assert_contains(&all.stderr, &["db needs approval, so name that Tunnel", "Tunnel other"]);
    assert!(all.stdout.contains("TOLLGATE_OPEN_PORT") && !all.stdout.contains("TOLLGATE_DB"));

    for (user, last) in [("carol", "session:fault"), ("bob", "session:skipped"), ("alice", "session destination")] {
        let (path, _) = doctor(&sandbox.tollgate(&format!("doctor db --as {user}")));
        assert!(path.ends_with(&format!("port-forward {last}")), "{path}");
    }
    let sessions = sandbox.list("sessions");
    assert!(matches!(&sessions[..], [doctors] if doctors["spec"]["ended"] == true), "{sessions:?}");
    let (path, message) = doctor(&sandbox.tollgate("doctor other"));
    assert!(path.ends_with("session destination:fault") && message.contains("refuses the connection"), "{message}");
}

#[test]
fn a_request_waits_for_another_persons_approval() {
    let sandbox = Sandbox::new("approval").with_guarded_database("{}");
    sandbox.user("alice", &["request", "approve"]);
    sandbox.user("bob", &["approve"]);
    sandbox.user("carol", &["connect"]);
    let key = Key::new();
    let pending = sandbox.send("create --as alice", &key.session("pending", json!({})));
    let mut connect = sandbox.start_connect(&["--as", "alice", "--reason", "an outage"]);
    let approve = connect.line_with("ask an approver").split_once("run: tollgate").unwrap().1.to_string();
    let approve = |user: &str| run(&format!("{TOLLGATE} {approve} --as {user}"));
    assert_contains(&approve("alice").refusal(), &["spec.approved: nobody may approve their own"]);
    assert_contains(
        &approve("carol").refusal(),
        &["spec.approved: the Session is not yours, so this needs the verb approve"],
    );
    assert_contains(&approve("bob").ok(), &["alice has Tunnel db", "reason: an outage"]);
    assert_contains(&approve("alice").refusal(), &["already approved by \"bob\""]);

    let mut alice = Holder::of(connect);
    assert_eq!(alice.connect().greeting, "db");
    assert_eq!(key.greeting(&sandbox.pod_address("db"), &pending), "");
    assert_eq!(sandbox.reason("session/pending", "AwaitingApproval", "")["status"]["expiresAt"], Value::Null);

    run(&sandbox.tollgate("session end --all --as bob")).ok();
    alice.is_told("it was ended by \"bob\"");
    let late = run(&sandbox.tollgate("session approve pending --as bob")).refusal();
    assert_contains(&late, &["spec.approved: the request has lapsed or ended"]);
    let record = run(&format!("{TOLLGATE} session list -A --user alice")).ok();
    let line = record.lines().find(|line| line.contains(&alice.name)).unwrap();
    let destination = text(&pending["spec"]["stamp"]["destination"]);
    let words = Vec::from_iter(line.split_whitespace().filter(|word| !word.ends_with('Z')));
    assert_eq!(
        words,
        [&sandbox.name, &alice.name, "alice", "db", "Ended", "bob", "bob", &destination, "8h", "an", "outage"]
    );
}
