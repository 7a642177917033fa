//! A Tunnel's `spec.sessions`.

use std::time::Duration;

use super::MIN_DURATION;
use crate::{
    api::{Object, keys, tunnel::TunnelSessions},
    model::{
        fault::{Cause, Faults},
        span::Span,
    },
};

pub const SESSIONS_FIELD: &str = "spec.sessions.required";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SessionRules {
    pub max_duration: Option<Duration>,
}

impl SessionRules {
    pub fn check(given: TunnelSessions, faults: &mut Faults) -> Option<Self> {
        let max_duration =
            Span::check("spec.sessions.maxDuration", given.max_duration, MIN_DURATION..=Duration::MAX, faults);
        // The API server may drop a misspelt field, and a default would then leave the Tunnel open.
        faults.require(SESSIONS_FIELD, given.required, "write true or false")?.then_some(Self { max_duration })
    }
}

/// The annotation that counts the edits which have ended the Tunnel's Sessions.
pub fn sessions_revision(tunnel: &Object) -> Option<i64> {
    tunnel.metadata.annotation(keys::SESSIONS_REVISION)?.parse().ok()
}

/// Whether a Tunnel that required Sessions has lost the field. Only `required: false` opens it.
pub fn has_lost_sessions(tunnel: &Object) -> bool {
    tunnel.metadata.annotation(keys::REQUIRES_SESSIONS) == Some("true") && tunnel.spec["sessions"].is_null()
}

pub fn check_sessions_are_kept(tunnel: &Object, faults: &mut Faults) {
    if has_lost_sessions(tunnel) {
        faults.add(Cause::Required, SESSIONS_FIELD, "was true, and is now missing; write true or false");
    }
}
