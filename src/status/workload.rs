//! The conditions of an object that runs as a Deployment.

use serde_json::Value;

use super::{
    conditions::{AVAILABLE, ConditionWriter, Finding, PROGRESSING, condition},
    reason::Reason,
    rollout::{Rollout, State},
};
use crate::{api::condition::Condition, model::fault::clip};

pub struct Workload {
    pub rollout: Rollout,
    /// Why pods are missing or failing, if anything says.
    pub problem: Option<String>,
    zero: AtZeroReplicas,
}

/// What it means to want no pods.
#[derive(Clone, Copy)]
pub enum AtZeroReplicas {
    /// Nothing is served until this field is raised.
    Stopped(&'static str),
    /// The next request starts one.
    Idle,
    /// The same, but no pod of this template has ever been ready.
    Untried,
}

impl Workload {
    /// `pod_problem` is what is wrong with one of the Deployment's pods.
    pub fn new(deployment: &Value, pod_problem: Option<String>, zero: AtZeroReplicas) -> Self {
        Self {
            rollout: Rollout::of(deployment),
            problem: pod_problem.map(|problem| format!("a pod {problem}")).or_else(|| refused_pod(deployment)),
            zero,
        }
    }

    /// Whether any pod, old or new, is ready.
    pub fn available(workload: Option<&Self>) -> Finding {
        let Some(Self { rollout, problem, zero }) = workload else {
            return Finding::no(Reason::NoReadyPod, "it has no Deployment yet");
        };
        match (rollout.replicas.wanted, rollout.replicas.ready, zero) {
            (0, _, AtZeroReplicas::Idle) => Finding::yes(Reason::ScaledToZero, "the next request starts a pod"),
            (0, _, AtZeroReplicas::Untried) => {
                Finding::no(Reason::NeverReady, "no pod of this spec has been ready yet; KEDA is asked to start one")
            }
            (0, _, AtZeroReplicas::Stopped(field)) => {
                Finding::no(Reason::NoReadyPod, format!("it is scaled to zero; raise {field}"))
            }
            (_, 0, _) => Finding::no(Reason::NoReadyPod, problem.as_deref().unwrap_or("its pods are starting")),
            (wanted, ready, _) => Finding::yes(Reason::PodsReady, format!("{ready} of {wanted} pods are ready")),
        }
    }

    /// Whether pods are ready and all run the current template. Scaling does not disturb it.
    pub fn serving(workload: Option<&Self>) -> Finding {
        let available = Self::available(workload);
        match workload.filter(|workload| available.is_true && workload.is_replacing_pods()) {
            Some(workload) => Finding { is_true: false, ..workload.progressing() },
            None => available,
        }
    }

    fn is_replacing_pods(&self) -> bool {
        self.rollout.state == State::NotObserved || self.rollout.replicas.current > self.rollout.replicas.updated
    }

    /// As on a Deployment, it is false only once the deadline has passed.
    fn progressing(&self) -> Finding {
        let Rollout { detail, state, .. } = &self.rollout;
        let explained = self.problem.as_ref().map_or_else(|| detail.clone(), |problem| self.rollout.explained(problem));
        match state {
            State::Complete => Finding::yes(Reason::RolledOut, detail),
            State::DeadlineExceeded => Finding::no(Reason::ProgressDeadlineExceeded, explained),
            State::NotObserved | State::Progressing => Finding::yes(Reason::RollingOut, explained),
        }
    }

    pub fn set_conditions(
        workload: Option<&Self>,
        writer: ConditionWriter<'_>,
        conditions: &mut Option<Vec<Condition>>,
    ) {
        writer.set(conditions, AVAILABLE, Some(&Self::available(workload)));
        writer.set(conditions, PROGRESSING, workload.map(Self::progressing).as_ref());
    }
}

/// A quota or Pod Security refuses the pod itself, so only the Deployment can tell.
pub fn refused_pod(deployment: &Value) -> Option<String> {
    let message = condition(deployment, "ReplicaFailure")?["message"].as_str()?;
    Some(format!("a pod cannot be created: {}", clip(message, 400)))
}
