//! A Function's schedules, through real CronJobs.

use crate::support::*;

fn cron_job(sandbox: &Sandbox, schedule: &str) -> Value {
    eventually(schedule, || sandbox.list(&format!("cronjobs -l tollgate.dev/schedule={schedule}")).pop().ok_or(()))
}

/// Starts a run now, as a user would.
fn start(sandbox: &Sandbox, schedule: &str, job: &str) {
    sandbox
        .kubectl(&format!("create job {job} --from cronjob/{}", text(&cron_job(sandbox, schedule)["metadata"]["name"])))
        .ok();
}

#[test]
fn a_schedule_calls_on_time_without_overlap_and_a_failure_shows_until_a_run_succeeds() {
    let sandbox = Sandbox::new("schedules");
    let with_path = |path: &str| {
        let schedules = format!(
            "{{name: minutely, cron: '* * * * *', timeZone: asia/tokyo, path: '/cgi-bin/echo?600', timeout: 10m}},
             {{name: report, cron: '@yearly', path: {path}}},
             {{name: slow, cron: '0 0 29 Feb *', path: '/cgi-bin/echo?30', timeout: 5s}}"
        );
        function("hello", &format!("schedules: [{schedules}]"))
    };
    sandbox.apply(&with_path("/cgi-bin/absent"));
    sandbox.ready("function/hello");
    let service = text(&sandbox.get("service/hello")["spec"]["clusterIP"]);
    eventually("the Service", || net::get(&service, 80, "/"));
    let failed = |schedule: &str| {
        let series = format!("function_namespace=\"{}\",schedule=\"{schedule}\"", sandbox.name);
        tollgate::total(&format!("tollgate_schedule_failed{{function=\"hello\",{series}}}"))
    };
    let scheduled = |part: &str| {
        sandbox.until("function/hello", |found| {
            condition(found, "Scheduled")["message"].as_str().is_some_and(|said| said.contains(part))
        })
    };
    start(&sandbox, "report", "first");
    start(&sandbox, "slow", "late");
    scheduled("slow failed in Job late: no whole answer within its timeout of 5s");
    let function = scheduled("report failed in Job first: POST /cgi-bin/absent was answered with 404 Not Found");
    assert_eq!(
        [condition(&function, "Scheduled")["reason"].take(), condition(&function, "Ready")["status"].take()],
        ["RunFailed", "True"]
    );
    eventually("the metric", || ensure(failed("report"), |failed| *failed > 0.0));
    assert_eq!(run(&sandbox.tollgate("rollout status job/first")).code, 3);

    sandbox.apply(&with_path("/cgi-bin/echo"));
    eventually("the new path", || ensure(cron_job(&sandbox, "report").to_string(), |job| !job.contains("absent")));
    start(&sandbox, "report", "second");
    sandbox.until("function/hello", |found| found["status"]["schedules"][1]["lastSuccessfulTime"].is_string());
    eventually("the metric", || ensure(failed("report"), |failed| *failed == 0.0));

    eventually("a call on the minute", || {
        ensure(run(&sandbox.tollgate("logs hello")).ok(), |log| log.contains("called by minutely"))
    });
    assert_eq!(cron_job(&sandbox, "minutely")["spec"]["timeZone"], "Asia/Tokyo");
    sandbox.until("pods -l tollgate.dev/schedule=minutely", |pods| pods["items"][0]["status"]["phase"] == "Running");
    let selector = sandbox.get("service/hello")["spec"]["selector"].take();
    let selector =
        Vec::from_iter(selector.as_object().unwrap().iter().map(|(key, value)| format!("{key}={}", text(value))));
    assert_eq!(sandbox.list(&format!("pods -l {}", selector.join(","))).len(), 1, "the Service selects no caller");
    eventually("a run that is held back", || {
        ensure(sandbox.kubectl("get events --field-selector reason=JobAlreadyActive").ok(), |events| {
            events.contains("minutely")
        })
    });
    assert_eq!(sandbox.list("jobs -l tollgate.dev/schedule=minutely").len(), 1);

    sandbox.patch(
        "function/hello",
        json!({"spec": {"scale": {"min": 0}, "schedules": [{"name": "report", "cron": "@daily"}]}}),
    );
    scheduled("scaled to zero");
    assert_eq!(Vec::from_iter(sandbox.list("cronjobs").iter().map(|job| job["spec"]["suspend"].clone())), [true]);
}

#[test]
fn the_api_server_takes_every_form_that_admission_does() {
    let sandbox = Sandbox::new("cron-forms");
    let forms = [
        "@Midnight",
        "@annually",
        "*/60 0-23/2 ? * *",
        "5/15 0 29 2 *",
        "+1,02 0 1-31/31 JAN-dec/12 Sun-SAT",
        "0 0 31 2 ?/7",
    ];
    let zones = ["utc", "EST5EDT", "America/Argentina/Buenos_Aires", "Etc/GMT+5", "Europe/Kyiv", "Asia/Calcutta"];
    let name = |index: usize| format!("{}.{index}", "n".repeat(61));
    let schedules = forms
        .iter()
        .zip(zones)
        .enumerate()
        .map(|(index, (cron, zone))| json!({"name": name(index), "cron": cron, "timeZone": zone}));
    sandbox
        .apply(&function(&"f".repeat(58), &format!("scale: {{min: 0}}, schedules: {}", Value::from_iter(schedules))));
    sandbox.until("cronjobs", |found| items(&found["items"]).len() == forms.len());
}
