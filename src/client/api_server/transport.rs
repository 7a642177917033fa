//! The connections and headers that go with one credential.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use http_body_util::Full;
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    header::{HeaderName, HeaderValue, USER_AGENT},
};
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use k8s_openapi::jiff::Timestamp;
use kube::{Config, client::ConfigExt};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use super::{
    Error,
    connector::{Connector, MAX_IDLE},
};

type Pool = legacy::Client<Connector, Full<Bytes>>;

pub struct Transport {
    pub connector: Connector,
    pool: Arc<Mutex<Pool>>,
    service: BoxCloneSyncService<Request<Full<Bytes>>, Response<Incoming>, BoxError>,
    expiry: Option<Timestamp>,
    was_accepted: AtomicBool,
    is_rejected: AtomicBool,
}

impl Transport {
    /// `config` must have no plugin, or kube would run it.
    pub fn new(mut config: Config, expiry: Option<Timestamp>) -> Result<Self, Error> {
        let unusable = |error: &dyn std::fmt::Display| {
            Error::Credentials(format!("cannot use the kubeconfig: {error}; correct it, or get a new one"))
        };
        config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("tollgate/", env!("CARGO_PKG_VERSION")))));
        // kube would refuse a name that is not ASCII.
        let user = config.auth_info.impersonate.take().map(|name| ("impersonate-user", name));
        let groups =
            config.auth_info.impersonate_groups.take().into_iter().flatten().map(|name| ("impersonate-group", name));
        for (header, name) in user.into_iter().chain(groups) {
            let value = HeaderValue::from_bytes(name.as_bytes()).map_err(|error| unusable(&error))?;
            config.headers.push((HeaderName::from_static(header), value));
        }
        let auth = config.auth_layer().map_err(|error| match error {
            kube::Error::Auth(error) => Error::of_provider(&error),
            other => unusable(&other),
        })?;
        let headers = config.extra_headers_layer().map_err(|error| unusable(&error))?;
        let connector = Connector::new(&config).map_err(|error| unusable(&format!("{error:#}")))?;
        let pool = Arc::new(Mutex::new(new_pool(&connector)));
        let current = pool.clone();
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(auth)
            .layer(headers)
            .map_err(BoxError::from)
            .service_fn(move |request| current.lock().request(request));
        let service = BoxCloneSyncService::new(service);
        Ok(Self { connector, pool, service, expiry, was_accepted: false.into(), is_rejected: false.into() })
    }

    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>, BoxError> {
        self.service.clone().oneshot(request.map(Full::new)).await
    }

    /// Forgets the idle connections. Those in use stay.
    pub fn drop_connections(&self) {
        self.connector.drop_spares();
        *self.pool.lock() = new_pool(&self.connector);
    }

    /// Notes whether the API server has just accepted the credential.
    pub fn set_accepted(&self, is_accepted: bool) {
        self.was_accepted.fetch_or(is_accepted, Relaxed);
        self.is_rejected.store(!is_accepted, Relaxed);
    }

    pub fn was_accepted(&self) -> bool {
        self.was_accepted.load(Relaxed)
    }

    pub fn is_rejected(&self) -> bool {
        self.is_rejected.load(Relaxed)
    }

    pub fn has_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry <= Timestamp::now())
    }
}

fn new_pool(connector: &Connector) -> Pool {
    let mut builder = legacy::Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(MAX_IDLE).build(connector.clone())
}
