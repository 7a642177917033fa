//! The cluster that a command talks to, chosen with kubectl's flags.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::{BoxError, ServiceBuilder};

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

    /// Each command decides for itself what is safe to retry.
    pub async fn client(&self) -> Result<Client> {
        let mut config = self.config().await?;
        config.default_retry = false;
        if config.proxy_url.is_some() { Ok(config.try_into()?) } else { undelayed(&config) }
    }
}

/// kube's own client leaves Nagle's algorithm on, which stalls a port-forward for 40 ms at a time.
fn undelayed(config: &Config) -> Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut tls = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    tls.set_connect_timeout(config.connect_timeout);
    tls.set_write_timeout(config.write_timeout);
    let https = legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(tls);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(https);
    Ok(Client::new(service, &config.default_namespace))
}
