//! Many Tunnels: at once, and at rest.

use crate::{
    api::*,
    support::{net::*, tollgate::Audit, *},
    *,
};

/// The larger of the replicas', in MiB.
fn memory() -> f64 {
    tollgate::replicas().iter().map(|replica| replica.metric("process_resident_memory_bytes")).fold(0.0, f64::max)
        / f64::from(1 << 20)
}

pub fn idle_memory() {
    row("idle memory, beside the limit", "MiB", memory(), 20.0, Some(at_most(1.0)));
}

fn until_idle() {
    let leader = tollgate::leader();
    within(900, "rest", || {
        let passes = || leader.metric("tollgate_reconciles_total{controller=\"tunnel\"}");
        let before = passes();
        std::thread::sleep(std::time::Duration::from_secs(2));
        ensure(passes() - before, |passes| *passes == 0.0)
    });
}

/// A namespace with 100 Tunnels on each of `proxies` Proxies that have no pods.
pub fn populate(api: &Api, name: &str, proxies: usize) -> Sandbox {
    let sandbox = Sandbox::new(name);
    sandbox.apply(&(0..proxies).map(|index| proxy(&format!("p{index}"), "{replicas: 0}")).collect::<String>());
    let tunnel = |index: usize| {
        tunnel_json(&format!("p{}", index / 100), &format!("orders-replica-{index}"), NODE, 1000 + index as u16)
    };
    api.create_all((0..proxies * 100).map(|index| (tunnels(&sandbox.name), tunnel(index))));
    until_idle();
    sandbox
}

fn numbered(index: u16) -> Value {
    tunnel_json("default", &format!("t{index}"), NODE, 1000 + index)
}

fn remove(sandbox: Sandbox) {
    run(&format!("kubectl delete namespace {} --timeout 300s", sandbox.name)).ok();
}

/// The seconds until 1,000 new Tunnels are Ready, and Tollgate's writes for each.
fn bulk_with_tollgate(api: &Api) -> (f64, f64) {
    let sandbox = Sandbox::new("policy-bulk");
    sandbox.apply(&proxy("default", "{}"));
    sandbox.ready("proxy/default");
    let leader = tollgate::leader();
    let ready = || leader.metric("tollgate_objects{kind=\"Tunnel\",ready=\"true\"}");
    eventually("no other ready Tunnel", || ensure(ready(), |ready| *ready == 0.0));
    // A new leader first goes over the Tunnels that it finds, and 5 s later records an Event for each.
    std::thread::sleep(std::time::Duration::from_secs(5));
    until_idle();
    let audit = Audit::from_now();
    let time = milliseconds(|| {
        api.create_all((0..1000).map(|index| (tunnels(&sandbox.name), numbered(index))));
        within(300, "ready Tunnels", || ensure(ready(), |ready| *ready >= 1000.0));
    });
    let writes = audit.writes().iter().filter(|write| write.contains(&sandbox.name)).count();
    remove(sandbox);
    (time / 1000.0, writes as f64 / 1000.0)
}

fn bulk_without_operator(api: &Api) -> f64 {
    let sandbox = Sandbox::new("no-operator");
    create::exempt(&sandbox);
    tollgate::kubectl("scale deployment/tollgate --replicas 0").ok();
    eventually("no pods", || ensure(items(&tollgate::get("pods")["items"]).len(), |count| *count == 0));
    let service = |index: u16| json!({"metadata": {"name": format!("t{index}")}, "spec": {"selector": {"a": "b"}, "ports": [{"port": 1000 + index}]}});
    let pairs = (0..1000).flat_map(|index| {
        [(tunnels(&sandbox.name), numbered(index)), (core(&sandbox.name, "services"), service(index))]
    });
    let time = milliseconds(|| api.create_all(pairs));
    remove(sandbox);
    tollgate::kubectl("scale deployment/tollgate --replicas 2").ok();
    tollgate::rolled_out();
    time / 1000.0
}

pub fn bulk(api: &Api) {
    let (ours, baseline): (Vec<_>, Vec<_>) =
        (0..3).map(|_| (bulk_with_tollgate(api), bulk_without_operator(api))).unzip();
    let (times, writes): (Vec<_>, Vec<_>) = ours.into_iter().unzip();
    let what = "1,000 Tunnels all Ready, beside creating them and their Services";
    row(what, "s", median(&times), median(&baseline), Some(at_most(2.5)));
    row("writes for each, beside the limit", "", median(&writes), 3.2, Some(at_most(1.0)));
}

/// The mean time of an admission, and the reconcilers' time for one edit, in milliseconds by Tollgate's own metrics.
fn cost_of_a_change(api: &Api, sandbox: &Sandbox, first_port: u16) -> [f64; 2] {
    until_idle();
    let path = tunnels(&sandbox.name);
    let leader = tollgate::leader();
    let admission =
        || ["sum", "count"].map(|part| tollgate::total(&format!("tollgate_admission_duration_seconds_{part}")));
    let before = admission();
    (0..500).for_each(|_| drop(api.create(&format!("{path}?dryRun=All"), &tunnel_json("p0", "new", NODE, 1))));
    let after = admission();

    let busy = || {
        ["tunnel", "proxy"]
            .iter()
            .map(|name| leader.metric(&format!("tollgate_reconcile_duration_seconds_sum{{controller=\"{name}\"}}")))
            .sum::<f64>()
    };
    let edits: Vec<f64> = (first_port..first_port + 100)
        .map(|port| {
            let before = busy();
            api.patch(&format!("{path}/orders-replica-0"), &json!({"spec": {"port": port}}));
            std::thread::sleep(std::time::Duration::from_millis(200));
            (busy() - before) * 1000.0
        })
        .collect();
    [(after[0] - before[0]) / (after[1] - before[1]) * 1000.0, median(&edits)]
}

pub fn ten_thousand(api: &Api, thousand: &Sandbox) {
    // It would spend both cores on the rules of 10,000 Services.
    let _paused = Paused::new("kube-proxy");
    let small = cost_of_a_change(api, thousand, 40_000);
    let _more = populate(api, "policy-more", 90);
    let large = cost_of_a_change(api, thousand, 41_000);
    row("admission at 10,000 Tunnels, beside 1,000", "µs", large[0] * 1000.0, small[0] * 1000.0, Some(at_most(1.2)));
    row("reconciling one edit at 10,000 Tunnels, beside 1,000", "ms", large[1], small[1], Some(at_most(1.2)));
    let full = memory();
    row("memory with 10,000 Tunnels, beside the limit", "MiB", full, 64.0, Some(at_most(1.0)));
    let config_map =
        |index: usize| json!({"metadata": {"name": format!("other-{index}")}, "data": {"text": "x".repeat(2000)}});
    api.create_all((0..5000).map(|index| (core(&thousand.name, "configmaps"), config_map(index))));
    row("memory after 5,000 other ConfigMaps, beside before", "MiB", memory(), full, Some(at_most(1.02)));
}
