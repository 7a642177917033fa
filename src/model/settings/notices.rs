use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    api::session::SessionEvent,
    model::{names, policy::rule::NamespacePattern},
};

/// Each adds to the status of every Session that it is told of.
const MAX_ENDPOINTS: usize = 50;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    /// The Secret `tollgate-notices` has its URL under `NAME.url`, and for `json` its key under `NAME.key`. Required.
    pub name: String,
    /// `json` is signed, in the Standard Webhooks form. The others are messages for an incoming webhook. Required.
    pub format: Format,
    /// The Sessions' namespaces, in which `*` stands for any characters. Defaults to all.
    #[serde(default)]
    pub namespaces: Vec<NamespacePattern>,
    /// Any of `requested`, `approved`, `denied`, `started`, `ended` and `closed`. Defaults to all but `closed`.
    pub events: Option<Vec<SessionEvent>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Slack,
    Mattermost,
    Teams,
}

impl Endpoint {
    pub fn wants(&self, namespace: &str, event: SessionEvent) -> bool {
        NamespacePattern::any_or_none(&self.namespaces, namespace)
            && self.events.as_ref().map_or(event != SessionEvent::Closed, |events| events.contains(&event))
    }
}

/// The key that is wrong, and why.
pub(super) fn contradiction(endpoints: &[Endpoint]) -> Option<(String, &'static str)> {
    endpoints.iter().enumerate().find_map(|(index, Endpoint { name, .. })| {
        let problem = if index == MAX_ENDPOINTS {
            "is past the limit of 50 endpoints; remove some"
        } else if !names::is_dns_label(name) {
            "is not a name; use lower-case letters, digits and -"
        } else if endpoints[..index].iter().any(|earlier| earlier.name == *name) {
            "is another endpoint's; choose another"
        } else {
            return None;
        };
        Some((format!("notices[{index}].name"), problem))
    })
}
