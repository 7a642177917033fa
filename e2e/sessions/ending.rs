//! Each way in which a Session ends. The connections are OpenSSL's, as `connect` would close its own.

use crate::support::{net::*, sessions::*, *};

#[test]
fn removing_the_role_binding_ends_the_session_within_a_minute() {
    let sandbox = Sandbox::new("revoked").with_guarded_database("{}");
    ["alice", "bob"].into_iter().for_each(|user| sandbox.user(user, &["connect"]));
    let [mut his, mut hers] = ["bob", "alice"].map(|user| RawConnection::start(&sandbox, user, user, json!({})));
    sandbox.kubectl("delete rolebinding alice").ok();
    hers.closes_within(60);
    sandbox.reason("session/alice", "Revoked", "lost the verb connect");
    sandbox.patch("session/alice", json!({"spec": {"ended": true, "endNote": "I left"}}));
    let listed = run(&sandbox.tollgate("session list -o json")).ok();
    assert!(listed.contains("Revoked") && !listed.contains("I left"), "{listed}");
    assert!(his.is_open());
}

#[test]
fn an_end_that_a_pod_has_not_confirmed_names_the_pod() {
    let sandbox = Sandbox::new("unconfirmed").with_guarded_database("{replicas: 2}");
    sandbox.until("deployment/ktunnels-proxy-default", |found| found["status"]["readyReplicas"] == 2);
    sandbox.send("create", &Key::new().session("a", json!({})));
    sandbox.ready("session/a");
    let pod = sandbox.pods().remove(0);
    let firewall = Firewall::add(&format!("FORWARD -d {} -p tcp --dport 9901 -j DROP", text(&pod["status"]["podIP"])));
    let cause =
        format!("is not confirmed: pod {} on node node does not answer on port 9901", text(&pod["metadata"]["name"]));
    eventually("the pod's name", || {
        ensure(run(&sandbox.tollgate("session end a --timeout 3s")).refusal(), |said| said.contains(&cause))
    });
    drop(firewall);
    run(&sandbox.tollgate("session end a --timeout 120s")).ok();
}

#[test]
fn a_redirected_or_recreated_tunnel_inherits_no_session() {
    let sandbox = Sandbox::new("inherit").with_guarded_database("{}");
    let port = database("elsewhere");
    let key = Key::new();
    for name in ["redirected", "recreated"] {
        let session = sandbox.send("create", &key.session(name, json!({})));
        sandbox.ready(&format!("session/{name}"));
        sandbox
            .pipe(if name == "recreated" { "replace --force -f -" } else { "apply -f -" }, &guarded("db", NODE, port))
            .ok();
        sandbox.reason(&format!("session/{name}"), "TunnelChanged", "");
        sandbox.reason("tunnel/db", "Loaded", "");
        assert_eq!(key.greeting(&sandbox.pod_address("db"), &session), "");
    }
}
