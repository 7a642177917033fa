//! The log of connections and statements, as one line of JSON each.

use std::{io, os::fd::AsFd};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::net::unix::pipe;

use crate::{
    model::text::plain_json,
    postgres::{relay, statements::Event},
};

/// Past this, new connections are refused, so that a log which nobody reads cannot fill the memory.
const MAX_BACKLOG_BYTES: usize = 8 << 20;

/// Writing never blocks the thread, so that Sessions still end while the log is stuck.
pub struct Output {
    pipe: pipe::Sender,
    backlog: Mutex<Vec<u8>>,
}

impl Output {
    pub fn stdout() -> io::Result<Self> {
        Ok(Self::new(pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?))
    }

    fn new(pipe: pipe::Sender) -> Self {
        Self { pipe, backlog: Mutex::default() }
    }

    /// `fields` is JSON that goes before those of `event`, and ends in a comma.
    pub fn add(&self, fields: &str, event: &impl Serialize) {
        let event = serde_json::to_string(event).unwrap_or_default();
        let line = format!("{{\"time\":\"{:.6}\",{fields}{}", Timestamp::now(), event.trim_start_matches('{'));
        let line = if line.is_ascii() { line + "\n" } else { plain_json(&line) };
        self.backlog.lock().extend(line.as_bytes());
    }

    pub fn is_stuck(&self) -> bool {
        self.backlog.lock().len() > MAX_BACKLOG_BYTES
    }

    pub async fn flush(&self) -> io::Result<()> {
        loop {
            self.pipe.writable().await?;
            let mut backlog = self.backlog.lock();
            match self.pipe.try_write(&backlog) {
                Ok(written) if written == backlog.len() => {
                    backlog.clear();
                    return Ok(());
                }
                Ok(written) => drop(backlog.drain(..written)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// One connection's lines.
pub struct Log<'a> {
    output: &'a Output,
    fields: String,
}

impl<'a> Log<'a> {
    /// Every line has the fields of `subject`.
    pub fn new(output: &'a Output, subject: &Value) -> Self {
        let subject = subject.to_string();
        Self { output, fields: format!("{},", &subject[1..subject.len() - 1]) }
    }

    pub fn add(&self, event: &impl Serialize) {
        self.output.add(&self.fields, event);
    }
}

impl relay::Log for Log<'_> {
    fn note(&self, event: Event<'_>) {
        self.add(&event);
    }

    async fn flush(&self) -> io::Result<()> {
        self.output.flush().await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;
    use crate::postgres::{Stream, messages::message, relay::Relay};

    #[tokio::test]
    async fn a_statement_that_cannot_be_logged_does_not_reach_the_database() {
        let output = Output::new(pipe::pipe().unwrap().0);
        let ((mut client, ours), (theirs, mut database)) = (duplex(64), duplex(64));
        client.write_all(&message(b'Q', b"DELETE FROM t\0")).await.unwrap();
        let (mut ours, mut theirs): (Stream, Stream) = (Box::new(ours), Box::new(theirs));
        let ended = Relay::default().run(&mut ours, &mut theirs, &Log::new(&output, &json!({"user": "a"}))).await;
        drop(theirs);
        assert!(ended.unwrap_err().message.contains("cannot be logged, so it is not run"));
        assert_eq!(database.read(&mut [0]).await.unwrap(), 0);
    }
}
