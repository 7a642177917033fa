//! Flags and output.

mod check;
mod cluster;
mod connect;
mod doctor;
mod function;
mod list;
mod manifests;
#[cfg(test)]
mod reference;
mod rollout;
mod serve;
mod session;
#[cfg(unix)]
mod sidecar;
mod signals;
mod terminal;

use std::{
    io::{ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::signals::stoppable;
use crate::{
    api::{self, Kind},
    model::{input::yaml::STACK_BYTES, span::Span},
};

/// Tunnels to private databases through Kubernetes, without a bastion.
#[derive(Parser)]
#[command(name = "tollgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: cluster::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the admission webhook and the reconciler.
    Serve(serve::Args),
    /// Sign in to PostgreSQL and log statements, in a Proxy's pod.
    #[cfg(unix)]
    Sidecar(sidecar::Args),
    /// Admit manifests as a cluster would, without one.
    Check(check::Args),
    /// Show the Tunnels that you can reach, and what each takes.
    List(list::Args),
    /// Listen on local ports that lead to Tunnels.
    Connect(connect::Args),
    /// List, approve, deny and end Sessions, and show their statements.
    #[command(subcommand)]
    Session(session::Command),
    /// Find the first fault on the way to a Tunnel, or in the install.
    Doctor(doctor::Args),
    /// Create or update a Function, wait for it, and print its URL.
    #[command(after_help = "Exit status: 0 ready, 1 it will not be, 3 deadline exceeded, 5 timed out.")]
    Deploy(function::deploy::Args),
    /// Print the output of a Function's pods, or of its build.
    Logs(function::logs::Args),
    /// Send an HTTP request to a Function, and print the answer's body.
    #[command(after_help = "Exit status: 0 answered, 1 no whole answer, 22 answered with a status of 400 or more.")]
    Invoke(function::invoke::Args),
    /// Make the call of a Function's schedule, in a Job's pod.
    Call(function::call::Args),
    /// Follow, start or undo a rollout.
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Print everything that installs Tollgate, for kubectl apply.
    Manifests(manifests::Args),
    /// Print the CustomResourceDefinitions. Deleting them deletes every Tunnel, Proxy and Function.
    Crds,
    /// Print a shell's completion script.
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

/// Runs the `tollgate` command with the arguments of this process.
pub fn run() -> ExitCode {
    // Windows gives a main thread 1 MiB of stack.
    let command = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(run_command);
    command.map_or(ExitCode::FAILURE, |command| command.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

fn run_command() -> ExitCode {
    // For the clients that kube makes. It fails only if there is one already.
    let _ = crate::tls::provider().install_default();
    // kubectl runs any kubectl-NAME on the PATH as `kubectl NAME`.
    let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    let name = if program.file_stem().is_some_and(|name| name == "kubectl-tollgate") {
        "kubectl tollgate"
    } else {
        "tollgate"
    };
    let Cli { command, cluster } =
        Cli::from_arg_matches(&Cli::command().bin_name(name).get_matches()).unwrap_or_else(|error| error.exit());
    let result = match command {
        Command::Serve(args) => serve::run(args, &cluster),
        #[cfg(unix)]
        Command::Sidecar(args) => sidecar::run(args),
        Command::Check(args) => Ok(check::run(&args, cluster.namespace.as_deref().unwrap_or("default"))),
        Command::List(args) => block_on(stoppable(list::run(args, &cluster))),
        Command::Connect(args) => block_on(connect::run(args, &cluster)),
        Command::Session(command) => block_on(stoppable(session::run(command, &cluster))),
        Command::Doctor(args) => block_on(stoppable(doctor::run(args, &cluster))),
        Command::Deploy(args) => block_on(stoppable(function::deploy::run(args, &cluster))),
        Command::Logs(args) => block_on(stoppable(function::logs::run(args, &cluster))),
        Command::Invoke(args) => block_on(stoppable(function::invoke::run(args, &cluster))),
        Command::Call(args) => block_on(stoppable(function::call::run(args))),
        Command::Rollout(command) => block_on(stoppable(rollout::run(command, &cluster))),
        Command::Manifests(args) => {
            manifests::render(&args, cluster.namespace.as_deref()).and_then(|objects| print_yaml(&objects))
        }
        Command::Crds => print_yaml(&Kind::ALL.map(api::crd)),
        Command::Completions { shell } => print(&completions(shell)).map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| {
        terminal::error(&error);
        ExitCode::FAILURE
    })
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tollgate", &mut script);
    String::from_utf8_lossy(&script).into()
}

fn duration(text: &str) -> Result<Duration, String> {
    Span::try_from(text.to_string()).map(|span| span.0)
}

fn yaml(documents: &[serde_json::Value]) -> Result<String> {
    Ok(serde_saphyr::to_string_multiple(documents)?)
}

fn print_yaml(documents: &[serde_json::Value]) -> Result<ExitCode> {
    print(&yaml(documents)?).map(|()| ExitCode::SUCCESS)
}

fn print(text: &str) -> Result<()> {
    write(text.as_bytes()).map(drop)
}

/// Writes to standard output, and gives whether it still has a reader. One that has gone, such as `head`, is no error.
fn write(bytes: &[u8]) -> Result<bool> {
    let mut output = std::io::stdout().lock();
    match output.write_all(bytes).and_then(|()| output.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        result => Ok(result.is_ok()),
    }
}

/// Four threads admit more than any API server sends, and each costs memory on a large node.
fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}
