//! `tollgate session log`: a Session's lines from the sidecars of all pods.

use std::process::ExitCode;

use anyhow::{Context, Result};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{Api, Client, api::LogParams};
use serde_json::Value;

use crate::{
    cli::{
        Output, print,
        terminal::{self, plain},
    },
    client::{explain, session::SessionApi},
    model::{
        sign_in::{CONTAINER, FIRST_EVENT},
        text::plain_json,
    },
    record::Summary,
    status::pod::statuses,
};

#[derive(clap::Args)]
pub struct Args {
    /// The Session.
    #[arg(value_parser = super::session_name)]
    name: String,
    /// The format of the result. With json, each line is one of the log's.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

pub async fn run(client: Client, sessions: &SessionApi, args: &Args) -> Result<ExitCode> {
    let session = sessions.get(&args.name).await?;
    let names = session.pods.as_ref().with_context(|| {
        format!(
            "Session {} has no log of statements, as it has not started or Tunnel {} has no spec.postgres",
            session.name, session.tunnel
        )
    })?;
    let pods = Api::default_namespaced(client);
    let (mut lines, mut gaps) = (Vec::new(), Vec::new());
    for name in names {
        if let Err(gap) = read_pod(&pods, name, &session, &mut lines).await {
            gaps.push(format!("lines of pod {name} may be missing: {gap:#}"));
        }
    }
    lines.sort_by_cached_key(time);
    for line in &lines {
        print(&if args.output == Output::Json { plain_json(&line.to_string()) } else { describe(line) })?;
    }
    gaps.iter().for_each(|gap| terminal::warn(gap));
    Ok(if gaps.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn time(line: &Value) -> Option<Timestamp> {
    line["time"].as_str()?.parse().ok()
}

/// Adds what is there, and fails if that may not be all.
async fn read_pod(pods: &Api<Pod>, name: &str, session: &Summary, lines: &mut Vec<Value>) -> Result<()> {
    let pod = pods.get_opt(name).await.map_err(explain)?.context("the pod is gone, and its log with it")?;
    let Some(sidecar) = statuses(&pod).find(|status| status.name == CONTAINER) else { return Ok(()) };
    let started = session.started_at.as_ref().and_then(|time| time.parse().ok());
    // The kubelet keeps the log of one earlier run.
    for run in 0..=sidecar.restart_count.min(1) {
        let params = LogParams { container: Some(CONTAINER.into()), previous: run > 0, ..LogParams::default() };
        let log = pods.logs(name, &params).await.map_err(explain)?;
        let mut all = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).peekable();
        let first = all.peek().cloned().unwrap_or_default();
        lines.extend(all.filter(|line| line["session"] == *session.name && line["user"] == *session.user));
        if time(&first).is_some_and(|first| Some(first) < started) {
            return Ok(());
        }
        anyhow::ensure!(!first.is_null(), "its log is empty, as it has just started or been rotated; try again");
        anyhow::ensure!(first["event"] == FIRST_EVENT, "the kubelet has rotated its log");
    }
    anyhow::ensure!(sidecar.restart_count < 2, "its sidecar has restarted more than once");
    Ok(())
}

fn describe(line: &Value) -> String {
    let field = |name: &str| {
        line[name]
            .as_str()
            .map_or_else(|| if line[name].is_null() { String::new() } else { line[name].to_string() }, String::from)
    };
    let id = [field("id"), field("piece")].join(".").trim_matches('.').to_string();
    let text = match line["event"].as_str().unwrap_or_default() {
        "connected" => format!("connected to {} as {}, from {}", field("database"), field("role"), field("source")),
        "statement" => format!("#{id} {}", field("statement")),
        "prepared" => format!("#{id} prepared {:?}: {}", field("name"), field("statement")),
        "result" => format!(
            "#{id} -> {} {}, rows: {}, {} ms",
            field("outcome"),
            line.get("error").map_or(field("command"), |_| field("error")),
            field("rows"),
            field("durationMs")
        ),
        event => format!("{event} {}", field("message")),
    };
    // Line breaks end SQL's comments, so they are shown, but cannot pass for another line of the log.
    let text = Vec::from_iter(text.trim_end().split(['\n', '\r']).map(plain)).join("\n    | ");
    format!("{}  {}  {text}\n", plain(&field("time")), plain(&field("connection")))
}
