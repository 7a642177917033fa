//! The CronJob that calls a Function for one of its schedules.

use k8s_openapi::{
    api::{
        batch::v1::{CronJob, CronJobSpec, JobSpec, JobTemplateSpec},
        core::v1::{Container, PodSpec, PodTemplateSpec},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::{
    api::{Map, keys},
    model::{
        function::{Function, schedule::Schedule},
        names::hex_digest,
        pod::{placement::Placement, resources::Resources},
        settings::Settings,
    },
    render::{Parent, map, pod},
};

/// The owner kind in the labels of a schedule's Jobs and pods. With `Function` there, the Function's Service would
/// select the pods.
pub const OWNER: &str = "Schedule";
const MAX_NAME: usize = 52;
/// A run that could not begin on time, as when the last one was still going, begins up to this much later.
const LATE_SECONDS: i64 = 300;
/// For the pod to get a node and its image.
const START_SECONDS: i64 = 300;

/// The digest tells `a-b`/`c` from `a`/`b-c`.
pub fn cron_job_name(function: &str, schedule: &str) -> String {
    let suffix = hex_digest(format!("{function}/{schedule}"));
    let readable: String = format!("{function}-{schedule}").chars().take(MAX_NAME - suffix.len() - 1).collect();
    format!("{}-{suffix}", readable.replace('.', "-").trim_end_matches('-'))
}

/// `image` is Tollgate's own.
pub fn cron_job(
    parent: &Parent<'_>,
    function: &Function,
    schedule: &Schedule,
    image: &str,
    settings: &Settings,
) -> CronJob {
    // The kubelet would expand $(NAME) in an argument.
    let url = super::address(parent, function) + &schedule.path.replace('$', "$$");
    let timeout = schedule.timeout.as_secs();
    let args = vec!["call".into(), format!("--schedule={}", schedule.name), format!("--timeout={timeout}s"), url];
    let resources = Resources {
        requests: map([("cpu", "10m"), ("memory", "16Mi")]),
        limits: map([("cpu", "500m"), ("memory", "64Mi")]),
    };
    let container = Container {
        termination_message_policy: Some(pod::LOG_ON_ERROR.into()),
        ..pod::own_container("call", image, args, &resources)
    };
    let pod = PodSpec {
        restart_policy: Some("Never".into()),
        automount_service_account_token: Some(false),
        image_pull_secrets: pod::references(&function.pod.image_pull_secrets),
        security_context: Some(pod::restricted_pod(pod::DISTROLESS_USER, settings)),
        containers: vec![container],
        ..pod::base_spec(&Placement::default(), None, settings)
    };
    let own_label = map([(keys::SCHEDULE, schedule.name.as_str())]);
    let mut labels = map([(keys::OWNER_KIND, OWNER), (keys::OWNER_NAME, parent.name)]);
    labels.extend(own_label.clone());
    let metadata = Some(ObjectMeta { labels: Some(labels), ..ObjectMeta::default() });
    let job = JobSpec {
        // A call that failed may have done part of its work.
        backoff_limit: Some(0),
        active_deadline_seconds: Some(START_SECONDS + timeout as i64),
        template: PodTemplateSpec { metadata: metadata.clone(), spec: Some(pod) },
        ..JobSpec::default()
    };
    let spec = CronJobSpec {
        schedule: schedule.cron.clone(),
        time_zone: Some(schedule.time_zone.into()),
        concurrency_policy: Some("Forbid".into()),
        starting_deadline_seconds: Some(LATE_SECONDS),
        suspend: Some(function.is_stopped()),
        successful_jobs_history_limit: Some(1),
        failed_jobs_history_limit: Some(1),
        job_template: JobTemplateSpec { metadata, spec: Some(job) },
    };
    let metadata = parent.metadata_with(&cron_job_name(parent.name, &schedule.name), own_label, Map::new());
    CronJob { metadata, spec: spec.into(), status: None }
}
