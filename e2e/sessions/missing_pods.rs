//! Pods that run although Kubernetes no longer shows them, or not yet, and edits that are quickly undone.

use crate::support::{net::*, sessions::*, *};

fn require_sessions(sandbox: &Sandbox, tunnel: &str, is_required: bool) {
    sandbox.patch(&format!("tunnel/{tunnel}"), json!({"spec": {"sessions": {"required": is_required}}}));
}

/// A kubelet that has not begun the drain when the pod is force-deleted stops the pod at once.
fn start_drain(sandbox: &Sandbox, pod: &str) {
    sandbox.kubectl(&format!("delete pod {pod} --wait=false")).ok();
    let events = format!("events --field-selector reason=Killing,involvedObject.name={pod}");
    eventually("the start of the drain", || ensure(sandbox.list(&events).len(), |count| *count > 0));
}

#[test]
fn a_pod_counts_after_it_is_force_deleted_or_relabelled() {
    let ways = [
        ("forced", "delete pod POD --force --grace-period=0"),
        ("released", "label pod POD pod-template-hash-"),
        ("unlabelled", "label pod POD pod-template-hash- tollgate.dev/owner-kind-"),
    ];
    let lose = |(name, command): (&str, &str)| {
        let sandbox = Sandbox::new(name).with_guarded_database("{drainTimeout: 3m}");
        sandbox.user("alice", &["connect"]);
        sandbox.apply(&(tunnel("open", NODE, database("open"))));
        sandbox.ready("tunnel/open");
        let address = sandbox.pod_address("open");
        let mut bare = Connection::open(&address).unwrap();
        let mut hers = RawConnection::start(&sandbox, "alice", "a", json!({}));
        let pod = text(&sandbox.pods()[0]["metadata"]["name"]);
        if name == "forced" {
            start_drain(&sandbox, &pod);
        }
        sandbox.kubectl(&command.replace("POD", &pod)).ok();
        sandbox.until("proxy/default", |proxy| {
            items(&proxy["status"]["pods"]).len() == 2 && proxy["status"]["ready"] == true
        });
        assert!(bare.is_open() && hers.is_open(), "{name}");

        require_sessions(&sandbox, "open", true);
        let ending = sandbox.tollgate("session end a --timeout 15s");
        let ending = std::thread::spawn(move || (run(&ending), hers.is_open()));
        sandbox.reason("tunnel/open", "Loaded", "");
        assert!(!bare.is_open() && reaches(&address, "open").is_err(), "{name}");
        let (ended, is_open) = ending.join().unwrap();
        ended.ok();
        assert!(!is_open, "{name}");
    };
    std::thread::scope(|scope| ways.map(|way| scope.spawn(move || lose(way))).map(|thread| thread.join().unwrap()));
}

#[test]
fn a_tunnel_is_not_ready_while_a_starting_pod_may_have_it_open() {
    let sandbox = Sandbox::new("starting").with_open_database();
    let port = annotated_port(&sandbox.get("tunnel/db"));
    sandbox.kubectl("scale proxy/default --replicas 3").ok();
    eventually("new pods", || ensure(sandbox.pods().len(), |count| *count == 3));
    require_sessions(&sandbox, "db", true);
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
