//! `tollgate connect`: local ports that lead to Tunnels, and outlive whatever is behind them.

mod command;
mod sessions;
mod signals;

use std::{collections::HashSet, ffi::OsString, net::SocketAddr, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{
    FutureExt,
    future::{OptionFuture, join_all, pending, try_join_all},
};

use self::sessions::HeldSessions;
use super::{cluster, terminal};
use crate::{
    client::{
        api_server::ApiServer,
        permissions,
        session::{Held, Terms},
        tunnel::{Dialer, Directory, Notice, READY_TIMEOUT, ServedTunnel, listener::Listeners},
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
    #[arg(long, value_name = "DURATION", default_value = READY_TIMEOUT, value_parser = super::duration)]
    timeout: Duration,
    /// How long a Session lasts, where a Tunnel requires one. Defaults to the cluster's sessions.defaultDuration.
    #[arg(long = "for", value_name = "DURATION", value_parser = super::duration)]
    duration: Option<Duration>,
    /// Why you need the Session, for its approver and the record.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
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
    has_session: bool,
}

/// A Tunnel that is ready, with the port that the user chose for it.
type Ready = (ServedTunnel, Option<Listeners>);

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
    let ready = wait_until_ready(&args, &dialer).await?;
    let sessions = HeldSessions::new(&server, Terms { duration: args.duration, reason: args.reason.clone() });
    let result = serve(&args, &server, &dialer, &sessions, ready).await;
    tokio::select! {
        biased;
        () = sessions.end_all() => {}
        _ = tokio::signal::ctrl_c() => terminal::warn("a Session may be left; see `tollgate session list`"),
    }
    result
}

impl Args {
    /// A Tunnel that was named must work. Of the others, a broken one should not keep a developer from the rest.
    fn or_leave_out<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if self.tunnels.is_empty() => {
                terminal::warn(&format!("{error:#}; leaving it out"));
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

async fn wait_until_ready(args: &Args, dialer: &Dialer) -> Result<Vec<Ready>> {
    let wanted = choose(args, &dialer.directory).await?;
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
        ready.extend(args.or_leave_out(target)?.map(|target| (target, listeners)));
    }
    Ok(ready)
}

async fn serve(
    args: &Args,
    server: &ApiServer,
    dialer: &Arc<Dialer>,
    sessions: &HeldSessions,
    ready: Vec<Ready>,
) -> Result<ExitCode> {
    let uses_sessions = ready.iter().any(|(target, _)| target.requires_sessions());
    if !uses_sessions && (args.duration.is_some() || args.reason.is_some()) {
        terminal::warn("--for and --reason have no effect, as none of these Tunnels requires a Session");
    }
    let mut signal = if uses_sessions { signals::first()? } else { pending().boxed() };
    let locals = tokio::select! {
        locals = open(args, server, dialer, sessions, ready) => locals?,
        status = &mut signal => return Ok(status),
    };
    let Some((program, arguments)) = args.command.split_first() else {
        let mut interrupts = platform::interrupts()?;
        super::print(&table(&locals))?;
        return Ok(tokio::select! {
            biased;
            _ = interrupts.recv() => ExitCode::SUCCESS,
            // `signal` hears Ctrl-C too, and wins if it comes between the two polls.
            status = signal => if status == ExitCode::from(130) { ExitCode::SUCCESS } else { status },
            () = sessions.all_over(), if locals.iter().all(|local| local.has_session) => ExitCode::FAILURE,
        });
    };
    // Standard output is the command's.
    eprint!("{}", table(&locals));
    if let Some(port) = locals.iter().find_map(|local| local.misleading_port) {
        let question = format!("{} may reach something else on port {port}. Run it anyway?", program.display());
        let answer = tokio::select! {
            answer = tokio::task::spawn_blocking(move || terminal::confirm(&question)) => answer?,
            status = &mut signal => return Ok(status),
        };
        ensure!(answer != Some(false), "nothing was run; choose a free port with NAME:PORT");
    }
    command::run(program, arguments, &locals, uses_sessions).await
}

/// Starts the Sessions, and then listens.
async fn open(
    args: &Args,
    server: &ApiServer,
    dialer: &Arc<Dialer>,
    sessions: &HeldSessions,
    ready: Vec<Ready>,
) -> Result<Vec<Local>> {
    let targets = Vec::from_iter(ready.iter().map(|(target, _)| target.clone()));
    let start = async |target| args.or_leave_out(sessions.start(target, !args.tunnels.is_empty(), args.timeout).await);
    let (started, ()) =
        tokio::try_join!(try_join_all(targets.iter().map(start)), dialer.prepare(server, &targets).map(Ok))?;
    let mut locals = Vec::new();
    for ((target, listeners), started) in ready.into_iter().zip(started) {
        if let Some(session) = started {
            locals.push(listen(dialer, &target.route, listeners, session).await?);
        }
    }
    ensure!(!locals.is_empty(), "no Tunnel is ready");
    Ok(locals)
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

async fn listen(
    dialer: &Arc<Dialer>,
    route: &Route,
    explicit: Option<Listeners>,
    session: Option<Arc<Held>>,
) -> Result<Local> {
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
    sockets
        .into_iter()
        .for_each(|socket| drop(tokio::spawn(dialer.clone().serve(name.clone(), session.clone(), socket))));
    Ok(Local {
        name,
        address,
        destination,
        misleading_port: (has_moved || is_shared).then_some(expected),
        has_session: session.is_some(),
    })
}

fn table(locals: &[Local]) -> String {
    let head = ["TUNNEL", "LOCAL", "DESTINATION"].map(String::from).to_vec();
    let rows =
        locals.iter().map(|local| vec![local.name.clone(), local.address.to_string(), local.destination.to_string()]);
    terminal::table(&Vec::from_iter([head].into_iter().chain(rows)))
}
