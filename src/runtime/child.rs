//! What the caches keep of objects that are not of our kinds.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    Key,
    cache::{Index, Record},
    intern::intern,
    ownership,
    packed::Packed,
    raw::{RawObject, Unreadable},
};
use crate::api::keys;

/// Twice what the largest spec that admission accepts leads to.
const MAX_MANAGED_FIELDS_BYTES: usize = 256 << 10;

/// The object that another one belongs to.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    /// Known from an owner reference, and not from labels.
    pub group: Option<Arc<str>>,
    pub kind: Arc<str>,
    pub key: Key,
}

impl Owner {
    /// The controlling owner reference decides. Without one, as after a restore or an orphaning delete, our labels do.
    pub fn of(object: &RawObject<'_>) -> Option<Self> {
        let Some(reference) = object.controller().ok()? else { return Self::labelled(object) };
        let group = reference.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let key = Key::interned(&object.key.namespace, &reference.name);
        Some(Self { group: Some(intern(group)), kind: intern(&reference.kind), key })
    }

    /// What the labels claim. Anyone who can write the object can set them.
    pub fn labelled(object: &RawObject<'_>) -> Option<Self> {
        let labels = object.metadata.map("labels");
        let name: String = labels.get(keys::OWNER_NAME)?;
        let namespace = labels.get::<String>(keys::OWNER_NAMESPACE);
        let key = namespace.map_or_else(|| object.key.sibling(&name), |namespace| Key::new(&namespace, &name));
        Some(Self { group: None, kind: labels.get(keys::OWNER_KIND)?, key })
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

    pub fn bytes(&self) -> usize {
        self.group.as_deref().map_or(0, str::len) + self.kind.len() + self.key.name.len()
    }

    pub fn index(&self) -> Index {
        Index::of((&self.kind, &self.key))
    }
}

/// An object that Tollgate writes.
pub struct Child {
    pub key: Key,
    pub uid: Box<str>,
    pub version: u64,
    pub owner: Option<Owner>,
    pub is_terminating: bool,
    /// Whether someone else has set fields that only the owner should.
    pub has_foreign_fields: bool,
    /// The digest of a manifest that this version is known to match.
    matches: Mutex<Option<u64>>,
    pub(super) content: Content,
    has_unreadable_managed_fields: bool,
}

pub(super) enum Content {
    /// The whole object, without `managedFields`.
    Kept(Packed),
    /// Nothing needed it when it was read.
    Skipped,
    TooLarge,
}

impl Child {
    /// Keeps the object's content if `max_bytes` is given and is enough.
    pub fn new(object: &RawObject<'_>, owner: Option<Owner>, max_bytes: Option<usize>) -> Self {
        let managed_fields = max_bytes.map_or(Ok(Vec::new()), |_| managed_fields(object));
        Self {
            key: object.key.clone(),
            uid: object.uid(),
            version: object.version,
            owner,
            is_terminating: object.is_terminating(),
            has_unreadable_managed_fields: managed_fields.is_err(),
            has_foreign_fields: managed_fields.ok().and_then(ownership::reclaim).is_some(),
            matches: Mutex::default(),
            content: match max_bytes.map(|max_bytes| object.without_managed_fields(max_bytes)) {
                Some(Some(content)) => Content::Kept(Packed::new(&content)),
                Some(None) => Content::TooLarge,
                None => Content::Skipped,
            },
        }
    }

    /// Reads an object that no tenant can write, such as Tollgate's own Secret.
    pub fn whole(object: &RawObject<'_>) -> Option<Self> {
        Some(Self::new(object, None, Some(usize::MAX)))
    }

    pub fn is_known_to_match(&self, digest: u64) -> bool {
        *self.matches.lock() == Some(digest)
    }

    pub fn note_match(&self, digest: u64) {
        *self.matches.lock() = Some(digest);
    }

    pub fn is_kept(&self) -> bool {
        matches!(self.content, Content::Kept(_))
    }

    /// Null unless the content is kept.
    pub fn value(&self) -> Value {
        match &self.content {
            Content::Kept(json) => json.unpack(),
            Content::Skipped | Content::TooLarge => Value::Null,
        }
    }
}

pub(super) fn managed_fields(object: &RawObject<'_>) -> Result<Vec<ManagedFieldsEntry>, Unreadable> {
    object.metadata.get_within("managedFields", MAX_MANAGED_FIELDS_BYTES).map(Option::unwrap_or_default)
}

impl Record for Child {
    fn indexes(&self) -> Vec<Index> {
        self.owner.iter().map(Owner::index).collect()
    }

    fn heap_bytes(&self) -> usize {
        self.owner.as_ref().map_or(0, Owner::bytes)
            + if let Content::Kept(json) = &self.content { json.bytes() } else { 0 }
    }

    fn unreadable_part(&self) -> Option<&'static str> {
        match self.content {
            Content::TooLarge => Some("the object"),
            _ => self.has_unreadable_managed_fields.then_some("metadata.managedFields"),
        }
    }
}

/// A name that is in use, and the owner of the object that has it.
pub struct Name {
    pub owner: Option<Owner>,
}

impl Name {
    pub fn read(object: &RawObject<'_>) -> Option<Self> {
        Some(Self { owner: Owner::of(object) })
    }
}

impl Record for Name {
    const METADATA_ONLY: bool = true;

    fn heap_bytes(&self) -> usize {
        self.owner.as_ref().map_or(0, Owner::bytes)
    }
}
