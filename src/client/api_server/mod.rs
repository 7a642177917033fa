//! Sends requests to the API server with the user's credentials.

mod connector;
mod credentials;
mod error;
mod oidc;
mod plugin;
mod tls;
mod transport;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Request, Response, StatusCode,
    body::Bytes,
    header::{RETRY_AFTER, UPGRADE},
};
use kube::{Client, client::Body};
use tokio::time::{sleep, timeout};
use tower::BoxError;

pub use self::error::Error;
use self::{
    credentials::{Credentials, Urgency},
    transport::Transport,
};
use super::kubeconfig::Loaded;
use crate::{api::Kind, model::names::hex_digest, runtime::cache::SILENCE_LIMIT};

/// As often as kubectl follows `Retry-After`.
const MAX_RETRIES: usize = 10;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
/// A write of our kinds waits for two webhooks, each for up to 10 s, before the API server can say that one timed out.
const WEBHOOK_TIME: Duration = Duration::from_secs(21);
/// Each can meet a replica whose node has gone silent. Nothing is stored then, so the write is safe to repeat.
const MAX_WEBHOOK_RETRIES: usize = 5;

type Answer = Response<UnsyncBoxBody<Bytes, BoxError>>;

#[derive(Clone)]
pub struct ApiServer {
    credentials: Arc<Credentials>,
    pub url: String,
    pub context: String,
    /// Of the server's address and of its certificate authority.
    pub cluster_digest: String,
    pub namespace: String,
    /// For each request. A sign-in is not part of it.
    timeout: Duration,
}

impl ApiServer {
    pub fn new(Loaded { config, context, user, .. }: Loaded, timeout: Duration) -> Self {
        let url = config.cluster_url.to_string().trim_end_matches('/').to_string();
        let authority = config.root_cert.iter().flatten().flatten().copied();
        Self {
            cluster_digest: hex_digest(Vec::from_iter(url.bytes().chain(authority))),
            url,
            context,
            namespace: config.default_namespace.clone(),
            credentials: Credentials::new(config, user).into(),
            timeout,
        }
    }

    pub fn client(&self) -> Client {
        self.client_with(Urgency::Foreground)
    }

    /// For requests that nobody waits for. They do not run a sign-in plugin that has failed.
    pub fn background_client(&self) -> Client {
        self.client_with(Urgency::Background)
    }

    /// Keeps connections open for requests to come, until it is dropped.
    pub async fn keep_warm(self) {
        loop {
            if let Some(transport) = self.credentials.latest() {
                transport.connector.refill();
            }
            sleep(connector::REFILL_INTERVAL).await;
        }
    }

    fn client_with(&self, urgency: Urgency) -> Client {
        let this = self.clone();
        Client::new(tower::service_fn(move |request| this.clone().send(request, urgency)), &self.namespace)
    }

    async fn send(self, request: Request<Body>, urgency: Urgency) -> Result<Answer, BoxError> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect_bytes().await?);
        let mut may_sign_in = true;
        let mut may_reconnect = request.method().is_safe();
        let mut retries = 0..MAX_RETRIES;
        let mut webhook_retries = 0..MAX_WEBHOOK_RETRIES;
        let is_ours =
            Kind::ALL.iter().any(|kind| request.uri().path().starts_with(&format!("/apis/{}/", kind.group())));
        let is_admitted = is_ours && !request.method().is_safe();
        let limit = if is_admitted { self.timeout.saturating_add(WEBHOOK_TIME) } else { self.timeout };
        loop {
            let transport = self.credentials.transport(urgency).await?;
            let mut answer = match timeout(limit, exchange(&transport, request.clone())).await {
                Ok(Ok(answer)) => answer,
                failure => {
                    // The other connections have most likely died too, as after a laptop's sleep.
                    transport.drop_connections();
                    match failure {
                        Ok(Err(_)) if std::mem::take(&mut may_reconnect) => continue,
                        Ok(Err(error)) => return Err(Error::of_request(&self.url, &*error).into()),
                        _ => return Err(Error::TimedOut { url: self.url, timeout: limit }.into()),
                    }
                }
            };
            if answer.status() == StatusCode::UNAUTHORIZED {
                transport.set_accepted(false);
                if std::mem::take(&mut may_sign_in) {
                    continue;
                }
                return Err(Error::Unauthorized { url: self.url }.into());
            }
            transport.set_accepted(true);
            if is_admitted && answer.status() == StatusCode::INTERNAL_SERVER_ERROR {
                let body = answer.body_mut().collect().await?.to_bytes();
                if is_webhook_timeout(&String::from_utf8_lossy(&body)) && webhook_retries.next().is_some() {
                    continue;
                }
                *answer.body_mut() = Full::new(body).map_err(BoxError::from).boxed_unsync();
            }
            match retry_after(&answer).filter(|_| retries.next().is_some()) {
                Some(delay) => sleep(delay).await,
                None => return Ok(answer),
            }
        }
    }
}

/// Reads the whole answer, unless it is a watch, a port-forward or a log that is followed.
async fn exchange(transport: &Transport, request: Request<Bytes>) -> Result<Answer, BoxError> {
    let is_stream = request.headers().contains_key(UPGRADE)
        || request.uri().query().is_some_and(|query| query.contains("watch=true") || query.contains("follow=true"));
    let (head, body) = transport.send(request).await?.into_parts();
    let body = if is_stream {
        // The API server ends a watch sooner, so one that lasts this long is on a dead connection.
        StreamBody::new(BodyStream::new(body).take_until(sleep(SILENCE_LIMIT))).map_err(BoxError::from).boxed_unsync()
    } else {
        Full::new(body.collect().await?.to_bytes()).map_err(BoxError::from).boxed_unsync()
    };
    Ok(Response::from_parts(head, body))
}

fn is_webhook_timeout(status: &str) -> bool {
    let causes = ["deadline exceeded", "imeout exceeded", "i/o timeout", "no route to host"];
    status.contains("failed calling webhook") && causes.iter().any(|cause| status.contains(cause))
}

fn retry_after(answer: &Answer) -> Option<Duration> {
    let is_busy = answer.status() == StatusCode::TOO_MANY_REQUESTS || answer.status().is_server_error();
    let seconds = answer.headers().get(RETRY_AFTER).filter(|_| is_busy)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_DELAY))
}
