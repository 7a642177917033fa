use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{
    session::{MIN_DURATION, rules::SessionRules},
    span::Span,
};

const HOUR: u64 = 3600;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SessionSettings {
    /// The length of a Session that asks for none, cut to the longest that is allowed. Defaults to 8h.
    pub default_duration: Span,
    /// The longest Session. Defaults to 12h.
    pub max_duration: Span,
    /// How long a request waits for approval before it lapses. Defaults to 1h.
    pub approval_timeout: Span,
    /// How long a Session stays on record after its end. Defaults to 72h.
    pub retain: Span,
    /// The names of AWS IAM roles whose trust policy fixes each person's session name, so that colleagues who share one can
    /// approve each other. The roles of IAM Identity Center need no entry.
    pub roles_with_personal_session_names: Vec<String>,
}

impl Default for SessionSettings {
    fn default() -> Self {
        Self {
            default_duration: Span::seconds(8 * HOUR),
            max_duration: Span::seconds(12 * HOUR),
            approval_timeout: Span::seconds(HOUR),
            retain: Span::seconds(72 * HOUR),
            roles_with_personal_session_names: Vec::new(),
        }
    }
}

impl SessionSettings {
    /// The longest Session on a Tunnel, and the field that says so.
    pub fn limit(&self, tunnel: SessionRules) -> (Duration, &'static str) {
        match tunnel.max_duration {
            Some(max) if max < self.max_duration.0 => (max, "the Tunnel's spec.sessions.maxDuration"),
            _ => (self.max_duration.0, "sessions.maxDuration in Tollgate's settings"),
        }
    }

    pub(super) fn contradiction(&self) -> Option<(&'static str, &'static str)> {
        let spans = [
            ("sessions.defaultDuration", self.default_duration),
            ("sessions.maxDuration", self.max_duration),
            ("sessions.approvalTimeout", self.approval_timeout),
            ("sessions.retain", self.retain),
        ];
        spans.into_iter().find(|(_, span)| span.0 < MIN_DURATION).map(|(key, _)| (key, "is too short; use 5s or more"))
    }
}
