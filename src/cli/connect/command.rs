//! Runs the command after `--`.

use std::{
    ffi::{OsStr, OsString},
    process::ExitCode,
};

use anyhow::{Context, Result};

use super::{local::Local, postgres};
use crate::{
    cli::signals::{Signal, Signals},
    platform,
};

pub const HELP: &str = "For a Tunnel main-db, the command gets TOLLGATE_MAIN_DB_HOST, TOLLGATE_MAIN_DB_PORT and \
                        TOLLGATE_MAIN_DB_ADDRESS. If the Tunnel signs in, it also gets TOLLGATE_MAIN_DB_URL, and if it is \
                        the only one named that does, DATABASE_URL and the PG* variables. Its exit status is the command's.";

pub fn variable_prefix(tunnel: &str) -> String {
    format!("TOLLGATE_{}", tunnel.to_ascii_uppercase().replace('-', "_"))
}

pub async fn run(
    program: &OsStr,
    arguments: &[OsString],
    locals: &[Local],
    chosen: Option<&Local>,
    signals: &mut Signals,
) -> Result<ExitCode> {
    let mut command = tokio::process::Command::new(platform::program(program));
    for local in locals {
        let (prefix, address) = (variable_prefix(&local.name), local.reachable_address());
        command.env(format!("{prefix}_HOST"), address.ip().to_string());
        command.env(format!("{prefix}_PORT"), address.port().to_string());
        command.env(format!("{prefix}_ADDRESS"), address.to_string());
        let url = postgres::url(address, local.database.as_deref()).filter(|_| local.signs_in);
        command.envs(url.map(|url| (format!("{prefix}_URL"), url)));
    }
    postgres::set_variables(&mut command, locals, chosen);
    let mut child = command.args(arguments).spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let status = loop {
        match signals.interrupt(child.wait()).await {
            Ok(status) => break status?,
            // The terminal sends Ctrl-C to the command too, and psql needs the tunnel to cancel its query.
            Err(Signal::Interrupt) => {}
            Err(Signal::Hangup) => platform::hang_up(&mut child)?,
            Err(Signal::Terminate) => platform::terminate(&mut child)?,
        }
    };
    Ok(platform::exit_code(status).and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
