//! The objects that Tollgate makes. Nothing edits an object after it is rendered.

pub mod build;
pub mod envoy;
pub mod exposure;
pub mod function;
pub mod keda;
pub mod node_pool;
mod pod;
pub mod proxy;
mod sidecar;
pub mod tunnel;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use crate::{
    api::{Kind, Map, keys},
    model::{decoration::Decoration, input::decode::drop_nulls},
};

/// The object that children are rendered for.
pub struct Parent<'a> {
    pub kind: Kind,
    /// Empty for a kind that has none.
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub decoration: &'a Decoration,
}

impl Parent<'_> {
    /// The labels by which the caches find children and pods.
    fn owner_labels(&self) -> Map {
        map([(keys::OWNER_KIND, self.kind.name()), (keys::OWNER_NAME, self.name)])
    }

    /// The metadata of a child called `name`.
    fn metadata(&self, name: &str) -> ObjectMeta {
        self.metadata_with(name, Map::new(), Map::new())
    }

    /// The same, with more labels and annotations. The parent's own win.
    fn metadata_with(&self, name: &str, mut labels: Map, mut annotations: Map) -> ObjectMeta {
        labels.extend(self.decoration.labels.clone());
        labels.extend(self.owner_labels());
        annotations.extend(self.decoration.annotations.clone());
        ObjectMeta {
            name: Some(name.into()),
            namespace: Some(self.namespace.into()),
            labels: Some(labels),
            annotations: Some(annotations),
            owner_references: Some(vec![OwnerReference {
                api_version: self.kind.resource().api_version,
                kind: self.kind.name().into(),
                name: self.name.into(),
                uid: self.uid.into(),
                controller: Some(true),
                block_owner_deletion: Some(true),
            }]),
            ..ObjectMeta::default()
        }
    }

    /// The metadata of a child that the garbage collector cannot or must not delete. Only its labels name
    /// its owner, whose finalizer removes it.
    fn unowned_metadata(&self, namespace: Option<&str>, name: &str, mut labels: Map) -> ObjectMeta {
        if !self.namespace.is_empty() {
            labels.insert(keys::OWNER_NAMESPACE.into(), self.namespace.into());
        }
        let owned = self.metadata_with(name, labels, Map::new());
        ObjectMeta { namespace: namespace.map(String::from), owner_references: None, ..owned }
    }
}

/// An object of another project's kind. A null in `spec` is an absent field.
fn custom_object(api_version: &str, kind: &str, metadata: ObjectMeta, mut spec: Value) -> Value {
    drop_nulls(&mut spec);
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Map {
    entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

fn matching(labels: Map) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

/// The API server does not store an empty list or map.
fn unless_empty<T, C: FromIterator<T>>(items: impl IntoIterator<Item = T>) -> Option<C> {
    let mut items = items.into_iter().peekable();
    items.peek().is_some().then(|| items.collect())
}
