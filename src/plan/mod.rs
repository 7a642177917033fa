//! What each kind should have in the cluster, and what its status should say.
//!
//! Each kind has two pure functions of a `Snapshot`. `children` gives the objects that are wanted.
//! `status` also takes an `Applied`, which is what came of applying them.

pub mod function;
pub mod node_pool;
pub mod proxy;
pub mod session;
pub mod tunnel;

use crate::{
    model::{fault::Faults, policy::Violation},
    status::{conditions::Finding, reason::Reason},
};

/// What should become of one child.
#[derive(Default)]
pub enum Wanted<T> {
    Present(T),
    Absent,
    /// Whatever is in the cluster stays as it is.
    #[default]
    Unchanged,
}

impl<T> From<Option<T>> for Wanted<T> {
    fn from(child: Option<T>) -> Self {
        child.map_or(Self::Absent, Self::Present)
    }
}

/// A new status, and its Ready condition if that was decided.
pub struct Report<S> {
    pub status: S,
    pub ready: Option<Finding>,
}

/// Whether a stored object may run.
#[derive(Clone)]
pub enum Verdict {
    Allowed,
    /// It breaks a rule that `mode: warn` waives. This is its PolicyWarning condition.
    Waived(Finding),
    /// Its spec has faults, so nothing may be made from it. This is its Ready condition.
    Invalid(Finding),
    /// Its spec is valid, but it may not run. This is its Ready condition.
    Refused(Finding),
}

impl Verdict {
    pub fn of_faults(faults: &Faults) -> Self {
        if faults.is_empty() { Self::Allowed } else { Self::Invalid(Finding::no(Reason::Invalid, faults.to_string())) }
    }

    pub fn of_violation(violation: Option<Violation>, reason: Reason) -> Self {
        match violation {
            None => Self::Allowed,
            Some(Violation { fault, enforced: true }) => Self::Refused(Finding::no(reason, fault.to_string())),
            Some(Violation { fault, enforced: false }) => Self::Waived(Finding::yes(reason, fault.to_string())),
        }
    }

    /// Adds another check. The first refusal wins, and then the first warning.
    pub fn and(self, next: impl FnOnce() -> Self) -> Self {
        match self {
            Self::Allowed => next(),
            Self::Waived(_) => Some(next()).filter(|next| next.refusal().is_some()).unwrap_or(self),
            Self::Invalid(_) | Self::Refused(_) => self,
        }
    }

    pub fn refusal(&self) -> Option<&Finding> {
        match self {
            Self::Invalid(finding) | Self::Refused(finding) => Some(finding),
            Self::Allowed | Self::Waived(_) => None,
        }
    }

    pub fn warning(&self) -> Option<&Finding> {
        if let Self::Waived(finding) = self { Some(finding) } else { None }
    }
}

/// The number of the epoch that a workload's new pods go to: `None` without a NodePool, and an error
/// if its NodePool has none.
pub type CurrentEpoch = Result<Option<i64>, Finding>;

#[cfg(test)]
mod tests;
