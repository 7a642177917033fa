//! The signals that stop a command. Caught, they let it end its Sessions first, and they reach a container's first
//! process, which the kernel spares any signal that it does not catch.

use std::{io, process::ExitCode};

use futures::{
    StreamExt,
    stream::{BoxStream, SelectAll, poll_fn},
};

use crate::platform;

/// Each has the status that a shell reports for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Hangup = 129,
    Interrupt = 130,
    Terminate = 143,
}

impl From<Signal> for ExitCode {
    fn from(signal: Signal) -> Self {
        Self::from(signal as u8)
    }
}

pub struct Signals(SelectAll<BoxStream<'static, Signal>>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (mut interrupts, mut terminations) = (platform::interrupts()?, platform::terminations()?);
        let mut all = SelectAll::new();
        all.push(poll_fn(move |context| interrupts.poll_recv(context)).map(|()| Signal::Interrupt).boxed());
        all.push(poll_fn(move |context| terminations.poll_recv(context)).map(|()| Signal::Terminate).boxed());
        if let Some(mut hangups) = platform::hangups()? {
            all.push(poll_fn(move |context| hangups.poll_recv(context)).map(|()| Signal::Hangup).boxed());
        }
        Ok(Self(all))
    }

    pub async fn next(&mut self) -> Signal {
        self.0.next().await.unwrap_or(Signal::Terminate)
    }

    /// Runs `work` until a signal comes.
    pub async fn interrupt<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Signal> {
        tokio::select! {
            biased;
            result = work => Ok(result),
            signal = self.next() => Err(signal),
        }
    }
}

/// For a command that has nothing to do before it exits.
pub async fn stoppable(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    if std::process::id() != 1 {
        return command.await;
    }
    Signals::catch()?.interrupt(command).await.unwrap_or_else(|signal| Ok(signal.into()))
}
