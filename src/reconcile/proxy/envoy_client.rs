//! Requests to a Proxy's pods. Users choose the image, so an answer could be anything.
//!
//! No connection is kept: a pod's address is reused, and a kept connection would outlive a new NetworkPolicy.

use std::{io::ErrorKind, net::IpAddr, sync::Arc, time::Duration};

use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, body::Bytes, header::HOST};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tower::BoxError;

use crate::{
    delivery::{Answer, PodFacts, Report, Silence},
    model::{
        fault::clip,
        proxy::{ADMIN_PORT, CONTROL_PORT},
        session::keys::SessionKeys,
        sign_in::{LoginReport, LoginReports, STATUS_PATH},
        text::plain,
    },
    tls::pinned::Connector,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// For a pod that was silent last time, while something waits for the others.
const HURRIED_CONNECT_TIMEOUT: Duration = Duration::from_millis(150);
/// Envoy answers from the thread that also loads the configuration.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A full Proxy answers with a third of this.
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// With `MAX_ANSWER_BYTES`, this bounds the memory that one Proxy's answers take.
pub const PODS_AT_ONCE: usize = 8;

pub async fn ask(pod: &PodFacts, is_hurried: bool) -> Answer {
    let limit = if is_hurried { HURRIED_CONNECT_TIMEOUT } else { CONNECT_TIMEOUT };
    let mut earlier: Option<Report> = None;
    loop {
        let report = match report(pod, limit, earlier.is_some()).await {
            Ok(report) => report,
            Err(silence) => return Answer::None(silence),
        };
        if report.is_settled(earlier.as_ref()) {
            return Answer::Report(report);
        }
        if earlier.replace(report).is_some() {
            return Answer::Loading;
        }
    }
}

async fn report(pod: &PodFacts, limit: Duration, with_listeners: bool) -> Result<Report, Silence> {
    let stream = connect(pod.address, ADMIN_PORT, limit).await?;
    let stats = within_time(exchange(stream, Request::get(Report::path(with_listeners)))).await?;
    Report::parse(&stats).ok_or(Silence::Busy)
}

/// Keeps only the reports of `tunnels`, and only as much of each as a status has room for.
pub async fn logins(pod: &PodFacts, tunnels: &[Arc<str>]) -> Option<LoginReports> {
    let stream = connect(pod.address, ADMIN_PORT, CONNECT_TIMEOUT).await.ok()?;
    let mut reports: LoginReports =
        serde_json::from_str(&within_time(exchange(stream, Request::get(STATUS_PATH))).await.ok()?).ok()?;
    let clipped = |name: &Arc<str>| {
        let LoginReport { revision, problem, database } = reports.remove(&**name)?;
        let problem = problem.map(|problem| clip(&plain(&problem), 400));
        Some((
            name.to_string(),
            LoginReport { revision: clip(&revision, 100), problem, database: database.map(|name| clip(&name, 64)) },
        ))
    };
    Some(tunnels.iter().filter_map(clipped).collect())
}

/// The error follows the pod's name in a message.
pub async fn control(pod: &PodFacts, keys: Option<&SessionKeys>, name: &str, path: &str) -> Result<(), String> {
    let keys = keys.ok_or("cannot be stopped, as Tollgate has no key for its control port")?;
    let no_answer = |_| format!("does not answer on port {CONTROL_PORT}");
    let stream = connect(pod.address, CONTROL_PORT, CONNECT_TIMEOUT).await.map_err(no_answer)?;
    let request = async {
        let stream = Connector::new(&keys.control)?.connect(name, stream).await?;
        exchange(stream, Request::post(path)).await
    };
    within_time(request).await.map(drop).map_err(no_answer)
}

/// Nothing listens on that port of a node, and a refusal shows that the node is there.
pub async fn node_answers(address: IpAddr) -> bool {
    !matches!(connect(Some(address), ADMIN_PORT, HURRIED_CONNECT_TIMEOUT).await, Err(Silence::Unreachable))
}

async fn connect(address: Option<IpAddr>, port: u16, limit: Duration) -> Result<TcpStream, Silence> {
    match timeout(limit, TcpStream::connect((address.ok_or(Silence::Unreachable)?, port))).await {
        Ok(Ok(stream)) => stream.set_nodelay(true).map(|()| stream).map_err(|_| Silence::Busy),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Err(Silence::Refused),
        _ => Err(Silence::Unreachable),
    }
}

async fn within_time(request: impl Future<Output = Result<String, BoxError>>) -> Result<String, Silence> {
    let answer = timeout(ANSWER_TIMEOUT, request).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    answer.inspect_err(|error| tracing::debug!(%error, "no answer from a pod")).map_err(|_| Silence::Busy)
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: hyper::http::request::Builder,
) -> Result<String, BoxError> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let answer = async move {
        let response = sender.send_request(request.header(HOST, "envoy").body(Empty::<Bytes>::new())?).await?;
        if !response.status().is_success() {
            return Err(response.status().to_string().into());
        }
        let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await?.to_bytes();
        Ok(String::from_utf8_lossy(&body).into())
    };
    tokio::join!(answer, connection).0
}
