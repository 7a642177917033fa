//! A terminating pod, to which the kubelet gives no new configuration. The promise of 15 s needs a quiet machine.

use crate::support::{net::*, sessions::*, *};

const LONG_DRAIN: &str = "{drainTimeout: 3m}";

/// Leaves the pod terminating, beside a ready one.
fn replace_pod(sandbox: &Sandbox) {
    sandbox.kubectl("delete pods --all --wait=false").ok();
    eventually("a new pod", || {
        ensure(sandbox.pods(), |pods| pods.iter().any(|pod| condition(pod, "Ready")["status"] == "True"))
    });
}

#[test]
fn a_draining_pod_keeps_its_connections_until_a_tunnel_is_withdrawn() {
    let sandbox = Sandbox::new("draining");
    let port = database("db");
    sandbox.apply(
        &(open_proxy("default", LONG_DRAIN) + &tunnel("db", NODE, port) + &tunnel("idle", NODE, database("idle"))),
    );
    sandbox.ready("tunnels --all");
    let [db, idle] = ["db", "idle"].map(|name| sandbox.pod_address(name));
    let mut connection = Connection::open(&db).unwrap();
    replace_pod(&sandbox);
    sandbox.apply(&tunnel("added", NODE, 1));
    sandbox.ready("tunnel/added");
    reaches(&idle, "idle").unwrap();

    sandbox.kubectl("delete tunnel/idle").ok();
    within(15, "a closed port", || ensure(reaches(&idle, "idle").is_ok(), |open| !open));
    // Longer than Tollgate waits before it stops a pod.
    tollgate::Audit::from_now().writes_over_renewals(5);
    assert!(connection.is_open(), "nobody used the deleted Tunnel, so the others' connections stay");

    sandbox.patch("proxy/default", json!({"spec": {"allowedDestinations": [{"ports": [1]}]}}));
    connection.closes_within(15);
}

#[test]
fn a_draining_pod_drops_an_ended_session() {
    let sandbox = Sandbox::new("draining-session").with_guarded_database(LONG_DRAIN);
    sandbox.user("alice", &["connect"]);
    let mut connection = RawConnection::start(&sandbox, "alice", "a", json!({}));
    replace_pod(&sandbox);
    assert!(connection.is_open());
    run(&sandbox.tollgate("session end a --timeout 15s")).ok();
    connection.closes_within(1);
}
