//! A public DNS name that Tollgate publishes something under.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{destination::Host, names};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Domain(String);

impl Domain {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The labels of `host` that stand before this domain, if it is under it.
    pub fn subdomain_of<'a>(&self, host: &'a str) -> Option<&'a str> {
        host.strip_suffix(&self.0)?.strip_suffix('.')
    }

    /// Why this is not allowed by the list in `setting`, if the list has anything and this is outside it.
    pub fn outside(&self, allowed: &[Self], setting: &str) -> Option<String> {
        if allowed.is_empty() || allowed.iter().any(|domain| domain == self || domain.subdomain_of(&self.0).is_some()) {
            return None;
        }
        let allowed = allowed.iter().map(Self::as_str).collect::<Vec<_>>().join(", ");
        Some(format!("{} is outside {setting}; use a name under {allowed}", self.0))
    }
}

impl TryFrom<String> for Domain {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        match Host::parse(&typed) {
            Ok(Host::Name(name)) if names::is_subdomain(&name) => Ok(Self(name)),
            _ => Err("must be a DNS name such as app.example.com, without scheme, port, path, '*' or '_'".into()),
        }
    }
}
