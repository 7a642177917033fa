use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value;

pub type Map = BTreeMap<String, String>;

/// An object of any of our kinds before it is checked: `spec` may hold anything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
}

/// The metadata that rules depend on. The maps stay optional because a patch must create an absent one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generate_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<Map>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<Map>,
    /// Of these two, only the number is kept, and only for admission.
    #[serde(skip_serializing)]
    pub owner_references: Option<Vec<IgnoredAny>>,
    #[serde(skip_serializing)]
    pub finalizers: Option<Vec<IgnoredAny>>,
}

impl Metadata {
    /// Absent while an object with `generateName` is being mutated.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn set_annotation(&mut self, key: &str, value: Option<String>) {
        match (value, &mut self.annotations) {
            (Some(value), annotations) => drop(annotations.get_or_insert_default().insert(key.into(), value)),
            (None, Some(annotations)) => drop(annotations.remove(key)),
            (None, None) => {}
        }
    }
}
