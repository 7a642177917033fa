//! `tollgate doctor`: the first fault on the way to a Tunnel, or in the install.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::{
    Output, cluster,
    terminal::{plain, plain_json},
};
use crate::{
    client::doctor::{Check, Doctor, Status},
    model::names,
};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if no check finds a fault, and 1 otherwise.")]
pub struct Args {
    /// The Tunnel to follow. Without it, the install is checked.
    #[arg(value_parser = |text: &str| names::service_name(text).map(|()| text.to_string()))]
    name: Option<String>,
    /// The format of the result.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

pub async fn run(args: Args, cluster: &cluster::Flags) -> Result<ExitCode> {
    let mut checks = Vec::new();
    let mut report = |check: Check| {
        if args.output == Output::Text {
            let _ = super::print(&line(&check));
        }
        checks.push(check);
    };
    let is_ok = Doctor::new(&mut report).run(cluster.api_server(), args.name.as_deref()).await.is_ok();
    if args.output == Output::Json {
        super::print(&plain_json(&json!({"ok": is_ok, "checks": checks})))?;
    }
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn line(Check { name, status, message }: &Check) -> String {
    let status = match status {
        Status::Ok => "ok",
        Status::Skipped => "skipped",
        Status::Fault => "FAULT",
    };
    format!("{status:7}  {name:12}  {}\n", plain(message))
}
