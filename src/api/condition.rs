use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One aspect of the object's state.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, such as Ready.
    #[serde(rename = "type")]
    pub type_: String,
    /// True, False or Unknown.
    pub status: String,
    /// Why, in one word that programs can match.
    #[serde(default)]
    pub reason: String,
    /// Why, and what to do about it.
    #[serde(default)]
    pub message: String,
    /// The generation of the spec that this describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// When the status last flipped.
    #[serde(default)]
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}
