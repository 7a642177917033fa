//! What 2,000 names cost when nothing happens.

use std::{thread::sleep, time::Duration};

use crate::{
    api::*,
    cluster::*,
    support::{net::*, *},
    *,
};

const WINDOW: Duration = Duration::from_secs(50);

pub fn measure(api: &Api) {
    let sandbox = Sandbox::new("rest");
    let names = Vec::from_iter((0..2000).map(|index| format!("db-{index}.ttl30.test")));
    set_hosts(&names, Some(NODE));
    sandbox.apply(&(proxy("p0", "{}") + &proxy("p1", "{}")));
    let paused = Paused::new("kube-proxy");
    let tunnel = |index: usize| tunnel_json(&format!("p{}", index % 2), &format!("t{index}"), &names[index], 5432);
    api.create_all((0..names.len()).map(|index| (tunnels(&sandbox.name), tunnel(index))));
    until_leader_is_idle();
    let stored = sandbox.all_ready(names.len());
    assert!(stored.iter().all(|tunnel| condition(tunnel, "Ready")["reason"] == "Loaded"));

    let queries = Firewall::on_dns_from(&text(&sandbox.pods()[0]["status"]["podIP"]), "");
    let totals = || [queries.packets() as f64, cpu_milliseconds("tollgate")];
    let window = |_| {
        let before = totals();
        sleep(WINDOW);
        let after = totals();
        [0, 1].map(|index| (after[index] - before[index]) / WINDOW.as_secs_f64()).into()
    };
    let (queries, cpu): (Vec<f64>, Vec<f64>) = (0..6).map::<(f64, f64), _>(window).unzip();
    row_of(
        mean,
        "DNS queries from an idle Proxy of 1,000 names, beside the limit",
        "/s",
        &queries,
        &[100.0],
        at_most(1.0),
    );
    row_of(mean, "the leader's CPU at rest with 2,000 names, beside the limit", "mCPU", &cpu, &[20.0], at_most(1.0));
    remove(sandbox);
    drop(paused);
    tollgate::restart_at_once();
}
