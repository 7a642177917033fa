//! `tollgate connect`: local ports that lead to Tunnels, and outlive whatever is behind them.

mod command;
mod dial;
mod permissions;

use std::{
    collections::HashSet,
    ffi::OsString,
    net::{Ipv4Addr, SocketAddr},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use tokio::net::TcpListener;

use self::dial::Dialer;
use super::{cluster, terminal};
use crate::model::{destination::Destination, fault::closest, names, selector::LabelSelector};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true), after_help = command::HELP)]
pub struct Args {
    /// Tunnels. Each listens on its spec.port if that is free, and otherwise on a port that is printed.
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
}

pub async fn run(args: Args, cluster: &cluster::Flags) -> Result<ExitCode> {
    let client = cluster.client().await?;
    permissions::check(&client).await?;
    let dialer = Dialer::new(client, args.timeout);
    let wanted = choose(&args, &dialer).await?;

    // Explicit ports first: a mistake shows before any wait, and no default can take one.
    let mut listeners = Vec::new();
    for Wanted { name, port } in &wanted {
        listeners.push(match port {
            Some(port) => Some(
                listen(*port)
                    .await
                    .with_context(|| format!("cannot listen on port {port} for {name}; choose another"))?,
            ),
            None => None,
        });
    }
    let readiness = join_all(wanted.iter().map(|wanted| dialer.wait_until_ready(&wanted.name))).await;

    let mut locals = Vec::new();
    for ((Wanted { name, .. }, listener), ready) in wanted.into_iter().zip(listeners).zip(readiness) {
        let destination = match ready {
            Ok(destination) => destination,
            Err(error) if !args.tunnels.is_empty() => return Err(error),
            // One broken Tunnel should not keep a developer from the others.
            Err(error) => {
                terminal::warn(&format!("{error}; leaving it out"));
                continue;
            }
        };
        let listener = match listener {
            Some(listener) => listener,
            None => listen_near(&name, destination.port).await?,
        };
        locals.push(Local { name: name.clone(), address: listener.local_addr()?, destination });
        tokio::spawn(dialer.clone().serve(name, listener));
    }
    ensure!(!locals.is_empty(), "no Tunnel is ready");

    if let Some((program, arguments)) = args.command.split_first() {
        // Standard output is the command's.
        eprint!("{}", table(&locals));
        return command::run(program, arguments, &locals).await;
    }
    super::print(&table(&locals))?;
    tokio::signal::ctrl_c().await?;
    Ok(ExitCode::SUCCESS)
}

async fn choose(args: &Args, dialer: &Dialer) -> Result<Vec<Wanted>> {
    let (existing, namespace) = (dialer.names(args.selector.as_ref()).await?, dialer.namespace());
    if args.tunnels.is_empty() {
        ensure!(!existing.is_empty(), "no Tunnel in namespace {namespace} matches; check -n and `kubectl get tunnels`");
        return Ok(existing.into_iter().map(|name| Wanted { name, port: None }).collect());
    }
    let mut seen = HashSet::new();
    for Wanted { name, .. } in &args.tunnels {
        ensure!(seen.insert(name), "{name} is named twice");
        if !existing.contains(name) {
            let advice = closest(name, &existing)
                .map_or("check -n and `kubectl get tunnels`".into(), |name| format!("did you mean {name}?"));
            bail!("no Tunnel {name} in namespace {namespace}; {advice}");
        }
    }
    Ok(args.tunnels.clone())
}

async fn listen(port: u16) -> std::io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await
}

async fn listen_near(name: &str, port: u16) -> Result<TcpListener> {
    if let Ok(listener) = listen(port).await {
        return Ok(listener);
    }
    let listener = listen(0).await.context("cannot listen on any port")?;
    terminal::warn(&format!("port {port} is not available, so {name} is on port {}", listener.local_addr()?.port()));
    Ok(listener)
}

fn table(locals: &[Local]) -> String {
    let width = locals.iter().map(|local| local.name.len()).max().unwrap_or(0).max("TUNNEL".len());
    let row = |name: &str, address: &str, destination: &str| format!("{name:width$}   {address:15}   {destination}\n");
    let rows = locals.iter().map(|local| row(&local.name, &local.address.to_string(), &local.destination.to_string()));
    row("TUNNEL", "LOCAL", "DESTINATION") + &rows.collect::<String>()
}
