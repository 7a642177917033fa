//! The webhook's certificate: issued and renewed by Tollgate, or read from files. `pinned` is the client for Sessions.

#[cfg(unix)]
pub mod database;
pub mod files;
mod issue;
pub mod managed;
pub mod pinned;
mod verifier;

use std::sync::Arc;

use parking_lot::RwLock;
use prometheus::Gauge;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use crate::runtime::metrics::Metrics;

/// No variant carries what was read, as that may be a key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the certificate is not complete PEM")]
    Certificate,
    #[error("the key is not complete PEM")]
    Key,
    #[error("the key does not fit the certificate: {0}")]
    Mismatch(rustls::Error),
}

/// The one that kube's client uses, so the binary holds one. It lacks post-quantum key exchange.
///
/// A client sends a key of its first group, and a server that lacks that group asks again, which takes a round trip.
/// rustls would start with P-384, which is slow and which Envoy and PostgreSQL lack. They all have P-256.
#[allow(deprecated)]
pub fn provider() -> CryptoProvider {
    use rustls::crypto::ring::{default_provider, kx_group::*};
    CryptoProvider { kx_groups: vec![SECP256R1, X25519, SECP384R1], ..default_provider() }
}

/// When a certificate is valid, in Unix seconds.
#[derive(Clone, Copy)]
struct Validity {
    from: i64,
    until: i64,
}

impl Validity {
    fn of(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let validity = certificate.validity();
        Some(Self { from: validity.not_before.timestamp(), until: validity.not_after.timestamp() })
    }
}

/// A certificate chain with the key that fits it.
#[derive(Clone)]
struct Pair {
    key: Arc<CertifiedKey>,
    validity: Validity,
}

impl Pair {
    fn parse(chain: &[u8], key: &[u8]) -> Result<Self, Error> {
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().map_err(|_| Error::Certificate)?;
        let validity = chain.first().and_then(|leaf| Validity::of(leaf)).ok_or(Error::Certificate)?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| Error::Key)?;
        Ok(Self { key: CertifiedKey::from_der(chain, key, &provider()).map_err(Error::Mismatch)?.into(), validity })
    }
}

/// The pair that new connections get.
#[derive(Debug)]
pub struct Served {
    current: RwLock<Option<Arc<CertifiedKey>>>,
    expiry: Gauge,
}

impl Served {
    pub fn new(metrics: &Metrics) -> prometheus::Result<Arc<Self>> {
        let name = "tollgate_certificate_expiry_timestamp_seconds";
        let expiry = metrics.single_gauge(name, "When the certificate being served expires.")?;
        Ok(Arc::new(Self { current: RwLock::default(), expiry }))
    }

    pub fn is_loaded(&self) -> bool {
        self.current.read().is_some()
    }

    pub fn acceptor(self: Arc<Self>) -> Result<TlsAcceptor, rustls::Error> {
        let builder = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    fn set(&self, pair: &Pair) {
        let old = self.current.write().replace(pair.key.clone());
        if old.is_none_or(|old| old.cert != pair.key.cert) {
            self.expiry.set(pair.validity.until as f64);
            tracing::info!(expires = pair.validity.until, "serving a new certificate");
        }
    }
}

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.read().clone()
    }
}

#[cfg(all(test, unix))]
mod tests {
    use rustls::{HandshakeKind, crypto::ring::kx_group::SECP256R1, sign::SingleCertAndKey};

    use super::*;

    /// PostgreSQL before 18, and Envoy's FIPS build, have only this group.
    #[tokio::test]
    async fn a_handshake_takes_one_round_trip() {
        let identity = pinned::new_identity().unwrap();
        let pair = Pair::parse(identity.certificate.as_bytes(), identity.private_key.as_bytes()).unwrap();
        let provider = CryptoProvider { kx_groups: vec![SECP256R1], ..provider() };
        let builder = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let config =
            builder.unwrap().with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(pair.key)));
        let server = TlsAcceptor::from(Arc::new(config));
        let stream = || {
            let (ours, theirs) = tokio::io::duplex(1 << 16);
            (ours, tokio::spawn(server.accept(theirs)))
        };
        let ((to_envoy, _envoy), (to_database, _database)) = (stream(), stream());
        let session = pinned::Connector::new(&identity).unwrap().connect("a", to_envoy).await.unwrap();
        let connector = database::connector(database::Check::Nothing, None).unwrap();
        let login = connector.connect("a".try_into().unwrap(), to_database).await.unwrap();
        assert_eq!([session, login].map(|tls| tls.get_ref().1.handshake_kind()), [Some(HandshakeKind::Full); 2]);
    }
}
