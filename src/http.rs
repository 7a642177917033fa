//! An HTTP/1.1 server that slow or stalled clients cannot exhaust.

use std::{
    cmp::Reverse,
    collections::HashMap,
    convert::Infallible,
    future::poll_fn,
    io,
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use axum::{
    Router,
    http::{HeaderValue, header::CONNECTION},
};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::{AbortHandle, Id, JoinSet},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::platform;

/// Each can pin about 150 KiB: its TLS and HTTP buffers and a small body.
const MAX_CONNECTIONS: usize = 512;
const BUFFER_BYTES: usize = 32 << 10;
/// For the handshake, and again for the first request to be answered.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server's 90 s, so it closes first and never writes to a connection that we just closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long requests in flight may take once the server stops.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Shutdown {
    /// From now on each answer asks the client to connect again, which takes it to another replica.
    pub draining: CancellationToken,
    pub stopped: CancellationToken,
}

#[derive(Clone)]
pub struct Server {
    pub router: Router,
    pub tls: Option<TlsAcceptor>,
    pub shutdown: Shutdown,
    /// Whether it goes on accepting when the process has run out of files.
    pub uses_file_reserve: bool,
}

/// Whether a connection has had a successful answer, and when it was last answered or else accepted.
type Activity = Arc<Mutex<(bool, Instant)>>;

struct Open {
    peer: IpAddr,
    activity: Activity,
    task: AbortHandle,
}

/// Closes the least useful connection of the client that has the most, so the API server's outlast any flood.
fn evict(open: &mut HashMap<Id, Open>) {
    let mut counts = HashMap::<IpAddr, usize>::new();
    open.values().for_each(|connection| *counts.entry(connection.peer).or_default() += 1);
    let least =
        open.values().min_by_key(|connection| (Reverse(counts.get(&connection.peer)), *connection.activity.lock()));
    if let Some(evicted) = least.map(|connection| connection.task.id()).and_then(|id| open.remove(&id)) {
        evicted.task.abort();
    }
}

impl Server {
    pub async fn run(self, listener: TcpListener) {
        let mut tasks = JoinSet::new();
        let mut open = HashMap::new();
        loop {
            let accepted = tokio::select! {
                biased;
                () = self.shutdown.stopped.cancelled() => break,
                Some(ended) = tasks.join_next_with_id() => {
                    open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                    continue;
                }
                accepted = self.accept(&listener) => accepted,
            };
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                // The reserve is used up too, so an open connection makes way.
                Err(error) if self.uses_file_reserve && platform::is_out_of_files(&error) && !open.is_empty() => {
                    evict(&mut open);
                    sleep(Duration::from_millis(1)).await;
                    continue;
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            if open.len() >= MAX_CONNECTIONS {
                evict(&mut open);
            }
            let activity = Arc::new(Mutex::new((false, Instant::now())));
            let task = tasks.spawn(self.clone().connect(stream, activity.clone()));
            open.insert(task.id(), Open { peer: peer.ip(), activity, task });
        }
        drop(listener);
        let _ = timeout(FINISH_TIMEOUT, async { while tasks.join_next().await.is_some() {} }).await;
    }

    async fn accept(&self, listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
        poll_fn(|context| match listener.poll_accept(context) {
            Poll::Ready(Err(error)) if self.uses_file_reserve && platform::is_out_of_files(&error) => {
                platform::with_file_reserve(|| listener.poll_accept(context))
            }
            polled => polled,
        })
        .await
    }

    async fn connect(self, stream: TcpStream, activity: Activity) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = &self.tls else { return self.serve(stream, activity).await };
        match timeout(FIRST_REQUEST_TIMEOUT, tls.accept(stream)).await {
            Ok(Ok(stream)) => self.serve(stream, activity).await,
            Ok(Err(error)) => tracing::debug!(%error, "TLS handshake failed"),
            Err(_) => {}
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, activity: Activity) {
        let router = &TowerToHyperService::new(self.router);
        let activity = &activity;
        let shutdown = &self.shutdown;
        let service = service_fn(|request| async move {
            let mut response = router.call(request).await?;
            if response.status().is_success() {
                *activity.lock() = (true, Instant::now());
            }
            if shutdown.draining.is_cancelled() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None).max_buf_size(BUFFER_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        // This also ends a client that has stopped reading its answers.
        let stalled = async {
            loop {
                let (answered, since) = *activity.lock();
                let limit = if answered { IDLE_TIMEOUT } else { FIRST_REQUEST_TIMEOUT };
                match limit.checked_sub(since.elapsed()) {
                    Some(left) => sleep(left).await,
                    None => return,
                }
            }
        };
        tokio::select! {
            biased;
            _ = &mut connection => {}
            () = stalled => {}
            () = shutdown.stopped.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
}
