//! What an auditor can read.

use k8s_openapi::jiff::Timestamp;

use crate::support::{net::*, sessions::*, *};

#[test]
fn nothing_happens_outside_the_recorded_times_and_the_list_can_be_filtered_and_exported() {
    let sandbox = Sandbox::new("recorded-times").with_guarded_database("{}");
    let alice = "alice@example.com";
    sandbox.apply(&guarded("other", NODE, 1));
    sandbox.kubectl(&format!("create rolebinding alice --clusterrole admin --user {alice}")).ok();
    eventually("the binding", || sandbox.kubectl(&format!("auth can-i create sessions --as {alice}")).result());
    let mut connection =
        RawConnection::start(&sandbox, alice, "first", json!({"reason": "=cmd|\"a\"", "duration": "4h"}));
    sandbox.send("create", &Key::new().session("second", json!({"spec": {"tunnel": "other"}})));
    let mut last_answer = Timestamp::now();
    assert!(connection.is_open());
    sandbox.patch("session/first", json!({"spec": {"ended": true}}));
    eventually("the close", || {
        let asked = Timestamp::now();
        if connection.is_open() {
            last_answer = asked;
            return Err("it is open");
        }
        Ok(())
    });
    let status = sandbox.until("session/first", |session| session["status"]["state"] == "Ended")["status"].take();
    assert!(last_answer.as_second() < seconds(&status["closedAt"]), "{last_answer} {status}");
    sandbox.ready("session/second");

    sandbox.kubectl("create role all --verb '*' --resource '*.tollgate.dev'").ok();
    sandbox.kubectl("create rolebinding all --role all --user wildcard").ok();
    eventually("the binding", || sandbox.kubectl("auth can-i patch sessions --as wildcard").result());
    let forged = r#"patch session second --subresource status --type merge -p '{"status":{"logged":["ended"]}}'"#;
    assert_contains(
        &sandbox.kubectl(&format!("{forged} --as wildcard")).refusal(),
        &["only Tollgate writes a Session's status"],
    );

    let list = |flags: &str| run(&sandbox.tollgate(&format!("session list {flags}")));
    let after_the_first = Timestamp::from_second(seconds(&status["closedAt"]) + 1).unwrap();
    for (flags, expected) in [
        (format!("--user {alice}"), "first"),
        ("--state active".into(), "second"),
        ("--state Expired,Ended".into(), "first"),
        ("--tunnel other".into(), "second"),
        (format!("--since {after_the_first}"), "second"),
        ("--since 1h --until 2999-01-01".into(), "first second"),
        ("--until 1h".into(), ""),
    ] {
        let table = list(&flags).ok();
        assert_eq!(
            Vec::from_iter(table.lines().skip(1).filter_map(|line| line.split(' ').next())).join(" "),
            expected,
            "{flags}"
        );
    }
    assert_contains(&list("--user alice").refusal(), &[&format!("did you mean \"{alice}\"?")]);
    assert_contains(&list("--since yesterday").refusal(), &["--since", "write a duration such as 24h"]);
    let csv = list("--tunnel db -o csv").ok();
    assert_contains(
        &csv,
        &["namespace,name,user,", r#","Ended","4h","4h","'=cmd|""a""","#, &text(&status["closedAt"])],
    );
    let typo = run(&format!("{TOLLGATE} session end --all -n {}-typo", sandbox.name)).refusal();
    assert_contains(&typo, &["has no Session and no Tunnel; check -n"]);

    sandbox.kubectl("delete sessions --all").ok();
    let admin = "kubernetes-super-admin";
    let lines =
        sandbox.logged("second", &[&format!("started {admin}"), "ended -", "closed -", &format!("deleted {admin}")]);
    assert_eq!(lines[1]["endReason"], "Deleting");
}

#[test]
fn requests_that_pass_admission_together_end_past_the_limit() {
    let sandbox = Sandbox::new("many-requests");
    sandbox.apply(&(proxy("default", "{replicas: 0}") + &guarded("db", NODE, 1)));
    sandbox.user("alice", &["request"]);
    sandbox.reason("tunnel/db", "NoReadyPod", "");
    let key = Key::new();
    let mut api = Background::start("kubectl proxy --port 0 --as alice");
    let port = api.line_with("Starting to serve").rsplit(':').next().unwrap().parse().unwrap();
    let create = |index: usize| {
        let body = key.session(&format!("s{index}"), json!({}));
        let path = format!("/apis/tollgate.dev/v1alpha1/namespaces/{}/sessions", sandbox.name);
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {}",
            body.len()
        );
        http(tcp("127.0.0.1", port).unwrap(), &head, body.as_bytes()).unwrap().0
    };
    (0..19).for_each(|index| assert_eq!(create(index), 201));
    std::thread::scope(|scope| (19..40).for_each(|index| drop(scope.spawn(move || create(index)))));
    eventually("twenty requests", || {
        let table = sandbox.kubectl("get sessions --no-headers").ok();
        let count = |reason: &str| table.matches(reason).count();
        ensure((count("AwaitingApproval"), table.lines().count() - count("ProxyFull")), |counts| *counts == (20, 20))
    });
}
