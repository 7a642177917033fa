//! Stamps a pod template exactly once, even if the API server's reply is lost.

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{POLL, target::KindAndName};
use crate::{
    api::keys,
    cli::{print, terminal},
    status::rollout::Rollout,
};

const ATTEMPTS: usize = 10;

/// Returns the stamp.
pub async fn restart(client: &Client, target: &KindAndName) -> Result<String> {
    let mut deployment = target.read_deployment(client).await?;
    Rollout::of(&deployment).restart_risks().iter().for_each(|risk| terminal::warn(risk));
    // In nanoseconds, so that two restarts in one second differ.
    let stamp = format!("{:.9}", Timestamp::now());
    let child = target.deployment()?;
    let params = PatchParams { field_manager: Some("tollgate-rollout".into()), ..PatchParams::default() };

    for _ in 0..ATTEMPTS {
        let superseded = Rollout::of(&deployment).restarted_at;
        // With this precondition an attempt that was delayed cannot land after a later one.
        let patch = json!({
            "metadata": {"resourceVersion": deployment["metadata"]["resourceVersion"]},
            "spec": {"template": {"metadata": {"annotations": {keys::RESTARTED_AT: stamp}}}},
        });
        match child.api(client).patch(&child.name, &params, &Patch::Merge(patch)).await {
            Ok(_) => {}
            Err(kube::Error::Api(status)) if status.code < 500 && ![409, 429].contains(&status.code) => {
                bail!(status.message)
            }
            unknown => {
                let is_lost = !matches!(unknown, Err(kube::Error::Api(ref status)) if status.code < 500);
                deployment = read_back(client, &child)
                    .await
                    .with_context(|| format!("cannot tell whether the stamp {stamp} landed"))?;
                let found = Rollout::of(&deployment).restarted_at;
                if is_lost && found != superseded {
                    terminal::warn(match found.as_ref() == Some(&stamp) {
                        true => "the reply was lost, but the restart landed",
                        false => "the reply was lost, and another restart has landed since",
                    });
                } else if found.as_ref() != Some(&stamp) {
                    continue;
                }
            }
        }
        let before =
            superseded.map_or("it had no earlier stamp".into(), |old| format!("superseding {}", terminal::plain(&old)));
        print(&format!("{target}: restarted at {stamp}; {before}\n"))?;
        return Ok(stamp);
    }
    bail!("{child} was not restarted in {ATTEMPTS} attempts; try again")
}

async fn read_back(client: &Client, deployment: &KindAndName) -> Result<Value> {
    for _ in 1..ATTEMPTS {
        match deployment.read(client).await {
            Ok(found) => return Ok(found),
            Err(_) => sleep(POLL * 2).await,
        }
    }
    deployment.read(client).await
}
