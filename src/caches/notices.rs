//! The Secret with the URL and the key of each endpoint for notices.

use std::collections::BTreeMap;

use hyper::Uri;
use k8s_openapi::ByteString;

use super::Caches;
use crate::{
    model::settings::notices::{Endpoint, Format},
    record::notice::SigningKey,
    runtime::{cache::Record, raw::RawObject, web},
};

pub struct NoticeSecret(BTreeMap<String, ByteString>);

impl NoticeSecret {
    pub(super) fn read(secret: &RawObject<'_>) -> Option<Self> {
        secret.fields.get_within("data", usize::MAX).ok()?.map(Self)
    }

    /// A file that became a key has often kept a BOM or a line's end.
    fn text(&self, key: &str) -> Option<&str> {
        Some(str::from_utf8(&self.0.get(key)?.0).ok()?.trim_start_matches('\u{feff}').trim())
    }
}

impl Record for NoticeSecret {
    fn reduced(self) -> Option<Self> {
        Some(self)
    }
}

pub struct Credentials {
    pub url: Uri,
    pub key: Option<SigningKey>,
    /// In PEM.
    pub authority: Option<String>,
}

impl Caches {
    /// An error names the key of the Secret, and never its value.
    pub fn notice_credentials(&self, Endpoint { name, format, .. }: &Endpoint) -> Result<Credentials, String> {
        let secret = self.notice_secrets.get(&self.notice_secret);
        let text = |suffix: &str| secret.as_ref()?.text(&format!("{name}.{suffix}"));
        let lacks =
            |suffix: &str, what: &str| format!("Secret {} needs {what} under {name}.{suffix}", self.notice_secret);
        let key =
            || text("key").and_then(SigningKey::parse).ok_or_else(|| lacks("key", "24 bytes or more, in base64,"));
        Ok(Credentials {
            url: text("url").and_then(web::parse_url).ok_or_else(|| lacks("url", "an http or https URL"))?,
            key: (*format == Format::Json).then(key).transpose()?,
            authority: text("ca.crt").map(String::from),
        })
    }

    /// Each endpoint in the settings, and whether the Secret has what it needs.
    pub fn notice_endpoints(&self) -> Vec<(String, bool)> {
        let settings = self.settings.borrow().clone();
        settings
            .notices
            .iter()
            .map(|endpoint| (endpoint.name.clone(), self.notice_credentials(endpoint).is_ok()))
            .collect()
    }
}
