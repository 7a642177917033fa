//! Keeps a certificate in a Secret, and its CA in both webhook configurations.
//!
//! Every replica runs this, because none is ready without it; preconditions make them agree.
//! No admission fails on renewal: the new CA is added beside the old one, and a replica
//! serves the new certificate only once the API servers have had time to learn of it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Secret,
    },
    jiff::Timestamp,
};
use kube::api::ApiResource;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    Pair, Served, Validity,
    issue::{BACKDATE, issue},
};
use crate::{
    model::settings::Settings,
    runtime::{
        Key,
        cache::{Cache, Selection},
        child::Child,
        client::Clients,
        write::{self, ApiObject},
    },
};

/// How long every API server is given to see a changed caBundle.
const SETTLE: Duration = Duration::from_secs(2);
/// How many seconds a replaced CA stays trusted, for replicas that are slow to switch.
const OVERLAP: i64 = 600;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error(transparent)]
    Write(#[from] write::Error),
}

/// A certificate in DER.
type Ca = Vec<u8>;

pub struct Managed {
    clients: Clients,
    settings: watch::Receiver<Arc<Settings>>,
    served: Arc<Served>,
    host: String,
    secret_key: Key,
    secret: Arc<Cache<Child>>,
    configurations: [Arc<Cache<Child>>; 2],
    /// A version of the Secret and what it holds. Checking its signature every second would be most of an idle replica's work.
    checked: (Option<u64>, Option<(Ca, Arc<Pair>)>),
    serving: Option<Ca>,
    trusted_since: Option<(Ca, Instant)>,
    /// A last line for each caBundle, until both configurations have been written with it.
    comment: Option<String>,
}

impl Managed {
    /// `service` also names the webhook configurations, and with `-tls` the Secret.
    pub fn new(clients: Clients, service: &Key, settings: watch::Receiver<Arc<Settings>>, served: Arc<Served>) -> Self {
        let secret_key = service.sibling(&format!("{}-tls", service.name));
        let configurations = [
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        ];
        Self {
            clients,
            settings,
            served,
            host: format!("{}.{}.svc", service.name, service.namespace),
            secret: Cache::new(
                ApiResource::erase::<Secret>(&()),
                Selection::named(Some(&service.namespace), &secret_key.name),
                Child::whole,
            ),
            secret_key,
            configurations: configurations
                .map(|resource| Cache::new(resource, Selection::named(None, &service.name), Child::whole)),
            checked: (None, None),
            serving: None,
            trusted_since: None,
            comment: None,
        }
    }

    /// On `reconnect` it changes the text of each caBundle. An API server then makes a new client, and so new connections.
    pub async fn run(mut self, reconnect: Arc<Notify>) {
        let caches: Vec<_> = self.configurations.iter().chain([&self.secret]).cloned().collect();
        let changed = Arc::new(Notify::new());
        let notify = |changed: Arc<Notify>| move |_: &Key, _: Option<&Child>, _: Option<&Child>| changed.notify_one();
        let _subscriptions: Vec<_> = caches.iter().map(|cache| cache.subscribe(notify(changed.clone()))).collect();
        let watches =
            futures::future::join_all(caches.iter().map(|cache| cache.clone().run(self.clients.watches.clone())));
        let work = async {
            futures::future::join_all(caches.iter().map(|cache| cache.synced())).await;
            loop {
                match self.converge().await {
                    Ok(()) | Err(Error::Write(write::Error::Retry(_))) => {}
                    Err(error) => tracing::warn!(%error, "cannot keep the certificate current"),
                }
                tokio::select! {
                    _ = tokio::time::timeout(Duration::from_secs(1), changed.notified()) => {}
                    () = reconnect.notified() => self.comment = Some(format!("# {}\n", Timestamp::now())),
                }
            }
        };
        tokio::select! { _ = watches => {}, () = work => {} }
    }

    async fn converge(&mut self) -> Result<(), Error> {
        let now = Timestamp::now().as_second();
        let lifetime = self.settings.borrow().certificate.lifetime.0.as_secs() as i64;
        let secret = self.secret.get(&self.secret_key);
        let version = secret.as_ref().map(|secret| secret.version);
        if self.checked.0 != version {
            let stored = secret.as_ref().and_then(|secret| read(&secret.value(), &self.host));
            self.checked = (version, stored.map(|(ca, pair)| (ca, pair.into())));
        }
        let stored = self.checked.1.clone();
        let Some((ca, pair)) = stored.filter(|(_, pair)| now < renewal_time(pair.validity, lifetime)) else {
            return self.renew(secret.as_deref(), now, lifetime).await;
        };

        let needed: BTreeSet<Ca> = self.serving.iter().chain([&ca]).cloned().collect();
        let overlapping = now < pair.validity.from + BACKDATE + OVERLAP;
        let mut trusted = true;
        for cache in &self.configurations {
            for configuration in cache.all() {
                let mut webhooks = configuration.value()["webhooks"].take();
                let mut changed = self.comment.is_some();
                for webhook in webhooks.as_array_mut().into_iter().flatten() {
                    let present = certificates(&webhook["clientConfig"]["caBundle"]);
                    let lasting =
                        |ca: &&Ca| overlapping && Validity::of(ca).is_some_and(|validity| now < validity.until);
                    let wanted: BTreeSet<Ca> = present.iter().filter(lasting).chain(&needed).cloned().collect();
                    trusted &= present.contains(&ca);
                    changed |= wanted != present;
                    webhook["clientConfig"]["caBundle"] = bundle(wanted, self.comment.as_deref().unwrap_or_default());
                }
                if changed {
                    let patch = json!({"metadata": {"resourceVersion": configuration.version.to_string()}, "webhooks": webhooks});
                    ApiObject::new(&self.clients.calls, &cache.resource, &configuration.key).merge(&patch).await?;
                }
            }
        }

        self.comment = None;
        self.trusted_since.take_if(|(known, _)| !trusted || *known != ca);
        if trusted && self.trusted_since.get_or_insert_with(|| (ca.clone(), Instant::now())).1.elapsed() >= SETTLE {
            self.served.set(&pair);
            self.serving = Some(ca);
        }
        Ok(())
    }

    async fn renew(&self, old: Option<&Child>, now: i64, lifetime: i64) -> Result<(), Error> {
        let issued = issue(&self.host, now, lifetime)?;
        let encode = |pem: String| ByteString(pem.into_bytes());
        let mut secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self.secret_key.name},
            "data": {"ca.crt": encode(issued.ca), "tls.crt": encode(issued.certificate), "tls.key": encode(issued.key)},
        });
        let target = ApiObject::new(&self.clients.calls, &self.secret.resource, &self.secret_key);
        match old {
            None => target.create(secret).await?,
            Some(old) => {
                secret["metadata"]["resourceVersion"] = old.version.to_string().into();
                target.merge(&secret).await?
            }
        };
        tracing::info!(secret = %self.secret_key, "issued a CA and a certificate");
        Ok(())
    }
}

/// Two thirds into the certificate's life, or into a shorter one that the settings now ask for.
fn renewal_time(validity: Validity, lifetime: i64) -> i64 {
    let issued = validity.from + BACKDATE;
    issued + (validity.until - issued).min(lifetime) * 2 / 3
}

/// The Secret's CA and pair, if an API server would accept them for `host`.
fn read(secret: &Value, host: &str) -> Option<(Ca, Pair)> {
    let data = &secret["data"];
    let pair = Pair::parse(&bytes(&data["tls.crt"]), &bytes(&data["tls.key"])).ok()?;
    let ca = certificates(&data["ca.crt"]).pop_first()?;
    let leaf = rustls::server::ParsedCertificate::try_from(pair.key.cert.first()?).ok()?;
    let name = host.try_into().ok()?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(ca.clone().into()).ok()?;
    let algorithms = super::provider().signature_verification_algorithms.all;
    // Whether it is time to renew is decided apart, so this does not depend on the clock.
    let end = rustls::pki_types::UnixTime::since_unix_epoch(Duration::from_secs(pair.validity.until.try_into().ok()?));
    rustls::client::verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], end, algorithms).ok()?;
    rustls::client::verify_server_name(&leaf, &name).ok()?;
    Some((ca, pair))
}

fn bytes(base64: &Value) -> Vec<u8> {
    ByteString::deserialize(base64).map(|bytes| bytes.0).unwrap_or_default()
}

fn certificates(base64: &Value) -> BTreeSet<Ca> {
    pem::parse_many(bytes(base64)).unwrap_or_default().into_iter().map(pem::Pem::into_contents).collect()
}

fn bundle(certificates: BTreeSet<Ca>, comment: &str) -> Value {
    let blocks: Vec<_> = certificates.into_iter().map(|der| pem::Pem::new("CERTIFICATE", der)).collect();
    let text = pem::encode_many_config(&blocks, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF));
    json!(ByteString((text + comment).into_bytes()))
}
