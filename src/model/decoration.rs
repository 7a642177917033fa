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
    /// The keys of each that override a user's value.
    #[serde(skip)]
    pub enforced: [BTreeSet<String>; 2],
    /// What the decorators offered for the keys of each whose value a user chose.
    #[serde(skip)]
    pub overridden: [Map; 2],
}

impl Decoration {
    /// With the decorators' own values. Editing an object's metadata takes no access review, so it must not put values on pods.
    pub fn for_pods(&self) -> Self {
        let (mut decoration, [labels, annotations]) = (self.clone(), self.overridden.clone());
        decoration.labels.extend(labels);
        decoration.annotations.extend(annotations);
        decoration
    }

    /// Takes from `other` the keys that this lacks, and those that `other` enforces.
    pub fn add_missing(&mut self, other: &Self) {
        let [labels, annotations] = &other.enforced;
        for (ours, theirs, enforced) in
            [(&mut self.labels, &other.labels, labels), (&mut self.annotations, &other.annotations, annotations)]
        {
            ours.retain(|key, _| !enforced.contains(key));
            for (key, value) in theirs {
                ours.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
    }
}
