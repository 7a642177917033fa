//! Sessions while Tollgate is down, lacks a right, or has other settings, and the promise of 10 s, which needs a quiet machine.

use super::{Restore, scale_to_zero};
use crate::{
    sign_in::ending::check_end,
    support::{net::*, sessions::*, sign_in::Database, *},
};

#[test]
fn without_tollgate_nothing_starts_or_outlasts_its_time_and_a_session_outlives_restarts() {
    let _restore = Restore;
    let sandbox = Sandbox::new("session-outage").with_guarded_database("{}");
    sandbox.user("alice", &["connect"]);
    let alice = sandbox.hold("alice");
    let mut lasting = alice.connect();
    let other = Sandbox::new("session-outage-drain").with_guarded_database("{drainTimeout: 3m}");
    other.user("alice", &["connect"]);
    let mut draining = RawConnection::start(&other, "alice", "a", json!({}));
    other.start_drain();
    let key = Key::new();
    let long = sandbox.send("create", &key.session("long", json!({})));
    let short = sandbox.send("create", &key.session("short", json!({"spec": {"duration": "25s"}})));
    sandbox.ready("session/short");
    let address = sandbox.pod_address("db");
    let mut capped = RawConnection::open(&address, &short, &key.options());

    assert!(capped.is_open());
    scale_to_zero();
    for command in ["connect db:0", "session end short"] {
        assert_contains(&run(&sandbox.tollgate(command)).refusal(), &["failed calling webhook"]);
    }
    // As after a rollback that kept the CRD. One is a true copy under another name, and one has another key.
    run("kubectl delete mutatingwebhookconfiguration,validatingwebhookconfiguration tollgate").ok();
    let spec = sandbox.get(&alice.session)["spec"].take();
    let forged =
        [("copy", long["spec"].clone()), ("rekeyed", json!({"stamp": spec["stamp"], "duration": spec["duration"]}))];
    for (name, spec) in forged {
        let session = key.session(name, json!({"spec": spec}));
        eventually("no webhooks", || sandbox.pipe("create -f -", &session).result());
    }
    other.kubectl("delete pods --all --force").ok();
    // The last that Envoy lets in is opened just before the expiry.
    let mut latest = Vec::new();
    within(30, "a refusal", || {
        let mut connection = RawConnection::open(&address, &short, &key.options());
        if !connection.is_open() {
            return Ok(());
        }
        latest.push(connection);
        Err(())
    });
    latest.last_mut().unwrap_or(&mut capped).closes_within(10);
    capped.closes_within(1);
    assert_eq!(sandbox.get("session/short")["status"]["state"], "Active", "Envoy did that alone");

    let role: Value = serde_json::from_str(&run("kubectl get clusterrole tollgate -o json").ok()).unwrap();
    let index = items(&role["rules"]).iter().position(|rule| rule["resources"][0] == "subjectaccessreviews").unwrap();
    let patch = json!([{"op": "remove", "path": format!("/rules/{index}")}]);
    run("kubectl apply -f manifests/controller/webhooks.yaml").ok();
    run(&format!("kubectl patch clusterrole tollgate --type json -p '{patch}'")).ok();
    tollgate::kubectl("scale deployment/tollgate --replicas 2").ok();
    eventually("a failed review", || {
        ensure(tollgate::leader().log(), |log| log.contains("cannot review a Session's holder"))
    });
    for name in ["copy", "rekeyed"] {
        let session = sandbox.reason(&format!("session/{name}"), "NotSigned", "stored without admission");
        assert_eq!(key.greeting(&address, &session), "");
    }
    sandbox.reason("session/short", "Expired", "");
    tollgate::Audit::from_now().writes_over_renewals(5);
    assert!(lasting.is_open() && draining.is_open());
    // This leader has never seen the object of the pod that still drains.
    run(&format!(
        "kubectl patch clusterrole tollgate --type json -p '{}'",
        json!([{"op": "add", "path": "/rules/-", "value": role["rules"][index]}])
    ))
    .ok();
    eventually("the end", || run(&other.tollgate("session end a --timeout 15s")).result());
    draining.closes_within(1);

    run("e2e/cluster signal KILL kube-apiserver").ok();
    assert_eq!(alice.connect().greeting, "db");
    sandbox.reason(&alice.session, "Loaded", "");

    tollgate::kubectl("delete secret tollgate-sessions").ok();
    sandbox.reason(&alice.session, "NotSigned", "");
}

#[test]
fn the_settings_bound_requests_records_the_scope_and_new_namespaces() {
    let _restore = Restore;
    let sandbox = Sandbox::new("session-settings").with_guarded_database("{}");
    sandbox.user("alice", &["connect"]);
    sandbox.user("bob", &["request"]);
    tollgate::configure(&format!(
        "{{sessions: {{approvalTimeout: 5s, retain: 15s}}, runtime: {{proxy: {{scope: {{labelSelector: '!hidden'}}}}}},
          policy: {{default: deny, allow: [{{namespaces: [default, {}], cidrs: [{NODE}]}}]}}}}",
        sandbox.name
    ));
    tollgate::restart_at_once();
    let refusal = pipe("kubectl create -n kube-public --dry-run=server -f -", &tunnel("db", NODE, 1)).refusal();
    assert_contains(&refusal, &["metadata.namespace: no allow rule applies to this namespace"]);
    assert_contains(&run(&sandbox.tollgate("connect db:0 --as bob")).refusal(), &["is over: nobody approved it by"]);
    let lapsed = format!("session/{}", text(&sandbox.list("sessions")[0]["metadata"]["name"]));
    sandbox.reason(&lapsed, "Lapsed", "");

    sandbox.apply(&tunnel("open", NODE, database("open")));
    sandbox.ready("tunnel/open");
    let mut open = Connection::open(&sandbox.pod_address("open")).unwrap();
    let mut hers = RawConnection::start(&sandbox, "alice", "hers", json!({}));
    sandbox.kubectl("label proxy/default hidden=").ok();
    sandbox.reason("session/hers", "OutOfScope", "");
    hers.closes_within(15);
    assert!(open.is_open());
    let refusal = sandbox.dry_run(&Key::new().session("a", json!({}))).refusal();
    assert_contains(&refusal, &["spec.tunnel: Tunnel db is outside Tollgate's runtime.scope"]);
    sandbox.until(&lapsed, Value::is_null);
    sandbox.until("session/hers", |session| session.is_null() || session["status"]["state"] == "Ended");

    // Until the restart the old scope is in force, and it would then be too late to end a Session.
    let other = Sandbox::new("session-leaving");
    tollgate::configure("runtime: {scope: {namespaces: [default]}}");
    other.apply(&guarded("db", NODE, 1));
    eventually("a refusal", || {
        ensure(other.dry_run(&Key::new().session("a", json!({}))).stderr, |said| {
            said.contains("outside Tollgate's runtime.scope")
        })
    });
}

#[test]
fn ending_closes_that_persons_connections_and_nobody_elses() {
    let sandbox = Sandbox::new("ending").with_guarded_database("{}");
    ["alice", "bob"].into_iter().for_each(|user| sandbox.user(user, &["connect"]));
    let bob = sandbox.hold("bob");
    let mut bystander = bob.connect();
    let open = |name: &str, spec: Value| RawConnection::start(&sandbox, "alice", name, spec);

    let mut hers = [open("first", json!({})), open("second", json!({}))];
    let ended = run(&sandbox.tollgate("session end --user alice --timeout 10s")).ok();
    assert_eq!(ended.lines().count(), 2);
    hers.iter_mut().for_each(|connection| connection.closes_within(1));

    assert_contains(&run(&sandbox.tollgate("session end --user alcie")).refusal(), &["has no Session on record"]);

    let mut deleted = open("deleted", json!({}));
    sandbox.kubectl("delete session/deleted").ok();
    deleted.closes_within(10);

    let mut alice = Holder::of(sandbox.start_connect(&["--as", "alice", "--for", "12s"]));
    assert_contains(&alice.forward.process.any_line_with("warning: "), &["expires at"]);
    let mut expiring = open("expiring", json!({"duration": "12s"}));
    sandbox.reason("session/expiring", "Expired", "");
    expiring.closes_within(10);
    alice.is_told("it expired at");
    assert!(bystander.is_open());
    assert_eq!(sandbox.list("sessions").len(), 5, "connect started no other");
}

#[test]
fn a_narrower_scope_and_an_uninstall_wait_until_sessions_have_ended() {
    let _restore = Restore;
    let sandbox = Sandbox::new("uninstall").with_guarded_database("{}");
    sandbox.user("alice", &["connect"]);
    let mut hers = RawConnection::start(&sandbox, "alice", "hers", json!({}));
    let scope = |namespace: &str| {
        let patch = json!({"data": {"config.yaml": format!("runtime: {{scope: {{namespaces: [{namespace}]}}}}")}});
        tollgate::kubectl(&format!("patch configmap tollgate --dry-run=server -p '{patch}'"))
    };
    eventually("both replicas' caches", || {
        (0..5).try_for_each(|_| ensure(scope("default").code, |code| *code != 0).map(drop))
    });
    assert_contains(&scope("default").refusal(), &["run `tollgate session end --all -n NAMESPACE`"]);
    scope(&sandbox.name).ok();

    let refusal = run("kubectl delete -k manifests").refusal();
    assert_contains(&refusal, &["that would leave Sessions (1) that nothing could end"]);
    sandbox.reason("session/hers", "Uninstalled", "");
    hers.closes_within(10);
    sandbox.until("session/hers", |session| session["status"]["state"] == "Ended");
}

#[test]
fn a_statement_is_stopped_within_10_s_of_its_sessions_end() {
    let database = Database::start("promise.test");
    let sandbox = Sandbox::new("statement-promise").with_sign_in(&database, 1);
    sandbox.user("alice", &["connect"]);
    check_end(&sandbox, &database, "alice", "SELECT 1", 10);
}
