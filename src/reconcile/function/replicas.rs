//! Keeps a Function's pods when something else starts to scale them.

use serde_json::json;

use crate::{
    api::{function::Deployer, keys},
    model::function::Function,
    reconcile::{Context, object::OwnObject},
    runtime::write::{self, Target},
};

/// Dropping `replicas` from the applied Deployment would reset it to 1 until the new autoscaler acts. A second
/// field manager that shares the field prevents that. It also starts a Function that KEDA has left at zero.
pub(super) async fn hand_over(context: &Context, object: &OwnObject, function: &Function) -> Result<(), write::Error> {
    let deployments = &context.caches.deployments;
    let (None, Some(live)) = (function.fixed_replicas(), deployments.owned(&object.owner, &object.key)) else {
        return Ok(());
    };
    let live = live.value();
    let annotations = &live["metadata"]["annotations"];
    let leaves_keda = function.deployer == Deployer::Raw && annotations[keys::FUNC_DEPLOYER] == json!(Deployer::Keda);
    let leaves_fixed_scale = function.scale.is_some() && annotations[keys::FIXED_SCALE].is_string();
    if leaves_keda || leaves_fixed_scale {
        let minimum = function.scale.map_or(1, |scale| scale.min.into());
        let shared = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": object.key.name, "uid": live["metadata"]["uid"]},
            "spec": {"replicas": live["spec"]["replicas"].as_i64().unwrap_or(0).max(minimum)},
        });
        Target::new(&context.client, &deployments.cache.resource, &object.key)
            .apply_as("tollgate-handover", &shared)
            .await?;
    }
    Ok(())
}
