//! Flags and output.

mod check;
#[cfg(test)]
mod reference;
mod serve;

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::api::{self, Kind};

/// Tunnels to private databases through Kubernetes, without a bastion.
#[derive(Parser)]
#[command(name = "tollgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the admission webhook and the reconciler.
    Serve(serve::Args),
    /// Admit manifests as a cluster would, without one.
    Check(check::Args),
    /// Print the CustomResourceDefinitions.
    Crds,
}

/// Runs the `tollgate` command with the arguments of this process.
pub fn run() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => Ok(check::run(args)),
        Command::Crds => crds().and_then(|text| print(&text)).map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn crds() -> Result<String> {
    yaml(&Kind::ALL.map(api::crd))
}

fn yaml(documents: &[serde_json::Value]) -> Result<String> {
    Ok(serde_saphyr::to_string_multiple(documents)?)
}

/// Writes to standard output. A reader that has gone, such as `head`, is no error.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Four threads admit more than any API server sends, and each costs memory on a large node.
fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_stack_size(crate::model::yaml::STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}
