//! Bytes through Envoy, and through a forward.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    time::{Duration, Instant},
};

use crate::{
    api::*,
    support::{laptop::*, net::*, relay::*, *},
    *,
};

const DOWNLOAD: Duration = Duration::from_millis(400);

/// A server that sends for a fixed time, and then closes cleanly.
pub fn source() -> u16 {
    let listener = TcpListener::bind((NODE, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let start = Instant::now();
            let block = vec![0; 256 << 10];
            while start.elapsed() < DOWNLOAD && stream.write_all(&block).is_ok() {}
        }
    });
    port
}

pub fn mebibytes_a_second(address: &str) -> f64 {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut buffer = vec![0; 256 << 10];
    let mut total = 0;
    let start = Instant::now();
    let mut last = Instant::now();
    while let length @ 1.. = stream.read(&mut buffer).unwrap() {
        (total, last) = (total + length, Instant::now());
    }
    total as f64 / f64::from(1 << 20) / (last - start).as_secs_f64()
}

pub fn measure(api: &Api) {
    let sandbox = Sandbox::new("policy-throughput").with_open_database();
    let port = source();
    sandbox.apply(&tunnel("source", NODE, port));
    sandbox.ready("tunnel/source");
    let pod = sandbox.pods().remove(0);
    // Envoy's buffers grow with its memory limit.
    let larger = Sandbox::new("policy-larger-limit");
    let resources = "{template: {spec: {envoy: {resources: {requests: {memory: 64Mi}, limits: {memory: 1536Mi}}}}}}";
    larger.apply(&(open_proxy("default", resources) + &tunnel("source", NODE, port)));
    larger.ready("tunnel/source");

    let socket = |address: &str, port: u16| json!({"socket_address": {"address": address, "port_value": port}});
    let filter = json!({"@type": "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy", "stat_prefix": "a", "cluster": "a"});
    let by_hand = json!({"static_resources": {
        "listeners": [{"address": socket("0.0.0.0", 10000), "filter_chains": [{"filters": [{"name": "tcp", "typed_config": filter}]}]}],
        "clusters": [{"name": "a", "load_assignment": {"cluster_name": "a", "endpoints": [{"lb_endpoints": [{"endpoint": {"address": socket(NODE, port)}}]}]}}],
    }});
    let mut spec = pod["spec"].clone();
    spec["containers"][0]["args"] =
        json!(["--config-yaml", by_hand.to_string(), "--concurrency", "2", "--disable-hot-restart"]);
    spec["containers"][0].as_object_mut().unwrap().retain(|field, _| !field.ends_with("Probe"));
    api.create(&core(&sandbox.name, "pods"), &json!({"metadata": {"name": "by-hand"}, "spec": spec}));
    sandbox.ready("pod/by-hand");
    let addresses = [
        format!("{}:{}", text(&pod["status"]["podIP"]), annotated_port(&sandbox.get("tunnel/source"))),
        format!("{}:10000", text(&sandbox.get("pod/by-hand")["status"]["podIP"])),
        larger.pod_address("source"),
    ];
    eventually("Envoy", || TcpStream::connect(&addresses[1]));
    let [ours, theirs, with_room] = in_turns(51, |contender, _| mebibytes_a_second(&addresses[contender]));
    row("Envoy's throughput, beside hand-configured Envoy", "MiB/s", &ours, &theirs, at_least(0.97));
    row("the same with a memory limit of 1536Mi", "MiB/s", &with_room, &theirs, at_least(0.97));

    let forwards = [sandbox.connect("source"), sandbox.forward("source")];
    let [ours, theirs] = in_turns(21, |contender, _| mebibytes_a_second(&forwards[contender].address));
    row("`connect` throughput, beside `kubectl port-forward`", "MiB/s", &ours, &theirs, at_least(1.0));
    first_byte(&sandbox);
}

/// Each client comes when the last one has had its first byte.
fn first_byte(sandbox: &Sandbox) {
    let laptop = Laptop::new(sandbox, "--clusterrole tollgate-connect");
    sandbox
        .kubectl(&format!("create rolebinding view --clusterrole view --serviceaccount {}:developer", sandbox.name))
        .ok();
    eventually("the binding", || sandbox.kubectl(&format!("get services {}", laptop.through(&api_server()))).result());
    for (what, round_trip, target) in [
        ("`connect` set-up, beside `kubectl port-forward`", 0, None),
        ("the same with the API server 40 ms away", 40, at_most(1.0)),
    ] {
        let link = Link { round_trip: Duration::from_millis(round_trip), ..Link::default() };
        let flags = laptop.through(&Relay::to(&api_server(), link).address);
        let forwards = [
            Forward::start(&format!("{TOLLGATE} connect db:0 {flags}")),
            Forward::start(&format!("kubectl port-forward --address 127.0.0.1 svc/db :proxy {flags}")),
        ];
        let [ours, theirs] = in_turns(31, |contender, _| milliseconds(|| drop(forwards[contender].connect())));
        row(what, "ms", &ours, &theirs, target);
    }
}
