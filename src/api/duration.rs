//! Fields that hold a length of time.

use std::fmt::Display;

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

pub const NO_UNIT: &str = "has no unit";

pub fn without_unit(number: impl Display) -> String {
    format!("{NO_UNIT}; write {number}s")
}

/// Reads the field as text. Putting a number in quotes would not mend it, so a number gets its own error.
pub fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Number(number) => Err(D::Error::custom(without_unit(number))),
        other => Option::deserialize(other).map_err(D::Error::custom),
    }
}
