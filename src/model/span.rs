use std::{ops::RangeInclusive, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::fault::{Faults, quote};

/// A length of time, such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl Span {
    /// Far enough from any overflow in date arithmetic, ours or Envoy's.
    const MAX: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

    /// An optional field of an object.
    pub fn check(
        field: &str,
        text: Option<String>,
        range: RangeInclusive<Duration>,
        faults: &mut Faults,
    ) -> Option<Duration> {
        let within = Self::try_from(text?).and_then(|Self(duration)| match duration {
            _ if duration < *range.start() => Err(format!("is too short; use {:?} or more", range.start())),
            _ if duration > *range.end() => Err(format!("is too long; use at most {:?}", range.end())),
            _ => Ok(duration),
        });
        faults.check(field, within)
    }

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match humantime::parse_duration(text.trim()) {
            Ok(duration) if duration <= Self::MAX => Ok(Self(duration)),
            Ok(_) => Err("is too long; use at most ten years".into()),
            Err(_) => Err(format!("{} is not a duration; write one like 30s, 5m or 1h", quote(&text))),
        }
    }
}
