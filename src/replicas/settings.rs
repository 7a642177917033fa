//! Brings a new replica's settings to the older ones.
//!
//! A replaced pod admits for some seconds more, after Helm has reported the upgrade as done, and the kubelet could
//! take a minute to give it the new file.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::api::keys;

/// The chart puts it on the pods.
const CHECKSUM: &str = "checksum/settings";

/// Nudges the pods in the client's namespace that were started with other settings than the newest.
pub async fn nudge_older(client: Client) -> kube::Result<()> {
    let api = Api::<Pod>::default_namespaced(client);
    let pods = api.list_metadata(&ListParams::default().labels(&format!("{}=tollgate", keys::APP_NAME))).await?;
    let Some(newest) = pods.iter().max_by_key(|pod| pod.creation_timestamp()) else { return Ok(()) };
    let checksum = newest.annotations().get(CHECKSUM);
    let patch = Patch::Merge(json!({"metadata": {"annotations": {keys::NUDGE: newest.name_any()}}}));
    for pod in pods.iter().filter(|pod| pod.annotations().get(CHECKSUM) != checksum).map(ResourceExt::name_any) {
        if let Err(error) = api.patch_metadata(&pod, &PatchParams::default(), &patch).await {
            tracing::warn!(pod, %error, "cannot nudge an older replica, which may admit by its old settings");
        }
    }
    Ok(())
}
