//! The state of a Job or a CronJob, in one line.

use std::fmt;

use serde_json::Value;

use super::conditions::condition;

#[derive(Debug, PartialEq)]
pub enum State {
    Complete,
    Failed { why: String },
    Suspended,
    Running { active: i64, succeeded: i64, failed: i64 },
}

impl State {
    pub fn of(job: &Value) -> Self {
        let true_condition = |type_| condition(job, type_).filter(|found| found["status"] == "True");
        let count = |field: &str| job["status"][field].as_i64().unwrap_or(0);
        match (true_condition("Complete"), true_condition("Failed")) {
            (Some(_), _) => Self::Complete,
            (_, Some(failed)) => Self::Failed { why: failed["message"].as_str().unwrap_or_default().into() },
            _ if job["spec"]["suspend"] == true => Self::Suspended,
            _ => Self::Running { active: count("active"), succeeded: count("succeeded"), failed: count("failed") },
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Complete => f.write_str("complete"),
            Self::Failed { why } => write!(f, "failed: {why}"),
            Self::Suspended => f.write_str("suspended"),
            Self::Running { active, succeeded, failed } => {
                write!(f, "running: {active} active, {succeeded} succeeded, {failed} failed")
            }
        }
    }
}

pub fn schedule(cron_job: &Value) -> String {
    let spec = &cron_job["spec"];
    let status = &cron_job["status"];
    let time = |field: &str| status[field].as_str().unwrap_or("never");
    format!(
        "{} {}: {} active, last scheduled {}, last succeeded {}",
        if spec["suspend"] == true { "suspended from" } else { "scheduled at" },
        spec["schedule"],
        status["active"].as_array().map_or(0, Vec::len),
        time("lastScheduleTime"),
        time("lastSuccessfulTime"),
    )
}
