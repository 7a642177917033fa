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

/// Compares the medians of two contenders' turns. A limit is a baseline of one sample, with a target of at most 1.
pub fn row(what: &str, unit: &str, ours: &[f64], baseline: &[f64], target: Target) {
    row_of(median, what, unit, ours, baseline, target);
}

/// The spread is the middle half of the turns' own ratios, which for three turns or fewer is all of them.
pub fn row_of(summary: fn(&[f64]) -> f64, what: &str, unit: &str, ours: &[f64], baseline: &[f64], target: Target) {
    let turns = Vec::from_iter(ours.iter().zip(baseline.iter().cycle()).map(|(ours, baseline)| ours / baseline));
    let [low, high] = [0.25, 0.75].map(|share| rounded(quantile(&turns, share)));
    let spread = if turns.len() > 1 { format!("{low} to {high}") } else { "one reading".into() };
    let [ours, baseline] = [ours, baseline].map(summary);
    let ratio = ours / baseline;
    let (bound, verdict) = target.map_or((String::new(), ""), |target| {
        let bound =
            if target.end().is_finite() { format!("≤ {}", target.end()) } else { format!("≥ {}", target.start()) };
        (bound, if target.contains(&ratio) { "met" } else { "**missed**" })
    });
    let [ours, baseline, ratio] = [ours, baseline, ratio].map(rounded);
    println!("| {what} | {ours} {unit} | {baseline} {unit} | {ratio} | {spread} | {bound} | {verdict} |");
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

pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * share).ceil() as usize).max(1) - 1]
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

pub fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}
