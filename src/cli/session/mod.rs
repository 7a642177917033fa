//! `tollgate session`: the record, approval and ending.

mod decide;
mod end;
mod list;
mod log;

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::{cluster, terminal};
use crate::{
    client::session::SessionApi,
    model::{
        fault::{closest, quote},
        names,
    },
    record::Summary,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show who has or had access to what, when and why.
    List(list::Args),
    /// Show a Session's connections and statements. It exits 1 if some may be missing.
    Log(log::Args),
    /// Start another user's Session that waits for approval.
    Approve(decide::ApproveArgs),
    /// Refuse another user's Session that waits for approval.
    Deny(decide::DenyArgs),
    /// End Sessions, and wait until their connections are closed.
    End(end::Args),
}

pub async fn run(command: Command, cluster: &cluster::Flags) -> Result<ExitCode> {
    let (server, _) = cluster.api_server()?;
    let sessions = SessionApi::new(server.client());
    let result = match command {
        Command::List(args) => list::run(&sessions, &args).await,
        Command::Log(args) => log::run(server.client(), &sessions, &args).await,
        Command::Approve(args) => decide::approve(&sessions, args).await,
        Command::Deny(args) => decide::deny(&sessions, args).await,
        Command::End(args) => end::run(&server.client(), &sessions, &args).await,
    };
    result.with_context(|| format!("context {}", server.context))
}

fn session_name(text: &str) -> Result<String, String> {
    names::object_name(text).map(|()| text.into())
}

async fn list_or_warn(sessions: &SessionApi, all_namespaces: bool) -> Result<Vec<Summary>> {
    let (listed, warning) = sessions.list(all_namespaces).await?;
    warning.iter().for_each(|warning| terminal::warn(warning));
    Ok(listed)
}

/// A question that names the user whom `typed` most likely means, if it is nobody's name.
fn near_match(typed: &str, sessions: &[Summary]) -> Option<String> {
    let users = || sessions.iter().map(|session| session.user.as_str());
    let containing = users().find(|user| user.to_lowercase().contains(&typed.to_lowercase()));
    let near = containing.or_else(|| closest(typed, users())).filter(|_| users().all(|user| user != typed))?;
    Some(format!("did you mean {near:?}?"))
}

fn has_no_session(user: &str) -> String {
    format!("{} has no Session on record", quote(user))
}
