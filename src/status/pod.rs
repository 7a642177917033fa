//! Why a pod is not ready.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::conditions::condition;
use crate::model::{fault::clip, function::CONTAINER};

/// The cause that a person can act on, if the pod has one. A pod whose container is being created has none.
///
/// The words stay the same while the kubelet goes back and forth between trying and backing off,
/// as each change would be written to every Tunnel of the Proxy.
pub fn problem(pod: &Value) -> Option<String> {
    if let Some(scheduled) = condition(pod, "PodScheduled").filter(|scheduled| scheduled["status"] == "False") {
        return Some(format!("cannot be scheduled: {}", text(&scheduled["message"])));
    }
    let statuses = ["initContainerStatuses", "containerStatuses"].map(|list| pod["status"][list].as_array());
    let mut unready = statuses.into_iter().flatten().flatten().filter(|container| container["ready"] != true);
    unready.find_map(|container| failing_probe(pod, container).or_else(|| container_problem(container)))
}

/// The probe that a Function's container has yet to pass, unless the container has crashed before.
fn failing_probe(pod: &Value, status: &Value) -> Option<String> {
    let container = pod["spec"]["containers"].as_array()?.iter().find(|container| container["name"] == CONTAINER)?;
    let last = status["state"].get("terminated").unwrap_or(&status["lastState"]["terminated"]);
    // These are the ends of a container that the kubelet has stopped.
    let has_crashed = last["exitCode"].as_i64().is_some_and(|code| ![0, 137, 143].contains(&code));
    let is_probed = status["state"]["running"].is_object() && !has_crashed;
    if status["name"] != CONTAINER || last["reason"] == "OOMKilled" || !(is_probed || timed_out(pod, container, last)) {
        return None;
    }
    let probe = container.get(if status["started"] == true { "readinessProbe" } else { "startupProbe" })?;
    let port = &container["ports"][0]["containerPort"];
    Some(match probe["httpGet"].get("path") {
        Some(path) => format!(
            "runs, but does not pass its probe, GET {} on port {port}; check spec.health and spec.port",
            text(path)
        ),
        None => format!("runs, but does not take connections on port {port}; check spec.port"),
    })
}

/// Whether a run lasted as long as one that the start-up probe stops, whatever its exit code.
fn timed_out(pod: &Value, container: &Value, run: &Value) -> bool {
    let second = |field: &str| Some(run[field].as_str()?.parse::<Timestamp>().ok()?.as_second());
    let lasted = second("finishedAt").zip(second("startedAt")).map(|(end, start)| end - start);
    let grace = pod["spec"]["terminationGracePeriodSeconds"].as_i64().unwrap_or_default();
    let timeout = container["startupProbe"]["failureThreshold"].as_i64();
    // A probe that gets no answer takes longer than its period.
    lasted
        .zip(timeout)
        .is_some_and(|(lasted, timeout)| (timeout..=timeout.saturating_mul(2).saturating_add(grace)).contains(&lasted))
}

/// The end of the termination message of the container that failed, or else of the last one.
pub fn termination_message(pod: &Value) -> Option<String> {
    const MAX_BYTES: usize = 700;
    let statuses = ["initContainerStatuses", "containerStatuses"].map(|list| pod["status"][list].as_array());
    let ended: Vec<_> =
        statuses.into_iter().flatten().flatten().filter_map(|container| container["state"].get("terminated")).collect();
    let message = ended.iter().find(|ended| ended["exitCode"] != 0).or(ended.last())?["message"].as_str()?.trim();
    Some(message[message.ceil_char_boundary(message.len().saturating_sub(MAX_BYTES))..].into())
}

fn container_problem(container: &Value) -> Option<String> {
    let waiting = &container["state"]["waiting"];
    let name = text(&container["name"]);
    let ended = [&container["state"], &container["lastState"]].into_iter().find_map(|state| state.get("terminated"));
    Some(match (waiting["reason"].as_str(), ended) {
        (Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName"), _) => {
            format!("cannot pull image {}; check its name and imagePullSecrets", text(&container["image"]))
        }
        (Some("CreateContainerConfigError" | "CreateContainerError"), _) => {
            format!("cannot start: {}", text(&waiting["message"]))
        }
        (_, Some(ended)) if ended["reason"] == "OOMKilled" => {
            "ran out of memory (OOMKilled); raise its memory limit".into()
        }
        (_, Some(ended)) => format!("has container {name} exiting with code {}; see `kubectl logs`", ended["exitCode"]),
        _ => return None,
    })
}

fn text(value: &Value) -> String {
    clip(value.as_str().unwrap_or_default(), 300)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    #[test]
    fn a_container_that_its_startup_probe_stopped_is_not_said_to_crash() {
        let after = |state: &str, time: &str| {
            let run = format!("exitCode: 1, startedAt: '2026-01-01T10:00:00Z', finishedAt: '2026-01-01T{time}Z'");
            problem(&value(&format!(
                "spec: {{containers: [{{name: {CONTAINER}, startupProbe: {{failureThreshold: 300}}}}]}}
status: {{containerStatuses: [{{name: {CONTAINER}, state: {{{state}: {{}}}}, lastState: {{terminated: {{{run}}}}}}}]}}"
            )))
            .unwrap()
        };
        for state in ["running", "waiting"] {
            assert!(after(state, "10:05:06").contains("does not take connections"), "{state}");
            assert!(["10:00:02", "12:00:00"].iter().all(|time| after(state, time).contains("exiting with code 1")));
        }
    }

    #[test]
    fn each_cause_is_named() {
        let container = |state: &str| format!("status: {{containerStatuses: [{{name: c, image: i, {state}}}]}}");
        for (pod, expected) in [
            (container("state: {waiting: {reason: ContainerCreating}}"), None),
            (container("ready: true, lastState: {terminated: {exitCode: 1}}"), None),
            (container("state: {waiting: {reason: ImagePullBackOff}}"), Some("cannot pull image i")),
            (container("lastState: {terminated: {reason: OOMKilled}}"), Some("ran out of memory")),
            (container("state: {terminated: {exitCode: 3}}"), Some("has container c exiting with code 3")),
            (
                "status: {conditions: [{type: PodScheduled, status: 'False', message: full}]}".into(),
                Some("cannot be scheduled: full"),
            ),
        ] {
            let found = problem(&value(&pod));
            assert_eq!(found.as_deref().map(|text| &text[..expected.map_or(0, str::len)]), expected, "{pod}");
        }
    }
}
