//! What the caches keep of Kubernetes' own kinds.

use std::sync::Arc;

use kube::api::DynamicObject;
use serde_json::Value;

use crate::{
    api::{Map, keys},
    model::{fault::clip, node_pool::Node},
    runtime::{
        Key,
        cache::{Index, Record},
        child::Owner,
    },
    status,
};

/// The kubelet's Event about a volume that it cannot mount. The pod's status says nothing of it,
/// and looking for the Secret instead would take the right to read every Secret.
pub struct MountFailure {
    pub pod: Key,
    pod_uid: String,
    /// In RFC 3339 and UTC, so it sorts as text.
    last_seen: String,
    message: String,
}

impl MountFailure {
    /// An Event outlives its cause by an hour, so only the one that the kubelet repeated last still holds.
    pub fn current(failures: &[Arc<Self>]) -> Option<&str> {
        failures.iter().map(|failure| (&failure.last_seen, failure.message.as_str())).max().map(|(_, message)| message)
    }
}

impl Record for MountFailure {
    fn new(key: &Key, event: DynamicObject) -> Self {
        let text = |value: &Value| clip(value.as_str().unwrap_or_default(), 300);
        let (event, pod) = (&event.data, &event.data["involvedObject"]);
        let times = [&event["lastTimestamp"], &event["series"]["lastObservedTime"], &event["eventTime"]];
        Self {
            pod: key.sibling(&text(&pod["name"])),
            pod_uid: text(&pod["uid"]),
            last_seen: times.into_iter().map(text).max().unwrap_or_default(),
            message: text(&event["message"]),
        }
    }

    fn indexes(&self) -> Vec<Index> {
        vec![Index::of(&self.pod_uid)]
    }
}

#[derive(PartialEq)]
pub struct PodRecord {
    pub key: Key,
    pub uid: String,
    pub owner: Option<Owner>,
    pub address: Option<std::net::IpAddr>,
    pub ready: bool,
    pub deleting: bool,
    pub trouble: Option<String>,
    /// The uid of its ReplicaSet or Job.
    pub controller: Option<String>,
    pub last_words: Option<String>,
    /// The label of the NodePool epoch that it needs, unless it has ended.
    pub epoch: Option<String>,
}

impl PodRecord {
    pub fn on_epoch(label: &str) -> Index {
        Index::of(label)
    }
}

impl Record for PodRecord {
    fn new(key: &Key, pod: DynamicObject) -> Self {
        let has_ended = matches!(pod.data["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        let mut selected =
            pod.data["spec"]["nodeSelector"].as_object().into_iter().flat_map(|selector| selector.keys());
        Self {
            key: key.clone(),
            owner: Owner::labelled(key, &pod.metadata),
            address: pod.data["status"]["podIP"].as_str().and_then(|address| address.parse().ok()),
            ready: status::conditions::is_ready(&pod.data),
            deleting: pod.metadata.deletion_timestamp.is_some(),
            trouble: status::pod::trouble(&pod.data),
            controller: pod.metadata.owner_references.iter().flatten().next().map(|owner| owner.uid.clone()),
            last_words: status::pod::last_words(&pod.data),
            epoch: selected.find(|label| label.starts_with(keys::EPOCH_PREFIX) && !has_ended).cloned(),
            uid: pod.metadata.uid.unwrap_or_default(),
        }
    }

    fn indexes(&self) -> Vec<Index> {
        self.owner.iter().map(Owner::index).chain(self.epoch.as_deref().map(Self::on_epoch)).collect()
    }
}

#[derive(PartialEq)]
pub struct Labels {
    pub labels: Map,
    pub deleting: bool,
}

impl Record for Labels {
    const METADATA_ONLY: bool = true;

    fn new(_: &Key, object: DynamicObject) -> Self {
        Self {
            deleting: object.metadata.deletion_timestamp.is_some(),
            labels: object.metadata.labels.unwrap_or_default(),
        }
    }
}

impl Record for Node {
    fn new(key: &Key, node: DynamicObject) -> Self {
        let mut labels = node.metadata.labels.unwrap_or_default();
        let address = |type_: &str| {
            let mut addresses = node.data["status"]["addresses"].as_array()?.iter();
            addresses.find(|found| found["type"] == type_)?["address"].as_str()?.parse().ok()
        };
        Self {
            name: key.name.to_string(),
            instance_type: labels.remove(keys::INSTANCE_TYPE),
            ready: status::conditions::is_ready(&node.data),
            internal_address: address("InternalIP"),
            external_address: address("ExternalIP"),
            epoch_labels: labels.into_keys().filter(|label| label.starts_with(keys::EPOCH_PREFIX)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    #[test]
    fn the_mount_failure_that_was_seen_last_is_the_current_one() {
        let failure = |message: &str, time: &str| {
            let event = value(&format!("{{metadata: {{}}, message: {message}, {time}}}"));
            Arc::new(MountFailure::new(&Key::new("shop", "event"), serde_json::from_value(event).unwrap()))
        };
        for later in [
            "lastTimestamp: '2026-01-01T10:00:09Z'",
            "eventTime: '2026-01-01T10:00:09.000001Z'",
            "eventTime: '2026-01-01T10:00:00.000001Z', series: {lastObservedTime: '2026-01-01T10:00:09.000001Z'}",
        ] {
            let earlier = "lastTimestamp: '2026-01-01T10:00:01Z'";
            let failures = [failure("a", earlier), failure("m", later), failure("z", earlier)];
            assert_eq!(MountFailure::current(&failures), Some("m"), "{later}");
        }
    }
}
