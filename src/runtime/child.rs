//! What the caches keep of objects that are not of our kinds.

use std::sync::atomic::AtomicU64;

use kube::api::{DynamicObject, ObjectMeta};
use serde_json::Value;

use super::{
    Key,
    cache::{Index, Record, version_of},
    ownership,
    packed::Packed,
};
use crate::api::keys;

/// The object that another one belongs to.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    /// Known from an owner reference, and not from labels.
    pub group: Option<Box<str>>,
    pub kind: Box<str>,
    pub key: Key,
}

impl Owner {
    /// The controlling owner reference decides. Without one, as after a restore or an orphaning delete, our labels do.
    fn of(key: &Key, metadata: &ObjectMeta) -> Option<Self> {
        let Some(reference) = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
        else {
            return Self::labelled(key, metadata);
        };
        let group = reference.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let key = if reference.name == *key.name { key.clone() } else { key.sibling(&reference.name) };
        Some(Self { group: Some(group.into()), kind: reference.kind.as_str().into(), key })
    }

    pub fn labelled(key: &Key, metadata: &ObjectMeta) -> Option<Self> {
        let labels = metadata.labels.as_ref()?;
        let name = labels.get(keys::OWNER_NAME)?;
        let key =
            labels.get(keys::OWNER_NAMESPACE).map_or_else(|| key.sibling(name), |namespace| Key::new(namespace, name));
        Some(Self { group: None, kind: labels.get(keys::OWNER_KIND)?.as_str().into(), key })
    }

    /// Whether an object that names `claimed` as its owner is this one's. The uid is not compared,
    /// so an owner that is deleted and applied again takes its children back.
    pub fn is(&self, claimed: Option<&Self>) -> bool {
        claimed.is_some_and(|claimed| {
            (&claimed.kind, &claimed.key) == (&self.kind, &self.key)
                && (claimed.is_by_label() || claimed.group == self.group)
        })
    }

    pub fn is_by_label(&self) -> bool {
        self.group.is_none()
    }

    pub fn index(&self) -> Index {
        Index::of((&self.kind, &self.key))
    }
}

/// A whole object, without `managedFields`.
pub struct Child {
    pub key: Key,
    pub uid: Box<str>,
    pub version: u64,
    pub owner: Option<Owner>,
    pub deleting: bool,
    /// Whether someone else has set fields that only the owner should.
    pub intruded: bool,
    /// The digest of a manifest that this version is known to satisfy.
    pub(super) satisfies: AtomicU64,
    json: Packed,
}

impl Child {
    pub fn value(&self) -> Value {
        self.json.unpack()
    }
}

impl Record for Child {
    fn new(key: &Key, mut object: DynamicObject) -> Self {
        let managed_fields = object.metadata.managed_fields.take().unwrap_or_default();
        Self {
            key: key.clone(),
            uid: object.metadata.uid.as_deref().unwrap_or_default().into(),
            version: version_of(&object),
            owner: Owner::of(key, &object.metadata),
            deleting: object.metadata.deletion_timestamp.is_some(),
            intruded: ownership::reclaim(managed_fields).is_some(),
            satisfies: AtomicU64::new(0),
            json: Packed::new(&object),
        }
    }

    fn indexes(&self) -> Vec<Index> {
        self.owner.iter().map(Owner::index).collect()
    }
}

/// That a name is taken, and by whom.
pub struct Name {
    pub owner: Option<Owner>,
}

impl Record for Name {
    const METADATA_ONLY: bool = true;

    fn new(key: &Key, object: DynamicObject) -> Self {
        Self { owner: Owner::of(key, &object.metadata) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    #[test]
    fn a_child_is_kept_whole_but_for_its_managed_fields() {
        let object = |more: &str| value(&format!("{{metadata: {{name: a, {more}}}, data: {{key: text}}}}"));
        let watched = serde_json::from_value(object("managedFields: [{manager: someone}]")).unwrap();
        assert_eq!(Child::new(&Key::new("shop", "a"), watched).value(), object(""));
    }
}
