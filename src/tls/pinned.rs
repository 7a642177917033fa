//! TLS to an Envoy that knows the client by its public key.

use std::{io, sync::Arc};

use rustls::{ClientConfig, client::Resumption, pki_types::ServerName, sign::SingleCertAndKey};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{Error, Pair, provider, verifier::AnyName};
use crate::model::session::keys::Identity;

/// A new P-256 key. Envoy ignores the certificate's names and dates.
pub fn new_identity() -> Result<Identity, rcgen::Error> {
    let signing_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let cert = rcgen::CertificateParams::default().self_signed(&signing_key)?;
    Ok(Identity {
        certificate: cert.pem(),
        private_key: signing_key.serialize_pem(),
        public_key: signing_key.public_key_pem(),
    })
}

#[derive(Clone)]
pub struct Connector(TlsConnector);

impl Connector {
    pub fn new(identity: &Identity) -> Result<Self, Error> {
        let pair = Pair::parse(identity.certificate.as_bytes(), identity.private_key.as_bytes())?;
        let mut provider = provider();
        // Given a choice, Envoy asks again for the group that it prefers.
        provider.kx_groups.truncate(1);
        // Envoy's key is no secret, so its certificate proves nothing. Kubernetes has already authenticated the way to
        // the pod, and what the client signs is of no use in another connection.
        let verifier = AnyName { issuers: None, algorithms: provider.signature_verification_algorithms };
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(Error::Mismatch)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair.key)));
        config.resumption = Resumption::disabled();
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(&self, name: &str, stream: S) -> io::Result<TlsStream<S>> {
        self.0.connect(ServerName::try_from(name.to_string()).map_err(io::Error::other)?, stream).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn envoy_is_given_no_choice_of_group() {
        let connector = Connector::new(&new_identity().unwrap()).unwrap();
        let groups = connector.0.config().crypto_provider().kx_groups.iter().map(|group| group.name());
        assert_eq!(Vec::from_iter(groups), [rustls::NamedGroup::secp256r1]);
    }
}
