//! A second node, whose link is cut as when a machine loses power. One test, as the node takes long to join.

use std::time::{Duration, Instant};

use super::Restore;
use crate::support::{laptop::doctor, net::*, sessions::*, *};

struct SecondNode;

impl SecondNode {
    fn add() -> Self {
        let node = Self;
        run("e2e/cluster node2 add localhost/tollgate:dev localhost/hello:1").ok();
        node
    }

    fn cut(&self) {
        run("e2e/cluster node2 cut").ok();
    }

    fn restore(&self) {
        run("e2e/cluster node2 restore").ok();
    }
}

impl Drop for SecondNode {
    fn drop(&mut self) {
        run("kubectl label node node topology.kubernetes.io/zone-");
        run("e2e/cluster node2 remove");
    }
}

fn pod_on(node: &str, pods: Vec<Value>) -> Value {
    pods.into_iter().find(|pod| pod["spec"]["nodeName"] == node).unwrap_or_else(|| panic!("no pod is on {node}"))
}

fn replica_on(node: &str) -> String {
    text(&pod_on(node, items(&tollgate::get("pods")["items"]))["metadata"]["name"])
}

fn proxy_pods(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.list("pods -l ktunnels.int128.github.io/proxy=default")
}

fn lease_holder() -> Value {
    tollgate::get("lease/tollgate")["spec"]["holderIdentity"].take()
}

fn make_lead(node: &str, other: &str) {
    eventually("a leader", || ensure(lease_holder(), Value::is_string));
    if lease_holder() != replica_on(node) {
        tollgate::kubectl(&format!("delete pod {}", replica_on(other))).ok();
        tollgate::rolled_out();
    }
    assert_eq!(lease_holder(), replica_on(node));
}

/// Replaces every pod, and checks that each node then has one of each.
fn roll_and_check_spread(sandbox: &Sandbox) {
    sandbox.kubectl("rollout restart deployment/ktunnels-proxy-default deployment/hello").ok();
    tollgate::restart();
    sandbox.kubectl("rollout status deployment/ktunnels-proxy-default deployment/hello --timeout 120s").ok();
    let workloads: [&dyn Fn() -> Vec<Value>; 3] =
        [&|| proxy_pods(sandbox), &|| sandbox.list("pods -l boson.dev/function"), &|| {
            items(&tollgate::get("pods")["items"])
        }];
    for pods in workloads {
        let pods = eventually("two pods", || ensure(pods(), |pods| pods.len() == 2));
        assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"], "{}", pods[0]["metadata"]["name"]);
    }
}

/// One connection of a new Session to the pod on each node.
fn connect_to_both(sandbox: &Sandbox, name: &str) -> [RawConnection; 2] {
    let key = Key::new();
    let session = sandbox.send("create", &key.session(name, json!({})));
    sandbox.ready(&format!("session/{name}"));
    let port = sandbox.get("tunnel/db")["status"]["transitPort"].take();
    ["node", "node2"].map(|node| {
        let address = format!("{}:{port}", text(&pod_on(node, proxy_pods(sandbox))["status"]["podIP"]));
        let mut connection = RawConnection::open(&address, &session, &key.options());
        assert!(connection.is_open());
        connection
    })
}

/// Fails unless `work` keeps a limit that the manual promises.
#[track_caller]
fn promised<T>(seconds: u64, what: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    let time = start.elapsed();
    assert!(time <= Duration::from_secs(seconds), "{what} took {time:?}");
    result
}

/// Cuts the node off, and brings it back. `name` is for the objects of this round.
fn outage(node: &SecondNode, sandbox: &Sandbox, name: &str) {
    let holder = Holder::of(sandbox.start_connect(&[]));
    let [mut near, mut far] = connect_to_both(sandbox, name);
    let edited = format!("{name}-edited");
    let moved = format!("{name}-moved");
    sandbox.apply(&(tunnel(&edited, NODE, database("before")) + &tunnel(&moved, NODE, 1)));
    sandbox.ready(&format!("tunnel/{edited} tunnel/{moved}"));
    let silent = format!("pod {} on node node2", text(&pod_on("node2", proxy_pods(sandbox))["metadata"]["name"]));
    let [survivor, silent_replica] = ["node", "node2"].map(replica_on);

    node.cut();
    let ending = sandbox.tollgate(&format!("session end {name} --timeout 25s"));
    let ending = std::thread::spawn(move || run(&ending));
    let leader = std::thread::spawn(move || {
        promised(20, "a leader", || eventually("a leader", || ensure(lease_holder(), |holder| *holder == survivor)))
    });
    // If each one that tried the silent node first had to wait for it, they would take about twice the limit.
    promised(12, "fifty connections", || {
        (0..50).for_each(|_| promised(3, "a connection", || assert_eq!(holder.connect().greeting, "db")))
    });
    leader.join().unwrap();
    let pod = eventually("an unready replica", || {
        ensure(tollgate::get(&format!("pod/{silent_replica}")), |pod| condition(pod, "Ready")["status"] == "False")
    });
    let endpoint = format!("{}:9443", text(&pod["status"]["podIP"]));
    eventually("one replica in the Service", || {
        ensure(run("iptables -w -t nat -S").ok().contains(&endpoint), |has| !has)
    });

    promised(5, "a new Tunnel", || {
        sandbox.apply(&tunnel(name, NODE, database(name)));
        assert_eq!(sandbox.connect(name).connect().greeting, name);
    });
    promised(5, "a new Session", || assert_eq!(Holder::of(sandbox.start_connect(&[])).connect().greeting, "db"));
    sandbox.apply(&tunnel(&edited, NODE, database("after")));
    sandbox.reason(&format!("tunnel/{edited}"), "OldSpecServed", &silent);
    sandbox.apply(&tunnel_on("near", &moved, NODE, 2));
    sandbox.reason(&format!("tunnel/{moved}"), "OldSpecServed", &format!("it was on Proxy default, and {silent}"));
    let redirected = sandbox.connect(&edited);
    sandbox.until("proxy/default", |proxy| condition(proxy, "Degraded")["message"].to_string().contains(&silent));
    assert_contains(&doctor(&sandbox.tollgate("doctor db")).1, &[&silent]);
    assert_contains(&doctor(&sandbox.tollgate("doctor")).1, &[&format!("pod {silent_replica} on node node2")]);
    let said = ending.join().unwrap().refusal();
    assert_contains(&said, &[&format!("is not confirmed: {silent} does not answer")]);
    assert_eq!(sandbox.get(&format!("session/{name}"))["status"]["state"], "Ending");
    near.closes_within(1);

    let wrong = throughout(
        || reaches(&redirected.address, "after"),
        || {
            node.restore();
            far.closes_within(15);
            sandbox.until(&format!("session/{name}"), |session| session["status"]["state"] == "Ended");
            sandbox.ready(&format!("tunnel/{edited} tunnel/{moved}"));
        },
    );
    assert_eq!(wrong, [""; 0]);
    sandbox.until("proxy/default", |proxy| condition(proxy, "Degraded").is_null());
    eventually("both pods in use", || run(&sandbox.tollgate("doctor db")).result());
    tollgate::rolled_out();
    sandbox.ready("pods -l ktunnels.int128.github.io/proxy=default");
}

#[test]
fn replicas_spread_and_a_silent_node_holds_nothing_up_and_opens_nothing() {
    let _restore = Restore;
    let sandbox = Sandbox::new("nodes").with_guarded_database("{replicas: 2, drainTimeout: 1s}");
    sandbox.apply(&function("hello", "scale: {min: 2, max: 2}"));
    sandbox.apply(&proxy("near", "{template: {spec: {nodeSelector: {kubernetes.io/hostname: node}}}}"));
    let node = SecondNode::add();

    // This node closes a port-forward after 15 s without a message, and the rollouts take longer.
    let far = proxy("far", "{template: {spec: {nodeSelector: {kubernetes.io/hostname: node2}}}}");
    sandbox.apply(&(far + &tunnel_on("far", "quiet", NODE, database("quiet"))));
    let forward = sandbox.connect("quiet");
    let mut quiet = forward.connect();
    roll_and_check_spread(&sandbox);
    for (node, zone) in [("node", "a"), ("node2", "b")] {
        run(&format!("kubectl label node {node} topology.kubernetes.io/zone={zone}")).ok();
    }
    roll_and_check_spread(&sandbox);
    assert!(quiet.is_open());
    sandbox.kubectl("delete proxy/far").ok();

    make_lead("node2", "node");
    outage(&node, &sandbox, "first");
    make_lead("node", "node2");
    outage(&node, &sandbox, "second");
}
