//! `tollgate connect`: local ports that lead to Tunnels, and outlive whatever is behind them.

mod command;
mod local;
mod postgres;
mod sessions;

use std::{collections::HashSet, ffi::OsString, io::Write, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{
    FutureExt,
    future::{OptionFuture, join_all, try_join_all},
};

use self::{local::Local, sessions::HeldSessions};
use super::{
    cluster,
    signals::{Signal, Signals},
    terminal,
};
use crate::{
    client::{
        api_server::ApiServer,
        local::{Listeners, TunnelId, is_taken_on_localhost},
        permissions,
        session::Terms,
        tunnel::{Dialer, Directory, Notice, READY_TIMEOUT, ServedTunnel},
    },
    model::{names, selector::LabelSelector},
    platform,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true), after_help = command::HELP)]
pub struct Args {
    /// Tunnels. Each listens on its spec.port, or on a fixed port that is printed if that one is taken or another Tunnel's.
    #[arg(group = "which", value_name = "NAME[:LOCAL_PORT]", value_parser = Wanted::parse)]
    tunnels: Vec<Wanted>,
    /// Every Tunnel in the namespace.
    #[arg(long, group = "which")]
    all: bool,
    /// The Tunnels with these labels.
    #[arg(short = 'l', long, group = "which", value_parser = |text: &str| LabelSelector::try_from(text.to_string()))]
    selector: Option<LabelSelector>,
    /// How long to wait for a Tunnel to be ready, at the start and for each new connection, and for approval.
    /// Defaults to 2m, and for approval to as long as the request lasts.
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    timeout: Option<Duration>,
    /// How long a Session lasts, where a Tunnel requires one. Defaults to the cluster's sessions.defaultDuration.
    #[arg(long = "for", value_name = "DURATION", value_parser = super::duration)]
    duration: Option<Duration>,
    /// Why you need the Session, for its approver and the record.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    local: local::Flags,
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

/// A Tunnel that is ready, with the port that the user chose for it.
type Ready = (ServedTunnel, Option<Listeners>);

pub async fn run(args: Args, cluster: &cluster::Flags) -> Result<ExitCode> {
    if let Err(error) = platform::raise_file_limit() {
        terminal::warn(&format!("cannot raise the limit on open files: {error}"));
    }
    let (server, _) = cluster.api_server()?;
    connect(&args, &server).await.with_context(|| format!("context {}", server.context))
}

async fn connect(args: &Args, server: &ApiServer) -> Result<ExitCode> {
    let mut signals = Signals::catch()?;
    let context = server.context.clone();
    let dialer = Arc::new(Dialer::new(server, args.ready_timeout(), move |notice| match notice {
        Notice::Waiting(text) => terminal::waiting(&text),
        Notice::Warning(text) => terminal::warn(&format!("{text} (context {context})")),
    }));
    let terms = Terms { duration: args.duration, reason: args.reason.clone() };
    let sessions = HeldSessions::new(server, terms);
    let result = match signals.interrupt(open(args, server, &dialer, &sessions)).await {
        Ok(Ok(locals)) => serve(args, server, &dialer, &sessions, &locals, &mut signals).await,
        Ok(Err(error)) => Err(error),
        Err(signal) => Ok(signal.into()),
    };
    // A terminal that closes sends more than one hangup.
    let is_interrupted = async { while signals.next().await != Signal::Interrupt {} };
    tokio::select! {
        biased;
        () = sessions.end_all() => {}
        () = is_interrupted => terminal::warn("a Session may be left; see `tollgate session list`"),
    }
    result
}

impl Args {
    fn ready_timeout(&self) -> Duration {
        self.timeout.unwrap_or(READY_TIMEOUT)
    }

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

async fn wait_until_ready(args: &Args, server: &ApiServer, dialer: &Dialer) -> Result<Vec<Ready>> {
    permissions::check(&server.client()).await?;
    let wanted = choose(args, &dialer.directory).await?;
    // Explicit ports first: a mistake shows before any wait, and no default can take one.
    let mut explicit = Vec::new();
    for Wanted { name, port } in &wanted {
        let tunnel = TunnelId::new(server, name);
        explicit.push(OptionFuture::from(port.map(|port| args.local.listen_on(port, &tunnel))).await.transpose()?);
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
    dialer: &Dialer,
    sessions: &HeldSessions,
    locals: &[Local],
    signals: &mut Signals,
) -> Result<ExitCode> {
    let table = local::table(locals, &server.context);
    let Some((program, arguments)) = args.command.split_first() else {
        super::print(&table)?;
        return Ok(tokio::select! {
            biased;
            signal = signals.next() => if signal == Signal::Interrupt { ExitCode::SUCCESS } else { signal.into() },
            () = sessions.all_over(), if locals.iter().all(|local| local.has_session) => ExitCode::FAILURE,
        });
    };
    // Standard output is the command's.
    let _ = std::io::stderr().write_all(table.as_bytes());
    if let Some((port, remedy)) = misleading_port(args, &dialer.directory, locals).await? {
        let risk = format!("{} may reach something else on port {port}", program.display());
        let question = format!("{risk}. Run it anyway?");
        let answer = match signals.interrupt(tokio::task::spawn_blocking(move || terminal::confirm(&question))).await {
            Ok(answer) => answer?,
            Err(signal) => return Ok(signal.into()),
        };
        ensure!(answer == Some(true), "{risk}, so it was not run; {remedy}");
    }
    let status = command::run(program, arguments, locals, postgres::chosen(args, locals), signals).await?;
    let remains = match signals.interrupt(dialer.connections.finish()).await {
        Ok(remains) => remains,
        Err(signal) => return Ok(signal.into()),
    };
    if status != ExitCode::SUCCESS {
        remains.unanswered.iter().for_each(|problem| terminal::warn(problem));
        return Ok(status);
    }
    ensure!(!remains.has_lost_upload, "not all that {} sent has arrived; run it again", program.display());
    Ok(status)
}

/// A port that a command may take for a Tunnel's although it leads elsewhere, with the remedy.
async fn misleading_port(args: &Args, directory: &Directory, locals: &[Local]) -> Result<Option<(u16, String)>> {
    let mut misleading = locals.iter().filter_map(|local| Some((local, local.misleading_port?)));
    if let Some((Local { name, .. }, port)) =
        misleading.find(|(local, port)| !postgres::follows_variables(args, local, locals, *port))
    {
        return Ok(Some((port, format!("write {name}:0, and have it read {}_PORT", command::variable_prefix(name)))));
    }
    let chosen = if args.tunnels.is_empty() { directory.names(args.selector.as_ref()).await? } else { Vec::new() };
    for name in chosen.iter().filter(|name| locals.iter().all(|local| local.name != **name)) {
        let port = directory.record(name).await?.and_then(|record| record.stored.object().spec["port"].as_u64());
        if let Some(port) = port.and_then(|port| u16::try_from(port).ok())
            && is_taken_on_localhost(&[], port).await
        {
            return Ok(Some((
                port,
                format!("{name} has that port and was left out, so name the Tunnels that it needs"),
            )));
        }
    }
    Ok(None)
}

/// Waits for the Tunnels, starts the Sessions, and then listens.
async fn open(args: &Args, server: &ApiServer, dialer: &Arc<Dialer>, sessions: &HeldSessions) -> Result<Vec<Local>> {
    let ready = wait_until_ready(args, server, dialer).await?;
    let uses_sessions = ready.iter().any(|(target, _)| target.requires_sessions());
    if !uses_sessions && (args.duration.is_some() || args.reason.is_some()) {
        terminal::warn("--for and --reason have no effect, as none of these Tunnels requires a Session");
    }
    let targets = Vec::from_iter(ready.iter().map(|(target, _)| target.clone()));
    let start = async |target| args.or_leave_out(sessions.start(target, args).await);
    let (started, ()) =
        tokio::try_join!(try_join_all(targets.iter().map(start)), dialer.prepare(server, &targets).map(Ok))?;
    let mut locals = Vec::new();
    for ((target, listeners), started) in ready.into_iter().zip(started) {
        if let Some(session) = started {
            locals.push(args.local.serve(server, dialer, target, listeners, session).await?);
        }
    }
    ensure!(!locals.is_empty(), "no Tunnel is ready");
    args.local.warn_if_exposed();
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
