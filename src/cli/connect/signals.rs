//! Catches the signals that would end `connect` before it has ended its Sessions.

use std::{
    io::{IsTerminal, stderr},
    process::ExitCode,
};

use futures::{
    FutureExt,
    future::{BoxFuture, pending},
};

use crate::platform;

/// Waits for the first of them, and gives the status that a shell would have reported.
pub fn first() -> std::io::Result<BoxFuture<'static, ExitCode>> {
    let mut interrupts = platform::interrupts()?;
    let mut terminations = platform::terminations()?;
    let hangup = hangup()?;
    let first = async move {
        ExitCode::from(tokio::select! {
            () = hangup => 129,
            _ = interrupts.recv() => 130,
            _ = terminations.recv() => 143,
        })
    };
    Ok(first.boxed())
}

/// Under nohup, which redirects standard error, a hangup must stay ignored.
pub fn hangup() -> std::io::Result<BoxFuture<'static, ()>> {
    if !stderr().is_terminal() {
        return Ok(pending().boxed());
    }
    let mut hangups = platform::hangups()?;
    Ok(async move { hangups.recv().await.unwrap_or_default() }.boxed())
}
