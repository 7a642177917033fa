use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::api::Map;

/// A set of labels and annotations.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Decoration {
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub labels: Map,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub annotations: Map,
    #[serde(skip)]
    pub label_rules: RuleDetails,
    #[serde(skip)]
    pub annotation_rules: RuleDetails,
}

/// How the decorators' values relate to those that a user chose.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleDetails {
    /// The keys whose value overrides a user's.
    pub enforced: BTreeSet<String>,
    /// The decorators' values for the keys whose value a user chose.
    pub overridden: Map,
}

impl Decoration {
    /// With the decorators' own values. Editing an object's metadata takes no access review, so it must not put values on pods.
    pub fn for_pods(&self) -> Self {
        let mut decoration = self.clone();
        decoration.labels.extend(self.label_rules.overridden.clone());
        decoration.annotations.extend(self.annotation_rules.overridden.clone());
        decoration
    }

    /// Takes from `other` the keys that this lacks, and those that `other` enforces.
    pub fn add_missing(&mut self, other: &Self) {
        let add = |ours: &mut Map, theirs: &Map, rules: &RuleDetails| {
            ours.retain(|key, _| !rules.enforced.contains(key));
            for (key, value) in theirs {
                ours.entry(key.clone()).or_insert_with(|| value.clone());
            }
        };
        add(&mut self.labels, &other.labels, &other.label_rules);
        add(&mut self.annotations, &other.annotations, &other.annotation_rules);
    }
}
