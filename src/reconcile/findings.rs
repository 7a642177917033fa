//! Turns faults, violations and failed steps into conditions.

use crate::{
    model::{fault::Faults, policy::Violation},
    runtime::{controller::Failure, write::Error},
    status::{conditions::Finding, reason::Reason},
};

/// The step that writes the object's own labels. The object works without them.
pub const DECORATE: &str = "decorate";

/// Why a failed step makes the object not ready, if it does.
pub fn failed(failure: Option<&Failure>) -> Option<Finding> {
    match failure.filter(|failure| failure.step != DECORATE)? {
        Failure { error: error @ Error::Foreign { .. }, .. } => Some(Finding::no(Reason::Conflict, error.to_string())),
        failure => Some(Finding::no(Reason::StepFailed, failure.to_string())),
    }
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

pub fn missing_crd(resource: &kube::api::ApiResource, project: &str) -> Finding {
    Finding::no(
        Reason::CrdMissing,
        format!("the CRD {}.{} is missing; install {project}", resource.plural, resource.group),
    )
}
