//! The PersistentVolumeClaims that several nodes can mount at once.

use super::Caches;
use crate::{
    model::function::{Function, VolumeSource},
    runtime::{
        Key,
        cache::{Record, State},
        raw::RawObject,
    },
};

#[derive(PartialEq)]
pub enum SharedClaim {
    ReadWrite,
    ReadOnly,
}

impl SharedClaim {
    pub(super) fn read(claim: &RawObject<'_>) -> Option<Self> {
        let modes: Vec<String> = claim.fields.map("spec").get("accessModes")?;
        let has = |wanted: &str| modes.iter().any(|mode| mode == wanted);
        has("ReadWriteMany").then_some(Self::ReadWrite).or(has("ReadOnlyMany").then_some(Self::ReadOnly))
    }
}

impl Record for SharedClaim {}

impl Caches {
    /// A claim that is not known counts as one, as a rollout cannot deadlock then. `None` while they are loading.
    pub fn has_single_node_volume(&self, function: &Key, spec: &Function) -> Option<bool> {
        let mut has_one = false;
        for (_, source) in &spec.pod.container.volumes {
            let VolumeSource::Claim { name, read_only } = source else { continue };
            if self.shared_claims.state(&function.namespace) == State::Loading {
                return None;
            }
            let claim = self.shared_claims.get(&function.sibling(name));
            has_one |= !claim.is_some_and(|claim| *claim == SharedClaim::ReadWrite || *read_only);
        }
        Some(has_one)
    }
}
