//! How a Function's schedules last ran.

use super::{conditions::Finding, job::State, reason::Reason};
use crate::{api::function::ScheduleStatus, model::fault::clip};

/// One of a schedule's Jobs.
pub struct Run {
    /// In RFC 3339 and UTC, so it sorts as text.
    pub time: String,
    pub job: String,
    pub state: State,
    /// Of its pod.
    pub last_words: Option<String>,
}

/// Jobs and pods are deleted in time, so what the status has stays until a later run has ended.
pub fn record(mut status: ScheduleStatus, mut runs: Vec<Run>) -> ScheduleStatus {
    runs.sort_by(|a, b| (&a.time, &a.job).cmp(&(&b.time, &b.job)));
    for Run { time, job, state, last_words } in runs {
        if status.last_run_time.as_ref().is_some_and(|last| *last > time) {
            continue;
        }
        let known = status.failure.clone().filter(|_| status.last_job.as_ref() == Some(&job));
        let last_words = last_words.map(|words| clip(words.trim_start_matches("error: "), 300));
        status.failure = match state {
            State::Running { .. } | State::Suspended => continue,
            State::Failed { why } => Some(last_words.or(known).unwrap_or(why)),
            State::Complete => {
                status.last_successful_time = Some(time.clone());
                None
            }
        };
        status.last_job = Some(job);
        status.last_run_time = Some(time);
    }
    status
}

/// The Scheduled condition.
pub fn finding(schedules: &[ScheduleStatus], is_stopped: bool) -> Option<Finding> {
    let failure = |schedule: &ScheduleStatus| {
        Some(format!("{} failed in Job {}: {}", schedule.name, schedule.last_job.as_ref()?, schedule.failure.as_ref()?))
    };
    let failures = Vec::from_iter(schedules.iter().filter_map(failure));
    schedules.first().map(|_| match failures[..] {
        _ if is_stopped => Finding::no(Reason::Suspended, "it is scaled to zero; raise spec.scale"),
        [] => Finding::yes(Reason::NoRunFailed, "no schedule's last run has failed"),
        _ => Finding::no(Reason::RunFailed, failures.join(". ")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_stays_through_the_next_run_and_the_loss_of_its_job_until_one_succeeds() {
        let run = |time: &str, state, words: Option<&str>| Run {
            time: time.into(),
            job: time.into(),
            state,
            last_words: words.map(String::from),
        };
        let failed = |words| run("2", State::Failed { why: "backoff".into() }, words);
        let mut status = ScheduleStatus::default();
        for (runs, failure, last_success) in [
            (vec![failed(None), run("1", State::Complete, None)], Some("backoff"), "1"),
            (vec![failed(Some("error: 500")), run("1", State::Complete, None)], Some("500"), "1"),
            (
                vec![failed(None), run("3", State::Running { active: 1, succeeded: 0, failed: 0 }, None)],
                Some("500"),
                "1",
            ),
            (vec![run("1", State::Complete, None)], Some("500"), "1"),
            (vec![failed(None), run("3", State::Complete, None)], None, "3"),
            (vec![failed(None)], None, "3"),
        ] {
            status = record(status, runs);
            assert_eq!(
                [status.failure.as_deref(), status.last_successful_time.as_deref()],
                [failure, Some(last_success)]
            );
        }
    }
}
