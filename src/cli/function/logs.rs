//! `tollgate logs`: the output of a Function's pods, or of its build.

use std::{
    io::{IsTerminal, stdout},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, bail};

use super::Name;
use crate::{
    cli::{
        cluster, duration,
        terminal::{self, plain},
        write,
    },
    client::function::logs::{Line, Logs},
    status::{
        conditions::{BUILT, condition},
        reason::Reason,
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// Go on printing, also from pods that start later. With --build, stop when the build ends.
    #[arg(short, long)]
    follow: bool,
    /// Leave out lines that are older than this, such as 10m.
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    since: Option<Duration>,
    /// Print the output of the last build, step by step.
    #[arg(long)]
    build: bool,
    /// Start each line with its time.
    #[arg(long)]
    timestamps: bool,
}

pub async fn run(args: Args, cluster: &cluster::Flags) -> Result<ExitCode> {
    let api = args.name.api(cluster)?;
    let function = api.get().await?;
    if args.build && function["spec"]["source"].is_null() {
        bail!("function/{} has no build, as it names an image", api.name);
    }
    let logs = Logs::new(&api, args.build, args.since);
    let is_terminal = stdout().is_terminal();
    let show = |line| write(&format(line, args.timestamps, is_terminal));
    let warn = |error: &anyhow::Error| terminal::warn(&format!("{error:#}"));
    let built =
        condition(&function, BUILT).filter(|built| built["observedGeneration"] == function["metadata"]["generation"]);
    let build_has_ended = built.is_some_and(|built| built["reason"] != Reason::Building.to_string());
    if args.follow && !(args.build && build_has_ended) {
        return logs.follow(|line| show(line).unwrap_or(false), warn).await.map(|()| ExitCode::SUCCESS);
    }
    let Some((lines, gaps)) = logs.read_all().await? else {
        terminal::warn(&format!("function/{} has no pod with a log", api.name));
        return Ok(ExitCode::SUCCESS);
    };
    lines.into_iter().try_for_each(|line| show(line).map(drop))?;
    gaps.iter().for_each(warn);
    Ok(if gaps.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A file or a pipe gets the bytes as they are. A terminal gets none that could drive it.
fn format(Line { time, source, mut text }: Line, has_time: bool, is_terminal: bool) -> Vec<u8> {
    if is_terminal {
        let without_colours = anstream::adapter::strip_str(&String::from_utf8_lossy(&text)).to_string();
        text = Vec::from_iter(without_colours.split('\t').map(plain)).join("\t").into();
    }
    let time = if has_time { format!("{time:.3} ") } else { String::new() };
    [format!("{time}[{source}] ").as_bytes(), &text, b"\n"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_cannot_drive_a_terminal_and_reaches_a_pipe_unchanged() {
        let line = || Line { time: Default::default(), source: "p".into(), text: b"\x1b[31ma\tb\r\xff".into() };
        assert_eq!(format(line(), false, true), "[p] a\tb \u{fffd}\n".as_bytes());
        assert_eq!(format(line(), false, false), b"[p] \x1b[31ma\tb\r\xff\n");
    }
}
