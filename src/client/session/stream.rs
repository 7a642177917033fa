//! One connection to a Tunnel's port: a bare port-forward, or a Session's TLS inside one.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream},
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::client::TlsStream;

use crate::{
    client::forward::{BUFFER_BYTES, CLOSE_INTERVAL, End, Forward, Outcome},
    model::session::SessionId,
    platform::client_socket::SocketState,
    tls::pinned::Connector,
};

/// Envoy gives up after half of this.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Stream {
    Bare(Box<Forward>),
    Tls {
        tls: Box<TlsStream<DuplexStream>>,
        forward: JoinHandle<Outcome>,
        /// TLS passes a half-close on, so the port-forward sees no end until this is dropped.
        in_use: DuplexStream,
    },
}

impl Stream {
    pub(super) async fn with_tls(forward: Forward, connector: &Connector, id: &SessionId) -> io::Result<Self> {
        let (ours, theirs) = tokio::io::duplex(4 * BUFFER_BYTES);
        let (in_use, until_dropped) = tokio::io::duplex(1);
        let (reader, writer) = tokio::io::split(theirs);
        let theirs = tokio::io::join(reader.chain(until_dropped), writer);
        let forward = tokio::spawn(forward.relay(theirs, || SocketState::Closed));
        let tls = timeout(HANDSHAKE_TIMEOUT, connector.connect(id.as_str(), ours)).await??;
        Ok(Self::Tls { tls: tls.into(), forward, in_use })
    }

    /// Copies both ways until either side ends.
    pub async fn relay(self, local: impl AsyncRead + AsyncWrite, client_state: impl Fn() -> SocketState) -> Outcome {
        let (tls, forward, in_use) = match self {
            Self::Bare(forward) => return forward.relay(local, client_state).await,
            Self::Tls { tls, forward, in_use } => (tls, forward, in_use),
        };
        let (from_pod, mut to_pod) = tokio::io::split(tls);
        let (from_local, to_local) = tokio::io::split(local);
        let opened = Instant::now();
        let (mut sent, mut received) = (Copied::default(), Copied::default());
        let mut client_had_closed = false;
        let upload = async {
            let stop = copy(from_local, &mut to_pod, &mut sent).await;
            client_had_closed = stop != Stop::WriteFailed;
            let _ = to_pod.shutdown().await;
            // The download ends when the destination closes, which may be never.
            while stop != Stop::ReadFailed && client_state() != SocketState::Closed {
                sleep(CLOSE_INTERVAL).await;
            }
            Stop::WriteFailed
        };
        let ended = tokio::select! {
            ended = upload => ended,
            ended = copy(from_pod, to_local, &mut received) => ended,
        };
        let idle = sent.last.max(received.last).unwrap_or(opened).elapsed();
        // Envoy keeps a connection until both sides have closed it.
        let _ = timeout(HANDSHAKE_TIMEOUT, to_pod.shutdown()).await;
        drop((to_pod, in_use));
        let end = match (ended, forward.await.map_or(End::LinkLost, |outcome| outcome.end)) {
            (Stop::WriteFailed, end @ (End::Undelivered | End::LinkLost)) => end,
            (Stop::WriteFailed, _) => End::ByClient,
            (Stop::Closed, _) => End::ByPod,
            (Stop::ReadFailed, End::LinkLost) => End::LinkLost,
            (Stop::ReadFailed, _) => End::PodError,
        };
        Outcome { end, has_received: received.last.is_some(), client_had_closed, idle, stalled: received.stalled }
    }
}

#[derive(PartialEq)]
enum Stop {
    Closed,
    ReadFailed,
    WriteFailed,
}

#[derive(Default)]
struct Copied {
    last: Option<Instant>,
    /// The longest write.
    stalled: Duration,
}

/// Gives the side that ended first, which `tokio::io::copy` does not tell.
async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, copied: &mut Copied) -> Stop {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length = match from.read(&mut buffer).await {
            Ok(0) => return Stop::Closed,
            Ok(length) => length,
            Err(_) => return Stop::ReadFailed,
        };
        let read = *copied.last.insert(Instant::now());
        if to.write_all(&buffer[..length]).await.is_err() || to.flush().await.is_err() {
            return Stop::WriteFailed;
        }
        copied.stalled = copied.stalled.max(read.elapsed());
    }
}
