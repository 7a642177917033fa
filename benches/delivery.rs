//! From applying a Tunnel to its first byte, with 100 on the Proxy.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    api::*,
    support::{net::*, *},
    *,
};

const ROUNDS: usize = 40;
/// Tollgate's own wait before it nudges again.
const RENUDGE: Duration = Duration::from_millis(550);

/// Pods and a ConfigMap like a Proxy's, with no Tollgate behind them.
struct Bare<'a> {
    api: &'a Api,
    namespace: &'a str,
    name: &'static str,
    data: Value,
    pods: Vec<Value>,
}

impl<'a> Bare<'a> {
    fn copy(api: &'a Api, sandbox: &'a Sandbox, name: &'static str, pods: usize) -> Self {
        let data = sandbox.get("configmap/ktunnels-proxy-default")["data"].take();
        api.create(&core(&sandbox.name, "configmaps"), &json!({"metadata": {"name": name}, "data": data}));
        let mut spec = sandbox.get("deployment/ktunnels-proxy-default")["spec"]["template"]["spec"].take();
        spec["volumes"][0]["configMap"]["name"] = name.into();
        let pod = json!({"metadata": {"generateName": format!("{name}-"), "labels": {"bare": name}}, "spec": spec});
        api.create_all((0..pods).map(|_| (core(&sandbox.name, "pods"), pod.clone())));
        sandbox.ready(&format!("pods -l bare={name}"));
        Self { api, namespace: &sandbox.name, name, data, pods: sandbox.list(&format!("pods -l bare={name}")) }
    }

    /// Writes the ConfigMap with one more listener and cluster, modelled on the last ones.
    fn add(&self, port: u16) {
        let [listeners, clusters] = ["listeners.yaml", "clusters.yaml"].map(|file| text(&self.data[file]));
        let after = |marker: &str| listeners.rsplit(marker).next().unwrap().split(['"', '}']).next().unwrap();
        let (old_port, old_cluster) = (after("port_value: "), after("cluster: \""));
        let extended = |file: &str| {
            let copy = file.lines().last().unwrap().replace(old_cluster, &format!("added{port}"));
            let copy =
                copy.replace(&format!("0.0.0.0\",port_value: {old_port}"), &format!("0.0.0.0\",port_value: {port}"));
            format!("{file}{}\n", copy.replace(&format!("\"{old_port}\""), &format!("\"{port}\"")))
        };
        let data = json!({"listeners.yaml": extended(&listeners), "clusters.yaml": extended(&clusters)});
        self.api.patch(&core(self.namespace, &format!("configmaps/{}", self.name)), &json!({"data": data}));
    }

    fn nudge(&self) {
        let path = core(self.namespace, &format!("pods/{}", text(&self.pods[0]["metadata"]["name"])));
        self.api.patch(&path, &json!({"metadata": {"annotations": {"nudge": format!("{:?}", Instant::now())}}}));
    }
}

fn first_byte(pod: &Value, port: u64, poll: Duration, limit: Duration) -> bool {
    let (address, start) = (format!("{}:{port}", text(&pod["status"]["podIP"])), Instant::now());
    while reaches(&address, "db").is_err() {
        if start.elapsed() > limit {
            return false;
        }
        sleep(poll);
    }
    true
}

pub fn measure(api: &Api) {
    let (sandbox, port) = (Sandbox::new("policy-delivery"), database("db"));
    sandbox.apply(&proxy("default", "{}"));
    let path = tunnels(&sandbox.name);
    api.create_all((0..100).map(|index| (path.clone(), tunnel_json("default", &format!("t{index}"), NODE, port))));
    sandbox.all_ready(100);
    let pod = sandbox.pods().remove(0);
    let (floor, unnudged) = (Bare::copy(api, &sandbox, "floor", 1), Bare::copy(api, &sandbox, "unnudged", 3));
    let (quick, patient) = (Duration::from_millis(3), Duration::from_secs(150));

    let [ours, bare] = in_turns(ROUNDS, |contender, round| {
        // The kubelet syncs a pod at most once a second, and its volume loops tick every 100 ms.
        // Each pod gets its rest, and each round starts at another phase.
        sleep(Duration::from_millis(750 + (round as u64 * 37) % 100));
        if contender == 1 {
            let port = 31_000 + round as u16;
            return milliseconds(|| {
                floor.add(port);
                assert!((0..20).any(|_| (floor.nudge(), first_byte(&floor.pods[0], port.into(), quick, RENUDGE)).1));
            });
        }
        let tunnel = tunnel_json("default", &format!("timed{round}"), NODE, port);
        milliseconds(|| assert!(first_byte(&pod, annotated_port(&api.create(&path, &tunnel)), quick, patient)))
    });
    unnudged.add(31_000);
    let synced: Vec<f64> = std::thread::scope(|scope| {
        let wait = |pod| milliseconds(|| assert!(first_byte(pod, 31_000, Duration::from_millis(50), patient)));
        let waits: Vec<_> = unnudged.pods.iter().map(|pod| scope.spawn(move || wait(pod))).collect();
        waits.into_iter().map(|wait| wait.join().unwrap()).collect()
    });
    row(
        "applied to first byte, beside the kubelet's own sync",
        "ms",
        median(&ours),
        median(&synced),
        Some(at_most(0.01)),
    );
    row("applied to first byte, beside a bare write and nudge", "ms", median(&ours), median(&bare), Some(at_most(2.0)));
    row("its p99", "ms", quantile(&ours, 0.99), quantile(&bare, 0.99), Some(at_most(5.0)));
}
