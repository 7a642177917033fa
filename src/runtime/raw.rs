//! An object as the API server sent it, parsed only as far as a reader asks.
//!
//! Parsed JSON can take 90 times the size of its text, and serde_json refuses more than 128 levels.
//! A field that stays text has neither problem.

use std::{
    borrow::{Borrow, Cow},
    collections::BTreeMap,
};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::Key;

/// The longest field that `Fields::get` parses.
const MAX_FIELD_BYTES: usize = 64 << 10;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
struct FieldName<'a>(#[serde(borrow)] Cow<'a, str>);

impl Borrow<str> for FieldName<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// One level of a JSON map, whose values are still text. Anything but a map gives an empty one.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Fields<'a>(#[serde(borrow)] BTreeMap<FieldName<'a>, &'a RawValue>);

/// A field that is present, but too long, too deep or of another type.
#[derive(Debug, PartialEq)]
pub struct Unreadable;

impl<'a> Fields<'a> {
    pub fn parse(text: &'a str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }

    /// The field's JSON, or nothing if it is absent.
    pub fn text(&self, name: &str) -> &'a str {
        self.0.get(name).map_or("", |value| value.get())
    }

    pub fn map(&self, name: &str) -> Self {
        Self::parse(self.text(name))
    }

    /// The JSON of each item of a list.
    pub fn items(&self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        serde_json::from_str::<Vec<&RawValue>>(self.text(name)).unwrap_or_default().into_iter().map(RawValue::get)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(|name| &*name.0)
    }

    /// `None` if the field is absent or unreadable.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        self.get_within(name, MAX_FIELD_BYTES).ok().flatten()
    }

    pub fn get_within<T: DeserializeOwned>(&self, name: &str, max_bytes: usize) -> Result<Option<T>, Unreadable> {
        match self.text(name) {
            "" => Ok(None),
            text if text.len() > max_bytes => Err(Unreadable),
            text => serde_json::from_str(text).map_err(|_| Unreadable),
        }
    }
}

pub struct RawObject<'a> {
    pub key: Key,
    /// Within one kind, resource versions are integers that only grow.
    pub version: u64,
    pub metadata: Fields<'a>,
    /// Everything but `metadata`.
    pub fields: Fields<'a>,
}

/// The owner reference that has `controller: true`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ControllerReference {
    pub api_version: Box<str>,
    pub kind: Box<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
}

impl<'a> RawObject<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut fields = Fields::parse(text);
        let metadata = fields.map("metadata");
        fields.0.remove("metadata");
        let field = |name| metadata.get::<String>(name).unwrap_or_default();
        Self {
            key: Key::interned(&field("namespace"), &field("name")),
            version: field("resourceVersion").parse().unwrap_or(0),
            metadata,
            fields,
        }
    }

    pub fn uid(&self) -> Box<str> {
        self.metadata.get("uid").unwrap_or_default()
    }

    /// In Unix seconds.
    pub fn created(&self) -> i64 {
        let time = self.metadata.get::<String>("creationTimestamp");
        time.and_then(|time| time.parse().ok()).map_or(0, Timestamp::as_second)
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.get::<String>("deletionTimestamp").is_some()
    }

    pub fn controller(&self) -> Result<Option<ControllerReference>, Unreadable> {
        // Room for the longest API version, kind and name. The API server itself accepts any length.
        const MAX_BYTES: usize = 1 << 10;
        let mut references = self.metadata.items("ownerReferences");
        match references.find(|reference| Fields::parse(reference).get("controller") == Some(true)) {
            Some(reference) if reference.len() > MAX_BYTES => Err(Unreadable),
            reference => reference.map(serde_json::from_str).transpose().map_err(|_| Unreadable),
        }
    }

    /// The object's JSON without `managedFields`, if that takes at most `max_bytes`.
    pub fn without_managed_fields(&self, max_bytes: usize) -> Option<impl Serialize> {
        #[derive(Serialize)]
        struct Whole<'a> {
            metadata: Fields<'a>,
            #[serde(flatten)]
            fields: Fields<'a>,
        }
        let mut metadata = self.metadata.clone();
        metadata.0.remove("managedFields");
        let bytes: usize =
            metadata.0.iter().chain(&self.fields.0).map(|(name, json)| name.0.len() + json.get().len()).sum();
        (bytes <= max_bytes).then(|| Whole { metadata, fields: self.fields.clone() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{any_json, seeded};

    #[test]
    fn a_field_of_any_depth_or_size_hides_no_other() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        let text = format!(r#"{{"spec": {deep}, "metadata": {{"managedFields": {deep}, "name": "a"}}, "b": 1}}"#);
        let object = RawObject::parse(&text);
        assert_eq!((&*object.key.name, object.fields.get("b")), ("a", Some(1)));
        assert_eq!(object.fields.get_within::<Value>("spec", usize::MAX), Err(Unreadable));
        assert_eq!(object.fields.get_within::<u8>("b", 0), Err(Unreadable));
        assert_eq!(object.fields.get_within::<u8>("absent", 0), Ok(None));
    }

    #[test]
    fn a_controller_with_an_overlong_name_is_not_taken_for_none() {
        let controller = |name: &str| {
            let reference = json!({"apiVersion": "v1", "kind": "A", "name": name, "uid": "u", "controller": true});
            let text = json!({"metadata": {"ownerReferences": [{"name": "other"}, reference]}}).to_string();
            RawObject::parse(&text).controller().map(|found| found.unwrap().name)
        };
        assert_eq!([controller("a"), controller(&"a".repeat(2000))], [Ok("a".into()), Err(Unreadable)]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_object_is_kept_whole_but_for_its_managed_fields(spec in any_json(), managed in any_json()) {
            let text = json!({"metadata": {"name": "a", "managedFields": managed}, "sp\"ec": spec}).to_string();
            let object = RawObject::parse(&text);
            let kept = serde_json::to_string(&object.without_managed_fields(usize::MAX)).unwrap();
            prop_assert_eq!(serde_json::from_str::<Value>(&kept).unwrap(), json!({"metadata": {"name": "a"}, "sp\"ec": spec}));
            prop_assert!(object.without_managed_fields(5).is_none());
        }
    }
}
