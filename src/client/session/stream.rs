//! One connection to a Tunnel's port: a bare port-forward, or a Session's TLS inside one.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream},
    task::JoinHandle,
    time::{Instant, timeout},
};
use tokio_rustls::client::TlsStream;

use crate::{
    client::forward::{BUFFER_BYTES, End, Forward, Outcome},
    model::session::SessionId,
    tls::pinned::Connector,
};

/// Envoy gives up after half of this.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Stream {
    Bare(Box<Forward>),
    Tls { tls: Box<TlsStream<DuplexStream>>, forward: JoinHandle<Outcome> },
}

impl Stream {
    pub(super) async fn with_tls(forward: Forward, connector: &Connector, id: &SessionId) -> io::Result<Self> {
        let (ours, theirs) = tokio::io::duplex(4 * BUFFER_BYTES);
        let forward = tokio::spawn(forward.relay(theirs));
        let tls = timeout(HANDSHAKE_TIMEOUT, connector.connect(id.as_str(), ours)).await??;
        Ok(Self::Tls { tls: tls.into(), forward })
    }

    /// Copies both ways until either side ends.
    pub async fn relay(self, local: impl AsyncRead + AsyncWrite) -> Outcome {
        let (tls, forward) = match self {
            Self::Bare(forward) => return forward.relay(local).await,
            Self::Tls { tls, forward } => (tls, forward),
        };
        let (from_pod, mut to_pod) = tokio::io::split(tls);
        let (from_local, to_local) = tokio::io::split(local);
        let opened = Instant::now();
        let (mut last_sent, mut last_received) = (None, None);
        let mut client_had_closed = false;
        let upload = async {
            client_had_closed = copy(from_local, &mut to_pod, &mut last_sent).await == Side::Reader;
            let _ = to_pod.shutdown().await;
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = upload => ended,
            ended = copy(from_pod, to_local, &mut last_received) => ended,
        };
        let idle = last_sent.max(last_received).unwrap_or(opened).elapsed();
        // Envoy keeps a connection until both sides have closed it.
        let _ = timeout(HANDSHAKE_TIMEOUT, to_pod.shutdown()).await;
        drop(to_pod);
        let end = match ended {
            Side::Writer => End::ByClient,
            Side::Reader => forward.await.map_or(End::LinkLost, |outcome| outcome.end),
        };
        Outcome { end, has_received: last_received.is_some(), client_had_closed, idle }
    }
}

#[derive(PartialEq)]
enum Side {
    Reader,
    Writer,
}

/// Gives the side that ended first, which `tokio::io::copy` does not tell.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    last_copy: &mut Option<Instant>,
) -> Side {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        *last_copy = Some(Instant::now());
        if to.write_all(&buffer[..length]).await.is_err() || to.flush().await.is_err() {
            return Side::Writer;
        }
    }
    Side::Reader
}
