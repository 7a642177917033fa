//! What grows with the number of Tunnels.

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

/// Adds 9,000 Tunnels to the 1,000 that exist.
pub fn ten_thousand(api: &Api) {
    let _more = populate(api, "policy-more", 90);
    row("memory with 10,000 Tunnels, beside the limit", "MiB", &[memory("tollgate")], &[40.0], at_most(1.0));
}
