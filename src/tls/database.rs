//! TLS on both sides of the sidecar.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, pem::PemObject},
    sign::SingleCertAndKey,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Pair, pinned::new_identity, provider, verifier::AnyName};

/// What is checked of the database's certificate.
#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

static SYSTEM_ISSUERS: LazyLock<Arc<RootCertStore>> =
    LazyLock::new(|| issuers(rustls_native_certs::load_native_certs().certs));

fn issuers(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    store.into()
}

/// It trusts `authority`, which is PEM, or else the system's.
pub fn connector(check: Check, authority: Option<&str>) -> Result<TlsConnector> {
    let given = authority.map(|pem| issuers(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()));
    ensure!(given.as_ref().is_none_or(|issuers| !issuers.is_empty()), "its ca.crt holds no certificate in PEM");
    ensure!(
        check != Check::Issuer || given.is_some(),
        "anyone can get a certificate from a public authority, so verify-ca needs ca.crt"
    );
    let algorithms = provider().signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
    let builder = match check {
        Check::IssuerAndName => builder.with_root_certificates(given.unwrap_or_else(|| SYSTEM_ISSUERS.clone())),
        // As in libpq, `require` checks the issuer where one is given.
        Check::Issuer | Check::Nothing => {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName { issuers: given, algorithms }))
        }
    };
    Ok(Arc::new(builder.with_no_client_auth()).into())
}

/// With a certificate that proves nothing. The way from the client is already encrypted and authenticated.
pub fn acceptor() -> Result<TlsAcceptor> {
    let identity = new_identity()?;
    let pair = Pair::parse(identity.certificate.as_bytes(), identity.private_key.as_bytes())?;
    let builder = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(pair.key)))).into())
}
