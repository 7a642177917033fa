use proptest::prelude::*;

use super::*;
use crate::testing::{PUBLIC_KEY, any_json, seeded, session_keys};

fn spec() -> Value {
    let user = json!({"username": "alice", "uid": "1", "groups": ["dev"], "extra": {"a": ["b"]}});
    let action = json!({"username": "bob", "time": 20});
    json!({
        "tunnel": "db", "publicKey": PUBLIC_KEY, "duration": "1h", "reason": "why", "approved": true, "ended": true,
        "stamp": {
            "user": user, "time": 10, "needsApproval": true, "tunnelUid": "u", "destination": "db:1", "proxy": "default",
            "approval": action, "end": action,
        },
    })
}

fn refusal(field: &str, value: impl Into<Value>) -> String {
    let mut spec = spec();
    spec[field] = value.into();
    let mut faults = Faults::default();
    Request::check("a", &spec, &mut faults);
    faults.to_string()
}

fn leaves(path: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, value)| leaves(&format!("{path}/{key}"), value)).collect()
        }
        Value::Array(_) => vec![format!("{path}/0")],
        _ => vec![path.into()],
    }
}

#[test]
fn the_signature_covers_every_field_and_the_name_and_keeps_its_form() {
    let key = session_keys().signing;
    let sign = |namespace, name, spec: &Value| Session::read(name, spec).unwrap().signature(&key, namespace, name);
    let signature = sign("dev", "a", &spec());
    assert_eq!(signature, "IkvYSxxYFOl8vofsqM4WXCQJJImvkcQsiJ0eaW8r5kE=", "stored Sessions would no longer be valid");
    assert!(signature != sign("prod", "a", &spec()) && signature != sign("dev", "b", &spec()));

    let mut whole = spec();
    let decision = json!({"approvedDuration": "1m", "approvalNote": "a", "denied": true, "endNote": "b"});
    json_patch::merge(&mut whole, &decision);
    json_patch::merge(&mut whole["stamp"], &json!({"sealedExtra": "c", "externalAuthorizer": true}));
    let signature = sign("dev", "a", &whole);
    for path in leaves("", &whole) {
        let mut changed = whole.clone();
        let leaf = changed.pointer_mut(&path).unwrap();
        *leaf = match &*leaf {
            Value::Bool(_) => false.into(),
            Value::Number(_) => 99.into(),
            _ if path == "/publicKey" => PUBLIC_KEY.replace("ehezb", "eheza").into(),
            _ if path.ends_with("uration") => "2h".into(),
            _ => "other".into(),
        };
        assert_ne!(sign("dev", "a", &changed), signature, "{path}");
    }
}

#[test]
fn a_users_extra_can_be_read_only_with_the_key() {
    let key = session_keys().signing;
    let user = User { extra: [("token".into(), vec!["hunter2".into()])].into(), ..User::default() };
    let session = Session { stamp: stamp_of(&user, 10, &key).unwrap(), ..Session::read("a", &spec()).unwrap() };
    assert!(!json!(session.stamp).to_string().contains("hunter2"));
    assert_eq!(session.holder(&key), user);
    assert_eq!(session.holder(&SigningKey::new(&[9; 32]).unwrap()), User::default());
}

#[test]
fn the_pin_is_the_digest_that_openssl_gives() {
    assert_eq!(Pin::of_public_key(PUBLIC_KEY).unwrap().as_str(), "K2jeX+Z39WMCcj8BbjBzrqMMsgcMKHI8CWNNYs2D4jE=");
}

#[test]
fn anything_but_one_p256_public_key_is_refused_and_never_repeated() {
    let p384 = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    for (key, reason) in [
        (String::new(), "is not one P-256"),
        (PUBLIC_KEY.repeat(2), "is not one P-256"),
        (p384.public_key_pem(), "is not one P-256"),
        (p384.serialize_pem(), "holds a private key"),
        (PUBLIC_KEY.to_string() + &" ".repeat(4096), "is too long"),
    ] {
        let refusal = refusal("publicKey", key);
        assert!(refusal.starts_with(&format!("spec.publicKey: {reason}")) && !refusal.contains("BEGIN"), "{refusal}");
    }
    assert_eq!(refusal("reason", "é".repeat(MAX_REASON)), "");
    assert!(refusal("reason", "é".repeat(MAX_REASON + 1)).starts_with("spec.reason: is too long"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_value_in_any_field_is_read_without_a_panic_and_is_not_signed(
        path in prop::sample::select(leaves("", &spec())),
        value in prop_oneof![any_json(), Just(json!(i64::MAX)), Just(json!(i64::MIN))],
    ) {
        let mut spec = spec();
        *spec.pointer_mut(&path).unwrap() = value;
        if let Some(session) = Session::read("a", &spec) {
            prop_assert!(!time_text(session.deadline(Duration::MAX)).is_empty());
            prop_assert!(!session.is_signed(&session_keys().signing, "dev", "a"));
        }
    }

    #[test]
    fn any_uid_gives_a_server_name(uid in ".{0,80}") {
        let id = SessionId::of_uid(&uid);
        prop_assert!(id.as_str().len() <= 63 && id.as_str().bytes().all(|byte| byte.is_ascii_alphanumeric()));
    }
}
