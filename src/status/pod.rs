//! Why a pod is not ready.

use k8s_openapi::api::core::v1::{Container, ContainerStateTerminated, ContainerStatus, Pod, PodCondition};

use crate::model::{fault::clip, function::CONTAINER};

fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// Whether the kubelet last said that it is ready, and someone who cannot reach it has since said otherwise.
pub fn is_cut_off(pod: &Pod) -> bool {
    !is_ready(pod) && condition(pod, "ContainersReady").is_some_and(|ready| ready.status == "True")
}

/// The init containers' first.
pub fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses).flatten())
}

/// The cause that a person can act on, if the pod has one. A pod whose container is being created has none.
///
/// The words stay the same while the kubelet goes back and forth between trying and backing off,
/// as each change would be written to every Tunnel of the Proxy.
pub fn problem(pod: &Pod) -> Option<String> {
    if let Some(scheduled) = condition(pod, "PodScheduled").filter(|scheduled| scheduled.status == "False") {
        return Some(format!("cannot be scheduled: {}", text(scheduled.message.as_deref())));
    }
    statuses(pod)
        .filter(|status| !status.ready)
        .find_map(|status| failing_probe(pod, status).or_else(|| container_problem(status)))
}

fn last_run(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.state.iter().chain(&status.last_state).find_map(|state| state.terminated.as_ref())
}

fn ran_out_of_memory(run: &ContainerStateTerminated) -> bool {
    run.reason.as_deref() == Some("OOMKilled")
}

/// The probe that a Function's container has yet to pass, unless the container has crashed before.
fn failing_probe(pod: &Pod, status: &ContainerStatus) -> Option<String> {
    let spec = pod.spec.as_ref()?;
    let container = spec.containers.iter().find(|container| container.name == CONTAINER && status.name == CONTAINER)?;
    let last = last_run(status);
    // These are the ends of a container that the kubelet has stopped.
    let has_crashed = last.is_some_and(|run| ![0, 137, 143].contains(&run.exit_code));
    let is_probed = status.state.as_ref().is_some_and(|state| state.running.is_some()) && !has_crashed;
    let grace = spec.termination_grace_period_seconds.unwrap_or_default();
    if last.is_some_and(ran_out_of_memory) || !(is_probed || last.is_some_and(|run| timed_out(container, grace, run))) {
        return None;
    }
    let probe = if status.started == Some(true) { &container.readiness_probe } else { &container.startup_probe };
    let port = container.ports.iter().flatten().next().map_or(0, |port| port.container_port);
    Some(match probe.as_ref()?.http_get.as_ref().and_then(|get| get.path.as_deref()) {
        Some(path) => format!(
            "runs, but does not pass its probe, GET {} on port {port}; check spec.health and spec.port",
            text(Some(path))
        ),
        None => format!("runs, but does not take connections on port {port}; check spec.port"),
    })
}

/// Whether a run lasted as long as one that the start-up probe stops, whatever its exit code.
fn timed_out(container: &Container, grace: i64, run: &ContainerStateTerminated) -> bool {
    let span = run.finished_at.as_ref().zip(run.started_at.as_ref());
    let lasted = span.map(|(end, start)| end.0.as_second() - start.0.as_second());
    let timeout = container.startup_probe.as_ref().and_then(|probe| probe.failure_threshold).map(i64::from);
    // A probe that gets no answer takes longer than its period.
    lasted
        .zip(timeout)
        .is_some_and(|(lasted, timeout)| (timeout..=(2 * timeout).saturating_add(grace)).contains(&lasted))
}

/// The end of the termination message of the container that failed, or else of the last one.
pub fn termination_message(pod: &Pod) -> Option<String> {
    const MAX_BYTES: usize = 700;
    let ended = Vec::from_iter(statuses(pod).filter_map(|status| status.state.as_ref()?.terminated.as_ref()));
    let message = ended.iter().find(|ended| ended.exit_code != 0).or(ended.last())?.message.as_deref()?.trim();
    Some(message[message.ceil_char_boundary(message.len().saturating_sub(MAX_BYTES))..].into())
}

fn container_problem(status: &ContainerStatus) -> Option<String> {
    let waiting = status.state.as_ref().and_then(|state| state.waiting.as_ref());
    Some(match (waiting.and_then(|waiting| waiting.reason.as_deref()), last_run(status)) {
        (Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName"), _) => {
            format!("cannot pull image {}; check its name and imagePullSecrets", text(Some(&status.image)))
        }
        (Some("CreateContainerConfigError" | "CreateContainerError"), _) => {
            format!("cannot start: {}", text(waiting?.message.as_deref()))
        }
        (_, Some(run)) if ran_out_of_memory(run) => "ran out of memory (OOMKilled); raise its memory limit".into(),
        (_, Some(run)) => {
            format!(
                "has container {} exiting with code {}; see `kubectl logs`",
                text(Some(&status.name)),
                run.exit_code
            )
        }
        _ => return None,
    })
}

fn text(text: Option<&str>) -> String {
    clip(text.unwrap_or_default(), 300)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Pod {
        serde_json::from_value(crate::testing::value(text)).unwrap()
    }

    #[test]
    fn a_container_that_its_startup_probe_stopped_is_not_said_to_crash() {
        let after = |state: &str, time: &str| {
            let run = format!("exitCode: 1, startedAt: '2026-01-01T10:00:00Z', finishedAt: '2026-01-01T{time}Z'");
            problem(&value(&format!(
                "spec: {{terminationGracePeriodSeconds: 30, containers: [{{name: {CONTAINER}, startupProbe: {{failureThreshold: 300}}}}]}}
status: {{containerStatuses: [{{name: {CONTAINER}, state: {{{state}: {{}}}}, lastState: {{terminated: {{{run}}}}}}}]}}"
            )))
            .unwrap()
        };
        for state in ["running", "waiting"] {
            assert!(
                ["10:05:06", "10:10:30"].iter().all(|time| after(state, time).contains("does not take connections"))
            );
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
