//! kube's TLS settings, with the two kinds of certificate that kubectl takes and rustls does not.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{Config, client::ConfigExt, config::AuthInfo};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;

use super::error::KEYS;

/// The curve's object identifier, in DER.
const P_521: &[u8] = &[0x06, 0x05, 0x2b, 0x81, 0x04, 0x00, 0x23];

pub fn client_config(config: &Config) -> Result<ClientConfig> {
    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo::default();
    let mut tls = anonymous.rustls_client_config()?;
    let provider = tls.crypto_provider().clone();
    if let Some(identity) = identity(&config.auth_info, &provider)? {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    if let (Some(trusted), None, false) = (&config.root_cert, &config.root_cert_file, config.accept_invalid_certs) {
        let verifier = Verifier::new(trusted, provider)?;
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    Ok(tls)
}

/// rustls would parse the certificate, and refuse X.509 v1 as MicroK8s issues it. Judging it is the server's job.
fn identity(user: &AuthInfo, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
    let certificate = read("client-certificate", user.client_certificate_data.as_deref(), &user.client_certificate)?;
    let key = read("client-key", user.client_key_data.as_ref().map(ExposeSecret::expose_secret), &user.client_key)?;
    let (certificate, key) = match (certificate, key) {
        (Some(certificate), Some(key)) => (certificate, key),
        (Some(_), None) => bail!("client-certificate has no client-key"),
        (None, _) => return Ok(None),
    };
    let chain = CertificateDer::pem_slice_iter(&certificate).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty()).context("client-certificate holds no PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(&key).ok().context("client-key holds no PEM key")?;
    ensure!(
        memchr::memmem::find(key.secret_der(), P_521).is_none(),
        "client-key has the curve P-521, which Tollgate lacks; {KEYS}"
    );
    let key = provider.key_provider.load_private_key(key).context("client-key")?;
    Ok(Some(CertifiedKey::new(chain, key)))
}

fn read(field: &str, data: Option<&str>, path: &Option<String>) -> Result<Option<Vec<u8>>> {
    match (data, path) {
        (Some(data), _) => {
            BASE64_STANDARD.decode(data).map(Some).ok().with_context(|| format!("{field}-data is not base64"))
        }
        (None, Some(path)) => std::fs::read(path).map(Some).with_context(|| format!("{field} {path}")),
        (None, None) => Ok(None),
    }
}

/// Also accepts a server whose own certificate is among the trusted ones, if its name and dates are right.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<Vec<u8>>,
    by_chain: Arc<WebPkiServerVerifier>,
}

impl Verifier {
    fn new(trusted: &[Vec<u8>], provider: Arc<CryptoProvider>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().map(|der| CertificateDer::from(&der[..])));
        let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().ok();
        Ok(Self { trusted: trusted.into(), by_chain: by_chain.context("certificate-authority holds no certificate")? })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.trusted.iter().any(|trusted| *trusted == **certificate) {
            return self.by_chain.verify_server_cert(certificate, intermediates, name, ocsp, now);
        }
        verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        match x509_parser::parse_x509_certificate(certificate) {
            Ok((_, parsed)) if parsed.validity().is_valid() => Ok(ServerCertVerified::assertion()),
            _ => Err(CertificateError::Expired.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}
