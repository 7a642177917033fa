//! The two conditions by which kstatus, and so Flux and Helm, tell a failure and a rollout from other states.

use super::{
    conditions::{ConditionWriter, Finding, PROGRESSING, READY, find},
    reason::Reason,
};
use crate::api::condition::Condition;

const STALLED: &str = "Stalled";
const RECONCILING: &str = "Reconciling";
/// These last until someone changes the object, the settings or a DNS record.
const LASTING: [Reason; 5] =
    [Reason::Invalid, Reason::Denied, Reason::ResolvesToDenied, Reason::BuildFailed, Reason::ProgressDeadlineExceeded];

/// Each is present only while it is true.
pub fn set(writer: ConditionWriter<'_>, conditions: &mut Option<Vec<Condition>>) {
    let with_reason = |type_, reasons: &[Reason]| {
        let condition = find(conditions, type_)?;
        let reason = reasons.iter().find(|reason| reason.to_string() == condition.reason)?;
        Some(Finding::yes(*reason, &condition.message))
    };
    let stalled = with_reason(READY, &LASTING).or_else(|| with_reason(PROGRESSING, &LASTING));
    let reconciling = with_reason(PROGRESSING, &[Reason::RollingOut]).filter(|_| stalled.is_none());
    writer.set(conditions, STALLED, stalled.as_ref());
    writer.set(conditions, RECONCILING, reconciling.as_ref());
}
