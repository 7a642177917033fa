//! Measures Tollgate beside each baseline, in turns and in one run. Run it with `make bench`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod check;
mod create;
mod delivery;
#[allow(dead_code)]
#[path = "../src/http.rs"]
mod http;
mod idle_server;
#[allow(dead_code)]
#[path = "../src/platform/unix.rs"]
mod platform;
mod reviews;
mod scale;
mod sessions;
#[allow(dead_code)]
#[path = "../e2e/support/mod.rs"]
mod support;
mod throughput;

use std::ops::RangeInclusive;

use self::api::Api;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [mode, directory] = &arguments[..]
        && mode == "idle-server"
    {
        return idle_server::serve(directory);
    }
    let api = Api::new();
    support::tollgate::use_common_settings();
    println!("| what | Tollgate | baseline | ratio | target | |\n|---|---|---|---|---|---|");
    let wanted = |name: &str| arguments.is_empty() || arguments.iter().any(|argument| argument == name);
    scale::idle_memory();
    let thousand = scale::populate(&api, "policy-base", 10);
    wanted("reviews").then(reviews::measure);
    wanted("check").then(check::measure);
    wanted("create").then(|| create::measure(&api));
    wanted("delivery").then(|| delivery::measure(&api));
    wanted("throughput").then(|| throughput::measure(&api));
    wanted("sessions").then(|| sessions::measure(&api));
    wanted("bulk").then(|| scale::bulk(&api));
    wanted("scale").then(|| scale::ten_thousand(&api, &thousand));
}

fn at_least(ratio: f64) -> RangeInclusive<f64> {
    ratio..=f64::INFINITY
}

fn at_most(ratio: f64) -> RangeInclusive<f64> {
    0.0..=ratio
}

/// Prints one row. A limit in absolute terms is a baseline with a target of at most 1.
fn row(what: &str, unit: &str, ours: f64, baseline: f64, target: Option<RangeInclusive<f64>>) {
    let figure = |value: f64| {
        format!(
            "{value:.*} {unit}",
            if value >= 100.0 {
                0
            } else if value >= 10.0 {
                1
            } else {
                2
            }
        )
    };
    let ratio = ours / baseline;
    let (bound, verdict) = target.map_or((String::new(), ""), |target| {
        let bound =
            if target.end().is_finite() { format!("≤ {}", target.end()) } else { format!("≥ {}", target.start()) };
        (bound, if target.contains(&ratio) { "met" } else { "**missed**" })
    });
    println!(
        "| {what} | {} | {} | {ratio:.*} | {bound} | {verdict} |",
        figure(ours),
        figure(baseline),
        if ratio < 0.1 { 4 } else { 2 }
    );
}

fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * share).ceil() as usize).max(1) - 1]
}

fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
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
