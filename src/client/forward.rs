//! A port-forward to one port of a pod, over a WebSocket. kube's own cannot ping.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{SinkExt, StreamExt, stream::SplitStream};
use http_body_util::{BodyExt, Limited};
use hyper::{Request, body::Bytes, header::HOST, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use kube::Client;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{Instant, MissedTickBehavior, interval_at, sleep, timeout},
};
use tokio_tungstenite::{WebSocketStream, tungstenite::Message};

use super::{api_server, explain, http};
use crate::platform::client_socket::SocketState;

const PING_INTERVAL: Duration = Duration::from_secs(5);
/// A link that answers no ping for this long is dead.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
/// Pings wait behind data that the destination has not read. With more than this unconfirmed, silence may be a stall.
const STALL_BYTES: u64 = 16 << 10;
/// Envoy ends a connection that is stalled for this long, so a longer silence is a dead link after all.
pub const MAX_STALL: Duration = Duration::from_secs(300);
/// A port-forward cannot pass on a half-close. A client that has shut down its sending side is served until the
/// destination has been silent for this long.
const REPLY_WAIT: Duration = Duration::from_secs(30);
/// The same, if the destination spoke last and the system cannot tell whether the client has closed. Most have.
const ANSWERED_WAIT: Duration = Duration::from_secs(2);
/// How often to look whether a client that has stopped sending has closed since.
pub const CLOSE_INTERVAL: Duration = Duration::from_millis(500);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
pub const BUFFER_BYTES: usize = 64 << 10;
const MAX_HTTP_BYTES: usize = 8 << 20;
/// Each message starts with its channel. The other one is for errors.
const DATA: u8 = 0;

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub struct Forward {
    socket: Socket,
    client: Client,
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    ByClient,
    /// The client had stopped sending and may still be reading, but nothing came for this long.
    AfterHalfClose(Duration),
    /// The client has closed, and the destination has not taken its last bytes.
    Undelivered,
    ByPod,
    /// The container runtime could not connect to the port, or lost it.
    PodError,
    LinkLost,
}

/// How a relayed connection went.
pub struct Outcome {
    pub end: End,
    pub has_received: bool,
    /// Whether the client had stopped sending before the end.
    pub client_had_closed: bool,
    /// How long no byte had passed either way at the end.
    pub idle: Duration,
    /// The longest that the client took nothing of a reply. Envoy's close then waits behind the rest of it.
    pub stalled: Duration,
}

impl Outcome {
    /// Envoy's clock for it starts and stops a moment apart from ours.
    pub fn was_idle_for(&self, timeout: Duration) -> bool {
        self.idle.max(self.stalled) >= timeout.mul_f32(0.9)
    }
}

#[derive(Default)]
struct Traffic {
    has_received: bool,
    /// Whether the last byte came from the destination.
    is_answered: bool,
    sent_bytes: u64,
    /// How many of them the pod's end has read. Each ping carries the count, and its pong returns it.
    confirmed_bytes: u64,
    /// Set once the client has stopped sending.
    stopped: Option<Stopped>,
    /// When the destination's silence began. `None` while the client is being written to.
    silent_since: Option<Instant>,
    last_byte: Option<Instant>,
    stalled: Duration,
}

struct Stopped {
    was_answered: bool,
    state: SocketState,
}

impl Traffic {
    fn note_received(&mut self) {
        self.has_received = true;
        self.is_answered = true;
        self.silent_since = None;
        self.last_byte = Some(Instant::now());
    }

    fn note_sent(&mut self, bytes: usize) {
        self.sent_bytes += bytes as u64;
        self.is_answered = false;
        self.last_byte = Some(Instant::now());
    }

    fn note_confirmed(&mut self, bytes: u64) {
        // A destination that is still taking an upload is not silent.
        if std::mem::replace(&mut self.confirmed_bytes, bytes) < bytes {
            self.silent_since = self.silent_since.map(|_| Instant::now());
        }
    }

    fn note_written(&mut self) {
        self.stalled = self.stalled.max(self.last_byte.map_or(Duration::ZERO, |received| received.elapsed()));
        self.silent_since = Some(Instant::now());
    }

    fn may_be_stalled(&self) -> bool {
        self.sent_bytes.saturating_sub(self.confirmed_bytes) > STALL_BYTES
    }

    fn note_client_stopped(&mut self, state: SocketState) {
        if self.stopped.is_none() {
            self.silent_since = self.silent_since.map(|_| Instant::now());
        }
        self.stopped.get_or_insert(Stopped { was_answered: self.is_answered, state }).state = state;
    }

    /// Whether it is time to end the connection of a client that has stopped sending.
    fn end(&self) -> Option<End> {
        let Stopped { was_answered, state } = *self.stopped.as_ref()?;
        let limit = if was_answered && state == SocketState::Unknown { ANSWERED_WAIT } else { REPLY_WAIT };
        let is_silent = self.silent_since.is_some_and(|since| since.elapsed() >= limit);
        match state {
            SocketState::Closed if self.confirmed_bytes == self.sent_bytes => Some(End::ByClient),
            SocketState::Closed => is_silent.then_some(End::Undelivered),
            SocketState::Open | SocketState::Unknown => is_silent.then_some(End::AfterHalfClose(limit)),
        }
    }
}

impl Forward {
    /// The pod is dialled at once, so call it only for a client that is there.
    pub async fn open(client: &Client, namespace: &str, pod: &str, port: u16) -> Result<Self> {
        let request =
            kube::core::Request::new(format!("/api/v1/namespaces/{namespace}/pods")).portforward(pod, &[port])?;
        let error = match client.connect(request).await {
            Ok(connection) => return Ok(Self { socket: connection.into_stream(), client: client.clone() }),
            Err(error) => explain(error),
        };
        if matches!(error.downcast_ref(), Some(api_server::Error::TimedOut { .. })) && is_reachable(client).await {
            bail!("the API server gets no answer from the node of pod {pod}");
        }
        Err(error)
    }

    /// Copies both ways until either side ends. `client_state` is asked once `local` has nothing more to send.
    pub async fn relay(self, local: impl AsyncRead + AsyncWrite, client_state: impl Fn() -> SocketState) -> Outcome {
        let (from_local, to_local) = tokio::io::split(local);
        let (mut sink, mut stream) = self.socket.split();
        let opened = Instant::now();
        let traffic = Mutex::new(Traffic { silent_since: Some(opened), ..Traffic::default() });
        let end = tokio::select! {
            end = upload(from_local, &mut sink, &traffic, client_state) => end,
            end = download(&mut stream, to_local, &traffic, &self.client) => end,
        };
        if end != End::LinkLost {
            // Closing with unread data would reset the connection, and lose what the client sent last.
            tokio::spawn(timeout(CLOSE_TIMEOUT, async move {
                tokio::join!(sink.close(), stream.take_while(|next| std::future::ready(next.is_ok())).count())
            }));
        }
        let Traffic { has_received, stopped, last_byte, stalled, .. } = traffic.into_inner();
        Outcome {
            end,
            has_received,
            client_had_closed: stopped.is_some(),
            idle: last_byte.unwrap_or(opened).elapsed(),
            stalled,
        }
    }

    /// The body of an HTTP GET to the port.
    pub async fn get(self, path: &str) -> Result<String> {
        let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
        let request = Request::get(path).header(HOST, "localhost").body(Bytes::new())?;
        let exchange = async {
            let response = http::send(ours, request).await.context("the pod does not answer")?;
            ensure!(response.status().is_success(), "the pod answers {path} with {}", response.status());
            let body = Limited::new(response.into_body(), MAX_HTTP_BYTES).collect().await;
            Ok(String::from_utf8_lossy(&body.map_err(anyhow::Error::from_boxed)?.to_bytes()).into())
        };
        tokio::spawn(self.relay(theirs, || SocketState::Closed));
        timeout(CLOSE_TIMEOUT, exchange).await.ok().context("the pod does not answer")?
    }
}

async fn upload(
    mut local: impl AsyncRead + Unpin,
    sink: &mut (impl SinkExt<Message> + Unpin),
    traffic: &Mutex<Traffic>,
    client_state: impl Fn() -> SocketState,
) -> End {
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut buffer = vec![DATA; 1 + BUFFER_BYTES];
    loop {
        if let Some(end) = traffic.lock().end() {
            return end;
        }
        let has_stopped = traffic.lock().stopped.is_some();
        let message = tokio::select! {
            _ = pings.tick() => Message::Ping(Bytes::copy_from_slice(&traffic.lock().sent_bytes.to_be_bytes())),
            () = sleep(CLOSE_INTERVAL), if has_stopped => {
                traffic.lock().note_client_stopped(client_state());
                continue;
            }
            read = local.read(&mut buffer[1..]), if !has_stopped => match read {
                Ok(0) => {
                    traffic.lock().note_client_stopped(client_state());
                    // Its pong tells that the last bytes have arrived.
                    pings.reset_immediately();
                    continue;
                }
                Ok(length) => {
                    traffic.lock().note_sent(length);
                    Message::Binary(Bytes::copy_from_slice(&buffer[..=length]))
                }
                Err(_) => return End::ByClient,
            },
        };
        // The node closes a port-forward that has had no message for 4 hours, and does not count pings.
        let is_failed = message.is_ping() && sink.feed(Message::Binary(Bytes::new())).await.is_err();
        if is_failed || sink.send(message).await.is_err() {
            // The download still has the pod's last bytes to deliver, and then sees the same end.
            return std::future::pending().await;
        }
    }
}

async fn download(
    stream: &mut SplitStream<Socket>,
    mut local: impl AsyncWrite + Unpin,
    traffic: &Mutex<Traffic>,
    client: &Client,
) -> End {
    // The first message of each channel only repeats the port.
    let mut has_started = [false; 2];
    loop {
        let message = match next_message(stream, traffic, client).await {
            Some(Message::Binary(message)) => message,
            Some(Message::Close(_)) => return End::ByPod,
            Some(Message::Pong(count)) => {
                let mut traffic = traffic.lock();
                traffic.note_confirmed(count[..].try_into().map_or(0, u64::from_be_bytes));
                match traffic.end() {
                    Some(end) => return end,
                    None => continue,
                }
            }
            Some(_) => continue,
            None => return End::LinkLost,
        };
        let Some((&channel, bytes)) = message.split_first() else { continue };
        if !std::mem::replace(&mut has_started[usize::from(channel != DATA)], true) {
            continue;
        }
        if channel != DATA {
            return End::PodError;
        }
        traffic.lock().note_received();
        if local.write_all(bytes).await.is_err() {
            return End::ByClient;
        }
        traffic.lock().note_written();
    }
}

/// `None` if the link is dead.
async fn next_message(stream: &mut SplitStream<Socket>, traffic: &Mutex<Traffic>, client: &Client) -> Option<Message> {
    let start = Instant::now();
    loop {
        if let Ok(message) = timeout(SILENCE_LIMIT, stream.next()).await {
            return message?.ok();
        }
        let may_be_stalled = traffic.lock().may_be_stalled() && start.elapsed() < MAX_STALL;
        if !(may_be_stalled && is_reachable(client).await) {
            return None;
        }
    }
}

async fn is_reachable(client: &Client) -> bool {
    matches!(timeout(PING_INTERVAL, client.apiserver_version()).await, Ok(Ok(_) | Err(kube::Error::Api(_))))
}
