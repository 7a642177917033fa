//! Keeps a Function's pods while the way of scaling them changes.

use crate::{api::function::Deployer, model::function::Function};

/// A Deployment that may be passing from one way of scaling to another.
pub struct HandOver {
    pub replicas: i64,
    pub was_fixed: bool,
    pub leaves_keda: bool,
    /// Whether KEDA's objects for it exist.
    pub keda_remains: bool,
}

impl HandOver {
    /// The count to hold until the new autoscaler acts, if one must be held.
    pub fn replicas_to_keep(&self, function: &Function) -> Option<i64> {
        let leaves_fixed_scale = function.scale.is_some() && self.was_fixed;
        // KEDA restores the count that it first saw, and can do so again after its objects are gone.
        let enters_keda = function.deployer == Deployer::Keda && !self.keda_remains;
        let needs_a_pod = (self.leaves_keda || enters_keda) && self.replicas == 0;
        (function.fixed_replicas().is_none() && (leaves_fixed_scale || needs_a_pod))
            .then(|| self.replicas.max(function.scale.map_or(0, |scale| scale.min.into())).max(1))
    }
}
