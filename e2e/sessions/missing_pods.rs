//! Pods that run although Kubernetes does not show it yet, and edits that are quickly undone.

use crate::support::{sessions::*, *};

#[test]
fn a_tunnel_is_not_ready_while_a_starting_pod_may_have_it_open() {
    let sandbox = Sandbox::new("starting").with_open_database();
    let port = annotated_port(&sandbox.get("tunnel/db"));
    sandbox.kubectl("scale proxy/default --replicas 3").ok();
    eventually("new pods", || ensure(sandbox.pods().len(), |count| *count == 3));
    sandbox.patch("tunnel/db", json!({"spec": {"sessions": {"required": true}}}));
    sandbox.reason("tunnel/db", "Loaded", "");
    let is_closed = || {
        let pods = sandbox.pods();
        let addresses = pods.iter().filter_map(|pod| Some(format!("{}:{port}", pod["status"]["podIP"].as_str()?)));
        // A pod that requires Sessions waits for a handshake, and says nothing.
        let greets = |address: &String| run(&format!("busybox nc -w 1 {}", address.replace(':', " "))).stdout == "db\n";
        addresses.into_iter().find(greets).map_or(Ok(()), Err)
    };
    assert_eq!(throughout(is_closed, || sandbox.ready("pods --all")), [""; 0]);
}

#[test]
fn a_session_ends_with_an_edit_that_is_undone_at_once_and_with_its_namespace() {
    let sandbox = Sandbox::new("undone").with_guarded_database("{drainTimeout: 45s}");
    sandbox.user("alice", &["connect"]);
    let mut first = RawConnection::start(&sandbox, "alice", "first", json!({}));
    let mut tunnel = sandbox.get("tunnel/db");
    tunnel["metadata"] = json!({"name": "db"});
    let edits = [false, true].map(|is_required| {
        tunnel["spec"]["sessions"]["required"] = is_required.into();
        tunnel.to_string()
    });
    sandbox.pipe("apply --server-side --force-conflicts -f -", &edits.concat()).ok();
    sandbox.reason("session/first", "TunnelChanged", "");
    first.closes_within(15);

    sandbox.reason("tunnel/db", "Loaded", "");
    let mut second = RawConnection::start(&sandbox, "alice", "second", json!({}));
    run(&format!("kubectl delete namespace {} --wait=false", sandbox.name)).ok();
    second.closes_within(15);
}
