//! Requests to a Proxy's pods. Users choose the image, so an answer could be anything.
//!
//! No connection is kept: a pod's address is reused, and a kept connection would outlive a new NetworkPolicy.

use std::{io::ErrorKind, time::Duration};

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
    caches::pods::PodRecord,
    model::{
        proxy::{ADMIN_PORT, CONTROL_PORT},
        session_keys::Identity,
    },
    tls::pinned::Connector,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Envoy answers from the thread that also loads the configuration.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A full Proxy answers with a fifth of this.
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// With `MAX_ANSWER_BYTES`, this bounds the memory that one Proxy's answers take.
pub const PODS_AT_ONCE: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("refuses connections on port {0}")]
    Refused(u16),
    #[error("does not answer on port {0}")]
    NoAnswer(u16),
    #[error("cannot be stopped, as Tollgate has no key for its control port")]
    NoKey,
}

pub async fn stats(pod: &PodRecord, path: &str) -> Result<String, Error> {
    let stream = connect(pod, ADMIN_PORT).await?;
    within_time(ADMIN_PORT, exchange(stream, Request::get(path))).await
}

pub async fn control(pod: &PodRecord, tollgate: &Identity, name: &str, path: &str) -> Result<(), Error> {
    let stream = connect(pod, CONTROL_PORT).await?;
    let request = async {
        let stream = Connector::new(tollgate)?.connect(name, stream).await?;
        exchange(stream, Request::post(path)).await
    };
    within_time(CONTROL_PORT, request).await.map(drop)
}

async fn connect(pod: &PodRecord, port: u16) -> Result<TcpStream, Error> {
    let address = pod.address.ok_or(Error::NoAnswer(port))?;
    match timeout(CONNECT_TIMEOUT, TcpStream::connect((address, port))).await {
        Ok(Ok(stream)) => stream.set_nodelay(true).map(|()| stream).map_err(|_| Error::NoAnswer(port)),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Err(Error::Refused(port)),
        _ => Err(Error::NoAnswer(port)),
    }
}

async fn within_time(port: u16, request: impl Future<Output = Result<String, BoxError>>) -> Result<String, Error> {
    let answer = timeout(ANSWER_TIMEOUT, request).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    answer.inspect_err(|error| tracing::debug!(port, %error, "no answer from a pod")).map_err(|_| Error::NoAnswer(port))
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
