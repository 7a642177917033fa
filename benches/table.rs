//! The table that the benchmarks print.

use std::ops::RangeInclusive;

pub const HEADING: &str = "| what | Tollgate | baseline | ratio | spread | target | |\n|---|---|---|---|---|---|---|";

type Target = Option<RangeInclusive<f64>>;

pub fn at_least(ratio: f64) -> Target {
    Some(ratio..=f64::INFINITY)
}

pub fn at_most(ratio: f64) -> Target {
    Some(0.0..=ratio)
}

/// Compares two contenders turn by turn. A limit is a baseline of one sample, with a target of at most 1.
pub fn row(what: &str, unit: &str, ours: &[f64], baseline: &[f64], target: Target) {
    let mut turns = Vec::from_iter(ours.iter().zip(baseline.iter().cycle()).map(|(ours, baseline)| ours / baseline));
    turns.sort_by(f64::total_cmp);
    let [low, high] = spread(&turns);
    let spread = if turns.len() > 1 { format!("{} to {}", rounded(low), rounded(high)) } else { "one reading".into() };
    let (bound, verdict) = target.map_or((String::new(), ""), |target| {
        let bound =
            if target.end().is_finite() { format!("≤ {}", target.end()) } else { format!("≥ {}", target.start()) };
        let verdict = match [low, high].map(|ratio| target.contains(&ratio)) {
            [true, true] => "met",
            [false, false] => "**missed**",
            _ => "undecided",
        };
        (bound, verdict)
    });
    let [ours, baseline, ratio] = [ours, baseline, &turns].map(median).map(rounded);
    println!("| {what} | {ours} {unit} | {baseline} {unit} | {ratio} | {spread} | {bound} | {verdict} |");
}

/// The median's confidence interval of about 95%, from ranks alone. It narrows with more turns.
fn spread(sorted: &[f64]) -> [f64; 2] {
    let count = sorted.len() as f64;
    let outside = (count / 2.0 - 0.98 * count.sqrt() - 0.5).max(0.0) as usize;
    [sorted[outside], sorted[sorted.len() - 1 - outside]]
}

fn rounded(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        20.0.. => 1,
        0.1.. => 2,
        _ => 4,
    };
    format!("{value:.decimals$}")
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
