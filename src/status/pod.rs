//! Why a pod is not ready.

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

/// The probe that a Function's running container has yet to pass, unless the container has crashed before.
fn failing_probe(pod: &Value, status: &Value) -> Option<String> {
    let last = &status["lastState"]["terminated"];
    // These are the ends of a container that the kubelet has stopped.
    let has_crashed =
        last["reason"] == "OOMKilled" || last["exitCode"].as_i64().is_some_and(|code| ![0, 137, 143].contains(&code));
    if status["name"] != CONTAINER || !status["state"]["running"].is_object() || has_crashed {
        return None;
    }
    let container = pod["spec"]["containers"].as_array()?.iter().find(|container| container["name"] == CONTAINER)?;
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
