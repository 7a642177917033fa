//! Parts of Kubernetes' own API that are passed on as they are: scheduling rules and network peers.

use k8s_openapi::api::core::v1::{Affinity, Toleration, TopologySpreadConstraint};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    decode::decode,
    fault::{Cause, Faults},
    names,
};
use crate::api::{Map, pod::Native, proxy::PodSpec};

/// Where pods may run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub node_selector: Map,
    pub tolerations: Vec<Toleration>,
    pub affinity: Option<Affinity>,
    pub spread: Vec<TopologySpreadConstraint>,
    pub priority_class: Option<String>,
}

impl Placement {
    pub fn check(field: &str, pod: &mut PodSpec, faults: &mut Faults) -> Self {
        let node_selector = pod.node_selector.take().unwrap_or_default();
        names::check_labels(&format!("{field}.nodeSelector"), &node_selector, faults);
        let spread_field = format!("{field}.topologySpreadConstraints");
        let spread: Vec<TopologySpreadConstraint> =
            native_list(&spread_field, pod.topology_spread_constraints.take(), faults);
        for (index, constraint) in spread.iter().enumerate() {
            if constraint.max_skew < 1 || constraint.topology_key.is_empty() || constraint.when_unsatisfiable.is_empty()
            {
                faults.add(
                    Cause::Required,
                    format!("{spread_field}[{index}]"),
                    "needs maxSkew, topologyKey and whenUnsatisfiable",
                );
            }
        }
        Self {
            node_selector,
            tolerations: native_list(&format!("{field}.tolerations"), pod.tolerations.take(), faults),
            affinity: pod.affinity.take().map(|given| native(&format!("{field}.affinity"), &given, faults)),
            spread,
            priority_class: names::optional(
                &format!("{field}.priorityClassName"),
                pod.priority_class_name.take(),
                faults,
            ),
        }
    }
}

pub fn native_list<T: DeserializeOwned + Serialize + Default>(
    field: &str,
    given: Option<Vec<Native>>,
    faults: &mut Faults,
) -> Vec<T> {
    given.iter().flatten().enumerate().map(|(index, item)| native(&format!("{field}[{index}]"), item, faults)).collect()
}

/// The schema leaves these open, so a misspelt field would otherwise vanish without a word.
fn native<T: DeserializeOwned + Serialize + Default>(field: &str, given: &Native, faults: &mut Faults) -> T {
    let decoded: T = decode(field, &given.0, faults);
    report_lost(field, &given.0, &json!(decoded), faults);
    decoded
}

fn report_lost(field: &str, given: &Value, kept: &Value, faults: &mut Faults) {
    match (given, kept) {
        (Value::Null, _) => {}
        (_, Value::Null) if !faults.touches(field) => {
            faults.add(Cause::Invalid, field, "is not a field here; see `kubectl explain`")
        }
        (Value::Object(fields), _) => {
            fields
                .iter()
                .for_each(|(name, value)| report_lost(&names::entry_field(field, name), value, &kept[name], faults));
        }
        (Value::Array(items), _) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| report_lost(&format!("{field}[{index}]"), item, &kept[index], faults));
        }
        _ => {}
    }
}
