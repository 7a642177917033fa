//! Catches the signals that would end `connect` before it has ended its Sessions.

use std::{
    io::{IsTerminal, stderr},
    process::ExitCode,
};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};

use crate::platform;

/// Waits for the first of them, and gives the status that a shell would have reported.
pub fn first() -> std::io::Result<BoxFuture<'static, ExitCode>> {
    let mut interrupts = platform::interrupts()?;
    let mut terminations = platform::terminations()?;
    // Under nohup, which redirects standard error, a hangup must stay ignored.
    let mut hangups = stderr().is_terminal().then(platform::hangups).transpose()?;
    let first = async move {
        ExitCode::from(tokio::select! {
            Some(_) = OptionFuture::from(hangups.as_mut().map(|hangups| hangups.recv())) => 129,
            _ = interrupts.recv() => 130,
            _ = terminations.recv() => 143,
        })
    };
    Ok(first.boxed())
}
