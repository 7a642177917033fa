//! How far a Function's current spec has got, by its conditions alone.

use serde_json::Value;

use super::{
    conditions::{PROGRESSING, READY, condition},
    reason::Reason,
};
use crate::model::{fault::Faults, function::Function};

/// Each has the condition's message.
#[derive(Debug, PartialEq)]
pub enum Stage {
    Ready,
    Waiting(String),
    /// Its pods are rolled out, and a router or KEDA has yet to answer. No deadline of Kubernetes' ends this.
    AwaitsOthers(String),
    Failed(String),
    DeadlineExceeded(String),
}

pub fn stage(function: &Value) -> Stage {
    let current = |type_| {
        condition(function, type_).filter(|found| found["observedGeneration"] == function["metadata"]["generation"])
    };
    let has = |type_, reasons: &[Reason]| {
        current(type_).is_some_and(|found| reasons.iter().any(|reason| found["reason"] == reason.to_string()))
    };
    let Some(ready) = current(READY) else { return Stage::Waiting("Tollgate has not seen it yet".into()) };
    let message = ready["message"].as_str().unwrap_or_default().into();
    // While a build runs, Progressing is of the version before.
    let is_about_pods = has(READY, &[Reason::NoReadyPod, Reason::ProgressDeadlineExceeded]);
    let is_stopped = || Function::check("", &function["spec"], &mut Faults::default()).is_stopped();
    if ready["status"] == "True" || (is_about_pods && is_stopped()) {
        Stage::Ready
    } else if has(READY, &Reason::NOT_DEPLOYED) || has(READY, &[Reason::RouteRefused, Reason::CrdMissing]) {
        Stage::Failed(message)
    } else if is_about_pods && has(PROGRESSING, &[Reason::ProgressDeadlineExceeded]) {
        Stage::DeadlineExceeded(message)
    } else if has(
        READY,
        &[Reason::NotAdmitted, Reason::AutoscalerPending, Reason::AutoscalerFailed, Reason::NeverReady],
    ) {
        Stage::AwaitsOthers(message)
    } else {
        Stage::Waiting(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    #[test]
    fn only_the_current_spec_counts_and_a_stopped_function_is_done() {
        for (generation, spec, ready, progressing, expected) in [
            (2, "", "status: 'True'", "RolledOut", "Waiting"),
            (1, "", "status: 'True'", "RolledOut", "Ready"),
            (1, "", "reason: Building", "ProgressDeadlineExceeded", "Waiting"),
            (1, "", "reason: NoReadyPod", "ProgressDeadlineExceeded", "DeadlineExceeded"),
            (1, "", "reason: NotAdmitted", "RolledOut", "AwaitsOthers"),
            (1, "", "reason: RouteRefused", "RolledOut", "Failed"),
            (1, "scale: {min: 0}", "reason: NoReadyPod", "RolledOut", "Ready"),
        ] {
            let conditions = format!(
                "{{type: Ready, observedGeneration: 1, {ready}}}, {{type: Progressing, observedGeneration: 1, reason: {progressing}}}"
            );
            let function = format!(
                "{{metadata: {{generation: {generation}}}, spec: {{{spec}}}, status: {{conditions: [{conditions}]}}}}"
            );
            assert!(format!("{:?}", stage(&value(&function))).starts_with(expected), "{function}");
        }
    }
}
