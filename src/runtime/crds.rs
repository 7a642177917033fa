//! Installs the CRDs. They are in no install's manifests, as deleting those would then delete every object.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, api::ApiResource};
use serde_json::json;

use super::{
    children::key_of,
    raw::RawObject,
    write::{ApiObject, Error},
};
use crate::{
    api::{self, CRD_REVISION, Kind, keys},
    status::conditions::condition,
};

const POLL: Duration = Duration::from_millis(100);

/// Returns once the API server serves every kind. A CRD of a later release is left as it is.
pub async fn install(client: &Client) -> Result<(), Error> {
    let resource = ApiResource::erase::<CustomResourceDefinition>(&());
    for crd in Kind::ALL.map(api::crd) {
        let key = key_of(&crd);
        let target = ApiObject::new(client, &resource, &key);
        if target.get(revision).await?.flatten() <= Some(CRD_REVISION) {
            target.apply(&crd).await?;
        }
        while target.get(is_established).await? == Some(false) {
            tokio::time::sleep(POLL).await;
        }
    }
    Ok(())
}

fn revision(crd: &RawObject<'_>) -> Option<u32> {
    crd.metadata.map("annotations").get::<String>(keys::CRD_REVISION)?.parse().ok()
}

fn is_established(crd: &RawObject<'_>) -> bool {
    let object = json!({"status": crd.fields.get::<serde_json::Value>("status")});
    condition(&object, "Established").is_some_and(|found| found["status"] == "True")
}
