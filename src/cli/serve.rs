use std::{io::IsTerminal, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use tracing_subscriber::EnvFilter;

use crate::{app, config};

pub const WEBHOOK_PORT: u16 = 9443;
pub const ADMIN_PORT: u16 = 8080;

#[derive(clap::Args)]
pub struct Args {
    /// The settings file. It is reloaded when it changes.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use the default settings until the file of --config exists.
    #[arg(long, requires = "config")]
    config_optional: bool,
    /// Create or update the CRDs at the start.
    #[arg(long)]
    install_crds: bool,
    /// Serve this PEM certificate chain, instead of issuing one. It is reloaded when it changes.
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The HTTPS port of /mutate and /validate.
    #[arg(long, value_name = "PORT", default_value_t = WEBHOOK_PORT)]
    webhook_port: u16,
    /// The HTTP port of /metrics, /healthz and /readyz.
    #[arg(long, value_name = "PORT", default_value_t = ADMIN_PORT)]
    admin_port: u16,
    /// The name of Tollgate's Service, Lease and webhook configurations. Its Secret is NAME-tls.
    #[arg(long, default_value = "tollgate")]
    name: String,
    /// The format of the log.
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// What to log, such as debug or tollgate::runtime=debug,info.
    #[arg(long, value_name = "FILTER", env = "RUST_LOG", hide_env_values = true, default_value = "info")]
    log_level: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn run(args: Args, cluster: &super::cluster::Flags) -> Result<ExitCode> {
    // kube logs the body of an answer that it cannot parse, which could be the Secret, and repeats
    // errors that Tollgate reports itself. The DNS client warns of every name that does not resolve.
    let filter = format!("{},kube_client=off,kube_runtime=off,hickory=off", args.log_level);
    let filter = EnvFilter::try_new(filter).context("--log-level is not a filter; write one like info")?;
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_ansi(std::io::stdout().is_terminal());
    match args.log_format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    super::block_on(app::serve(
        app::Options {
            config: args.config.map(|path| config::File { path, is_optional: args.config_optional }),
            installs_crds: args.install_crds,
            tls_files: args.tls_cert.zip(args.tls_key),
            webhook_port: args.webhook_port,
            admin_port: args.admin_port,
            name: args.name,
        },
        || Ok(cluster.load()?.config),
    ))?;
    Ok(ExitCode::SUCCESS)
}
