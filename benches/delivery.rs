//! From applying a Tunnel to its first byte, with 100 on the Proxy.

use std::{
    ops::RangeInclusive,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    api::*,
    support::{net::*, *},
    *,
};

const ROUNDS: usize = 21;
const FIRST_PORT: u16 = 31_000;
/// Tollgate's own wait before it nudges again.
const RENUDGE: Duration = Duration::from_millis(550);

/// A pod and a ConfigMap like a Proxy's, with no Tollgate behind them.
struct Bare<'a> {
    api: &'a Api,
    namespace: &'a str,
    name: &'static str,
    data: Value,
    pod: Value,
}

impl<'a> Bare<'a> {
    fn copy(api: &'a Api, sandbox: &'a Sandbox, name: &'static str) -> Self {
        let data = sandbox.get("configmap/ktunnels-proxy-default")["data"].take();
        api.create(&core(&sandbox.name, "configmaps"), &json!({"metadata": {"name": name}, "data": data}));
        let mut spec = sandbox.get("deployment/ktunnels-proxy-default")["spec"]["template"]["spec"].take();
        spec["volumes"][0]["configMap"]["name"] = name.into();
        api.create(&core(&sandbox.name, "pods"), &json!({"metadata": {"name": name}, "spec": spec}));
        sandbox.ready(&format!("pod/{name}"));
        Self { api, namespace: &sandbox.name, name, data, pod: sandbox.get(&format!("pod/{name}")) }
    }

    /// Writes the ConfigMap with a listener and a cluster more for each port, modelled on the last ones.
    fn add(&self, ports: RangeInclusive<u16>) {
        let [listeners, clusters] = ["listeners.yaml", "clusters.yaml"].map(|file| text(&self.data[file]));
        let after = |marker: &str| listeners.rsplit(marker).next().unwrap().split(['"', '}']).next().unwrap();
        let old_port =
            listeners.rsplit("name: \"").filter_map(|rest| rest.split('"').next()?.parse::<u16>().ok()).next().unwrap();
        let old_cluster = after("cluster: \"");
        let extended = |file: &str| {
            let copy = |port| {
                let line = file.lines().last().unwrap().replace(old_cluster, &format!("added{port}"));
                line.replace(&format!(": {old_port}}}"), &format!(": {port}}}"))
                    .replace(&format!("\"{old_port}\""), &format!("\"{port}\""))
                    + "\n"
            };
            file.to_string() + &ports.clone().map(copy).collect::<String>()
        };
        let data = json!({"listeners.yaml": extended(&listeners), "clusters.yaml": extended(&clusters)});
        self.api.patch(&core(self.namespace, &format!("configmaps/{}", self.name)), &json!({"data": data}));
    }

    fn nudge(&self) {
        let path = core(self.namespace, &format!("pods/{}", self.name));
        self.api.patch(&path, &json!({"metadata": {"annotations": {"nudge": format!("{:?}", Instant::now())}}}));
    }
}

pub fn first_byte(pod: &Value, port: u64, poll: Duration, limit: Duration) -> bool {
    let address = format!("{}:{port}", text(&pod["status"]["podIP"]));
    let start = Instant::now();
    while reaches(&address, "db").is_err() {
        if start.elapsed() > limit {
            return false;
        }
        sleep(poll);
    }
    true
}

pub fn measure(api: &Api) {
    let sandbox = Sandbox::new("policy-delivery");
    let port = database("db");
    sandbox.apply(&open_proxy("default", "{}"));
    let path = tunnels(&sandbox.name);
    api.create_all((0..100).map(|index| (path.clone(), tunnel_json("default", &format!("t{index}"), NODE, port))));
    sandbox.all_ready(100);
    let pod = sandbox.pods().remove(0);
    let floor = Bare::copy(api, &sandbox, "floor");
    let quick = Duration::from_millis(3);
    let patient = Duration::from_secs(150);

    let [ours, bare] = in_turns(ROUNDS, |contender, round| {
        let added = FIRST_PORT + round as u16;
        // The kubelet syncs a pod at most once a second, and its volume loops tick every 100 ms.
        // Each pod gets its rest, and each round starts at another phase.
        sleep(Duration::from_millis(1500 + (round as u64 * 37) % 100));
        if contender == 1 {
            return milliseconds(|| {
                floor.add(FIRST_PORT..=added);
                assert!((0..20).any(|_| (floor.nudge(), first_byte(&floor.pod, added.into(), quick, RENUDGE)).1));
            });
        }
        let tunnel = tunnel_json("default", &format!("timed{round}"), NODE, port);
        milliseconds(|| assert!(first_byte(&pod, annotated_port(&api.create(&path, &tunnel)), quick, patient)))
    });
    row("applied to first byte, beside a bare write and nudge", "ms", &ours, &bare, None);
}
