//! Kubernetes quantities, such as `100m` and `64Mi`.

use schemars::JsonSchema;
use serde::Deserialize;

/// An amount of memory, such as `32Mi`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Bytes(#[schemars(with = "String")] pub usize);

impl TryFrom<String> for Bytes {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = parse(text.trim()).filter(|bytes| (f64::from(1 << 20)..1e15).contains(bytes));
        bytes.map(|bytes| Self(bytes as usize)).ok_or("is not a quantity of 1Mi or more; write one like 32Mi")
    }
}

/// The amount that `text` stands for. Precise enough to compare, and never used to render.
pub fn parse(text: &str) -> Option<f64> {
    let digits = text.trim_start_matches(['+', '-']).find(|c: char| !c.is_ascii_digit() && c != '.');
    let signs = text.len() - text.trim_start_matches(['+', '-']).len();
    let (number, suffix) = text.split_at(digits.map_or(text.len(), |digits| signs + digits));
    let scale = |exponent: i32| format!("{number}e{exponent}").parse::<f64>().ok();
    let amount = match suffix {
        "" => scale(0),
        "n" => scale(-9),
        "u" => scale(-6),
        "m" => scale(-3),
        _ => {
            let power = |units: [&str; 6]| (1..).zip(units).find(|(_, unit)| *unit == suffix).map(|(power, _)| power);
            if let Some(power) = power(["k", "M", "G", "T", "P", "E"]) {
                scale(3 * power)
            } else if let Some(power) = power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
                scale(0).map(|number| number * 1024f64.powi(power))
            } else {
                scale(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)
            }
        }
    };
    amount.filter(|amount| amount.is_finite())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::parse;

    #[test]
    fn suffixes_scale_the_number() {
        for (text, amount) in [("100m", 0.1), (".5", 0.5), ("1.5Ki", 1536.0), ("2k", 2e3), ("1e3", 1e3), ("-1E", -1e18)]
        {
            assert_eq!(parse(text), Some(amount), "{text}");
        }
        for text in ["", "Mi", "64MB", "64 Mi", "1K", "1.2.3", "--1", "1e999", "inf"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn equal_amounts_compare_equal(n in 0..100_000u64, junk in "\\PC{0,6}") {
            prop_assert_eq!(parse(&format!("{n}m")), parse(&format!("{}.{:03}", n / 1000, n % 1000)));
            prop_assert_eq!(parse(&format!("{n}Gi")), parse(&format!("{}Mi", n * 1024)));
            prop_assert_eq!(parse(&format!("{n}{junk}!")), None);
        }
    }
}
