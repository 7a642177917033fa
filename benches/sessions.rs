//! What a Session costs: its start, and the TLS that it adds.

use std::{thread::sleep, time::Duration};

use crate::{
    api::*,
    support::{net::*, sessions::guarded, *},
    throughput::{mebibytes_a_second, source},
    *,
};

const ROUNDS: usize = 11;

pub fn measure(api: &Api) {
    let sandbox = Sandbox::new("policy-sessions").with_guarded_database("{}");
    let port = source();
    sandbox.apply(&(tunnel("bare", NODE, port) + &guarded("guarded", NODE, port)));
    sandbox.all_ready(3);

    let forwards = ["guarded", "bare"].map(|name| sandbox.connect(name));
    let [ours, bare] = in_turns(31, |contender, _| mebibytes_a_second(&forwards[contender].address));
    row("`connect` throughput with a Session, beside without", "MiB/s", &ours, &bare, at_least(0.9));

    let port = database("db");
    let mut running = Vec::new();
    let [session, tunnel] = in_turns(ROUNDS, |contender, round| {
        // The kubelet syncs a pod at most once a second. Each round starts at another phase of its loops.
        sleep(Duration::from_millis(1500 + (round as u64 * 37) % 100));
        let name = if contender == 0 { "db".into() } else { format!("new{round}") };
        // A killed `connect` leaves its Session, and one user may have only 20.
        let line = format!(
            "sh -c 'exec {} 2>/dev/null'",
            sandbox.tollgate(&format!("connect {name}:0 --as u{round} --as-group system:masters"))
        );
        milliseconds(|| {
            if contender == 1 {
                api.create(&tunnels(&sandbox.name), &tunnel_json("default", &name, NODE, port));
            }
            running.push(Forward::start(&line));
            running.last().unwrap().connect();
        })
    });
    row("`connect` to first byte with a new Session, beside a new Tunnel", "ms", &session, &tunnel, at_most(1.5));
}
