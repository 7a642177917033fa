//! The conditions of an object that runs as a Deployment.

use serde_json::Value;

use super::{conditions::Finding, pod::condition, reason::Reason, rollout::Rollout};
use crate::model::fault::clip;

pub struct Workload {
    pub rollout: Rollout,
    /// Why pods are missing or failing, if anything says.
    trouble: Option<String>,
}

impl Workload {
    /// `pod_trouble` is what is wrong with one of the Deployment's pods.
    pub fn new(deployment: &Value, pod_trouble: Option<String>) -> Self {
        // A quota or Pod Security refuses the pod itself, so only the Deployment can tell.
        let refused = condition(deployment, "ReplicaFailure").and_then(|failure| failure["message"].as_str());
        let trouble = pod_trouble.map(|trouble| format!("a pod {trouble}"));
        let trouble =
            trouble.or_else(|| refused.map(|message| format!("a pod cannot be created: {}", clip(message, 400))));
        Self { rollout: Rollout::of(deployment), trouble }
    }

    pub fn available(&self) -> Finding {
        let replicas = self.rollout.replicas;
        match (replicas.wanted, replicas.ready) {
            (0, _) => Finding::no(Reason::NoReadyPod, "it is scaled to zero; raise spec.replicas"),
            (_, 0) => Finding::no(Reason::NoReadyPod, self.trouble.as_deref().unwrap_or("its pods are starting")),
            (wanted, ready) => Finding::yes(Reason::PodsReady, format!("{ready} of {wanted} pods are ready")),
        }
    }
}
