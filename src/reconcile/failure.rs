//! Turns failed steps and unusable caches into conditions.

use crate::{
    caches::registry::{self, Watched},
    runtime::{cache::State, controller::Failure, write::Error},
    status::{conditions::Finding, reason::Reason},
};

/// The step that writes the object's own labels. The object works without them.
pub const DECORATE: &str = "decorate";

/// Why a failed step makes the object not ready, if it does.
pub fn of_step(failure: Option<&Failure>) -> Option<Finding> {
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
        Error::Retry(_) | Error::TooLarge { .. } | Error::Call { .. } => Reason::StepFailed,
    };
    Finding::no(reason, error.to_string())
}

/// Fails if objects of another project's kind cannot be used in `namespace`.
pub fn check_usable(cache: &dyn Watched, namespace: &str, project: &str) -> Result<(), Finding> {
    if cache.state(namespace) == State::Missing {
        return Err(Finding::no(Reason::CrdMissing, format!("the CRD {} is missing; install {project}", cache.name())));
    }
    registry::check(cache, namespace).map_err(|error| of_error(&error))
}
