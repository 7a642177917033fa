//! One request to a server that is not the API server. Its URL can be a secret, so no error repeats it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http_body_util::{BodyExt, Limited};
use hyper::{StatusCode, Uri, body::Bytes, header::USER_AGENT, http::request::Builder};
use kube::{Client, Config};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::time::timeout;

use super::proxy;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_BYTES: usize = 1 << 20;

pub fn certificates(pem: &[u8]) -> Vec<Vec<u8>> {
    CertificateDer::pem_slice_iter(pem).flatten().map(|der| der.to_vec()).collect()
}

pub fn parse_url(text: &str) -> Option<Uri> {
    text.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("https" | "http")))
}

/// It trusts `authority`, which is PEM, or else the system's. It follows no redirect.
pub async fn send(url: &Uri, authority: Option<&[u8]>, request: Builder, body: String) -> Result<(StatusCode, Bytes)> {
    let mut origin = url.clone().into_parts();
    origin.path_and_query = Some("/".parse()?);
    let mut config = Config::new(origin.try_into()?);
    config.root_cert = authority.map(certificates);
    config.proxy_url = proxy::from_environment(url).map(proxy::parse).transpose()?;
    // The client would refuse to start on a system without authorities.
    if url.scheme_str() == Some("http") && config.proxy_url.is_none() {
        config.root_cert = Some(Vec::new());
    }
    config.default_retry = false;
    let request = request.header(USER_AGENT, concat!("tollgate/", env!("CARGO_PKG_VERSION")));
    let request = request.uri(url.path_and_query().map_or("/", |path| path.as_str())).body(body.into_bytes().into())?;
    let exchange = async {
        let (head, body) = Client::try_from(config)?.send(request).await?.into_parts();
        let body = Limited::new(body, MAX_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
        anyhow::Ok((head.status, body.to_bytes()))
    };
    let answer = timeout(TIMEOUT, exchange).await.ok().with_context(|| format!("no answer within {TIMEOUT:?}"))?;
    answer.map_err(|error| anyhow!(error.root_cause().to_string()))
}
