//! A Tunnel's `spec.sessions`.

use std::time::Duration;

use super::MIN_DURATION;
use crate::{
    api::{
        Object, keys,
        tunnel::{Requirement, Requires, SessionsStatus, TunnelSessions},
    },
    model::{
        fault::{Cause, Faults},
        span::Span,
    },
};

pub const SESSIONS_FIELD: &str = "spec.sessions.required";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SessionRules {
    pub max_duration: Option<Duration>,
    pub requirements: Requirements,
}

/// What a Tunnel or a rule of the policy asks of every Session.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Requirements {
    pub approval: bool,
    pub reason: bool,
}

impl Requirements {
    pub fn new(approval: Option<Requirement>, reason: Option<Requirement>) -> Self {
        Self { approval: approval == Some(Requirement::Required), reason: reason == Some(Requirement::Required) }
    }

    pub fn of_status(status: &SessionsStatus) -> Self {
        Self { approval: status.requires == Requires::Approval, reason: status.requires_reason }
    }

    pub fn and(self, other: Self) -> Self {
        Self { approval: self.approval || other.approval, reason: self.reason || other.reason }
    }

    pub fn include(self, other: Self) -> bool {
        self.and(other) == self
    }
}

impl SessionRules {
    pub fn check(given: TunnelSessions, faults: &mut Faults) -> Option<Self> {
        let max_duration =
            Span::check("spec.sessions.maxDuration", given.max_duration, MIN_DURATION..=Duration::MAX, faults);
        let rules = Self { max_duration, requirements: Requirements::new(given.approval, given.reason) };
        if given.required == Some(false) && rules.requirements != Requirements::default() {
            let message = "is false, so no approval or reason would be asked for; write true, or remove those fields";
            faults.add(Cause::Invalid, SESSIONS_FIELD, message);
        }
        // The API server may drop a misspelt field, and a default would then leave the Tunnel open.
        faults.require(SESSIONS_FIELD, given.required, "write true or false")?.then_some(rules)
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
