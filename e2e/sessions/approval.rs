//! Approving, denying, and Tunnels that require an approval or a reason.

use crate::support::{net::*, sessions::*, *};

#[test]
fn an_approver_sees_the_terms_and_can_deny_or_grant_less_and_each_event_is_logged() {
    let sandbox = Sandbox::new("decisions").with_guarded_database("{}");
    sandbox.user("alice", &["request"]);
    sandbox.user("mallory", &[]);
    sandbox.kubectl("create role verb --verb approve --resource tunnels").ok();
    sandbox.kubectl("create rolebinding verb --role verb --user dave").ok();
    sandbox.kubectl("create rolebinding approvers --clusterrole tollgate-approve --user bob --user carol").ok();
    let session = |arguments: &str| run(&sandbox.tollgate(&format!("session {arguments}")));
    eventually("the binding", || session("list --as bob").result());
    assert_eq!(sandbox.kubectl("auth can-i create pods --subresource portforward --as bob").stdout, "no\n");

    let (mut connect, denied) = sandbox.request(&["--as", "alice"]);
    assert_contains(&session(&format!("approve {denied} --as dave")).refusal(), &["--clusterrole tollgate-approve"]);
    session(&format!("deny {denied} --reason 'use the replica' --as bob")).ok();
    assert_contains(&connect.line_with("error: "), &[r#"it was denied by "bob": "use the replica""#]);
    assert_eq!(connect.child.wait().unwrap().code(), Some(1));
    assert_contains(&session(&format!("approve {denied} --as carol")).refusal(), &[r#"already denied by "bob""#]);
    assert_eq!(sandbox.logged(&denied, &["requested alice", "denied bob"])[1]["note"], "use the replica");

    let (connect, name) = sandbox.request(&["--as", "alice", "--for", "4h", "--reason", "5 min"]);
    let terms = format!("alice asks for Tunnel db ({NODE}:");
    let at_a_terminal =
        format!("script -qec '{}' /dev/null", sandbox.tollgate(&format!("session approve {name} --as bob")));
    assert_contains(
        &pipe(&at_a_terminal, "n\n").stdout,
        &[&terms, "for 4h; reason: 5 min", "Approve it for 4h?", "still waits"],
    );
    let longer = session(&format!("approve {name} --for 5h --as bob")).refusal();
    assert_contains(&longer, &["spec.approvedDuration: is longer than was asked for; grant 4h or less"]);
    let outputs = std::thread::scope(|scope| {
        let (session, name) = (&session, &name);
        let approve =
            |user| scope.spawn(move || session(&format!("approve {name} --for 10m --reason enough --as {user}")));
        ["bob", "carol"].map(approve).map(|thread| thread.join().unwrap())
    });
    let (winner, loser) = if outputs[0].code == 0 { ("bob", &outputs[1]) } else { ("carol", &outputs[0]) };
    assert_eq!(loser.code, 1);
    assert_contains(&loser.stderr, &[&format!("already approved by \"{winner}\"")]);
    let mut alice = Holder::of(connect);
    assert_eq!(alice.connect().greeting, "db");

    let ended = session("end -A --all --reason offboarded --as carol");
    assert_contains(&ended.stderr, &[&format!("covers only {}", sandbox.name)]);
    assert_contains(&ended.ok(), &[&name]);
    alice.is_told(r#"it was ended by "carol": "offboarded""#);
    sandbox.kubectl(&format!("delete {}", alice.session)).ok();
    let [approved, started] = ["approved", "started"].map(|event| format!("{event} {winner}"));
    let lines = sandbox.logged(
        &name,
        &["requested alice", &approved, &started, "ended carol", "closed -", "deleted kubernetes-super-admin"],
    );
    assert!(lines.iter().all(|line| line["user"] == "alice" && line["tunnel"] == "db"), "{lines:?}");
    assert_eq!(
        [&lines[0]["duration"], &lines[1]["duration"], &lines[1]["note"], &lines[3]["note"]],
        ["4h", "10m", "enough", "offboarded"]
    );
    assert_eq!(seconds(&lines[2]["expiresAt"]) - seconds(&lines[2]["time"]), 600);

    let impatient = run(&sandbox.tollgate("connect db:0 --as alice --timeout 2s")).refusal();
    assert_contains(&impatient, &["nobody approved Session db-", "within --timeout"]);
    assert!(sandbox.list("sessions").iter().all(|session| session["spec"]["ended"] == true));
    let key = Key::new();
    sandbox.pipe("create --as mallory --dry-run=server -f -", &key.session("refused", json!({}))).refusal();
    sandbox.pipe("create --as mallory -f -", &key.session("refused", json!({}))).refusal();
    assert_contains(
        &text(&sandbox.logged("refused", &["refused mallory"])[0]["note"]),
        &["you may not start a Session"],
    );
}

#[test]
fn a_tunnel_or_the_policy_makes_even_an_admin_wait_and_give_a_reason() {
    let sandbox = Sandbox::new("policy-approval");
    let port = database_at(&extra_address(248), 0, "db");
    set_host("payments.allowed.test", Some("10.244.0.248"));
    let with =
        |sessions: &str| manifest("Tunnel", "db", &format!("{{host: {NODE}, port: 1, sessions: {{{sessions}}}}}"));
    let others =
        guarded("payments", "payments.allowed.test", port) + &guarded("plain", NODE, 2) + &tunnel("open", NODE, 3);
    sandbox.apply(&(proxy("default", "{}") + &with("required: true, maxDuration: 2h") + &others));
    sandbox.ready("tunnels --all");
    for (sessions, refusal) in [
        ("required: true, approval: ", "spec.sessions.approval: is empty"),
        ("required: false, approval: required", "spec.sessions.required: is false, so no approval"),
        ("required: true, approval: always", "spec.sessions.approval: "),
    ] {
        assert_contains(&sandbox.pipe("replace --dry-run=server -f -", &with(sessions)).refusal(), &[refusal]);
    }

    let mut unapproved = Holder::of(sandbox.start_connect(&[]));
    sandbox.apply(&with("required: true, maxDuration: 2h, approval: required"));
    unapproved.is_told("Tunnel db now requires an approval or a reason");
    let (_connect, name) = sandbox.request(&[]);
    assert_contains(
        &run(&sandbox.tollgate(&format!("session approve {name}"))).refusal(),
        &["nobody may approve their own"],
    );

    let payments = |flags: &str| sandbox.tollgate(&format!("connect payments:0 {flags}"));
    for flags in ["", "--reason=", "--reason ' '"] {
        assert_contains(&run(&payments(flags)).refusal(), &["spec.reason: is required for Tunnel payments"]);
    }
    let mut connect = Background::start(&format!("sh -c 'exec {} 2>&1'", payments("--reason refund")));
    let name = connect.line_with("ask an approver").rsplit(' ').next().unwrap().to_string();
    run(&sandbox.tollgate(&format!("session approve {name} --as bob --as-group system:masters"))).ok();
    assert_eq!(Holder::of(connect).connect().greeting, "db");

    let words = |table: String, columns: &[usize]| {
        let row = |line: &str| {
            let cells = Vec::from_iter(line.split_whitespace());
            Vec::from_iter(columns.iter().map(|index| cells[*index])).join(" ")
        };
        Vec::from_iter(table.lines().skip(1).map(row))
    };
    let table = sandbox.kubectl("get tunnels db payments plain").ok();
    assert_eq!(words(table, &[0, 7]), ["db Approval", "payments Approval", "plain Session"]);
    let everything = ["db Approval 2h -", "open Open - -", "payments Approval 12h required", "plain Session 12h -"];
    assert_eq!(words(run(&sandbox.tollgate("list")).ok(), &[1, 4, 5, 6]), everything);

    // She may list namespaces, and the Tunnels of only one.
    let name = &sandbox.name;
    sandbox.user(name, &["request"]);
    run(&format!("kubectl create clusterrole {name} --verb list --resource namespaces")).ok();
    run(&format!("kubectl create clusterrolebinding {name} --clusterrole {name} --group {name}")).ok();
    let hers = eventually("the binding", || run(&format!("{TOLLGATE} list --as {name} --as-group {name}")).result());
    assert_eq!(words(hers, &[0, 1, 4]), [format!("{name} db Approval"), format!("{name} open Open")]);
    run(&format!("kubectl delete clusterrole,clusterrolebinding {name}")).ok();
}
