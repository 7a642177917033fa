//! The kubeconfig's `auth-provider: oidc`. A refresh token may work only once, so the file always has the latest.

use std::{collections::HashMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::*};
use hyper::{
    Request, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE},
    http::request::Builder,
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::config::AuthInfo;
use serde_json::{Value, json};
use url::form_urlencoded::{Serializer, byte_serialize};

use crate::{
    client::kubeconfig::{File, UserEntry},
    runtime::web,
};

/// A token is refreshed this long before it expires, as in kubectl.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// When to replace a token.
pub fn expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    Timestamp::from_second(seconds as i64).ok()?.checked_sub(MARGIN).ok()
}

/// The stored token, or a new one if that has expired.
pub async fn id_token(user: &UserEntry) -> Result<String> {
    if let Some(token) = Provider::read(user)?.current_token() {
        return Ok(token);
    }
    let unsaved = || format!("cannot save a new token in {}", user.path.display());
    // Before the refresh token is used up.
    fs::File::options().write(true).open(&user.path).with_context(unsaved)?;
    let _lock = lock(&user.path).await.with_context(unsaved)?;
    let provider = Provider::read(user)?;
    if let Some(token) = provider.current_token() {
        return Ok(token);
    }
    let tokens = provider.refresh().await?;
    let token = tokens["id_token"].as_str().context("its issuer's answer has no id_token")?;
    let refresh_token = tokens["refresh_token"].as_str().filter(|token| !token.is_empty());
    let config = json!({"id-token": token, "refresh-token": refresh_token.or(provider.get("refresh-token").ok())});
    File::read(&user.path)?.save_provider_config(&user.name, &config).with_context(unsaved)?;
    Ok(token.into())
}

/// Every running `connect` finds the token expired at the same moment. kubectl's own lock is a file's existence, and
/// would outlive a process that is killed.
async fn lock(kubeconfig: &Path) -> Result<fs::File> {
    let name = kubeconfig.file_name().unwrap_or_default().to_string_lossy();
    let file = fs::File::create(kubeconfig.with_file_name(format!(".{name}.tollgate-lock")))?;
    Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
}

struct Provider {
    config: HashMap<String, String>,
    file: File,
}

impl Provider {
    fn read(user: &UserEntry) -> Result<Self> {
        let file = File::read(&user.path)?;
        let provider = file.decode::<AuthInfo>("user", &user.name).transpose()?.and_then(|user| user.auth_provider);
        Ok(Self { config: provider.context("it has been removed")?.config, file })
    }

    fn get(&self, key: &str) -> Result<&str> {
        self.config.get(key).map(String::as_str).with_context(|| format!("it has no {key}"))
    }

    fn current_token(&self) -> Option<String> {
        self.config.get("id-token").filter(|token| expiry(token).is_some_and(|time| time > Timestamp::now())).cloned()
    }

    async fn refresh(&self) -> Result<Value> {
        let (client, refresh_token) = (self.get("client-id")?, self.get("refresh-token")?);
        let discovery =
            format!("{}/.well-known/openid-configuration", self.get("idp-issuer-url")?.trim_end_matches('/'));
        let (status, metadata) = self.send(&discovery, Request::builder(), String::new()).await?;
        let endpoint = metadata["token_endpoint"].as_str().with_context(|| format!("{discovery} answers {status}"))?;
        let form = |more: &[(&str, &str)]| {
            let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
            Serializer::new(String::new()).extend_pairs(grant).extend_pairs(more).finish()
        };
        let post = || Request::builder().method("POST").header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        // Issuers differ in where they take the client's credentials, so kubectl tries both places.
        let secret = self.get("client-secret").unwrap_or_default();
        let [user, password] = [client, secret].map(|text| String::from_iter(byte_serialize(text.as_bytes())));
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        let (mut status, mut answer) = self.send(endpoint, post().header(AUTHORIZATION, basic), form(&[])).await?;
        if !status.is_success() {
            let credentials = [("client_id", client), ("client_secret", secret)];
            let body = form(&credentials[..if secret.is_empty() { 1 } else { 2 }]);
            (status, answer) = self.send(endpoint, post(), body).await?;
        }
        ensure!(status.is_success(), "its issuer answers {status} {}", answer["error"].as_str().unwrap_or_default());
        Ok(answer)
    }

    async fn send(&self, url: &str, request: Builder, body: String) -> Result<(StatusCode, Value)> {
        let parsed = web::parse_url(url).with_context(|| format!("{url} is not a URL"))?;
        let answer = web::send(&parsed, self.authority()?.as_deref(), request, body).await;
        let (status, body) = answer.with_context(|| format!("cannot reach {url}"))?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    fn authority(&self) -> Result<Option<Vec<u8>>> {
        if let Ok(data) = self.get("idp-certificate-authority-data") {
            return BASE64_STANDARD.decode(data).map(Some).context("idp-certificate-authority-data");
        }
        let path = self.get("idp-certificate-authority").ok().map(|path| self.file.resolve(path));
        path.map(|path| fs::read(&path).with_context(|| format!("idp-certificate-authority {path}"))).transpose()
    }
}
