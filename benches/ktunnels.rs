//! Tollgate and ktunnels itself, each alone in the cluster for its turn.

use std::{
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use crate::{
    api::*,
    cluster::*,
    delivery::first_byte,
    support::{net::*, *},
    *,
};

const PROXIES: usize = 10;
const TUNNELS: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(200);
/// The same Envoy for both, with more room than ktunnels' default.
const PROXY: &str = "{template: {spec: {envoy: {image: 'docker.io/envoyproxy/envoy:distroless-v1.39.3', resources: {limits: {memory: 256Mi}, requests: {memory: 64Mi}}}}}}";

struct Turn {
    seconds_to_served: f64,
    memory: f64,
    first_bytes: Vec<f64>,
}

fn scale_ktunnels(replicas: usize) {
    let kubectl = |arguments: &str| run(&format!("kubectl -n ktunnels-system {arguments}")).ok();
    kubectl(&format!("scale deployments --all --replicas {replicas}"));
    kubectl("rollout status deployments --timeout 120s");
    eventually("its pods", || ensure(kubectl("get pods -o name").lines().count(), |count| *count == replicas));
    if replicas == 0 {
        // Or Tollgate would wait for it to expire.
        kubectl("delete leases --all");
    }
}

/// All but its CRDs, which would replace Tollgate's.
fn install(directory: &str) -> String {
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(&std::fs::read_to_string(format!("{directory}/ktunnels.yaml")).unwrap()).unwrap();
    let objects = objects
        .iter()
        .filter(|object| object["kind"] != "CustomResourceDefinition")
        .map(Value::to_string)
        .collect::<String>();
    pipe("kubectl apply -f -", &objects).ok();
    objects
}

/// `gap` is the time between the Tunnels that are timed to their first byte.
fn turn(api: &Api, sandbox: Sandbox, program: &str, gap: Duration) -> Turn {
    // It would rewrite its rules for each Service, and no traffic here goes through one.
    let _paused = Paused::new("kube-proxy");
    let port = database("db");
    let path = tunnels(&sandbox.name);
    let tunnel = |index: usize| tunnel_json(&format!("p{}", index % PROXIES), &format!("t{index}"), NODE, port);
    let proxy = if program == "tollgate" { open_proxy } else { proxy };
    sandbox.apply(&(0..PROXIES).map(|index| proxy(&format!("p{index}"), PROXY)).collect::<String>());
    eventually("pods", || ensure(sandbox.list("pods").len(), |count| *count == PROXIES));
    sandbox.ready("pods --all");
    let pods = sandbox.list("pods");
    let is_served = |tunnel: &Value, poll| {
        let is_its = |pod: &&Value| {
            pod["metadata"]["labels"]["ktunnels.int128.github.io/proxy"] == tunnel["spec"]["proxy"]["name"]
        };
        first_byte(pods.iter().find(is_its).unwrap(), tunnel["status"]["transitPort"].as_u64().unwrap(), poll, PATIENCE)
    };

    let start = Instant::now();
    let ready = scope(|threads| {
        threads.spawn(|| api.create_all((0..TUNNELS).map(|index| (path.clone(), tunnel(index)))));
        api.watch_until(&path, "", TUNNELS, |tunnel| tunnel["status"]["ready"] == true)
    });
    assert!(ready.iter().all(|tunnel| is_served(tunnel, Duration::from_millis(100))));
    let seconds_to_served = start.elapsed().as_secs_f64();
    let memory = memory(program);

    let time = |index: usize| {
        sleep(gap * index as u32);
        milliseconds(|| {
            api.create(&path, &tunnel(TUNNELS + index));
            let selector = format!("metadata.name%3Dt{}", TUNNELS + index);
            let granted = api.watch_until(&path, &selector, 1, |tunnel| tunnel["status"]["transitPort"].is_u64());
            assert!(is_served(&granted[0], Duration::from_millis(10)));
        })
    };
    let first_bytes = scope(|threads| {
        let timed = Vec::from_iter((0..PROXIES).map(|index| threads.spawn(move || time(index))));
        timed.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    remove(sandbox);
    Turn { seconds_to_served, memory, first_bytes }
}

pub fn measure(api: &Api, directory: &str) {
    let installed = install(directory);
    let sandbox = Sandbox::new("theirs");
    stop_tollgate();
    exempt(&sandbox);
    run(&format!("kubectl label namespace {} pod-security.kubernetes.io/enforce-", sandbox.name)).ok();
    scale_ktunnels(1);
    // It waits for the kubelet's sync, so its Tunnels are spread over that period.
    let theirs = turn(api, sandbox, "manager", Duration::from_secs(7));
    scale_ktunnels(0);
    start_tollgate();
    let ours = turn(api, Sandbox::new("ours"), "tollgate", Duration::from_secs(1));
    let compare = |what: &str, unit, figures: fn(&Turn) -> Vec<f64>| {
        row(&format!("{what}, beside ktunnels"), unit, &figures(&ours), &figures(&theirs), None);
    };
    compare("applied to first byte", "ms", |turn| turn.first_bytes.clone());
    compare("1,000 Tunnels all served", "s", |turn| vec![turn.seconds_to_served]);
    compare("a replica's memory with 1,000 Tunnels", "MiB", |turn| vec![turn.memory]);
    pipe("kubectl delete -f -", &installed).ok();
    tollgate::restart_at_once();
}
