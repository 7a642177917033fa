//! Calls to the API server for objects of any kind. A write returns the resource version that it made.

use kube::{
    Client,
    api::{ApiResource, DeleteParams, GetParams, Patch, PatchParams, Preconditions},
    core::Request,
};
use serde_json::{Value, json};
use tower::BoxError;

use super::{
    Key,
    raw::RawObject,
    response::{self, Built, Response, list_page, named, requests},
};

pub const FIELD_MANAGER: &str = "tollgate";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Retry(#[from] Retry),
    #[error("{kind} {name} exists and is not Tollgate's; delete it, or choose another name")]
    Foreign { kind: String, name: String },
    #[error("{kind} {name} has grown too large to read; delete it, and Tollgate makes it again")]
    TooLarge { kind: String, name: String },
    #[error("Tollgate cannot watch {resource}: {cause}")]
    Unwatched { resource: String, cause: String },
    #[error("cannot {action} {kind} {name}: {cause}")]
    Call {
        action: &'static str,
        kind: String,
        name: String,
        #[source]
        cause: BoxError,
    },
}

/// Why a pass must be repeated. None of these is a fault, so none is reported in a status.
#[derive(Debug, thiserror::Error)]
pub enum Retry {
    #[error("{kind} {name} changed after it was read")]
    Conflict { kind: String, name: String },
    #[error("{kind} {name} was deleted after it was read")]
    Deleted { kind: String, name: String },
    #[error("the cache of {0} is loading")]
    CacheLoading(String),
    #[error("the cache of {0} does not show a write yet")]
    CacheLags(String),
    #[error("the owner is being deleted, and its children orphaned")]
    OwnerTerminating,
    #[error("the snapshot is out of date: {0}")]
    Outdated(&'static str),
}

/// One object on the API server.
pub struct ApiObject<'a> {
    client: &'a Client,
    requests: Request,
    resource: &'a ApiResource,
    name: &'a str,
}

impl<'a> ApiObject<'a> {
    pub fn new(client: &'a Client, resource: &'a ApiResource, key: &'a Key) -> Self {
        let namespace = Some(&*key.namespace).filter(|namespace| !namespace.is_empty());
        Self { client, requests: requests(resource, namespace), resource, name: &key.name }
    }

    pub async fn get<T>(&self, read: impl FnMut(&RawObject<'_>) -> T) -> Result<Option<T>, Error> {
        let request = self.requests.get(self.name, &GetParams::default());
        match async { Response::to(self.client, request).await?.object(read).await }.await {
            Err(error) if error.code() == Some(404) => Ok(None),
            result => result.map(Some).map_err(|error| self.error("read", error)),
        }
    }

    /// Whether the object with this `uid` exists and is not being deleted. It takes only the right that a watch does.
    pub async fn stays(&self, uid: &str) -> Result<bool, Error> {
        let mut stays = false;
        let read = |found: &RawObject<'_>| stays = *found.uid() == *uid && !found.is_terminating();
        let listed = list_page(self.client, self.requests.list_metadata(&named(self.name)), read).await;
        listed.map(|_| stays).map_err(|error| self.error("read", error))
    }

    /// Server-side apply.
    pub async fn apply(&self, manifest: &Value) -> Result<u64, Error> {
        self.apply_as(FIELD_MANAGER, manifest).await
    }

    pub async fn apply_as(&self, manager: &str, manifest: &Value) -> Result<u64, Error> {
        let request = self.requests.patch(self.name, &PatchParams::apply(manager).force(), &Patch::Apply(manifest));
        self.write(request).await.map_err(|error| self.error("apply", error))
    }

    /// Applies `manifest` only if the object is absent. Unlike a POST, this leaves its fields to later applies.
    pub async fn create(&self, mut manifest: Value) -> Result<u64, Error> {
        // No stored object has this version, and the API server ignores it when it creates one.
        manifest["metadata"]["resourceVersion"] = "1".into();
        self.apply(&manifest).await
    }

    /// A JSON merge patch. A `metadata.resourceVersion` in it is a precondition.
    pub async fn merge(&self, patch: &Value) -> Result<u64, Error> {
        let request = self.requests.patch(self.name, &params(), &Patch::Merge(patch));
        self.write(request).await.map_err(|error| self.patch_error("patch", error))
    }

    /// One JSON Patch operation, if the object is still at `version`.
    pub async fn patch_at(&self, version: u64, operation: Value) -> Result<u64, Error> {
        let request = self.requests.patch(self.name, &params(), &self.guarded(version, operation)?);
        self.write(request).await.map_err(|error| self.patch_error("patch", error))
    }

    /// Replaces the status, if the object is still at `version`.
    pub async fn set_status(&self, version: u64, status: &Value) -> Result<u64, Error> {
        let patch = self.guarded(version, json!({"op": "add", "path": "/status", "value": status}))?;
        let request = self.requests.patch_subresource("status", self.name, &params(), &patch);
        self.write(request).await.map_err(|error| self.patch_error("write the status of", error))
    }

    /// Deletes the object with this `uid`, and not one that has since taken its name.
    pub async fn delete(&self, uid: &str) -> Result<(), Error> {
        let only = Preconditions { uid: Some(uid.into()), resource_version: None };
        match self.write(self.requests.delete(self.name, &DeleteParams::background().preconditions(only))).await {
            Err(error) if error.code() == Some(404) => Ok(()),
            result => result.map(drop).map_err(|error| self.error("delete", error)),
        }
    }

    async fn write(&self, request: Built) -> Result<u64, response::Error> {
        Response::to(self.client, request).await?.object(|written| written.version).await
    }

    fn guarded(&self, version: u64, operation: Value) -> Result<Patch<()>, Error> {
        let guard = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version.to_string()});
        serde_json::from_value(json!([guard, operation])).map(Patch::Json).map_err(|error| self.failed("patch", error))
    }

    fn patch_error(&self, action: &'static str, error: response::Error) -> Error {
        match error.code() {
            Some(404) => Retry::Deleted { kind: self.resource.kind.clone(), name: self.name.into() }.into(),
            _ => self.error(action, error),
        }
    }

    fn error(&self, action: &'static str, error: response::Error) -> Error {
        match error.code() {
            Some(409) => Retry::Conflict { kind: self.resource.kind.clone(), name: self.name.into() }.into(),
            _ => self.failed(action, error),
        }
    }

    fn failed(&self, action: &'static str, cause: impl Into<BoxError>) -> Error {
        Error::Call { action, kind: self.resource.kind.clone(), name: self.name.into(), cause: cause.into() }
    }
}

fn params() -> PatchParams {
    PatchParams::apply(FIELD_MANAGER)
}
