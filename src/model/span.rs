use std::{ops::RangeInclusive, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::fault::{Cause, Faults, quote};
use crate::api::duration::without_unit;

/// A length of time, such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "String")]
pub struct Span(pub Duration);

impl Span {
    /// Far enough from any overflow in date arithmetic, ours or Envoy's.
    const MAX: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

    /// An optional field of an object. The unit `M` is a fault, and is read as minutes, the shorter of its meanings.
    pub fn check(
        field: &str,
        text: Option<String>,
        range: RangeInclusive<Duration>,
        faults: &mut Faults,
    ) -> Option<Duration> {
        let text = text?;
        let within = Self::parse(&text).and_then(|Self(duration)| match duration {
            _ if duration < *range.start() => Err(format!("is too short; use {:?} or more", range.start())),
            _ if duration > *range.end() => Err(format!("is too long; use at most {:?}", range.end())),
            _ => Ok(duration),
        });
        let duration = faults.check(field, within)?;
        ambiguity(&text).into_iter().for_each(|message| faults.add(Cause::Ambiguous, field, message));
        Some(duration)
    }

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    fn parse(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(&text.trim().to_lowercase()) {
            Ok(duration) if duration <= Self::MAX => Ok(Self(duration)),
            Ok(_) => Err("is too long; use at most ten years".into()),
            Err(_) => Err(match text.trim().parse::<u64>() {
                Ok(number) => without_unit(number),
                Err(_) => format!("{} is not a duration; write one like 30s, 5m or 1h", quote(text)),
            }),
        }
    }
}

fn ambiguity(text: &str) -> Option<String> {
    text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M").then(|| {
        format!(
            "{} could mean minutes or months; write {} for minutes, or use days",
            quote(text),
            text.trim().to_lowercase()
        )
    })
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).and_then(|span| ambiguity(&text).map_or(Ok(span), Err))
    }
}

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => text.try_into(),
            Value::Number(number) => Err(without_unit(number)),
            _ => Err("is not a duration; write one like 30s, 5m or 1h".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_missing_or_an_ambiguous_unit_is_refused_with_the_remedy() {
        for (given, message) in [
            (json!(30), "has no unit; write 30s"),
            (json!("30"), "has no unit; write 30s"),
            (json!("30M"), "\"30M\" could mean minutes or months; write 30m for minutes, or use days"),
            (json!("1H 30M"), "\"1H 30M\" could mean minutes or months; write 1h 30m for minutes, or use days"),
        ] {
            assert_eq!(Span::try_from(given), Err(message.into()));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn letter_case_never_changes_a_duration(typed in "[1-9][0-9]?([hH]|[mM]|[sS]|[mM][sS]|[dD]|M[iI][nN]){1}") {
            let lower = Span::try_from(typed.to_lowercase()).unwrap();
            let mut faults = Faults::default();
            prop_assert_eq!(Span::check("a", Some(typed.clone()), Duration::ZERO..=Duration::MAX, &mut faults), Some(lower.0));
            prop_assert_eq!(faults.is_empty(), !typed.ends_with('M'));
            prop_assert_eq!(Span::try_from(typed).ok(), faults.is_empty().then_some(lower));
        }
    }
}
