//! `tollgate session`: the record, approval and ending.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures::{StreamExt, stream};
use kube::Client;
use serde_json::json;

use super::{
    Output, cluster, print,
    terminal::{self, plain, plain_json},
};
use crate::{
    api::session::SessionState,
    client::session::{SessionApi, Summary, open_tunnels},
    model::{fault::quote, names},
};

const ENDS_AT_ONCE: usize = 16;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show who has or had access to what, when and why.
    List(ListArgs),
    /// Start another user's Session that waits for approval.
    Approve {
        /// The Session.
        #[arg(value_parser = session_name)]
        name: String,
    },
    /// End Sessions, and wait until their connections are closed.
    End(EndArgs),
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only this user's Sessions.
    #[arg(long = "user", value_name = "USER")]
    holder: Option<String>,
    /// In every namespace.
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The format of the result.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("which").required(true),
    after_help = "Exit status: 0 once every pod has confirmed each end, and 1 otherwise."
)]
pub struct EndArgs {
    /// The Session.
    #[arg(group = "which", value_parser = session_name)]
    name: Option<String>,
    /// Every Session of this user.
    #[arg(long = "user", group = "which", value_name = "USER")]
    holder: Option<String>,
    /// Every Session.
    #[arg(long, group = "which")]
    all: bool,
    /// With --user or --all, in every namespace.
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
    /// How long to wait for the pods to confirm.
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = super::duration)]
    timeout: Duration,
}

fn session_name(text: &str) -> Result<String, String> {
    names::object_name(text).map(|()| text.into())
}

pub async fn run(command: Command, cluster: &cluster::Flags) -> Result<ExitCode> {
    let client = cluster.api_server()?.0.client();
    match command {
        Command::List(args) => list(&SessionApi::new(client, args.all_namespaces), &args).await,
        Command::Approve { name } => approve(&SessionApi::new(client, false), &name).await,
        Command::End(args) => {
            let ended = end(&SessionApi::new(client.clone(), args.all_namespaces), &args).await;
            if args.name.is_none() {
                warn_of_open_tunnels(client, args.all_namespaces).await;
            }
            ended
        }
    }
}

/// Whoever ends all of a person's Sessions means to cut that person off.
async fn warn_of_open_tunnels(client: Client, all_namespaces: bool) {
    const NOT_CUT: &str = "connections to Tunnels that do not require Sessions are not cut";
    match open_tunnels(client, all_namespaces).await {
        Ok(names) if names.is_empty() => {}
        Ok(names) => terminal::warn(&format!(
            "{NOT_CUT}: {}; to close them for everyone, run `tollgate rollout restart proxy/NAME`",
            names.join(", ")
        )),
        Err(error) => terminal::warn(&format!("{NOT_CUT}, and those cannot be listed: {error}")),
    }
}

async fn list(sessions: &SessionApi, args: &ListArgs) -> Result<ExitCode> {
    let sessions = sessions.list(args.holder.as_deref()).await?;
    print(&match args.output {
        Output::Json => plain_json(&json!({"sessions": sessions})),
        Output::Text => table(&sessions, args.all_namespaces),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn table(sessions: &[Summary], with_namespace: bool) -> String {
    let head = ["NAMESPACE", "NAME", "USER", "TUNNEL", "STATE", "FROM", "UNTIL", "APPROVED BY", "ENDED BY", "REASON"];
    let row = |session: &Summary| {
        let state = match session.state {
            Some(SessionState::Ended) => session.end_reason.clone(),
            other => other.map(|state| state.to_string()),
        };
        [
            Some(&session.namespace),
            Some(&session.name),
            Some(&session.user),
            Some(&session.tunnel),
            state.as_ref(),
            session.started_at.as_ref(),
            session.ended_at.as_ref().or(session.expires_at.as_ref()),
            session.approved_by.as_ref(),
            session.ended_by.as_ref(),
            Some(&session.reason),
        ]
        .map(|cell| cell.filter(|cell| !cell.is_empty()).map_or("-".into(), |cell| plain(cell)))
    };
    let rows = [head.map(String::from)].into_iter().chain(sessions.iter().map(row));
    terminal::table(&Vec::from_iter(rows.map(|row| row[usize::from(!with_namespace)..].to_vec())))
}

async fn approve(sessions: &SessionApi, name: &str) -> Result<ExitCode> {
    let session = sessions.get(name).await?;
    if let Some(approver) = &session.approved_by {
        bail!("Session {name} was already approved by {}", quote(approver));
    }
    let Summary { user, tunnel, destination, duration, reason, .. } =
        sessions.approve(&session).await.with_context(|| format!("cannot approve Session {name}"))?;
    let reason = if reason.is_empty() { "none was given" } else { &reason };
    let line = format!("approved {name}: {user} has Tunnel {tunnel} ({destination}) for {duration}; reason: {reason}");
    print(&(plain(&line) + "\n")).map(|()| ExitCode::SUCCESS)
}

async fn end(sessions: &SessionApi, args: &EndArgs) -> Result<ExitCode> {
    let chosen = match &args.name {
        Some(name) => vec![sessions.get(name).await?],
        None => {
            let mut listed = sessions.list(args.holder.as_deref()).await?;
            if let Some(user) = args.holder.as_ref().filter(|_| listed.is_empty()) {
                bail!(
                    "{} has no Session on record; check the name and -n with `tollgate session list -A`",
                    quote(user)
                );
            }
            listed.retain(|session| session.state != Some(SessionState::Ended));
            listed
        }
    };
    if chosen.is_empty() {
        terminal::warn("no Session is left to end");
    }
    let title = |session: &Summary| format!("{}/{}", session.namespace, session.name);
    let count = chosen.len();
    let ends = stream::iter(chosen).map(|session| async move {
        if session.has_ended() {
            return Some(session);
        }
        let ended = sessions.end(&session).await.with_context(|| format!("cannot end {}", title(&session)));
        ended.inspect_err(terminal::error).ok()
    });
    let ending = ends.buffered(ENDS_AT_ONCE).filter_map(std::future::ready).collect().await;

    let mut confirmed = 0;
    for session in sessions.wait_until_closed(ending, args.timeout).await {
        if session.state == Some(SessionState::Ended) {
            confirmed += 1;
            print(&(plain(&format!("ended {} of {}", title(&session), session.user)) + "\n"))?;
        } else {
            let why = session.unconfirmed.as_deref().unwrap_or("Tollgate has not seen the end; run `tollgate doctor`");
            terminal::error(&anyhow!("the end of {} is not confirmed: {why}", title(&session)));
        }
    }
    Ok(if confirmed == count { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
