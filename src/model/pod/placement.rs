use k8s_openapi::api::core::v1::{Affinity, Toleration, TopologySpreadConstraint};

use super::native::{native, native_list};
use crate::{
    api::{Map, proxy::PodSpec},
    model::{
        fault::{Cause, Faults},
        names,
    },
};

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
