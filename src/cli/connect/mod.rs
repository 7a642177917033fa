//! `tollgate connect`: local ports that lead to Tunnels, and outlive whatever is behind them.

mod command;

use std::{collections::HashSet, ffi::OsString, net::SocketAddr, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::{OptionFuture, join_all};

use super::{cluster, terminal};
use crate::{
    client::{
        permissions,
        tunnel::{Dialer, Directory, Notice, listener::Listeners},
    },
    model::{destination::Destination, names, selector::LabelSelector, tunnel::Route},
    platform,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true), after_help = command::HELP)]
pub struct Args {
    /// Tunnels. Each listens on its spec.port if that is free, and otherwise on a fixed port that is printed.
    #[arg(group = "which", value_name = "NAME[:LOCAL_PORT]", value_parser = Wanted::parse)]
    tunnels: Vec<Wanted>,
    /// Every Tunnel in the namespace.
    #[arg(long, group = "which")]
    all: bool,
    /// The Tunnels with these labels.
    #[arg(short = 'l', long, group = "which", value_parser = |text: &str| LabelSelector::try_from(text.to_string()))]
    selector: Option<LabelSelector>,
    /// How long to wait for a Tunnel to be ready, at the start and for each new connection.
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = super::duration)]
    timeout: Duration,
    /// A command to run with the addresses in its environment.
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Debug, PartialEq)]
struct Wanted {
    name: String,
    port: Option<u16>,
}

impl Wanted {
    fn parse(text: &str) -> Result<Self, String> {
        let text = ["tunnel/", "svc/"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
        let (name, port) = text.split_once(':').map_or((text, None), |(name, port)| (name, Some(port)));
        names::service_name(name)?;
        let port = port.map(str::parse).transpose().map_err(|_| "the local port must be a number up to 65535")?;
        Ok(Self { name: name.into(), port })
    }
}

struct Local {
    name: String,
    address: SocketAddr,
    destination: Destination,
    /// A port that the user expects to lead to the Tunnel, and that may lead elsewhere.
    misleading_port: Option<u16>,
}

pub async fn run(args: Args, cluster: &cluster::Flags) -> Result<ExitCode> {
    if let Err(error) = platform::raise_file_limit() {
        terminal::warn(&format!("cannot raise the limit on open files: {error}"));
    }
    let (server, _) = cluster.api_server()?;
    permissions::check(&server.client()).await?;
    let dialer = Arc::new(Dialer::new(&server, args.timeout, |notice| match notice {
        Notice::Waiting(text) => terminal::waiting(&text),
        Notice::Warning(text) => terminal::warn(&text),
    }));
    let wanted = choose(&args, &dialer.directory).await?;

    // Explicit ports first: a mistake shows before any wait, and no default can take one.
    let mut explicit = Vec::new();
    for Wanted { name, port } in &wanted {
        let listeners = OptionFuture::from(port.map(Listeners::on)).await.transpose();
        let port = port.unwrap_or_default();
        explicit.push(listeners.with_context(|| format!("cannot listen on port {port} for {name}; choose another"))?);
    }
    let readiness = join_all(wanted.iter().map(|wanted| dialer.wait_until_ready(&wanted.name))).await;
    let mut ready = Vec::new();
    for (target, listeners) in readiness.into_iter().zip(explicit) {
        match target {
            Ok(target) => ready.push((target, listeners)),
            Err(error) if !args.tunnels.is_empty() => return Err(error),
            // One broken Tunnel should not keep a developer from the others.
            Err(error) => terminal::warn(&format!("{error}; leaving it out")),
        }
    }
    ensure!(!ready.is_empty(), "no Tunnel is ready");
    dialer.prepare(&server, &ready.iter().map(|(target, _)| target.clone()).collect::<Vec<_>>()).await;

    let mut locals = Vec::new();
    for (target, listeners) in ready {
        locals.push(listen(&dialer, &target.route, listeners).await?);
    }
    let Some((program, arguments)) = args.command.split_first() else {
        super::print(&table(&locals))?;
        tokio::signal::ctrl_c().await?;
        return Ok(ExitCode::SUCCESS);
    };
    // Standard output is the command's.
    eprint!("{}", table(&locals));
    if let Some(port) = locals.iter().find_map(|local| local.misleading_port) {
        let question = format!("{} may reach something else on port {port}. Run it anyway?", program.display());
        ensure!(terminal::confirm(&question) != Some(false), "nothing was run; choose a free port with NAME:PORT");
    }
    command::run(program, arguments, &locals).await
}

async fn choose(args: &Args, directory: &Directory) -> Result<Vec<Wanted>> {
    let existing = directory.names(args.selector.as_ref()).await?;
    if args.tunnels.is_empty() {
        let namespace = directory.namespace();
        ensure!(!existing.is_empty(), "no Tunnel in namespace {namespace} matches; check -n and `kubectl get tunnels`");
        return Ok(existing.into_iter().map(|name| Wanted { name, port: None }).collect());
    }
    let mut seen = HashSet::new();
    for Wanted { name, .. } in &args.tunnels {
        ensure!(seen.insert(name), "{name} is named twice");
        ensure!(existing.contains(name), directory.no_such_tunnel(name, &existing));
    }
    Ok(args.tunnels.clone())
}

async fn listen(dialer: &Arc<Dialer>, route: &Route, explicit: Option<Listeners>) -> Result<Local> {
    let name = route.name.to_string();
    let destination = route.tunnel.destination.clone();
    let expected = explicit.as_ref().map_or(destination.port, |listeners| listeners.address.port());
    let Listeners { address, sockets, is_shared } = match explicit {
        Some(listeners) => listeners,
        None => {
            Listeners::near(expected, dialer.directory.namespace(), &name).await.context("cannot listen on any port")?
        }
    };
    let has_moved = address.port() != expected;
    if has_moved {
        terminal::warn(&format!("port {expected} is not available, so {name} is on port {}", address.port()));
    } else if is_shared {
        terminal::warn(&format!(
            "another program has port {expected} on ::1; write 127.0.0.1 for {name}, not localhost"
        ));
    }
    sockets.into_iter().for_each(|socket| drop(tokio::spawn(dialer.clone().serve(name.clone(), socket))));
    Ok(Local { name, address, destination, misleading_port: (has_moved || is_shared).then_some(expected) })
}

fn table(locals: &[Local]) -> String {
    let width = locals.iter().map(|local| local.name.len()).max().unwrap_or(0).max("TUNNEL".len());
    let row = |name: &str, address: &str, destination: &str| format!("{name:width$}   {address:15}   {destination}\n");
    let rows = locals.iter().map(|local| row(&local.name, &local.address.to_string(), &local.destination.to_string()));
    row("TUNNEL", "LOCAL", "DESTINATION") + &rows.collect::<String>()
}
