//! Measures Tollgate beside each baseline, in turns and in one run. Run it with `make bench`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod cluster;
mod create;
mod delivery;
mod distance;
#[allow(dead_code)]
#[path = "../src/http.rs"]
mod http;
mod idle_server;
mod ktunnels;
#[allow(dead_code)]
#[path = "../src/platform/unix.rs"]
mod platform;
mod rest;
mod reviews;
mod scale;
mod sessions;
mod sidecar;
mod sign_in;
#[allow(dead_code)]
#[path = "../e2e/support/mod.rs"]
mod support;
mod table;
mod throughput;

use self::{api::Api, table::*};

/// The tests' settings, with room for 10,000 Tunnels in one namespace.
fn settings() -> String {
    support::tollgate::COMMON_SETTINGS.replace("\npolicy:\n", "\npolicy:\n  maxMemoryPerNamespace: 256Mi\n")
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [mode, directory] = &arguments[..]
        && mode == "idle-server"
    {
        return idle_server::serve(directory);
    }
    let api = Api::new();
    support::tollgate::start_with(&settings());
    println!("{HEADING}");
    let part = |name: &str, measure: &dyn Fn()| {
        if arguments.is_empty() || arguments.iter().any(|argument| argument == name) {
            eprintln!("{name} took {:.0} s", milliseconds(measure) / 1000.0);
        }
    };
    scale::idle_memory();
    // First, as ktunnels would take over every Tunnel that exists.
    part("ktunnels", &|| match std::env::var("NEIGHBOURS").ok().filter(|directory| !directory.is_empty()) {
        Some(directory) => ktunnels::measure(&api, &directory),
        None => eprintln!("ktunnels is not measured, as NEIGHBOURS is not set; see docs/performance.md"),
    });
    part("rest", &|| rest::measure(&api));
    part("delivery", &|| delivery::measure(&api));
    part("throughput", &|| throughput::measure(&api));
    part("sessions", &|| sessions::measure(&api));
    part("sign-in", &sign_in::measure);
    part("create", &|| create::measure(&api));
    // kube-proxy would spend both cores on the rules of so many Services.
    let _paused = support::Paused::new("kube-proxy");
    let _thousand = scale::populate(&api, "policy-base", 10);
    part("reviews", &reviews::measure);
    part("scale", &|| scale::ten_thousand(&api));
}

/// Samples each contender once a round, so that the machine's noise falls on all alike. Every other round is reversed.
fn in_turns<T, const N: usize>(rounds: usize, mut sample: impl FnMut(usize, usize) -> T) -> [Vec<T>; N] {
    let mut samples = std::array::from_fn(|_| Vec::new());
    for round in 0..rounds {
        for place in 0..N {
            let contender = if round % 2 == 0 { place } else { N - 1 - place };
            samples[contender].push(sample(contender, round));
        }
    }
    samples
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = std::time::Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}
