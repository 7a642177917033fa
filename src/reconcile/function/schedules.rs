//! Applies a Function's CronJobs, and reads how their Jobs ran.

use super::{FunctionController, Pass};
use crate::{
    api::{
        function::{FunctionStatus, ScheduleStatus},
        keys,
    },
    model::function::{Function, schedule::Schedule},
    reconcile::object::OwnObject,
    render::function::schedule::OWNER,
    runtime::{
        child::Owner,
        controller::{Flow, Outcome},
        write,
    },
    status::{
        job::State,
        schedule::{self, Run},
    },
};

impl FunctionController {
    pub(super) async fn cron_jobs(&self, Pass { object, snapshot, children, .. }: &mut Pass) -> Outcome {
        let Some(children) = children else { return Ok(Flow::Continue) };
        let schedules = &snapshot.function.schedules;
        if !schedules.is_empty() && snapshot.own_image.is_none() {
            let cause = "its schedules need Tollgate's own image, and no pod of Tollgate is found".into();
            return Err(write::Error::Call {
                action: "call",
                kind: object.kind.to_string(),
                name: object.key.name.to_string(),
                cause,
            });
        }
        self.context.caches.cron_jobs.sync(&object.owner, &children.cron_jobs).await.map(|()| Flow::Continue)
    }

    pub(super) fn read_schedules(&self, object: &OwnObject, function: &Function) -> Vec<ScheduleStatus> {
        let caches = &self.context.caches;
        let owner = Owner { group: None, kind: OWNER.into(), key: object.key.clone() };
        let jobs = Vec::from_iter(caches.jobs.cache.find(owner.index()).into_iter().map(|job| (job.value(), job)));
        let recorded = object.status::<FunctionStatus>().schedules.unwrap_or_default();
        let read = |Schedule { name, .. }: &Schedule| {
            let own = jobs.iter().filter(|(value, _)| value["metadata"]["labels"][keys::SCHEDULE] == *name);
            let runs = own.map(|(value, job)| Run {
                time: value["metadata"]["creationTimestamp"].as_str().unwrap_or_default().into(),
                job: job.key.name.to_string(),
                state: State::of(value),
                last_words: caches.pod_of_job(&owner, job).and_then(|pod| pod.termination_message.clone()),
            });
            let status = recorded.iter().find(|status| status.name == *name).cloned().unwrap_or_default();
            schedule::record(ScheduleStatus { name: name.clone(), ..status }, runs.collect())
        };
        function.schedules.iter().map(read).collect()
    }
}
