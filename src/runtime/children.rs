//! Makes the children of one kind match their manifests. It touches only what the owner owns,
//! and writes nothing that is unchanged.

use std::sync::Arc;

use kube::{
    Client,
    api::{ApiResource, GroupVersionKind},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Key,
    cache::{Cache, State},
    child::{Child, Content, Name, Owner, managed_fields},
    ownership,
    write::{ApiObject, Error, Retry},
};
use crate::{
    api::keys,
    model::{names::digest, pod::quantity},
};

pub struct Children {
    pub client: Client,
    /// The objects that carry our label and have a name that their owner would give them.
    pub cache: Arc<Cache<Child>>,
    /// All names of the kind, where they are watched. It saves a read before each create.
    pub names: Option<Arc<Cache<Name>>>,
}

/// What to do about fields that others added to a child.
#[derive(Clone, Copy, PartialEq)]
pub enum ForeignFields {
    Remove,
    Keep,
}

/// A write that the cache may not show yet.
pub struct Written {
    key: Key,
    version: u64,
    /// Of the manifest.
    digest: u64,
}

impl Children {
    /// Fails if the cache does not show the write, or the pass would report the old child's readiness for the new one.
    pub async fn apply(&self, owner: &Owner, manifest: impl Serialize) -> Result<(), Error> {
        self.apply_json(owner, json!(manifest)).await
    }

    async fn apply_json(&self, owner: &Owner, manifest: Value) -> Result<(), Error> {
        let key = key_of(&manifest);
        let is_cached = self.settle(self.write(owner, manifest, ForeignFields::Remove).await?).await;
        match self.cache.get(&key).as_ref().map(|child| &child.content) {
            _ if !is_cached => Err(Retry::CacheLags(self.cache.name()).into()),
            Some(Content::TooLarge) => {
                Err(Error::TooLarge { kind: self.cache.resource.kind.clone(), name: key.name.to_string() })
            }
            _ => Ok(()),
        }
    }

    /// Unlike `apply`, it returns before the cache shows the write. Pass the result to `settle`.
    pub async fn apply_with(
        &self,
        owner: &Owner,
        manifest: impl Serialize,
        foreign: ForeignFields,
    ) -> Result<Option<Written>, Error> {
        self.write(owner, json!(manifest), foreign).await
    }

    /// `None` if the child already matched.
    async fn write(
        &self,
        owner: &Owner,
        mut manifest: Value,
        foreign_fields: ForeignFields,
    ) -> Result<Option<Written>, Error> {
        let key = key_of(&manifest);
        match self.cache.state(&key.namespace) {
            State::Loaded => {}
            State::Loading | State::Missing => return Err(Retry::CacheLoading(self.cache.name()).into()),
            State::Failed(cause) => {
                return Err(Error::Unwatched { resource: self.cache.name(), cause: cause.to_string() });
            }
        }
        let wanted = digest(manifest.to_string());
        manifest["metadata"]["annotations"][keys::APPLIED] = format!("{wanted:016x}").into();
        let target = ApiObject::new(&self.client, &self.cache.resource, &key);
        let is_clean = |child: &Child| !child.has_foreign_fields || foreign_fields == ForeignFields::Keep;

        let cached = self.cache.get(&key);
        if let Some(child) = &cached {
            self.check_owner(owner, &key, child.owner.as_ref())?;
            let is_satisfied = || child.is_known_to_match(wanted) || has_manifest(child.value(), &manifest);
            if is_clean(child) && !matches!(child.content, Content::Skipped) && is_satisfied() {
                child.note_match(wanted);
                return Ok(None);
            }
            self.check_not_orphaned(owner, child, &manifest).await?;
        }
        let existing = match cached {
            Some(child) if is_clean(&child) && child.is_kept() => Some((child.uid.clone(), child.version)),
            None if self.is_free(owner, &key)? => None,
            _ => self.adopt(owner, &manifest, &target, foreign_fields).await?,
        };
        let applied = match existing {
            None => target.create(manifest).await?,
            Some((uid, version)) => {
                // An object that has since taken the name has another uid, and is left alone.
                manifest["metadata"]["uid"] = json!(uid);
                self.update(owner, &target, manifest, version).await?
            }
        };
        tracing::debug!(kind = self.cache.resource.kind, object = %key, "applied");
        Ok(Some(Written { key, version: applied, digest: wanted }))
    }

    /// A child that has changed since `version` may have been orphaned. Any other change must not delay the write.
    async fn update(&self, owner: &Owner, target: &ApiObject<'_>, manifest: Value, version: u64) -> Result<u64, Error> {
        let mut if_unchanged = manifest.clone();
        if_unchanged["metadata"]["resourceVersion"] = version.to_string().into();
        match target.apply(&if_unchanged).await {
            Err(Error::Retry(Retry::Conflict { .. })) => {
                self.check_owner_stays(owner, &manifest).await?;
                target.apply(&manifest).await
            }
            applied => applied,
        }
    }

    /// Leaves the owner with these children of the kind, and no others.
    pub async fn sync(&self, owner: &Owner, manifests: impl IntoIterator<Item = impl Serialize>) -> Result<(), Error> {
        let mut kept = Vec::new();
        for manifest in Vec::from_iter(manifests.into_iter().map(|manifest| json!(manifest))) {
            kept.push(key_of(&manifest));
            self.apply_json(owner, manifest).await?;
        }
        self.prune_unless(owner, |key| kept.contains(key)).await
    }

    pub async fn remove_all(&self, owner: &Owner) -> Result<(), Error> {
        self.prune_unless(owner, |_| false).await
    }

    pub async fn prune_unless(&self, owner: &Owner, is_kept: impl Fn(&Key) -> bool) -> Result<(), Error> {
        for child in self.cache.find(owner.index()) {
            if owner.is(child.owner.as_ref()) && !child.is_terminating && !is_kept(&child.key) {
                ApiObject::new(&self.client, &self.cache.resource, &child.key).delete(&child.uid).await?;
            }
        }
        Ok(())
    }

    /// The child at `key`, if it is the owner's and its content is kept.
    pub fn owned(&self, owner: &Owner, key: &Key) -> Option<Arc<Child>> {
        self.cache.get(key).filter(|child| owner.is(child.owner.as_ref()) && child.is_kept())
    }

    fn is_free(&self, owner: &Owner, key: &Key) -> Result<bool, Error> {
        match self.names.as_ref().map(|names| names.get(key)) {
            Some(Some(name)) => self.check_owner(owner, key, name.owner.as_ref()).map(|()| false),
            Some(None) => Ok(true),
            None => Ok(false),
        }
    }

    /// Reads an object that the cache lacks or that has others' fields, and makes those ours. Gives its uid and
    /// version if it exists.
    async fn adopt(
        &self,
        owner: &Owner,
        manifest: &Value,
        target: &ApiObject<'_>,
        foreign_fields: ForeignFields,
    ) -> Result<Option<(Box<str>, u64)>, Error> {
        let live = target.get(|live| {
            self.cache.reread(live);
            (Child::new(live, Owner::of(live), None), managed_fields(live).ok().and_then(ownership::reclaim))
        });
        let Some((child, reclaimed)) = live.await? else { return Ok(None) };
        self.check_owner(owner, &child.key, child.owner.as_ref())?;
        self.check_not_orphaned(owner, &child, manifest).await?;
        let mut version = child.version;
        if let Some(entries) = reclaimed.filter(|_| foreign_fields == ForeignFields::Remove) {
            let patch = json!({"metadata": {"resourceVersion": version.to_string(), "managedFields": entries}});
            version = target.merge(&patch).await?;
        }
        Ok(Some((child.uid, version)))
    }

    /// Gives whether the cache has caught up with the write. It remembers that this version is what the
    /// manifest gives, even if a webhook changed it on the way.
    pub async fn settle(&self, written: Option<Written>) -> bool {
        let Some(Written { ref key, version, digest }) = written else { return true };
        if !self.cache.caught_up(key, version).await {
            tracing::warn!(kind = self.cache.resource.kind, object = %key, "the watch lags behind a write");
            return false;
        }
        if let Some(child) = self.cache.get(key).filter(|child| child.version == version) {
            child.note_match(digest);
        }
        true
    }

    /// `--cascade=orphan` strips a child's reference, and that can be seen before the owner's deletion is.
    /// Putting it back then would have the child collected.
    async fn check_not_orphaned(&self, owner: &Owner, child: &Child, manifest: &Value) -> Result<(), Error> {
        match child.owner.as_ref().is_some_and(Owner::is_by_label) {
            true => self.check_owner_stays(owner, manifest).await,
            false => Ok(()),
        }
    }

    async fn check_owner_stays(&self, owner: &Owner, manifest: &Value) -> Result<(), Error> {
        let text = |field: &str| manifest["metadata"]["ownerReferences"][0][field].as_str().unwrap_or_default();
        let Some((group, version)) = text("apiVersion").split_once('/') else { return Ok(()) };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, text("kind")));
        let stays = ApiObject::new(&self.client, &resource, &owner.key).stays(text("uid")).await?;
        if stays { Ok(()) } else { Err(Retry::OwnerTerminating.into()) }
    }

    fn check_owner(&self, owner: &Owner, key: &Key, claimed: Option<&Owner>) -> Result<(), Error> {
        if owner.is(claimed) {
            return Ok(());
        }
        Err(Error::Foreign { kind: self.cache.resource.kind.clone(), name: key.name.to_string() })
    }
}

pub fn key_of(manifest: &Value) -> Key {
    let text = |field: &str| manifest["metadata"][field].as_str().unwrap_or_default();
    Key::new(text("namespace"), text("name"))
}

/// The items of a list have no `apiVersion` and no `kind`.
fn has_manifest(mut live: Value, manifest: &Value) -> bool {
    for field in ["apiVersion", "kind"] {
        live[field] = manifest[field].clone();
    }
    contains(&live, manifest, false)
}

/// Whether `live` has everything in `wanted`. The API server fills in defaults, drops what is
/// empty, and respells the amounts under `resources`.
fn contains(live: &Value, wanted: &Value, amounts: bool) -> bool {
    match (live, wanted) {
        (_, Value::Object(fields)) => fields
            .iter()
            .all(|(name, wanted)| contains(&live[name], wanted, amounts || name == "resources" || name == "sizeLimit")),
        (Value::Array(live), Value::Array(wanted)) if wanted.iter().any(Value::is_object) => {
            wanted.iter().all(|wanted| live.iter().any(|live| contains(live, wanted, amounts)))
        }
        (Value::String(live), Value::String(wanted)) if amounts && live != wanted => {
            quantity::parse(live).is_some_and(|amount| Some(amount) == quantity::parse(wanted))
        }
        (Value::Null, Value::String(wanted)) => wanted.is_empty(),
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    #[test]
    fn a_listed_object_matches_without_its_kind() {
        let manifest = value("{apiVersion: v1, kind: Service, spec: {a: 1}}");
        assert!(has_manifest(value("spec: {a: 1}"), &manifest) && !has_manifest(value("spec: {a: 2}"), &manifest));
    }

    #[test]
    fn defaults_and_respellings_are_no_drift_but_changes_are() {
        let wanted = value("{args: [a, b], token: false, c: [{name: '1', resources: {cpu: '0.5'}}]}");
        let live = "{args: [a, b], token: false, added: 1, c: [{name: '1', added: 1, resources: {cpu: 500m}}]}";
        assert!(contains(&value(live), &wanted, false));
        for (from, to) in [("[a, b]", "[b, a]"), ("token: false,", ""), ("500m", "600m"), ("'1'", "'1000m'")] {
            assert!(!contains(&value(&live.replace(from, to)), &wanted, false), "{to}");
        }
    }
}
