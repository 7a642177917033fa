//! Opens connections to the API server, ahead of time if asked: each port-forward uses one up.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, Result};
use futures::{FutureExt, future::BoxFuture};
use hyper::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::proxy::{SocksV5, Tunnel},
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use kube::Config;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

use super::tls;
use crate::runtime::client::tcp_connector;

/// A load balancer may cut a connection that has been silent for 15 s.
pub const MAX_IDLE: Duration = Duration::from_secs(10);
pub const REFILL_INTERVAL: Duration = Duration::from_secs(2);
/// A new one takes two round trips, and a client that connects again and again takes one in each.
const SPARES: usize = 3;

/// To the API server or to a proxy, which may itself speak TLS.
type FirstHop = MaybeHttpsStream<TokioIo<TcpStream>>;
type Dialer = BoxCloneSyncService<Uri, FirstHop, BoxError>;
type Stream = MaybeHttpsStream<FirstHop>;

#[derive(Clone)]
pub struct Connector {
    https: HttpsConnector<Dialer>,
    url: Uri,
    spares: Arc<Mutex<VecDeque<Spare>>>,
}

struct Spare {
    /// By the wall clock, which also runs while a laptop sleeps.
    opened: SystemTime,
    stream: AbortOnDropHandle<Result<Stream, BoxError>>,
}

impl Spare {
    fn is_fresh(&self) -> bool {
        self.opened.elapsed().is_ok_and(|age| age < MAX_IDLE)
    }
}

impl Connector {
    pub fn new(config: &Config) -> Result<Self> {
        let tls = tls::client_config(config)?;
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        if let Some(name) = config.tls_server_name.clone() {
            let name = name.try_into().context("tls-server-name")?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let https = builder.enable_http1().wrap_connector(dialer(config, tls)?);
        Ok(Self { https, url: config.cluster_url.clone(), spares: Arc::default() })
    }

    pub fn refill(&self) {
        let mut spares = self.spares.lock();
        spares.retain(Spare::is_fresh);
        spares.resize_with(SPARES, || self.open_spare());
    }

    pub fn drop_spares(&self) {
        self.spares.lock().clear();
    }

    fn open(&self) -> BoxFuture<'static, Result<Stream, BoxError>> {
        self.https.clone().oneshot(self.url.clone()).boxed()
    }

    fn open_spare(&self) -> Spare {
        let stream = tokio::spawn(self.open());
        Spare { opened: SystemTime::now(), stream: AbortOnDropHandle::new(stream) }
    }

    fn take_spare(&self) -> Option<Spare> {
        let mut spares = self.spares.lock();
        spares.retain(Spare::is_fresh);
        let spare = spares.pop_front()?;
        spares.push_back(self.open_spare());
        Some(spare)
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let spare = self.take_spare();
        let fresh = self.open();
        async move {
            if let Some(spare) = spare
                && let Ok(Ok(stream)) = spare.stream.await
            {
                return Ok(stream);
            }
            fresh.await
        }
        .boxed()
    }
}

fn dialer(config: &Config, tls: rustls::ClientConfig) -> Result<Dialer> {
    let tcp = tcp_connector();
    let Some(url) = &config.proxy_url else {
        return Ok(Dialer::new(tcp.map_response(FirstHop::Http).map_err(BoxError::from)));
    };
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    let proxy = proxy.context("the proxy's scheme must be http, https or socks5")?;
    if proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Ok(Dialer::new(socks.map_response(FirstHop::Http).map_err(BoxError::from)));
    }
    let https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    let mut tunnel = Tunnel::new(proxy.uri().clone(), https);
    if let Some(header) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(header.clone());
    }
    Ok(Dialer::new(tunnel.map_err(BoxError::from)))
}
