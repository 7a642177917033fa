//! Copies between a client and its backend. Nothing goes to the backend before it is in the log.

use std::{
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Instant,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    sync::Notify,
};

use super::{
    Error, Stream,
    messages::send,
    statements::{Event, Tracker},
};

pub const BUFFER_BYTES: usize = 64 << 10;

pub trait Log {
    fn note(&self, event: Event<'_>);

    /// Returns once everything that was noted is written.
    fn flush(&self) -> impl Future<Output = io::Result<()>> + Send;
}

#[derive(Default)]
pub struct Relay {
    tracker: Mutex<Tracker>,
    answered: Notify,
    /// Whether the client has part of a message, so that it can be sent no error.
    is_within_message: AtomicBool,
    has_backend_closed: AtomicBool,
}

impl Relay {
    /// Returns when either side has gone.
    pub async fn run(&self, client: &mut Stream, backend: &mut Stream, log: &impl Log) -> Result<(), Error> {
        let (from_client, to_client) = tokio::io::split(client);
        let (from_backend, to_backend) = tokio::io::split(backend);
        tokio::select! {
            ended = self.upload(from_client, to_backend, log) => ended,
            ended = self.download(from_backend, to_client, log) => ended,
        }
    }

    /// Logs the end of what is unanswered. Returns whether the backend must be stopped, which is whenever the connection
    /// `is_cut`, so that the end of access does not depend on how the messages were read.
    pub fn finish(&self, is_cut: bool, log: &impl Log) -> bool {
        let is_busy = self.tracker.lock().finish(Instant::now(), &mut |event| log.note(event));
        (is_busy || is_cut) && !self.has_backend_closed.load(Relaxed)
    }

    pub fn can_send_error(&self) -> bool {
        !self.is_within_message.load(Relaxed)
    }

    async fn upload(
        &self,
        mut client: impl AsyncRead + Unpin,
        mut backend: impl AsyncWrite + Unpin,
        log: &impl Log,
    ) -> Result<(), Error> {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        while fill(&mut client, &mut buffer).await {
            let mut rest = &buffer[..];
            while !rest.is_empty() {
                let progress = self.tracker.lock().sent(rest, Instant::now(), &mut |event| log.note(event))?;
                if progress.has_logged {
                    let failed = |error| {
                        Error::new("58030", format!("the statement cannot be logged, so it is not run: {error}"))
                    };
                    log.flush().await.map_err(failed)?;
                }
                let ready;
                (ready, rest) = rest.split_at(progress.bytes);
                if send(&mut backend, ready).await.is_err() {
                    // The backend's last words say more.
                    return std::future::pending().await;
                }
                if progress.awaits_answers {
                    self.answered.notified().await;
                }
            }
        }
        Ok(())
    }

    async fn download(
        &self,
        mut backend: impl AsyncRead + Unpin,
        mut client: impl AsyncWrite + Unpin,
        log: &impl Log,
    ) -> Result<(), Error> {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        while fill(&mut backend, &mut buffer).await {
            let is_within_message =
                self.tracker.lock().received(&buffer, Instant::now(), &mut |event| log.note(event))?;
            self.answered.notify_one();
            self.is_within_message.store(true, Relaxed);
            if send(&mut client, &buffer).await.is_err() {
                return Ok(());
            }
            self.is_within_message.store(is_within_message, Relaxed);
        }
        self.has_backend_closed.store(true, Relaxed);
        match self.tracker.lock().has_terminated {
            true => Ok(()),
            false => Err(Error::connection("the database has closed the connection")),
        }
    }
}

/// Reads all that has arrived, as TLS gives one record at a time. Returns false at the end.
async fn fill(stream: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) -> bool {
    buffer.clear();
    let mut read = Some(stream.read_buf(buffer).await);
    while matches!(read, Some(Ok(1024..))) && buffer.len() < buffer.capacity() {
        read = stream.read_buf(buffer).now_or_never();
    }
    !buffer.is_empty()
}
