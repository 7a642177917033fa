//! What `KIND/NAME` names, and the Deployment behind it.

use std::{fmt, time::Duration};

use anyhow::{Result, bail, ensure};
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        batch::v1::{CronJob, Job},
        core::v1::Pod,
    },
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::POLL;
use crate::{
    api::Kind,
    cli::terminal,
    client::explain,
    model::names,
    status::{
        conditions::{EXPOSED, READY, condition},
        pod,
        reason::Reason,
        rollout::Rollout,
        workload::refused_pod,
    },
};

/// How long a router may take to answer, after the pods are ready.
const ROUTER_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Ours(Kind),
    Deployment,
    Job,
    CronJob,
}

#[derive(Clone, Debug)]
pub struct KindAndName {
    pub resource: Resource,
    pub name: String,
}

/// Whether an object's current spec is in its Deployment.
#[derive(PartialEq)]
enum Deployed {
    Yes,
    /// With what holds it up, if the status says.
    NotYet(Option<String>),
}

/// An error that waiting will not mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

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

impl KindAndName {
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
        match self.api(client).get(&self.name).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                bail!(Refused(format!("no {self} in namespace {}", client.default_namespace())))
            }
            found => Ok(json!(found.map_err(explain)?)),
        }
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

    /// The Deployment, if it is this object's.
    pub async fn read_deployment(&self, client: &Client) -> Result<Value> {
        let Resource::Ours(_) = self.resource else { return self.deployment()?.read(client).await };
        let owner = self.read(client).await?;
        let deployment = self.deployment()?.read(client).await?;
        let mut owners = deployment["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        if !owners.any(|reference| reference["uid"] == owner["metadata"]["uid"]) {
            bail!("{} does not belong to {self}", self.deployment()?);
        }
        Ok(deployment)
    }

    /// It is an error if Tollgate will not put the object's current spec into its Deployment.
    async fn deployed(&self, client: &Client) -> Result<Deployed> {
        let Resource::Ours(_) = self.resource else { return Ok(Deployed::Yes) };
        let owner = self.read(client).await?;
        let ready = condition(&owner, READY);
        let exposed = condition(&owner, EXPOSED);
        let Some(ready) = ready.filter(|ready| ready["observedGeneration"] == owner["metadata"]["generation"]) else {
            return Ok(Deployed::NotYet(None));
        };
        let is = |reasons: &[Reason]| reasons.iter().any(|reason| ready["reason"] == reason.to_string());
        let is_about_route = exposed.is_some_and(|exposed| exposed["message"] == ready["message"]);
        // A NodePool that was applied with the object has no epoch for a moment.
        let awaits_pool = is(&[Reason::NodePoolNotFound]) && pool_exists(client, &owner).await;
        if is(&Reason::NOT_DEPLOYED) && !is_about_route && !awaits_pool {
            bail!(Refused(format!(
                "{self} is not being rolled out: {}",
                ready["message"].as_str().unwrap_or_default()
            )));
        }
        let waits = awaits_pool || is(&[Reason::Building, Reason::StepFailed, Reason::NeverReady]);
        Ok(if waits { Deployed::NotYet(ready["message"].as_str().map(String::from)) } else { Deployed::Yes })
    }

    pub async fn rollout(&self, client: &Client) -> Result<Rollout> {
        let deployed = self.deployed(client).await?;
        let deployment = match self.read_deployment(client).await {
            // Just after `kubectl apply` the object is there and its Deployment is not.
            Err(error) if error.is::<Refused>() && deployed != Deployed::Yes => Value::Null,
            other => other?,
        };
        let mut rollout = match deployed {
            Deployed::Yes => Rollout::of(&deployment),
            Deployed::NotYet(why) => Rollout::of(&deployment).outdated(why.as_deref()),
        };
        if !rollout.is_complete()
            && let Some(cause) = pod_problem(client, &deployment).await.or_else(|| refused_pod(&deployment))
        {
            rollout.detail = rollout.explained(&cause);
        }
        Ok(rollout)
    }

    /// Fails if a Function's route is refused. Some routers never answer, so silence is only a warning.
    pub async fn check_route(&self, client: &Client, waits: bool) -> Result<()> {
        let deadline = Instant::now() + if waits { ROUTER_TIME } else { Duration::ZERO };
        while self.resource == Resource::Ours(Kind::Function) {
            let function = self.read(client).await?;
            let Some(exposed) = condition(&function, EXPOSED).filter(|exposed| exposed["status"] != "True") else {
                break;
            };
            let message = format!("{self} is not exposed: {}", exposed["message"].as_str().unwrap_or_default());
            let is_current = exposed["observedGeneration"] == function["metadata"]["generation"];
            ensure!(!is_current || exposed["reason"] == Reason::NotAdmitted.to_string(), message);
            if Instant::now() >= deadline {
                terminal::warn(&message);
                break;
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}

async fn pool_exists(client: &Client, owner: &Value) -> bool {
    let pools = Api::<DynamicObject>::all_with(client.clone(), &Kind::NodePool.resource());
    let Some(name) = owner["spec"]["nodePool"].as_str() else { return false };
    pools.get_metadata_opt(name).await.is_ok_and(|pool| pool.is_some())
}

/// A help, so it is left out for a user who may not list pods.
async fn pod_problem(client: &Client, deployment: &Value) -> Option<String> {
    let selector: k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector =
        serde_json::from_value(deployment["spec"].get("selector")?.clone()).ok()?;
    let params = ListParams::default().labels_from(&selector.try_into().ok()?);
    let pods = Api::<Pod>::default_namespaced(client.clone()).list(&params).await.ok()?;
    let live = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let is_late = |pod: &&Pod| pod::problem_is_due(pod).is_none_or(|due| due <= Timestamp::now().as_second());
    live.filter(is_late).filter_map(pod::problem).min().map(|problem| format!("a pod {problem}"))
}

impl fmt::Display for KindAndName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.resource.api().kind.to_ascii_lowercase(), self.name)
    }
}
