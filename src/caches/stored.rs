//! What the caches keep of any object of our kinds, within the limits that admission enforces.

use serde_json::{Value, json};

use crate::{
    api::{Map, Metadata, Object, keys},
    model::{
        fault::{Cause, Faults},
        input::limits::{self, MAX_ANNOTATION_BYTES, MAX_LABEL_BYTES, MAX_SPEC_BYTES},
    },
    runtime::{
        Key,
        packed::Packed,
        raw::{Fields, RawObject},
    },
    status::conditions,
};

#[derive(Clone)]
pub struct Stored {
    pub key: Key,
    pub uid: Box<str>,
    pub version: u64,
    pub generation: i64,
    /// In Unix seconds.
    pub created: i64,
    pub is_terminating: bool,
    pub finalizer: Finalizer,
    pub ready: bool,
    /// Whether the status describes an earlier spec.
    pub status_is_stale: bool,
    /// Whether `mode: warn` is all that lets it run.
    pub waived: bool,
    pub faults: Faults,
    pub spec_bytes: usize,
    /// The part that is past its limit. Such labels and annotations are left out, but for Tollgate's own.
    pub oversized: Option<&'static str>,
    /// What the record made from it takes in memory.
    pub bytes: usize,
    json: Packed,
}

/// Where Tollgate's finalizer is. Those of others are not kept, as there can be any number.
#[derive(Clone, Copy, PartialEq)]
pub enum Finalizer {
    At(usize),
    OnlyOthers,
    NoneAtAll,
}

impl Finalizer {
    fn find(metadata: &Fields<'_>) -> Self {
        let ours = [keys::EXPOSURE_FINALIZER, keys::POOL_FINALIZER];
        match metadata.items("finalizers").position(|name| ours.contains(&name.trim_matches('"'))) {
            Some(index) => Self::At(index),
            None if metadata.items("finalizers").next().is_some() => Self::OnlyOthers,
            None => Self::NoneAtAll,
        }
    }

    pub fn is_set(self) -> bool {
        matches!(self, Self::At(_))
    }
}

impl Stored {
    pub(super) fn new(raw: &RawObject<'_>) -> (Self, Object) {
        let mut oversized = None;
        let mut bounded = |field: &'static str, max_bytes| {
            let map = raw.metadata.map(field.trim_start_matches("metadata."));
            let kept = entries(&map, max_bytes, |key| key != keys::LAST_APPLIED).or_else(|| {
                oversized = Some(field);
                entries(&map, max_bytes, is_ours)
            });
            kept.filter(|kept| !kept.is_empty())
        };
        let metadata = Metadata {
            name: Some(raw.key.name.to_string()),
            labels: bounded("metadata.labels", MAX_LABEL_BYTES),
            annotations: bounded("metadata.annotations", MAX_ANNOTATION_BYTES),
            ..Metadata::default()
        };

        let mut faults = Faults::default();
        let spec = raw.fields.get_within::<Value>("spec", MAX_SPEC_BYTES).unwrap_or_else(|_| {
            oversized = Some("spec");
            let message = format!("is larger than {} KiB or nested too deeply; shorten it", MAX_SPEC_BYTES >> 10);
            faults.add(Cause::Invalid, "spec", message);
            // A Tunnel's scope and its port follow from its Proxy.
            Some(json!({"proxy": {"name": raw.fields.map("spec").map("proxy").get::<String>("name")}}))
        });
        let status = raw.fields.get::<Value>("status").unwrap_or_default();
        let object = Object { metadata, spec: spec.unwrap_or_default(), status };

        let generation = raw.metadata.get("generation").unwrap_or(0);
        let condition = |type_| conditions::in_status(&object.status, type_);
        let stored = Self {
            key: raw.key.clone(),
            uid: raw.uid(),
            version: raw.version,
            generation,
            created: raw.created(),
            is_terminating: raw.is_terminating(),
            finalizer: Finalizer::find(&raw.metadata),
            ready: condition(conditions::READY)
                .map_or(object.status["ready"] == true, |ready| ready["status"] == "True"),
            status_is_stale: object.status["observedGeneration"]
                .as_i64()
                .is_some_and(|seen| seen != crate::api::UNOBSERVED && seen < generation),
            waived: condition(conditions::POLICY_WARNING).is_some(),
            faults,
            spec_bytes: raw.fields.text("spec").len().min(MAX_SPEC_BYTES),
            oversized,
            bytes: limits::memory(&object) + raw.fields.text("status").len(),
            json: Packed::new(&object),
        };
        (stored, object)
    }

    /// Of two objects that claim the same and do not hold it yet, the lesser wins.
    pub fn creation_order(&self) -> (i64, &Key) {
        (self.created, &self.key)
    }

    /// Without the annotations of others. The labels of an object that is being deleted pass no webhook, so they go too.
    pub(super) fn reduced(self) -> Self {
        let mut object = self.object();
        let before = limits::memory(&object);
        object.metadata.labels.take_if(|_| self.is_terminating);
        object
            .metadata
            .annotations
            .iter_mut()
            .for_each(|all| all.retain(|key, value| is_ours(key) && value.len() < 1024));
        let bytes = self.bytes - (before - limits::memory(&object));
        Self { bytes, oversized: Some("metadata"), json: Packed::new(&object), ..self }
    }

    pub fn object(&self) -> Object {
        self.json.unpack()
    }
}

fn is_ours(annotation: &str) -> bool {
    [keys::TRANSIT_PORT, keys::CREATED_BY, keys::REQUIRES_SESSIONS, keys::SESSIONS_REVISION, keys::BUILT, keys::WAKE]
        .contains(&annotation)
}

/// The wanted entries of a map of strings, unless together they take more than `max_bytes`.
fn entries(map: &Fields<'_>, max_bytes: usize, is_wanted: impl Fn(&str) -> bool) -> Option<Map> {
    let mut left = max_bytes;
    let entry = |key: &str| {
        let value: String = map.get_within(key, usize::MAX).ok()?.unwrap_or_default();
        left = left.checked_sub(key.len() + value.len())?;
        Some((key.to_string(), value))
    };
    map.names().filter(|key| is_wanted(key)).map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversized_part_is_left_out_and_the_rest_is_kept() {
        let read = |object: Value| Stored::new(&RawObject::parse(&object.to_string()));
        let annotations = json!({"note": "x".repeat(MAX_ANNOTATION_BYTES), keys::TRANSIT_PORT: "12345"});
        let (stored, object) = read(json!({"metadata": {"annotations": annotations}, "spec": {"port": 1}}));
        assert_eq!((stored.oversized, stored.faults.is_empty()), (Some("metadata.annotations"), true));
        assert_eq!(
            json!([object.metadata.annotations, object.spec]),
            json!([{keys::TRANSIT_PORT: "12345"}, {"port": 1}])
        );

        let (stored, object) = read(json!({"spec": {"host": "x".repeat(MAX_SPEC_BYTES), "proxy": {"name": "a"}}}));
        assert!(stored.faults.to_string().starts_with("spec: is larger than 128 KiB"));
        assert_eq!(object.spec, json!({"proxy": {"name": "a"}}));
    }
}
