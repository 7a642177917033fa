use std::net::IpAddr;

use serde_json::Value;

use super::{
    fault::{Cause, Faults},
    input::decode::decode,
    names,
};
use crate::api::{
    keys,
    node_pool::{Epoch, EpochState, NodePoolSpec},
};

/// What a NodePool asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct NodePool {
    pub instance_type: String,
    pub node_class: Option<String>,
    pub size: i32,
}

impl NodePool {
    /// Records every fault. Machines may be made from the value only if there was none.
    pub fn check(name: &str, spec: &Value, faults: &mut Faults) -> Self {
        faults.check("metadata.name", names::label_sized_name(name));
        let spec: NodePoolSpec = decode("spec", spec, faults);
        let instance_type = spec.instance_type.filter(|name| !name.is_empty());
        let instance_type =
            faults.require("spec.instanceType", instance_type, "name one, such as m7i.large").unwrap_or_default();
        faults.check("spec.instanceType", names::label_value(&instance_type));
        let size = faults.require("spec.size", spec.size, "give the most nodes that it may have").unwrap_or(0);
        if size < 0 {
            faults.add(Cause::Invalid, "spec.size", format!("{size} is negative; use 0 or more"));
        }
        Self { instance_type, node_class: names::optional("spec.nodeClass", spec.node_class, faults), size }
    }

    /// `epochs` with the last one made to match the spec: resized, or else retired and followed by a new one.
    pub fn advance(&self, mut epochs: Vec<Epoch>) -> Vec<Epoch> {
        match epochs.last_mut() {
            Some(current)
                if (&current.instance_type, &current.node_class) == (&self.instance_type, &self.node_class) =>
            {
                current.size = self.size;
            }
            current => {
                let number = current.map_or(1, |current| current.number.saturating_add(1));
                epochs.iter_mut().for_each(|epoch| epoch.state = EpochState::Retiring);
                let Self { instance_type, node_class, size } = self.clone();
                epochs.push(Epoch {
                    number,
                    instance_type,
                    node_class,
                    size,
                    ready_nodes: 0,
                    state: EpochState::Current,
                });
            }
        }
        epochs
    }
}

/// One epoch of one pool.
#[derive(Clone, Copy)]
pub struct EpochId<'a> {
    pub pool: &'a str,
    pub number: i64,
}

impl EpochId<'_> {
    /// The label that its nodes have and its pods select. Each epoch has its own key, so one node can serve two.
    pub fn label(self) -> String {
        format!("{}.{}", label_stem(self.pool), self.number)
    }

    /// Whether `label` is that of any epoch of `pool`.
    pub fn is_of(pool: &str, label: &str) -> bool {
        label.rsplit_once('.').is_some_and(|(stem, _)| stem == label_stem(pool))
    }
}

fn label_stem(pool: &str) -> String {
    // The rest of a label's 63 characters are for the number.
    format!("{}{}", keys::EPOCH_PREFIX, names::shorten(pool, 50))
}

/// What providers need to know of a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub instance_type: Option<String>,
    pub ready: bool,
    /// Whether someone has declared it shut down, with Kubernetes' taint for that.
    pub is_out_of_service: bool,
    /// False if it is cordoned, or is of the control plane.
    pub takes_workloads: bool,
    pub internal_address: Option<IpAddr>,
    pub external_address: Option<IpAddr>,
    pub epoch_labels: Vec<String>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn only_a_new_machine_starts_an_epoch_and_repeating_a_step_changes_nothing(
            specs in prop::collection::vec(("a|b", prop::option::of("x|y"), 0..3), 1..8),
        ) {
            let mut epochs: Vec<Epoch> = Vec::new();
            for (instance_type, node_class, size) in specs {
                let is_same = epochs.last().is_some_and(|last| last.instance_type == instance_type && last.node_class == node_class);
                let pool = NodePool { instance_type, node_class, size };
                let next = pool.advance(epochs.clone());
                prop_assert_eq!(next.len(), epochs.len() + usize::from(!is_same));
                let (current, retiring) = next.split_last().unwrap();
                prop_assert_eq!((current.number, current.size, current.state), (next.len() as i64, size, EpochState::Current));
                prop_assert!(retiring.iter().all(|epoch| epoch.state == EpochState::Retiring));
                prop_assert_eq!(&pool.advance(next.clone()), &next);
                epochs = next;
            }
        }
    }
}
