//! The state of a Deployment's rollout, by kubectl's rules.

use serde::Serialize;
use serde_json::Value;

use super::conditions::condition;
use crate::api::keys;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub state: State,
    pub detail: String,
    /// Init containers first.
    pub containers: Vec<Container>,
    pub restarted_at: Option<String>,
    pub replicas: Replicas,
    pub paused: bool,
    pub strategy: String,
    /// In pods. Under `Recreate` all go at once.
    pub max_unavailable: i64,
    pub max_surge: i64,
    pub readiness_probes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Container {
    pub name: String,
    pub image: String,
    pub init: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum State {
    /// The Deployment's controller has not seen the current spec.
    NotObserved,
    Progressing,
    DeadlineExceeded,
    Complete,
}

const NOT_OBSERVED: &str = "the update is not observed yet";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Replicas {
    pub wanted: i64,
    pub current: i64,
    pub updated: i64,
    pub ready: i64,
    pub available: i64,
}

impl Rollout {
    pub fn of(deployment: &Value) -> Self {
        let spec = &deployment["spec"];
        let status = &deployment["status"];
        let count = |field: &str| status[field].as_i64().unwrap_or(0);
        let replicas = Replicas {
            wanted: spec["replicas"].as_i64().unwrap_or(1),
            current: count("replicas"),
            updated: count("updatedReplicas"),
            ready: count("readyReplicas"),
            available: count("availableReplicas"),
        };
        let Replicas { wanted, current, updated, available, .. } = replicas;
        let observed = deployment["metadata"]["generation"].as_i64().unwrap_or(0) <= count("observedGeneration");
        let is_late =
            condition(deployment, "Progressing").is_some_and(|found| found["reason"] == "ProgressDeadlineExceeded");
        let (state, detail) = if !observed {
            (State::NotObserved, NOT_OBSERVED.into())
        } else if is_late {
            (State::DeadlineExceeded, "the progress deadline was exceeded".into())
        } else if updated < wanted {
            (State::Progressing, format!("{updated} of {wanted} new replicas are updated"))
        } else if current > updated {
            (State::Progressing, format!("{} old replicas are pending termination", current - updated))
        } else if available < updated {
            (State::Progressing, format!("{available} of {updated} updated replicas are available"))
        } else {
            (State::Complete, format!("rolled out, with {available} of {wanted} replicas available"))
        };

        let strategy = spec["strategy"]["type"].as_str().unwrap_or("RollingUpdate");
        let (max_unavailable, max_surge) =
            if strategy == "Recreate" { (wanted, 0) } else { bounds(&spec["strategy"]["rollingUpdate"], wanted) };
        let pod = &spec["template"]["spec"];
        let containers =
            || ["initContainers", "containers"].into_iter().filter_map(|list| pod[list].as_array()).flatten();
        let described = |(list, init): (&str, bool)| {
            pod[list].as_array().into_iter().flatten().map(move |container| {
                let [name, image] = ["name", "image"].map(|field| container[field].as_str().unwrap_or_default().into());
                Container { name, image, init }
            })
        };
        Self {
            state,
            detail,
            containers: [("initContainers", true), ("containers", false)].into_iter().flat_map(described).collect(),
            restarted_at: spec["template"]["metadata"]["annotations"][keys::RESTARTED_AT].as_str().map(String::from),
            replicas,
            paused: spec["paused"] == true,
            strategy: strategy.into(),
            max_unavailable,
            max_surge,
            readiness_probes: containers().filter(|container| container["readinessProbe"].is_object()).count(),
        }
    }

    /// The rollout of a Deployment whose owner has a newer spec that Tollgate has not applied yet.
    pub fn outdated(self, why: Option<&str>) -> Self {
        let detail = why.map_or(NOT_OBSERVED.into(), |why| format!("{NOT_OBSERVED}: {why}"));
        Self { state: State::NotObserved, detail, ..self }
    }

    /// Whether one of the ready pods must be of the current template.
    pub fn has_ready_updated_pod(&self) -> bool {
        self.state != State::NotObserved && self.replicas.ready > (self.replicas.current - self.replicas.updated).max(0)
    }

    /// The detail, with why a pod is missing or failing.
    pub fn explained(&self, problem: &str) -> String {
        let Replicas { wanted, current, updated, .. } = self.replicas;
        // kubectl's words suggest that the old pods are the trouble.
        if self.state == State::Progressing && updated >= wanted && current > updated {
            return format!("{} old replicas stay until the new ones are ready: {problem}", current - updated);
        }
        format!("{}: {problem}", self.detail)
    }

    pub fn is_complete(&self) -> bool {
        self.state == State::Complete
    }

    /// Why a restart would not be graceful.
    pub fn restart_risks(&self) -> Vec<&'static str> {
        let is_stopped = self.replicas.wanted == 0;
        let is_recreated = self.strategy == "Recreate";
        let risks = [
            (is_stopped, "it has zero replicas, so nothing restarts"),
            (self.paused, "it is paused, so nothing restarts until it is resumed"),
            (!is_stopped && is_recreated, "its strategy is Recreate, so all pods stop before any starts"),
            (
                !is_stopped && !is_recreated && self.max_unavailable >= self.replicas.wanted,
                "its maxUnavailable covers all replicas, so all may stop at once",
            ),
            (
                !is_stopped && self.readiness_probes == 0,
                "it has no readiness probe, so new pods get traffic before they can serve",
            ),
        ];
        risks.into_iter().filter_map(|(applies, risk)| applies.then_some(risk)).collect()
    }
}

fn bounds(rolling_update: &Value, replicas: i64) -> (i64, i64) {
    let resolve = |field: &str, rounding: i64| {
        let bound = &rolling_update[field];
        let percent = bound.as_str().and_then(|text| text.strip_suffix('%')?.parse().ok()).unwrap_or(25);
        bound.as_i64().unwrap_or(replicas.saturating_mul(percent).saturating_add(rounding) / 100)
    };
    match (resolve("maxUnavailable", 0), resolve("maxSurge", 99)) {
        (0, 0) => (1, 0),
        bounds => bounds,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    #[test]
    fn the_first_matching_rule_decides() {
        let late = "conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]";
        for (status, detail, state) in [
            (&*format!("observedGeneration: 1, {late}"), "the update is not observed yet", "NotObserved"),
            (&format!("observedGeneration: 2, {late}"), "the progress deadline was exceeded", "DeadlineExceeded"),
            ("observedGeneration: 2, replicas: 1", "0 of 1 new replicas are updated", "Progressing"),
            ("observedGeneration: 2, replicas: 3, updatedReplicas: 1", "2 old replicas are pending", "Progressing"),
            ("observedGeneration: 2, replicas: 1, updatedReplicas: 1", "0 of 1 updated replicas are", "Progressing"),
            ("observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1", "rolled out", "Complete"),
        ] {
            let rollout = Rollout::of(&value(&format!("{{metadata: {{generation: 2}}, status: {{{status}}}}}")));
            assert!(rollout.detail.starts_with(detail), "{status}: {}", rollout.detail);
            assert_eq!(serde_json::json!(rollout)["state"], state, "{status}");
        }
    }

    #[test]
    fn a_restart_is_risky_only_where_it_can_drop_traffic() {
        for (spec, risk) in [
            ("replicas: 1", None),
            ("replicas: 0", Some("zero replicas")),
            ("strategy: {type: Recreate}", Some("Recreate")),
            ("replicas: 2, strategy: {rollingUpdate: {maxUnavailable: 100%}}", Some("covers all replicas")),
            ("strategy: {rollingUpdate: {maxSurge: 0}}", Some("covers all replicas")),
        ] {
            let deployment =
                format!("spec: {{{spec}, template: {{spec: {{containers: [{{readinessProbe: {{}}}}]}}}}}}");
            let risks = Rollout::of(&value(&deployment)).restart_risks();
            assert!(
                risks.len() == risk.iter().len() && risks.concat().contains(risk.unwrap_or("")),
                "{spec}: {risks:?}"
            );
        }
    }

    #[test]
    fn unavailable_rounds_down_surge_rounds_up_and_they_are_never_both_zero() {
        for (rolling_update, replicas, expected) in [
            ("{}", 1, (0, 1)),
            ("{}", 10, (2, 3)),
            ("{maxSurge: 0}", 1, (1, 0)),
            ("{maxUnavailable: 2, maxSurge: 50%}", 3, (2, 2)),
        ] {
            assert_eq!(bounds(&value(rolling_update), replicas), expected, "{rolling_update} of {replicas}");
        }
    }
}
