//! Connections to the API server.

use std::time::Duration;

use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::cache::SILENCE_LIMIT;
use crate::platform;

/// A connection keeps the buffer that its largest answer grew, which by default reaches 400 KiB.
const BUFFER_BYTES: usize = 32 << 10;

/// Two pools of connections, so that a watch that starts again does not pick up an idle one that died with it.
#[derive(Clone)]
pub struct Clients {
    pub calls: Client,
    pub watches: Client,
}

impl Clients {
    pub fn new(mut config: Config) -> kube::Result<Self> {
        config.connect_timeout = Some(Duration::from_secs(5));
        config.reset_reader_on_write = true;
        let with_timeout = |timeout| {
            let mut config = config.clone();
            config.read_timeout = Some(timeout);
            new(config)
        };
        Ok(Self { calls: with_timeout(Duration::from_secs(15))?, watches: with_timeout(SILENCE_LIMIT)? })
    }
}

/// kube's own leaves Nagle's algorithm on, which can stall a large write or a port-forward for 40 ms.
pub fn tcp_connector() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp
}

/// A client that never retries: the caller knows what is safe to repeat.
fn new(mut config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        config.default_retry = false;
        return config.try_into();
    }
    let tcp = tcp_connector().map_result(|socket| {
        let socket = socket?;
        platform::check_outside_file_reserve(socket.inner())?;
        Ok::<_, BoxError>(socket)
    });
    let mut tls = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    tls.set_connect_timeout(config.connect_timeout);
    tls.set_read_timeout(config.read_timeout);
    tls.set_write_timeout(config.write_timeout);
    tls.set_reset_reader_on_write(config.reset_reader_on_write);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(
            legacy::Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .http1_max_buf_size(BUFFER_BYTES)
                .build(tls),
        );
    Ok(Client::new(service, config.default_namespace))
}
