//! Turns faults, violations and failed steps into conditions.

use crate::{
    caches::registry::{self, Watched},
    model::{fault::Faults, policy::Violation},
    runtime::{cache::State, controller::Failure, write::Error},
    status::{conditions::Finding, reason::Reason},
};

/// The step that writes the object's own labels. The object works without them.
pub const DECORATE: &str = "decorate";

/// Why a failed step makes the object not ready, if it does.
pub fn failed(failure: Option<&Failure>) -> Option<Finding> {
    let failure = failure.filter(|failure| failure.step != DECORATE)?;
    Some(match failure.error {
        Error::Foreign { .. } | Error::Unwatched { .. } => of_error(&failure.error),
        _ => Finding::no(Reason::StepFailed, failure.to_string()),
    })
}

pub fn of_error(error: &Error) -> Finding {
    let reason = match error {
        Error::Foreign { .. } => Reason::Conflict,
        Error::Unwatched { .. } => Reason::WatchFailed,
        Error::Stale | Error::TooLarge { .. } | Error::Call { .. } => Reason::StepFailed,
    };
    Finding::no(reason, error.to_string())
}

pub fn invalid(faults: &Faults) -> Finding {
    Finding::no(Reason::Invalid, faults.to_string())
}

/// A violation that is enforced as the error, and one that is waived as the PolicyWarning condition.
pub fn enforce(violation: Option<Violation>, reason: Reason) -> Result<Option<Finding>, Finding> {
    match violation {
        None => Ok(None),
        Some(Violation { fault, enforced: true }) => Err(Finding::no(reason, fault.to_string())),
        Some(Violation { fault, enforced: false }) => Ok(Some(Finding::yes(reason, fault.to_string()))),
    }
}

/// The PolicyWarning condition of a Proxy or a Function, and what forbids making its Deployment.
pub fn screen_workload(faults: &Faults, violation: Option<Violation>) -> (Option<Finding>, Option<Finding>) {
    match enforce(violation, Reason::Denied) {
        _ if !faults.is_empty() => (None, Some(invalid(faults))),
        Ok(warning) => (warning, None),
        Err(denied) => (None, Some(denied)),
    }
}

/// Why objects of another project's kind cannot be used in `namespace`, if they cannot.
pub fn unusable(cache: &dyn Watched, namespace: &str, project: &str) -> Option<Finding> {
    if cache.state(namespace) == State::Missing {
        return Some(Finding::no(
            Reason::CrdMissing,
            format!("the CRD {} is missing; install {project}", cache.name()),
        ));
    }
    registry::check(cache, namespace).err().as_ref().map(of_error)
}
