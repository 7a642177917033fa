//! Why a pod is not ready.

use k8s_openapi::api::core::v1::{Container, ContainerStateTerminated, ContainerStatus, Pod, PodCondition};

use crate::model::{
    fault::clip,
    function::{COMMIT_STEP, CONTAINER},
    text::plain,
};

/// How long a Function's container may run without passing its probes before that is reported.
const LATE_SECONDS: i64 = 30;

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
    if let Some(status) = pod.status.as_ref().filter(|status| status.reason.as_deref() == Some("Evicted")) {
        return Some(format!("was evicted: {}", text(status.message.as_deref())));
    }
    unready(pod).find_map(|status| {
        failing_probe(pod, status).or_else(|| crash(pod, status)).or_else(|| container_problem(status))
    })
}

/// When `problem` becomes worth reporting, in Unix seconds. Every healthy container fails its probes at first.
pub fn problem_is_due(pod: &Pod) -> Option<i64> {
    let status = unready(pod).find(|status| status.name == CONTAINER)?;
    let started = status.state.as_ref()?.running.as_ref()?.started_at.as_ref()?;
    unready(pod).all(|status| container_problem(status).is_none()).then(|| started.0.as_second() + LATE_SECONDS)
}

fn unready(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    statuses(pod).filter(|status| !status.ready)
}

/// `kubectl logs deployment/NAME` would show an old pod, so this names the pod and quotes it.
fn crash(pod: &Pod, status: &ContainerStatus) -> Option<String> {
    let reason = status.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.as_deref());
    let is_restarted =
        status.name == CONTAINER && matches!(reason, None | Some("CrashLoopBackOff" | "RunContainerError"));
    let run = last_run(status).filter(|run| is_restarted && !ran_out_of_memory(run))?;
    let output = plain(end(run.message.as_deref().unwrap_or_default(), 300));
    let words = if output.is_empty() { String::new() } else { format!(", and last wrote: {output}") };
    let is_denied = output.to_lowercase().contains("permission denied");
    let hint = if is_denied { "; if the image needs its own user, set spec.runAsUser" } else { "" };
    Some(format!("named {} exits with code {}{words}{hint}", text(pod.metadata.name.as_deref()), run.exit_code))
}

/// The step that a build's pod has reached.
pub fn build_step(pod: &Pod) -> Option<&str> {
    let is_running = |status: &&ContainerStatus| status.state.as_ref().is_some_and(|state| state.running.is_some());
    statuses(pod).find(is_running).map(|status| status.name.as_str())
}

/// The commit that a build's pod has checked out.
pub fn built_commit(pod: &Pod) -> Option<&str> {
    Some(last_run(statuses(pod).find(|status| status.name == COMMIT_STEP)?)?.message.as_deref()?.trim())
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
    let ended = Vec::from_iter(statuses(pod).filter_map(|status| status.state.as_ref()?.terminated.as_ref()));
    let message = ended.iter().find(|ended| ended.exit_code != 0).or(ended.last())?.message.as_deref()?;
    Some(end(message, 700).into())
}

fn end(text: &str, max_bytes: usize) -> &str {
    let text = text.trim();
    &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..]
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
            assert!(["10:00:02", "12:00:00"].iter().all(|time| after(state, time).contains("exits with code 1")));
        }
    }

    #[test]
    fn a_first_start_has_time_to_pass_its_probe_and_a_crash_is_quoted_at_once() {
        let pod = |more: &str| {
            value(&format!(
                "metadata: {{name: p}}
spec: {{containers: [{{name: {CONTAINER}, startupProbe: {{}}}}]}}
status: {{containerStatuses: [{{name: {CONTAINER}, state: {{running: {{startedAt: '1970-01-01T00:01:00Z'}}}}, {more}}}]}}"
            ))
        };
        assert_eq!(problem_is_due(&pod("")), Some(90));
        let crashed = pod(r#"lastState: {terminated: {exitCode: 2, message: "a\nb\n"}}"#);
        assert_eq!(
            (problem_is_due(&crashed), problem(&crashed).unwrap()),
            (None, "named p exits with code 2, and last wrote: a b".into())
        );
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
