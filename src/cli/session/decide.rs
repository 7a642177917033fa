//! `tollgate session approve` and `deny`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::session_name;
use crate::{
    cli::{self, print, terminal},
    client::session::{SessionApi, check_undecided},
    record::Summary,
};

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// The Session.
    #[arg(value_parser = session_name)]
    name: String,
    /// Grant less time than was asked for.
    #[arg(long = "for", value_name = "DURATION", value_parser = cli::duration)]
    duration: Option<Duration>,
    /// Why, for the record.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Do not ask first. Without a terminal it never does.
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct DenyArgs {
    /// The Session.
    #[arg(value_parser = session_name)]
    name: String,
    /// Why, for its holder and the record.
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    reason: String,
}

fn terms(Summary { tunnel, destination, duration, reason, .. }: &Summary) -> String {
    let reason = if reason.is_empty() { "none was given" } else { reason };
    format!("Tunnel {tunnel} ({destination}) for {duration}; reason: {reason}")
}

pub async fn approve(
    sessions: &SessionApi,
    ApproveArgs { name, duration, reason, yes }: ApproveArgs,
) -> Result<ExitCode> {
    let failure = || format!("cannot approve Session {name}");
    let request = sessions.get(&name).await?;
    check_undecided(&request).with_context(failure)?;
    let duration = duration.map(|duration| humantime::format_duration(duration).to_string());
    terminal::session(&format!("{} asks for {}", request.user, terms(&request)));
    // After the reason, which could otherwise pass for the terms.
    let question = format!("Approve it for {}?", duration.as_ref().unwrap_or(&request.duration));
    let answer = if yes { None } else { tokio::task::spawn_blocking(move || terminal::confirm(&question)).await? };
    ensure!(answer != Some(false), "Session {name} was not approved, and still waits");
    let spec = json!({"approved": true, "approvedDuration": duration, "approvalNote": reason});
    let session = sessions.decide(&request, &spec).await.with_context(failure)?;
    report(&format!("approved {name}: {} has {}", session.user, terms(&session)))
}

pub async fn deny(sessions: &SessionApi, DenyArgs { name, reason }: DenyArgs) -> Result<ExitCode> {
    let spec = json!({"denied": true, "ended": true, "endNote": reason});
    let session = sessions.decide(&sessions.get(&name).await?, &spec).await;
    let session = session.with_context(|| format!("cannot deny Session {name}"))?;
    report(&format!("denied {name}: {} asked for {}", session.user, terms(&session)))
}

fn report(line: &str) -> Result<ExitCode> {
    print(&(terminal::plain(line) + "\n")).map(|()| ExitCode::SUCCESS)
}
