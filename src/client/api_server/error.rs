//! Why a request got no answer from the API server.

use std::{error::Error as StdError, io, time::Duration};

use rustls::{AlertDescription, CertificateError};

pub(super) const KEYS: &str = "ask for one with RSA, P-256, P-384 or Ed25519";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The kubeconfig's user cannot be used. The text has the remedy.
    #[error("{0}")]
    Credentials(String),
    #[error("the API server {url} does not accept your credentials; sign in again, or get a new kubeconfig")]
    Unauthorized { url: String },
    #[error("cannot trust the API server {url}: {cause}; {remedy}")]
    Untrusted { url: String, cause: String, remedy: &'static str },
    #[error("cannot reach the API server {url}: {cause}; check your network, VPN and proxy")]
    Unreachable { url: String, cause: String },
    #[error(
        "the API server {url} does not answer within {timeout:?}; check your network and VPN, or raise --request-timeout"
    )]
    TimedOut { url: String, timeout: Duration },
}

impl Error {
    pub(super) fn of_request(url: &str, error: &(dyn StdError + 'static)) -> Self {
        let url = url.into();
        let chain: Vec<_> = std::iter::successors(Some(error), |error| cause_of(*error)).collect();
        if let Some(error) = chain.iter().find_map(|error| error.downcast_ref::<kube::client::AuthError>()) {
            return Self::of_provider(error);
        }
        match chain.iter().find_map(|error| error.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(problem)) => {
                let (cause, remedy) = match problem {
                    CertificateError::UnknownIssuer | CertificateError::BadSignature => (
                        "an unknown authority signed its certificate".into(),
                        "get a new kubeconfig, with the cluster's CA",
                    ),
                    CertificateError::NotValidForNameContext { .. } => {
                        (problem.to_string(), "set tls-server-name in the kubeconfig to one of those")
                    }
                    CertificateError::UnsupportedSignatureAlgorithmContext { .. }
                    | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
                        ("its certificate is signed in a way that Tollgate lacks, as with the curve P-521".into(), KEYS)
                    }
                    _ => (problem.to_string(), "check this machine's clock, or get a new kubeconfig"),
                };
                Self::Untrusted { url, cause, remedy }
            }
            Some(rustls::Error::AlertReceived(AlertDescription::HandshakeFailure)) => {
                let cause = "it has no cipher or kind of key in common with Tollgate, as with the curve P-521".into();
                Self::Untrusted { url, cause, remedy: KEYS }
            }
            Some(rustls::Error::AlertReceived(_)) => Self::Unauthorized { url },
            _ => Self::Unreachable { url, cause: chain.last().map(ToString::to_string).unwrap_or_default() },
        }
    }

    pub(super) fn of_provider(error: &kube::client::AuthError) -> Self {
        let cause = match error {
            // Its own text has the command's output, which may hold a token.
            kube::client::AuthError::AuthExecRun { cmd, out } => format!("{cmd} ended with {}", out.status),
            other => other.to_string(),
        };
        Self::without_token(&cause)
    }

    pub(super) fn without_token(cause: &str) -> Self {
        Self::Credentials(format!("the kubeconfig's auth-provider gives no token: {cause}; sign in again"))
    }
}

/// An I/O error's `source` skips the error that it wraps.
fn cause_of<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}
