//! `tollgate check`: admission for files.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use serde_json::json;

use crate::{
    check::{self, Finding, Report, Severity},
    config,
};

const REFUSED: u8 = 1;
const UNREADABLE: u8 = 2;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if all is admitted, 1 if anything is refused, 2 if anything is unreadable.")]
pub struct Args {
    /// Files, directories to search for .yaml, .yml and .json files, or - for standard input.
    #[arg(required = true, value_name = "FILE|DIR|-")]
    paths: Vec<PathBuf>,
    /// The settings file whose policy and decorators apply.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// text lists the findings, json gives them as data, and yaml prints the admitted objects.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
    Yaml,
}

pub fn run(args: &Args, namespace: &str) -> ExitCode {
    ExitCode::from(check(args, namespace).unwrap_or_else(|error| {
        super::terminal::error(&error);
        UNREADABLE
    }))
}

fn check(args: &Args, namespace: &str) -> Result<u8> {
    let settings = config::load(args.config.as_deref())?;
    let report = check::files(&args.paths, namespace, &settings);
    match args.output {
        Output::Text => super::print(&text(&report))?,
        Output::Json => super::print(&format!("{:#}\n", json!(report)))?,
        Output::Yaml => {
            eprint!("{}", text(&report));
            super::print(&super::yaml(&report.admitted)?)?;
        }
    }
    if report.findings.iter().any(|finding| finding.severity == Severity::Unreadable) {
        return Ok(UNREADABLE);
    }
    Ok(if report.refused > 0 { REFUSED } else { 0 })
}

fn text(report: &Report) -> String {
    let lines = report.findings.iter().map(|Finding { file, line, severity, object, field, message }| match severity {
        Severity::Unreadable => format!("{file}:{line}: error: {message}\n"),
        Severity::Error => format!("{file}:{line}: error: {object}: {field}: {message}\n"),
        Severity::Warning if object.is_empty() => format!("{file}:{line}: warning: {message}\n"),
        Severity::Warning => format!("{file}:{line}: warning: {object}: {field}: {message}\n"),
    });
    let Report { checked, refused, skipped, skipped_files, .. } = report;
    let files = skipped_files.map(|count| format!(", {count} files skipped")).unwrap_or_default();
    lines.collect::<String>()
        + &format!("{checked} checked, {refused} refused, {skipped} of other kinds skipped{files}\n")
}
