//! What `KIND/NAME` names, and the Deployment behind it.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::{CronJob, Job},
    core::v1::Pod,
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    api::Kind,
    model::names,
    status::{pod, rollout::Rollout, workload::refused_pod},
};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Ours(Kind),
    Deployment,
    Job,
    CronJob,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub resource: Resource,
    pub name: String,
}

#[derive(Debug, thiserror::Error)]
#[error("no {0} in namespace {1}")]
pub struct Missing(String, String);

impl Resource {
    fn api(self) -> ApiResource {
        match self {
            Self::Ours(kind) => kind.resource(),
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
            Self::Job => ApiResource::erase::<Job>(&()),
            Self::CronJob => ApiResource::erase::<CronJob>(&()),
        }
    }
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').ok_or("write KIND/NAME, such as proxy/default")?;
        let resource = match kind.to_ascii_lowercase().split('.').next().unwrap_or_default() {
            "proxy" | "proxies" => Resource::Ours(Kind::Proxy),
            "function" | "functions" => Resource::Ours(Kind::Function),
            "deployment" | "deployments" | "deploy" => Resource::Deployment,
            "job" | "jobs" => Resource::Job,
            "cronjob" | "cronjobs" | "cj" => Resource::CronJob,
            _ => return Err("the kind must be proxy, function, deployment, job or cronjob".into()),
        };
        names::object_name(name).map(|()| Self { resource, name: name.into() })
    }

    pub fn api(&self, client: &Client) -> Api<DynamicObject> {
        Api::default_namespaced_with(client.clone(), &self.resource.api())
    }

    pub async fn read(&self, client: &Client) -> Result<Value> {
        let found = timeout(CALL_TIMEOUT, self.api(client).get_opt(&self.name))
            .await
            .context("the API server does not answer")??;
        Ok(json!(found.ok_or_else(|| Missing(self.to_string(), client.default_namespace().into()))?))
    }

    pub fn deployment(&self) -> Result<Self> {
        let name = match self.resource {
            Resource::Ours(Kind::Proxy) => names::proxy_child(&self.name),
            Resource::Ours(_) | Resource::Deployment => self.name.clone(),
            Resource::Job | Resource::CronJob => {
                bail!("{self} has no rollout; name a proxy, a function or a deployment")
            }
        };
        Ok(Self { resource: Resource::Deployment, name })
    }

    /// The Deployment, and whether it already reflects the spec of the object that owns it.
    pub async fn read_deployment(&self, client: &Client) -> Result<(Value, bool)> {
        let Resource::Ours(_) = self.resource else { return Ok((self.deployment()?.read(client).await?, true)) };
        let owner = self.read(client).await?;
        let deployment = self.deployment()?.read(client).await?;
        let mut owners = deployment["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        if !owners.any(|reference| reference["uid"] == owner["metadata"]["uid"]) {
            bail!("{} does not belong to {self}", self.deployment()?);
        }
        Ok((deployment, owner["status"]["observedGeneration"] == owner["metadata"]["generation"]))
    }

    pub async fn rollout(&self, client: &Client) -> Result<Rollout> {
        let (mut deployment, is_current) = match self.read_deployment(client).await {
            // Just after `kubectl apply` the object is there and its Deployment is not.
            Err(error) if error.is::<Missing>() && self.read(client).await.is_ok() => (Value::Null, false),
            other => other?,
        };
        if !is_current {
            deployment["metadata"]["generation"] = i64::MAX.into();
        }
        let mut rollout = Rollout::of(&deployment);
        if !rollout.complete
            && let Some(cause) = pod_trouble(client, &deployment).await.or_else(|| refused_pod(&deployment))
        {
            rollout.detail = format!("{}: {cause}", rollout.detail);
        }
        Ok(rollout)
    }
}

/// A help, so it is left out for a user who may not list pods.
async fn pod_trouble(client: &Client, deployment: &Value) -> Option<String> {
    let selector: k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector =
        serde_json::from_value(deployment["spec"].get("selector")?.clone()).ok()?;
    let params = ListParams::default().labels_from(&selector.try_into().ok()?);
    let pods = timeout(CALL_TIMEOUT, Api::<Pod>::default_namespaced(client.clone()).list(&params)).await.ok()?.ok()?;
    let live = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    live.filter_map(|found| pod::trouble(&json!(found))).min().map(|trouble| format!("a pod {trouble}"))
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.resource.api().kind.to_ascii_lowercase(), self.name)
    }
}
