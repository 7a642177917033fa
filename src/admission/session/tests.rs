use proptest::prelude::*;

use serde_json::Value;

use super::*;
use crate::{
    admission::{offline::Offline, patch},
    model::settings::Settings,
    testing::{PUBLIC_KEY, any_json, object, seeded, session_keys},
};

/// A user's name, and their verb on the Tunnel.
type Who = (&'static str, Option<&'static str>);

const ALICE: Who = ("alice", Some(REQUEST));
const APPROVER: Who = ("bob", Some(APPROVE));
const START: i64 = 1000;

fn with_request<T>((username, verb): Who, now: i64, old: Option<&Object>, work: impl FnOnce(Request<'_>) -> T) -> T {
    let mut neighbours = Offline::default();
    let tunnel = "{metadata: {name: db}, spec: {host: a, port: 1, sessions: {required: true, maxDuration: 2h}}}";
    neighbours.add_tunnel("dev", &object(tunnel), true);
    let user = User { username: username.into(), ..User::default() };
    work(Request {
        kind: Kind::Session,
        namespace: "dev",
        user: Some(username),
        caller: Some(&Caller { user: &user, verb, has_external_authorizer: false, key: &session_keys().signing, now }),
        old,
        settings: &Settings::default(),
        neighbours: &neighbours,
    })
}

fn send(who: Who, now: i64, old: Option<&Object>, new: &Object) -> Result<Object, String> {
    with_request(who, now, old, |request| {
        let admitted = request.mutate(new);
        let faults = request.validate(&admitted).faults;
        if faults.is_empty() { Ok(admitted) } else { Err(faults.to_string()) }
    })
}

fn asking() -> Object {
    Object { spec: json!({"tunnel": "db", "publicKey": PUBLIC_KEY}), ..object("{metadata: {name: a}}") }
}

fn with(object: &Object, field: &str, value: impl Into<Value>) -> Object {
    let mut changed = object.clone();
    changed.spec[field] = value.into();
    changed
}

fn pending() -> Object {
    send(ALICE, START, None, &asking()).unwrap()
}

#[test]
fn a_sessions_time_starts_with_its_approval_and_defaults_to_what_the_tunnel_allows() {
    let expiry = |object: &Object| Session::read("a", &object.spec).unwrap().expiry();
    let pending = pending();
    assert_eq!(expiry(&pending), None);
    let approve = |now| send(APPROVER, now, Some(&pending), &with(&pending, "approved", true));
    assert_eq!(expiry(&approve(START + 3599).unwrap()), Some(START + 3599 + 7200));
    assert!(approve(START + 3600).unwrap_err().starts_with("spec.approved: the request has lapsed"));
}

#[test]
fn a_decision_is_made_once_by_another_person_and_grants_no_more_than_was_asked() {
    let pending = pending();
    let decide = |who, old: &Object, patch: Value| {
        let mut new = old.clone();
        json_patch::merge(&mut new.spec, &patch);
        send(who, START, Some(old), &new)
    };
    let approved = decide(APPROVER, &pending, json!({"approved": true, "approvedDuration": "10m"})).unwrap();
    assert_eq!(Session::read("a", &approved.spec).unwrap().expiry(), Some(START + 600));
    let denied = decide(APPROVER, &pending, json!({"denied": true, "endNote": "no"})).unwrap();
    assert_eq!([&denied.spec["ended"], &denied.spec["stamp"]["end"]["username"]], [&json!(true), &json!("bob")]);
    let holder = ("alice", None);
    for (who, old, patch, refusal) in [
        (
            APPROVER,
            &pending,
            json!({"approved": true, "approvedDuration": "3h"}),
            "spec.approvedDuration: is longer than",
        ),
        (
            APPROVER,
            &pending,
            json!({"approved": true, "approvedDuration": "1s"}),
            "spec.approvedDuration: is too short",
        ),
        (APPROVER, &pending, json!({"approved": true, "denied": true}), "spec.denied: cannot be set with"),
        (APPROVER, &pending, json!({"denied": true, "endNote": "x".repeat(501)}), "spec.endNote: is too long"),
        (APPROVER, &approved, json!({"denied": true}), "spec.denied: the Session waits for no approval"),
        (APPROVER, &denied, json!({"approved": true}), "spec.approved: the request has lapsed or ended"),
        (holder, &approved, json!({"approvedDuration": null}), "spec.approvedDuration: can be written only as"),
        (holder, &pending, json!({"approvalNote": "fine"}), "spec.approvalNote: can be written only as"),
        (holder, &denied, json!({"endNote": "yes"}), "spec.endNote: can be written only as spec.ended"),
        (holder, &denied, json!({"denied": false}), "spec.denied: can only be set to true"),
        (holder, &pending, json!({"denied": true}), "spec.denied: the request is your own"),
        (("carol", None), &pending, json!({"denied": true}), "spec.denied: the Session is not yours"),
    ] {
        let found = decide(who, old, patch).unwrap_err();
        assert!(found.starts_with(refusal), "{found}");
    }
    let forged = send(ALICE, START, None, &with(&asking(), "approvalNote", "fine")).unwrap_err();
    assert!(forged.starts_with("spec.approvalNote: cannot be set on a new Session"));
}

#[test]
fn a_session_that_was_stored_without_admission_never_gets_a_signature() {
    let mut forged = pending();
    forged.spec["stamp"]["user"]["username"] = "mallory".into();
    let set = |field| send(APPROVER, START, Some(&forged), &with(&forged, field, true));
    assert!(set("approved").unwrap_err().starts_with("spec.approved: the Session did not pass admission"));
    assert_eq!(set("ended").unwrap().spec["stamp"], forged.spec["stamp"]);
}

#[test]
fn validate_alone_refuses_a_stamp_that_is_anothers_or_an_earlier_one() {
    let refusal = |who, old, new| with_request(who, START, old, |request| request.validate(new).faults.to_string());
    let pending = pending();
    let mut copy = send(("mallory", Some(REQUEST)), START, None, &asking()).unwrap();
    copy.spec = pending.spec.clone();
    assert!(refusal(("mallory", Some(REQUEST)), None, &copy).starts_with("spec.stamp: is not as Tollgate wrote"));
    let ended = send(APPROVER, START, Some(&pending), &with(&pending, "ended", true)).unwrap();
    assert!(refusal(("alice", None), Some(&ended), &pending).starts_with("spec.ended: can only be set to true"));
    assert!(refusal(("alice", None), Some(&pending), &ended).starts_with("spec.stamp: is not as Tollgate wrote"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_patch_replaces_whatever_stamp_is_sent(field in "approval|end|user|time|needsApproval|signature", value in any_json()) {
        let pending = pending();
        for (old, sent) in [(None, &asking()), (Some(&pending), &pending)] {
            let sent = with(sent, "stamp", json!({field.clone(): value}));
            let patch = json!(patch::between(&sent, &send(ALICE, START, old, &sent).unwrap()));
            let mut stored = json!(sent);
            json_patch::patch(&mut stored, &serde_json::from_value::<json_patch::Patch>(patch).unwrap()).unwrap();
            prop_assert_eq!(&stored["spec"], &pending.spec);
        }
    }
}
