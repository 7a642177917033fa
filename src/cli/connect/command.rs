//! Runs the command after `--`.

use std::{
    ffi::{OsStr, OsString},
    process::ExitCode,
};

use anyhow::{Context, Result};
use futures::{FutureExt, future::pending};

use super::{Local, signals};
use crate::platform;

pub const HELP: &str = "For a Tunnel main-db, the command gets TOLLGATE_MAIN_DB_HOST, TOLLGATE_MAIN_DB_PORT and \
                        TOLLGATE_MAIN_DB_ADDRESS. Its exit status is the command's.";

pub async fn run(program: &OsStr, arguments: &[OsString], locals: &[Local], has_sessions: bool) -> Result<ExitCode> {
    let mut command = tokio::process::Command::new(platform::program(program));
    for Local { name, address, .. } in locals {
        let prefix = format!("TOLLGATE_{}", name.to_ascii_uppercase().replace('-', "_"));
        command.env(format!("{prefix}_HOST"), address.ip().to_string());
        command.env(format!("{prefix}_PORT"), address.port().to_string());
        command.env(format!("{prefix}_ADDRESS"), address.to_string());
    }
    // The terminal sends Ctrl-C to the command too, and psql needs the tunnel to cancel its query.
    let _interrupts = platform::interrupts()?;
    let mut terminations = platform::terminations()?;
    let mut hangup = if has_sessions { signals::hangup()? } else { pending().boxed() }.fuse();
    let mut child = command.args(arguments).spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            () = &mut hangup => platform::terminate(&mut child)?,
            _ = terminations.recv() => platform::terminate(&mut child)?,
        }
    };
    Ok(platform::exit_code(status).and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
