//! What may be written to a Session, by whom, and how many.

use crate::support::{net::*, sessions::*, *};

#[test]
fn the_stamp_is_tollgates_and_nothing_changes_after_the_request() {
    let sandbox = Sandbox::new("stamp");
    let short = manifest("Tunnel", "db", "{host: a.test, port: 1, sessions: {required: true, maxDuration: 2h}}");
    sandbox.apply(&(proxy("default", "{replicas: 0}") + &short + &tunnel("open", NODE, 1)));
    sandbox.user("alice", &["request"]);
    sandbox.user("carol", &[]);
    sandbox.reason("tunnel/open", "NoReadyPod", "");
    let key = Key::new();
    let forged = json!({"user": {"username": "root"}, "needsApproval": false, "approval": {"username": "bob"}});
    let stored = sandbox
        .send("create --as alice --as-uid 7 --as-group dev", &key.session("a", json!({"spec": {"stamp": forged}})));
    let stamp = &stored["spec"]["stamp"];
    assert_eq!(stamp["user"], json!({"username": "alice", "uid": "7", "groups": ["dev", "system:authenticated"]}));
    assert_eq!(
        json!([stamp["needsApproval"], stamp["approval"], stored["spec"]["duration"]]),
        json!([true, null, "2h"])
    );
    let generated = sandbox.send("create", &key.session("", json!({"metadata": {"name": null, "generateName": "x-"}})));
    sandbox.reason(&format!("session/{}", text(&generated["metadata"]["name"])), "NoReadyPod", "");

    let owners = json!({"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": "1"}]});
    for (user, patch, refusal) in [
        ("carol", json!({}), "spec.tunnel: you may not start a Session; ask for the verb connect"),
        ("alice", json!({"spec": {"approved": true}}), "spec.approved: cannot be set on a new Session"),
        (
            "alice",
            json!({"spec": {"duration": "3h"}}),
            "spec.duration: is longer than the Tunnel's spec.sessions.maxDuration",
        ),
        ("alice", json!({"metadata": {"finalizers": ["a.b/c"]}}), "metadata.finalizers: would change how long"),
        ("alice", json!({"metadata": {"annotations": {"a": "x".repeat(4096)}}}), "metadata: has more than 4096 bytes"),
        ("alice", json!({"metadata": owners}), "metadata.ownerReferences: would change how long"),
        (
            "system:admin --as-group system:masters",
            json!({"spec": {"tunnel": "open"}}),
            "spec.tunnel: Tunnel open does not require",
        ),
    ] {
        assert_contains(
            &sandbox.pipe(&format!("create --as {user} -f -"), &key.session("b", patch)).refusal(),
            &[refusal],
        );
    }
    let patch = |user: &str, patch: Value| {
        sandbox.pipe(&format!("patch session/a --as {user} --type merge --patch-file /dev/stdin"), &patch.to_string())
    };
    for (field, value) in
        [("publicKey", &*Key::new().public), ("duration", "1h"), ("reason", "other"), ("tunnel", "open")]
    {
        assert_contains(
            &patch("alice", json!({"spec": {field: value}})).refusal(),
            &[&format!("spec.{field}: cannot change")],
        );
    }
    patch("alice", json!({"spec": {"stamp": forged}})).ok();
    assert_eq!(sandbox.get("session/a")["spec"], stored["spec"]);
    assert_contains(
        &patch("carol", json!({"spec": {"ended": true}})).refusal(),
        &["spec.ended: the Session is not yours"],
    );
    assert_contains(
        &patch("carol", json!({"metadata": {"labels": {"a": "b"}}})).refusal(),
        &["metadata: the Session is not yours"],
    );
    assert_contains(
        &sandbox
            .pipe("patch session/a --type merge --patch-file /dev/stdin", &json!({"metadata": owners}).to_string())
            .refusal(),
        &["metadata.ownerReferences: would"],
    );
    patch("alice", json!({"spec": {"ended": true}})).ok();
    assert_contains(
        &patch("alice", json!({"spec": {"ended": false}})).refusal(),
        &["spec.ended: can only be set to true"],
    );
}

#[test]
fn only_an_admin_has_the_verbs_and_may_delete_a_session() {
    let sandbox = Sandbox::new("session-roles");
    let roles = ["tollgate-connect", "edit", "admin"];
    for role in roles {
        sandbox.kubectl(&format!("create rolebinding {role} --clusterrole {role} --user {role}")).ok();
    }
    let may = |role: &str, right: &str| sandbox.kubectl(&format!("auth can-i {right} --as {role}")).result();
    eventually("the bindings", || may("admin", "create sessions"));
    for right in ["connect tunnels", "request tunnels", "approve tunnels", "delete sessions"] {
        assert_eq!(roles.map(|role| may(role, right).is_ok()), [false, false, true], "{right}");
    }
    assert!(may("admin", "patch sessions --subresource status").is_err());
    sandbox.kubectl("create role db --verb connect --resource tunnels --resource-name db --as admin").ok();
}

#[test]
fn a_proxy_serves_200_sessions_and_a_user_has_20() {
    let sandbox = Sandbox::new("session-limits").with_guarded_database("{}");
    sandbox.user("team", &["connect"]);
    let key = Key::new();
    let create = |user: usize, count: usize, flags: &str| {
        let sessions: String =
            (0..count).map(|index| key.session(&format!("u{user}-{count}-{index}"), json!({}))).collect();
        sandbox.pipe(&format!("create --validate=false --as u{user} --as-group team {flags} -f -"), &sessions)
    };
    let all_loaded = |count: usize| {
        eventually("loaded Sessions", || {
            ensure(sandbox.kubectl("get sessions").ok().matches(" Loaded ").count(), |loaded| *loaded == count)
        })
    };
    create(0, 20, "").ok();
    all_loaded(20);
    assert_contains(&create(0, 1, "--dry-run=server").refusal(), &["spec.tunnel: you have your limit of 20 Sessions"]);
    (1..10).for_each(|user| drop(create(user, 20, "").ok()));
    all_loaded(200);
    assert_contains(&create(10, 1, "--dry-run=server").refusal(), &["spec.tunnel: Proxy default has its limit of 200"]);
    assert_eq!(key.greeting(&sandbox.pod_address("db"), &sandbox.get("session/u9-20-19")), "db");

    assert_eq!(run(&sandbox.tollgate("session end --user u3 --timeout 120s")).ok().lines().count(), 20);
    create(10, 1, "").ok();
    assert_eq!(sandbox.pods()[0]["status"]["containerStatuses"][0]["restartCount"], 0);
}

#[test]
fn a_name_that_resolves_into_a_range_that_requires_sessions_is_withdrawn() {
    let sandbox = Sandbox::new("policy-sessions");
    set_host("alias.allowed.test", Some("10.244.0.249"));
    sandbox.apply(&(proxy("default", "{replicas: 0}") + &tunnel("db", "alias.allowed.test", 1)));
    sandbox.reason("tunnel/db", "ResolvesToDenied", "spec.sessions.required: must be true, as rule \"production\"");
    sandbox.apply(&guarded("db", "alias.allowed.test", 1));
    sandbox.reason("tunnel/db", "NoReadyPod", "");
}
