use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use crate::{
    model::sign_in::{CONFIG_DIRECTORY, LOGINS_DIRECTORY},
    platform, sidecar,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where the Proxy's ConfigMap is mounted.
    #[arg(long, value_name = "DIRECTORY", default_value = CONFIG_DIRECTORY)]
    config: PathBuf,
    /// Where each login's Secret is mounted under its name.
    #[arg(long, value_name = "DIRECTORY", default_value = LOGINS_DIRECTORY)]
    logins: PathBuf,
}

/// On one thread, as handing a message to another costs more than the message.
pub fn run(Args { config, logins }: Args) -> Result<ExitCode> {
    // With the lower limit it only serves fewer connections.
    let _ = platform::raise_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(sidecar::run(config, logins)).map(|()| ExitCode::SUCCESS)
}
