//! Calls to the API server for objects of any kind.

use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use super::Key;

pub const FIELD_MANAGER: &str = "tollgate";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the object changed after it was read")]
    Stale,
    #[error("{kind} {name} exists and is not Tollgate's; delete it, or choose another name")]
    Foreign { kind: String, name: String },
    #[error("cannot {action} {kind} {name}: {cause}")]
    Call { action: &'static str, kind: String, name: String, cause: String },
}

/// One object on the API server.
pub struct Target<'a> {
    api: Api<DynamicObject>,
    resource: &'a ApiResource,
    name: &'a str,
}

impl<'a> Target<'a> {
    pub fn new(client: &Client, resource: &'a ApiResource, key: &'a Key) -> Self {
        let api = match &*key.namespace {
            "" => Api::all_with(client.clone(), resource),
            namespace => Api::namespaced_with(client.clone(), namespace, resource),
        };
        Self { api, resource, name: &key.name }
    }

    pub async fn get(&self) -> Result<Option<DynamicObject>, Error> {
        self.api.get_opt(self.name).await.map_err(|error| self.error("read", error))
    }

    /// Whether the object with this `uid` exists and is not being deleted. It takes only the right that a watch does.
    pub async fn stays(&self, uid: &str) -> Result<bool, Error> {
        let named = ListParams::default().fields(&format!("metadata.name={}", self.name));
        let found = self.api.list_metadata(&named).await.map_err(|error| self.error("read", error))?;
        Ok(found
            .iter()
            .any(|found| found.metadata.uid.as_deref() == Some(uid) && found.metadata.deletion_timestamp.is_none()))
    }

    /// Server-side apply.
    pub async fn apply(&self, manifest: &Value) -> Result<DynamicObject, Error> {
        self.apply_as(FIELD_MANAGER, manifest).await
    }

    pub async fn apply_as(&self, manager: &str, manifest: &Value) -> Result<DynamicObject, Error> {
        let applied = self.api.patch(self.name, &PatchParams::apply(manager).force(), &Patch::Apply(manifest)).await;
        applied.map_err(|error| self.error("apply", error))
    }

    /// Applies `manifest` only if the object is absent. Unlike a POST, this leaves its fields to later applies.
    pub async fn create(&self, mut manifest: Value) -> Result<DynamicObject, Error> {
        // No stored object has this version, and the API server ignores it when it creates one.
        manifest["metadata"]["resourceVersion"] = "1".into();
        self.apply(&manifest).await
    }

    /// A JSON merge patch. A `metadata.resourceVersion` in it is a precondition.
    pub async fn merge(&self, patch: &Value) -> Result<DynamicObject, Error> {
        let patched = self.api.patch(self.name, &params(), &Patch::Merge(patch)).await;
        patched.map_err(|error| self.patch_error("patch", error))
    }

    /// Replaces the status, if the object is still at `version`.
    pub async fn set_status(&self, version: u64, status: &Value) -> Result<DynamicObject, Error> {
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version.to_string()},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let action = "write the status of";
        let patch =
            serde_json::from_value(operations).map_err(|error| self.error(action, kube::Error::SerdeError(error)))?;
        let patched = self.api.patch_status(self.name, &params(), &Patch::<()>::Json(patch)).await;
        patched.map_err(|error| self.patch_error(action, error))
    }

    /// Deletes the object with this `uid`, and not one that has since taken its name.
    pub async fn delete(&self, uid: &str) -> Result<(), Error> {
        let only = Preconditions { uid: Some(uid.into()), resource_version: None };
        match self.api.delete(self.name, &DeleteParams::background().preconditions(only)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            result => result.map(drop).map_err(|error| self.error("delete", error)),
        }
    }

    fn patch_error(&self, action: &'static str, error: kube::Error) -> Error {
        match error {
            kube::Error::Api(status) if status.code == 404 => Error::Stale,
            error => self.error(action, error),
        }
    }

    fn error(&self, action: &'static str, error: kube::Error) -> Error {
        let cause = match error {
            kube::Error::Api(status) if status.code == 409 => return Error::Stale,
            kube::Error::Api(status) => status.message,
            other => other.to_string(),
        };
        Error::Call { action, kind: self.resource.kind.clone(), name: self.name.into(), cause }
    }
}

fn params() -> PatchParams {
    PatchParams::apply(FIELD_MANAGER)
}
