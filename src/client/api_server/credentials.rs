//! Keeps the user's credentials current. kube runs a plugin three times at the start, and never after a 401.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Config, config::AuthInfo};
use tokio::sync::Mutex;

use super::{
    Error, oidc,
    plugin::{self, Stderr},
    transport::Transport,
};
use crate::client::kubeconfig::UserEntry;

/// Between attempts that give nothing that the API server accepts.
const BACKOFF: Duration = Duration::from_secs(3);
/// As often as kubectl reads a `tokenFile`.
const TOKEN_FILE_LIFETIME: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// A user is waiting.
    Foreground,
    Background,
}

pub struct Credentials {
    config: Config,
    user: Option<UserEntry>,
    /// Locked while a plugin runs, so that only one does.
    last: Arc<Mutex<Option<Attempt>>>,
}

struct Attempt {
    result: Result<Arc<Transport>, Error>,
    ended: Instant,
    is_first: bool,
}

impl Attempt {
    fn should_repeat(&self, urgency: Urgency) -> bool {
        let may_retry = urgency == Urgency::Foreground && self.ended.elapsed() >= BACKOFF;
        match &self.result {
            Err(_) => may_retry,
            Ok(transport) if !transport.is_rejected() && !transport.has_expired() => false,
            // A plugin's first answer may come from its own stale cache.
            Ok(transport) => may_retry || self.is_first || transport.was_accepted(),
        }
    }
}

impl Credentials {
    pub fn new(config: Config, user: Option<UserEntry>) -> Self {
        Self { config, user, last: Arc::default() }
    }

    /// The transport in use, unless a sign-in is under way or has failed.
    pub fn latest(&self) -> Option<Arc<Transport>> {
        self.last.try_lock().ok()?.as_ref()?.result.clone().ok()
    }

    pub async fn transport(&self, urgency: Urgency) -> Result<Arc<Transport>, Error> {
        let mut last = self.last.clone().lock_owned().await;
        if let Some(attempt) = last.as_ref().filter(|attempt| !attempt.should_repeat(urgency)) {
            return attempt.result.clone();
        }
        let (config, user) = (self.config.clone(), self.user.clone());
        // In a task of its own, so that a sign-in outlives the request that started it.
        let attempt = tokio::spawn(async move {
            let has_failed = last.as_ref().is_some_and(|attempt| attempt.result.is_err());
            let result = sign_in(config, user, if has_failed { Stderr::OnlyPrompts } else { Stderr::Shown }).await;
            let result = result.map(Arc::new);
            *last = Some(Attempt { result: result.clone(), ended: Instant::now(), is_first: last.is_none() });
            result
        });
        attempt.await.map_err(|error| Error::Credentials(error.to_string()))?
    }
}

/// Replaces a token file, a plugin or an OIDC provider with what it gives. The order of precedence is kubectl's.
async fn sign_in(mut config: Config, entry: Option<UserEntry>, stderr: Stderr) -> Result<Transport, Error> {
    let user = &mut config.auth_info;
    let exec = user.exec.take().filter(|_| !has_static_credentials(user));
    let mut expiry = None;
    if let Some(path) = user.token_file.take() {
        match std::fs::read_to_string(&path) {
            Ok(token) => user.token = Some(token.trim().into()),
            Err(_) if user.token.is_some() => {}
            Err(error) => {
                return Err(Error::Credentials(format!("cannot read the tokenFile {path}: {error}; sign in again")));
            }
        }
        expiry = Some(Timestamp::now() + TOKEN_FILE_LIFETIME);
    } else if let Some(exec) = exec {
        let credential = plugin::run(&exec, stderr).await.map_err(Error::Credentials)?;
        expiry = credential.expiry();
        user.token = credential.token.filter(|token| !token.is_empty()).map(Into::into);
        let encode = |pem: Option<String>| pem.filter(|pem| !pem.is_empty()).map(|pem| BASE64_STANDARD.encode(pem));
        user.client_certificate_data = encode(credential.client_certificate_data);
        user.client_key_data = encode(credential.client_key_data).map(Into::into);
    } else if let Some(entry) = entry
        && user.auth_provider.take_if(|provider| provider.name == "oidc").is_some()
    {
        let token = oidc::id_token(&entry).await.map_err(|error| Error::without_token(&format!("{error:#}")))?;
        expiry = oidc::expiry(&token);
        user.token = Some(token.into());
    }
    Transport::new(config, expiry)
}

fn has_static_credentials(user: &AuthInfo) -> bool {
    user.token.is_some()
        || user.username.is_some()
        || user.client_certificate.is_some()
        || user.client_certificate_data.is_some()
}
