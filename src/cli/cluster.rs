//! The cluster that a command talks to, chosen with kubectl's flags.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow, ensure};

use crate::{
    client::{
        api_server::ApiServer,
        kubeconfig::{self, Loaded},
    },
    model::names,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Flags {
    /// The namespace. Defaults to the context's; for check, to default; for serve, to the pod's own.
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The kubeconfig context.
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig file. Defaults to $KUBECONFIG, then ~/.kube/config.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The user to impersonate.
    #[arg(long = "as", global = true, value_name = "USER")]
    user: Option<String>,
    /// A group to impersonate. It can be repeated.
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    groups: Vec<String>,
    /// How long a request to the API server may take, or 0 for no limit. serve has limits of its own.
    #[arg(long, global = true, value_name = "DURATION", default_value = "10s", value_parser = request_timeout)]
    request_timeout: Duration,
}

/// kubectl takes a bare number as seconds.
fn request_timeout(text: &str) -> Result<Duration, String> {
    let timeout = text.parse().map(Duration::from_secs).or_else(|_| super::duration(text))?;
    Ok(if timeout.is_zero() { Duration::MAX } else { timeout })
}

impl Flags {
    pub fn load(&self) -> Result<Loaded> {
        let context = self.context.as_deref().filter(|name| !name.is_empty());
        let mut loaded = kubeconfig::load(self.kubeconfig.as_deref(), context)?;
        if let Some(namespace) = &self.namespace {
            names::namespace(namespace).map_err(|problem| anyhow!("--namespace: {problem}"))?;
            loaded.config.default_namespace.clone_from(namespace);
        }
        let user = &mut loaded.config.auth_info;
        user.impersonate = self.user.clone().or(user.impersonate.take());
        if !self.groups.is_empty() {
            ensure!(user.impersonate.is_some(), "--as-group needs a user; add --as");
            user.impersonate_groups = Some(self.groups.clone());
        }
        Ok(loaded)
    }

    /// The API server, and where it was found.
    pub fn api_server(&self) -> Result<(ApiServer, String)> {
        let loaded = self.load()?;
        let origin = loaded.origin.clone();
        Ok((ApiServer::new(loaded, self.request_timeout), origin))
    }
}
