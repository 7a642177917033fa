use serde_json::Value;

use super::reason::Reason;
use crate::{api::condition::Condition, model::fault::clip};

pub const READY: &str = "Ready";
pub const AVAILABLE: &str = "Available";
pub const PROGRESSING: &str = "Progressing";
pub const REACHABLE: &str = "Reachable";
pub const BUILT: &str = "Built";
pub const SCALING_ACTIVE: &str = "ScalingActive";
pub const SCHEDULED: &str = "Scheduled";
pub const EXPOSED: &str = "Exposed";
/// On a Session that has ended: whether every pod has confirmed that.
pub const CLOSED: &str = "Closed";
/// Present only while one of a Proxy's pods does not answer.
pub const DEGRADED: &str = "Degraded";
/// Present only while `mode: warn` waives a rule that the object breaks.
pub const POLICY_WARNING: &str = "PolicyWarning";
/// Present only while a stored Tunnel has a field that admission would now refuse.
pub const SPEC_WARNING: &str = "SpecWarning";

pub fn condition<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    in_status(&object["status"], type_)
}

pub fn in_status<'a>(status: &'a Value, type_: &str) -> Option<&'a Value> {
    status["conditions"].as_array()?.iter().find(|condition| condition["type"] == type_)
}

pub fn is_ready(object: &Value) -> bool {
    condition(object, READY).is_some_and(|ready| ready["status"] == "True")
}

/// A condition before it has a type and a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub is_true: bool,
    pub reason: Reason,
    pub message: String,
}

impl Finding {
    pub fn yes(reason: Reason, message: impl Into<String>) -> Self {
        Self { is_true: true, reason, message: message.into() }
    }

    pub fn no(reason: Reason, message: impl Into<String>) -> Self {
        Self { is_true: false, reason, message: message.into() }
    }
}

pub fn find<'a>(conditions: &'a Option<Vec<Condition>>, type_: &str) -> Option<&'a Condition> {
    conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

/// The generation being described, and the time for any condition that flips.
#[derive(Clone, Copy)]
pub struct ConditionWriter<'a> {
    pub generation: i64,
    pub now: &'a str,
}

impl ConditionWriter<'_> {
    /// Sets or removes one condition. Those of other types, other controllers' too, stay.
    pub fn set(self, conditions: &mut Option<Vec<Condition>>, type_: &str, finding: Option<&Finding>) {
        let conditions = conditions.get_or_insert_default();
        let Some(finding) = finding else { return conditions.retain(|condition| condition.type_ != type_) };
        let mut new = Condition {
            type_: type_.into(),
            status: if finding.is_true { "True" } else { "False" }.into(),
            reason: finding.reason.to_string(),
            message: clip(&finding.message, 1000),
            observed_generation: self.generation,
            last_transition_time: self.now.into(),
        };
        match conditions.iter_mut().find(|condition| condition.type_ == type_) {
            None => conditions.push(new),
            Some(old) => {
                if old.status == new.status {
                    new.last_transition_time = std::mem::take(&mut old.last_transition_time);
                }
                *old = new;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transition_time_moves_only_when_the_status_flips() {
        let mut conditions = None;
        let mut set = |now, finding| {
            ConditionWriter { generation: 1, now }.set(&mut conditions, READY, Some(&finding));
            find(&conditions, READY).unwrap().last_transition_time.clone()
        };
        assert_eq!(set("1", Finding::no(Reason::NoReadyPod, "")), "1");
        assert_eq!(set("2", Finding::no(Reason::PortNotLoaded, "")), "1");
        assert_eq!(set("3", Finding::yes(Reason::Loaded, "")), "3");
    }
}
