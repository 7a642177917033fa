//! Measures Tollgate beside each baseline, in turns and in one run. Run it with `make bench`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod bulk;
mod check;
mod cluster;
mod create;
mod delivery;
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
    let wanted = |name: &str| arguments.is_empty() || arguments.iter().any(|argument| argument == name);
    scale::idle_memory();
    // First, as ktunnels would take over every Tunnel that exists.
    match std::env::var("NEIGHBOURS").ok().filter(|directory| !directory.is_empty()) {
        Some(directory) if wanted("ktunnels") => ktunnels::measure(&api, &directory),
        None if wanted("ktunnels") => {
            assert!(arguments.is_empty(), "the part ktunnels needs NEIGHBOURS; see docs/performance.md");
            eprintln!("ktunnels is not measured, as NEIGHBOURS is not set; see docs/performance.md");
        }
        _ => {}
    }
    wanted("rest").then(|| rest::measure(&api));
    let thousand = scale::populate(&api, "policy-base", 10);
    wanted("reviews").then(reviews::measure);
    wanted("check").then(check::measure);
    wanted("create").then(|| create::measure(&api));
    wanted("delivery").then(|| delivery::measure(&api));
    wanted("throughput").then(|| throughput::measure(&api));
    wanted("sessions").then(|| sessions::measure(&api));
    wanted("sign-in").then(sign_in::measure);
    wanted("bulk").then(|| bulk::measure(&api));
    wanted("scale").then(|| scale::ten_thousand(&api, &thousand));
}

/// Samples each contender once a round, so that the machine's noise falls on all alike.
fn in_turns<T, const N: usize>(rounds: usize, mut sample: impl FnMut(usize, usize) -> T) -> [Vec<T>; N] {
    let mut samples = std::array::from_fn(|_| Vec::new());
    for round in 0..rounds {
        samples.iter_mut().enumerate().for_each(|(contender, samples)| samples.push(sample(contender, round)));
    }
    samples
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = std::time::Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}
