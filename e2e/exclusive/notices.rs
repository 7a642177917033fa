//! Notices, with an endpoint that is down for a while and a leader that dies.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use ring::hmac;

use super::Restore;
use crate::support::{laptop::doctor, net::*, servers::*, sessions::*, *};

const KEY: [u8; 32] = [7; 32];

#[test]
fn each_event_is_posted_in_each_format_and_outlasts_a_dead_endpoint_and_a_dead_leader() {
    let _restore = Restore;
    let sandbox = Sandbox::new("notices").with_guarded_database("{}");
    sandbox.user("alice", &["request"]);
    let (requests, is_down) = (Arc::new(Mutex::new(Vec::<String>::new())), Arc::new(AtomicBool::new(true)));
    let (url, certificate) = https(NODE, false, {
        let (requests, is_down) = (requests.clone(), is_down.clone());
        move |_, request| {
            let fails = request.starts_with("POST /audit") && is_down.load(SeqCst);
            requests.lock().push(request.replacen("POST", if fails { "FAILED" } else { "POST" }, 1));
            Ok(response(if fails { "503 Service Unavailable" } else { "200 OK" }, &json!({})))
        }
    });
    let received = |start: &str, count: usize| {
        let matching = || Vec::from_iter(requests.lock().iter().filter(|request| request.starts_with(start)).cloned());
        eventually(start, || ensure(matching(), |found| found.len() >= count))
    };
    tollgate::configure(
        "{sessions: {retain: 5s}, notices: [
          {name: audit, format: json, namespaces: [notices-*]},
          {name: slack, format: slack, namespaces: [notices-*], events: [requested, denied]},
          {name: teams, format: teams, namespaces: [notices-*], events: [requested]},
          {name: elsewhere, format: mattermost, namespaces: [other]}]}",
    );
    let diagnosis = || doctor(&format!("{TOLLGATE} doctor"));
    assert_contains(&diagnosis().1, &["lacks a valid audit.url"]);
    let mut data = json!({"audit.key": format!("whsec_{}\r\n", BASE64_STANDARD.encode(KEY))});
    for name in ["audit", "slack", "teams", "elsewhere"] {
        data[format!("{name}.url")] = format!("\u{feff}{url}/{name}?token=hunter2\n").into();
        data[format!("{name}.ca.crt")] = certificate.clone().into();
    }
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tollgate-notices"}, "stringData": data});
    pipe("kubectl -n tollgate-system apply -f -", &secret.to_string()).ok();

    let (connect, name) =
        sandbox.request(&["--as", "alice", "--for", "1h", "--reason", "<!channel> see <https://a.test|this>"]);
    let commands = ["approve", "deny"].map(|verb| format!("tollgate -n {} session {verb} {name}", sandbox.name));
    for endpoint in ["slack", "teams"] {
        let request = &received(&format!("POST /{endpoint}?token=hunter2 "), 1)[0];
        assert_contains(
            body(request),
            &["alice", &format!("/db ({NODE}:"), "channel", "1h", &commands[0], &commands[1]],
        );
        assert!(!body(request).contains('<'), "{request}");
    }
    run(&commands[0].replacen("tollgate", TOLLGATE, 1)).ok();
    assert_eq!(Holder::of(connect).connect().greeting, "db", "a dead endpoint delays no Session");
    run(&sandbox.tollgate(&format!("session end {name} --timeout 60s"))).ok();
    let (_connect, denied) = sandbox.request(&["--as", "alice"]);
    run(&sandbox.tollgate(&format!("session deny {denied} --reason no"))).ok();
    assert_contains(body(&received("POST /slack", 3)[2]), &["A Session was denied"]);

    eventually("six notices", || ensure(tollgate::total("tollgate_notices_failing"), |count| *count == 6.0));
    assert_contains(&diagnosis().1, &["endpoint audit does not take its notices, and 6 wait"]);
    let leader = tollgate::leader();
    assert_contains(&leader.log(), &["cannot post a notice to endpoint audit: it answers 503"]);
    assert!(!leader.log().contains("hunter2"));
    leader.kill();
    eventually("the next leader", || {
        ensure(tollgate::leader().metric("tollgate_notices_failing"), |count| *count == 6.0)
    });
    assert_eq!(sandbox.list("sessions").len(), 2, "they are past sessions.retain");

    is_down.store(false, SeqCst);
    let mut events = Vec::new();
    for request in received("POST /audit", 6) {
        let [id, time, signature] =
            ["id", "timestamp", "signature"].map(|name| header(&request, &format!("webhook-{name}")).unwrap());
        let tag =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &KEY), format!("{id}.{time}.{}", body(&request)).as_bytes());
        assert_eq!(signature, format!("v1,{}", BASE64_STANDARD.encode(tag)));
        let notice: Value = serde_json::from_str(body(&request)).unwrap();
        events.extend((notice["data"]["session"] == *name).then(|| text(&notice["type"])));
        if notice["type"] == "session.requested" {
            let is_same = |failed: &String| header(failed, "webhook-id") == Some(id) && body(failed) == body(&request);
            assert!(received("FAILED", 1).iter().any(is_same));
        }
    }
    assert_eq!(events, ["session.requested", "session.approved", "session.started", "session.ended"]);
    eventually("no Sessions", || ensure(sandbox.list("sessions").len(), |count| *count == 0));
    assert_eq!([received("POST /teams", 0).len(), received("POST /elsewhere", 0).len()], [2, 0]);
    tollgate::rolled_out();
    assert!(diagnosis().0.ends_with("settings notices"));
    tollgate::kubectl("delete secret tollgate-notices").ok();
}
