//! Walks the path to a Tunnel, or checks the install, and stops at the first fault.

mod install;
mod tunnel;

use anyhow::{Result, bail};
use kube::Client;
use serde::Serialize;

use super::{api_server::ApiServer, explain};
use crate::api::Kind;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// The user may not read what the check needs.
    Skipped,
    Fault,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    /// For a fault, the cause and the remedy.
    pub message: String,
}

/// A check has found a fault, so the later ones do not run.
pub struct Stopped;

/// What a check finds when the user lacks these rights.
#[derive(Debug, thiserror::Error)]
#[error("you may not {0}")]
struct Forbidden(String);

pub struct Doctor<'a> {
    report: &'a mut dyn FnMut(Check),
}

impl<'a> Doctor<'a> {
    /// `report` gets each check as it ends.
    pub fn new(report: &'a mut dyn FnMut(Check)) -> Self {
        Self { report }
    }

    /// `kubeconfig` is the API server, and where it was found.
    pub async fn run(&mut self, kubeconfig: Result<(ApiServer, String)>, tunnel: Option<&str>) -> Result<(), Stopped> {
        let server = self.require("kubeconfig", kubeconfig)?;
        let client = server.client();
        let version = client.apiserver_version().await.map_err(explain);
        self.require(
            "api-server",
            version.map(|found| ((), format!("{} runs Kubernetes {}", server.url, found.git_version))),
        )?;
        self.note(
            "crds",
            crds(&client, if tunnel.is_some() { &[Kind::Tunnel, Kind::Proxy] } else { &Kind::ALL }).await,
        )?;
        match tunnel {
            Some(name) => self.check_tunnel(&server, name).await,
            None => self.check_install(&client).await,
        }
    }

    /// Reports a check whose value the later ones need.
    fn require<T>(&mut self, name: &'static str, result: Result<(T, String)>) -> Result<T, Stopped> {
        match result {
            Ok((value, message)) => self.note(name, Ok(message)).map(|()| value),
            Err(error) => self.note(name, Err(error)).and(Err(Stopped)),
        }
    }

    fn note(&mut self, name: &'static str, result: Result<String>) -> Result<(), Stopped> {
        let (status, message) = match result {
            Ok(message) => (Status::Ok, message),
            Err(error) if error.is::<Forbidden>() => (Status::Skipped, error.to_string()),
            Err(error) => (Status::Fault, format!("{error:#}")),
        };
        (self.report)(Check { name, status, message });
        if status == Status::Fault { Err(Stopped) } else { Ok(()) }
    }
}

async fn crds(client: &Client, kinds: &[Kind]) -> Result<String> {
    for kind in kinds {
        let is_served = match client.list_api_group_resources(&kind.resource().api_version).await {
            Ok(list) => list.resources.iter().any(|resource| resource.kind == kind.name()),
            Err(kube::Error::Api(status)) if status.code == 404 => false,
            Err(kube::Error::Api(status)) if status.code == 403 => bail!(Forbidden("read the list of APIs".into())),
            Err(error) => return Err(explain(error)),
        };
        if !is_served {
            bail!("this cluster has no {kind} CRD; check --context, or have Tollgate installed");
        }
    }
    Ok(kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", "))
}
