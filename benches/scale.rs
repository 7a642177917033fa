//! What grows with the number of Tunnels.

use std::{thread::sleep, time::Duration};

use crate::{
    api::*,
    cluster::*,
    support::{net::*, *},
    *,
};

pub fn idle_memory() {
    row("idle memory, beside the limit", "MiB", &[memory("tollgate")], &[20.0], at_most(1.0));
}

/// A namespace with 100 Tunnels on each of `proxies` Proxies that have no pods.
pub fn populate(api: &Api, name: &str, proxies: usize) -> Sandbox {
    let sandbox = Sandbox::new(name);
    sandbox.apply(&(0..proxies).map(|index| proxy(&format!("p{index}"), "{replicas: 0}")).collect::<String>());
    let tunnel = |index: usize| {
        tunnel_json(&format!("p{}", index / 100), &format!("orders-replica-{index}"), NODE, 1000 + index as u16)
    };
    api.create_all((0..proxies * 100).map(|index| (tunnels(&sandbox.name), tunnel(index))));
    until_leader_is_idle();
    sandbox
}

pub fn add_other_config_maps(api: &Api, sandbox: &Sandbox) {
    let config_map =
        |index: usize| json!({"metadata": {"name": format!("other-{index}")}, "data": {"text": "x".repeat(2000)}});
    api.create_all((0..5000).map(|index| (core(&sandbox.name, "configmaps"), config_map(index))));
}

/// A Tollgate that leads some namespaces alone, so that two sizes can run side by side.
struct Scoped<'a> {
    _process: Background,
    directory: tempfile::TempDir,
    /// The namespace that is measured.
    sandbox: &'a Sandbox,
    webhook_port: u16,
}

impl<'a> Scoped<'a> {
    fn start(sandboxes: &[&'a Sandbox], webhook_port: u16, mut review: Value) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().display();
        run(&format!("certs/generate {path}")).ok();
        let scope = json!({"scope": {"namespaces": Vec::from_iter(sandboxes.iter().map(|sandbox| &sandbox.name))}});
        std::fs::write(format!("{path}/settings"), format!("{}runtime: {scope}", settings())).unwrap();
        let sandbox = sandboxes[0];
        review["request"]["namespace"] = sandbox.name.clone().into();
        review["request"]["object"]["spec"]["proxy"] = json!({"name": "p0"});
        std::fs::write(format!("{path}/review"), review.to_string()).unwrap();
        let process = Background::start(&format!(
            "taskset -c 0 {TOLLGATE} serve -n {} --config {path}/settings --log-level error --tls-cert {path}/tls.crt \
             --tls-key {path}/tls.key --webhook-port {webhook_port} --admin-port {}",
            sandbox.name,
            webhook_port + 1
        ));
        let scoped = Self { _process: process, directory, sandbox, webhook_port };
        let passes = "tollgate_reconciles_total{controller=\"tunnel\"}";
        eventually("a leader", || ensure(scoped.metric(passes), |passes| *passes > 0.0));
        until_idle(|series| scoped.metric(series));
        scoped
    }

    fn metric(&self, series: &str) -> f64 {
        tollgate::metric_at("127.0.0.1", self.webhook_port + 1, series)
    }

    fn microseconds_a_review(&self) -> f64 {
        let url = format!("https://127.0.0.1:{}/mutate", self.webhook_port);
        let (rate, _) = reviews::load(&url, &format!("{}/review", self.directory.path().display()));
        assert_eq!(self.metric("tollgate_admissions_total"), self.metric(ALLOWED_MUTATIONS));
        1e6 / rate
    }

    /// By Tollgate's own metrics, which include its calls to the API server.
    fn milliseconds_an_edit(&self, api: &Api, port: usize) -> f64 {
        let busy = |name| self.metric(&format!("tollgate_reconcile_duration_seconds_sum{{controller=\"{name}\"}}"));
        let before = busy("tunnel") + busy("proxy");
        api.patch(&format!("{}/orders-replica-0", tunnels(&self.sandbox.name)), &json!({"spec": {"port": port}}));
        sleep(Duration::from_millis(200));
        (busy("tunnel") + busy("proxy") - before) * 1000.0
    }
}

const ALLOWED_MUTATIONS: &str = "tollgate_admissions_total{kind=\"Tunnel\",operation=\"CREATE\",result=\"allowed\"";

pub fn ten_thousand(api: &Api, thousand: &Sandbox) {
    // It would spend both cores on the rules of 10,000 Services.
    let _paused = Paused::new("kube-proxy");
    let more = populate(api, "policy-more", 90);
    let full = [memory("tollgate")];
    row("memory with 10,000 Tunnels, beside the limit", "MiB", &full, &[40.0], at_most(1.0));
    add_other_config_maps(api, &more);
    row("memory after 5,000 other ConfigMaps, beside before", "MiB", &[memory("tollgate")], &full, at_most(1.02));

    let small = populate(api, "policy-small", 10);
    let [review, _] = reviews::realistic_reviews(&small);
    [thousand, &more, &small].into_iter().for_each(exempt);
    stop_tollgate();
    let sizes = [Scoped::start(&[thousand, &more], 9450, review.clone()), Scoped::start(&[&small], 9460, review)];
    let [large, small] = in_turns(9, |size, _| sizes[size].microseconds_a_review());
    row("admission at 10,000 Tunnels, beside 1,000", "µs", &large, &small, at_most(1.2));
    let [large, small] = in_turns(100, |size, round| sizes[size].milliseconds_an_edit(api, 40_000 + round));
    row("reconciling one edit at 10,000 Tunnels, beside 1,000", "ms", &large, &small, at_most(1.2));
}
