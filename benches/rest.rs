//! What 2,000 names cost when nothing happens.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    api::*,
    cluster::*,
    support::{net::*, *},
    *,
};

/// One whole round of lookups, as they need not be spread evenly.
const WINDOW: Duration = Duration::from_secs(120);
/// By then the leader has found every answer stable.
const SETTLING: Duration = Duration::from_secs(105);

pub fn measure(api: &Api) {
    let sandbox = Sandbox::new("rest");
    let names = Vec::from_iter((0..2000).map(|index| format!("db-{index}.ttl30.test")));
    set_hosts(&names, Some(NODE));
    sandbox.apply(&(proxy("p0", "{}") + &proxy("p1", "{}")));
    let paused = Paused::new("kube-proxy");
    let tunnel = |index: usize| tunnel_json(&format!("p{}", index % 2), &format!("t{index}"), &names[index], 5432);
    api.create_all((0..names.len()).map(|index| (tunnels(&sandbox.name), tunnel(index))));
    let created = Instant::now();
    until_leader_is_idle();
    let stored = sandbox.all_ready(names.len());
    assert!(stored.iter().all(|tunnel| condition(tunnel, "Ready")["reason"] == "Loaded"));

    sleep(SETTLING.saturating_sub(created.elapsed()));
    let queries = Firewall::on_dns_from(&text(&sandbox.pods()[0]["status"]["podIP"]), "");
    let before = cpu_milliseconds("tollgate");
    sleep(WINDOW);
    let cpu = (cpu_milliseconds("tollgate") - before) / WINDOW.as_secs_f64();
    let rate = queries.packets() as f64 / WINDOW.as_secs_f64();
    row("the leader's CPU at rest with 2,000 names, beside the limit", "mCPU", &[cpu], &[10.0], at_most(1.0));
    row("DNS queries from an idle Proxy of 1,000 names, beside the limit", "/s", &[rate], &[100.0], at_most(1.0));
    remove(sandbox);
    drop(paused);
    tollgate::restart_at_once();
}
