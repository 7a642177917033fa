//! What an autoscaler says of itself.

use serde_json::Value;

use super::{
    conditions::{Finding, READY, SCALING_ACTIVE, condition},
    reason::Reason,
};
use crate::model::fault::clip;

/// From a HorizontalPodAutoscaler, which is null if it does not exist.
pub fn of_autoscaler(autoscaler: &Value) -> Finding {
    let kind = "HorizontalPodAutoscaler";
    let failure = ["AbleToScale", SCALING_ACTIVE].into_iter().find_map(|type_| failure(kind, autoscaler, type_));
    failure.unwrap_or_else(|| active(kind, autoscaler, SCALING_ACTIVE))
}

/// Whether a request wakes the Function. The HTTPScaledObject says only that it has made the ScaledObject, which
/// is what notices a missing interceptor or scaler.
pub fn of_keda(http_scaled_object: &Value, scaled_object: &Value) -> Finding {
    let objects = [("HTTPScaledObject", http_scaled_object), ("ScaledObject", scaled_object)];
    let [first, second] = objects.map(|(kind, object)| active(kind, object, READY));
    let failure = objects.into_iter().find_map(|(kind, object)| failure(kind, object, READY));
    failure.unwrap_or(if first.is_true { second } else { first })
}

/// Why KEDA can wake the Function, but not add more pods.
pub fn beyond_one_pod(scaled_object: &Value) -> Option<Finding> {
    failure("ScaledObject", scaled_object, "HPAActive")
}

fn failure(kind: &str, object: &Value, type_: &str) -> Option<Finding> {
    let found = condition(object, type_).filter(|found| found["status"] == "False")?;
    let text = |field: &str| clip(found[field].as_str().unwrap_or_default(), 400);
    Some(Finding::no(Reason::AutoscalerFailed, format!("its {kind} says {}: {}", text("reason"), text("message"))))
}

fn active(kind: &str, object: &Value, type_: &str) -> Finding {
    if condition(object, type_).is_some_and(|found| found["status"] == "True") {
        return Finding::yes(Reason::Autoscaled, format!("its {kind} is {type_}"));
    }
    Finding::no(Reason::AutoscalerPending, format!("its {kind} has no status yet; check that its controller runs"))
}
