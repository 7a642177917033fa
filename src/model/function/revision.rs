//! A revision is what a Function's pods run: its image and its settings, at one time.

use serde_json::{Value, json};

use super::built::Built;
use crate::{
    api::function::Revision,
    model::names::{MAX_LABEL, hex_digest, shorten},
};

const KEPT: usize = 10;
/// These say how the Function is scaled and called, so a return to a revision leaves them as they are.
const OTHER_FIELDS: [&str; 4] = ["deployer", "expose", "scale", "schedules"];
/// These do not change what a build makes.
const OTHER_SOURCE_FIELDS: [&str; 2] = ["resources", "secret"];

/// The part of `spec` that gives the same pods again, without a build.
pub fn spec_of(spec: &Value, built: Option<&Built>) -> Value {
    let mut spec = spec.clone();
    copy(&OTHER_FIELDS, &Value::Null, &mut spec);
    let pinned = match built {
        None => json!({}),
        Some(Built { commit: Some(commit), .. }) => json!({"source": {"git": {"ref": commit}}}),
        Some(Built { image, commit: None }) => json!({"source": null, "image": image.as_str()}),
    };
    json_patch::merge(&mut spec, &pinned);
    spec
}

/// The name of the ControllerRevision that holds `spec`.
pub fn name(function: &str, spec: &Value) -> String {
    let mut spec = spec.clone();
    spec.get_mut("source").into_iter().for_each(|source| copy(&OTHER_SOURCE_FIELDS, &Value::Null, source));
    let suffix = format!("-{}", hex_digest(spec.to_string()));
    shorten(function, MAX_LABEL - suffix.len()) + &suffix
}

/// The spec that returns a Function from `current` to a revision.
pub fn restore(mut revision: Value, current: &Value) -> Value {
    copy(&OTHER_FIELDS, current, &mut revision);
    if let Some((source, current)) = revision.get_mut("source").zip(current.get("source")) {
        copy(&OTHER_SOURCE_FIELDS, current, source);
    }
    revision
}

/// The history with `new` as its last, or `None` if it is the last already. A revision that returns gets a new number.
pub fn record(history: &[Revision], new: Revision) -> Option<Vec<Revision>> {
    let last = history.last();
    if last.is_some_and(|last| (&last.name, &last.image) == (&new.name, &new.image)) {
        return None;
    }
    let mut history = Vec::from_iter(history.iter().filter(|old| old.name != new.name).cloned());
    history.push(Revision { number: last.map_or(1, |last| last.number.saturating_add(1)), ..new });
    Some(history.split_off(history.len().saturating_sub(KEPT)))
}

/// A field that `from` lacks is removed.
fn copy(fields: &[&str], from: &Value, to: &mut Value) {
    let Some(to) = to.as_object_mut() else { return };
    for field in fields {
        match from.get(field) {
            Some(value) => to.insert(field.to_string(), value.clone()),
            None => to.remove(*field),
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::value;

    #[test]
    fn a_return_brings_back_the_commit_and_its_settings_and_keeps_the_scale() {
        let built = Built { image: "a".to_string().try_into().unwrap(), commit: Some("c1".into()) };
        let first =
            spec_of(&value("{source: {git: {ref: main}, secret: old}, args: [a], scale: {min: 1}}"), Some(&built));
        let restored =
            restore(first.clone(), &value("{source: {git: {ref: next}, secret: new}, env: [], scale: {min: 5}}"));
        assert_eq!(restored, value("{source: {git: {ref: c1}, secret: new}, args: [a], scale: {min: 5}}"));
        assert_eq!(name("a", &spec_of(&restored, Some(&built))), name("a", &first));
        assert_eq!(spec_of(&restored, Some(&Built { commit: None, ..built })), value("{image: a, args: [a]}"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_history_has_the_last_ten_that_differ_in_order(names in prop::collection::vec("[a-m]", 1..60)) {
            let mut history = Vec::new();
            for name in &names {
                history = record(&history, Revision { name: name.clone(), ..Revision::default() }).unwrap_or(history);
            }
            let mut seen = std::collections::HashSet::new();
            let expected = Vec::from_iter(names.iter().rev().filter(|name| seen.insert(*name)).take(10));
            prop_assert_eq!(Vec::from_iter(history.iter().rev().map(|revision| &revision.name)), expected);
            prop_assert!(history.is_sorted_by(|a, b| a.number < b.number));
        }
    }
}
