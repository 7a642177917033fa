//! The cluster that a command talks to, chosen with kubectl's flags.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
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
}

impl Flags {
    pub async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => {
                Config::infer().await.ok().context("cannot find a cluster; set KUBECONFIG or pass --kubeconfig")?
            }
        };
        if let Some(namespace) = &self.namespace {
            crate::model::names::namespace(namespace).map_err(|problem| anyhow::anyhow!("--namespace: {problem}"))?;
            config.default_namespace.clone_from(namespace);
        }
        Ok(config)
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(crate::runtime::client::new(self.config().await?)?)
    }
}
