//! Runs a build when a Function's source needs one.

use super::{FunctionController, Pass};
use crate::{
    api::keys,
    caches::pods::PodRecord,
    model::{
        function::{
            BuildSource, Function,
            built::{self, Built, Needed},
        },
        names::hex_digest,
        pod::image::Image,
    },
    plan::{Verdict, function::Build},
    reconcile::{object::OwnObject, resolver::LOOKUP_INTERVAL, warnings::Subject},
    render::build::{ACCOUNT_OWNER, POD_OWNER, Request, job_name},
    runtime::{
        Key,
        child::{Child, Owner},
        controller::{Flow, Outcome},
        write,
    },
    status::{build::remedy, conditions::Finding, job::State, reason::Reason},
};

const UNKNOWN_COMMIT: &str = "the commit of the running image was not recorded, so it cannot be built again; put a full commit \
                              id in spec.source.git.ref, or set spec.source.buildRequest to build the newest";

impl FunctionController {
    pub(super) fn read_build(&self, object: &OwnObject, function: &Function) -> Build {
        let Some(source) = &function.pod.source else { return Build::NotNeeded };
        let commit = match source.needed(&object.decorated) {
            Needed::Nothing(built) => return Build::Done(built),
            Needed::UnknownCommit => return Build::Unfinished(Finding::no(Reason::BuildFailed, UNKNOWN_COMMIT), None),
            Needed::Build(commit) => commit,
        };
        match self.context.caches.jobs.owned(&object.owner, &job_key(object, source)) {
            Some(job) => {
                let owner = Owner { group: None, kind: POD_OWNER.into(), key: object.key.clone() };
                let pod = self.context.caches.pod_of_job(&owner, &job);
                let commit = pod.as_ref().and_then(|pod| pod.build.as_ref()?.commit.clone());
                match self.job_outcome(&job, pod.as_deref(), source) {
                    Ok(image) => Build::Done(Built { image, commit }),
                    Err(why) => Build::Unfinished(why, commit),
                }
            }
            None => Build::NotStarted(Request {
                commit,
                tag: format!("build-{}-{}", object.generation, hex_digest(&object.uid)),
            }),
        }
    }

    pub(super) async fn build(&self, pass: &mut Pass) -> Outcome {
        let function = pass.record.function.clone();
        self.repeat_record(&mut pass.object, &function).await;
        let wanted_job = function.pod.source.as_ref().map(|source| job_key(&pass.object, source));
        self.context.caches.jobs.prune_unless(&pass.object.owner, |job| Some(job) == wanted_job.as_ref()).await?;
        pass.build = Some(match (&function.pod.source, pass.snapshot.build.clone()) {
            (Some(source), Build::NotStarted(_)) => Build::Unfinished(self.start(pass, source).await?, None),
            (_, build) => build,
        });
        Ok(Flow::Continue)
    }

    /// Copies the status' record into the annotation, before a later step can fail. The last step reports any error.
    async fn repeat_record(&self, object: &mut OwnObject, function: &Function) {
        let record = built::annotation(&object.decorated).filter(|_| function.pod.source.is_some());
        if record.as_deref() != object.decorated.metadata.annotation(keys::BUILT) {
            object.decorated.metadata.set_annotation(keys::BUILT, record);
            let _ = object.write_metadata(&self.context.caches.functions).await;
        }
    }

    /// Gives the Built condition.
    async fn start(
        &self,
        Pass { object, snapshot, children, .. }: &mut Pass,
        source: &BuildSource,
    ) -> Result<Finding, write::Error> {
        let caches = &self.context.caches;
        let namespace = object.key.namespace.clone();
        if let Some(host) = &source.server.lookup_name() {
            let resolution = match self.context.resolver.resolve(&namespace, host, &snapshot.settings).await {
                Ok(resolution) => resolution,
                Err(error) => {
                    object.requeue(LOOKUP_INTERVAL, "the git host may come to resolve");
                    let message =
                        format!("its Job waits, as {host} does not resolve: {error}; check spec.source.git.url");
                    return Ok(Finding::no(Reason::Building, message));
                }
            };
            let violation = source.judge(&snapshot.settings.policy, &namespace, Some(&resolution));
            if let Verdict::Refused(denied) = Verdict::of_violation(violation, Reason::ResolvesToDenied) {
                object.requeue(LOOKUP_INTERVAL, "the git host may resolve to another address");
                return Ok(denied);
            }
        }
        let children = children.as_ref();
        if let Some(account) = children.and_then(|children| children.build_account.as_ref()) {
            let owner = Owner { group: None, kind: ACCOUNT_OWNER.into(), key: object.key.sibling(&namespace) };
            match caches.service_accounts.apply(&owner, account).await {
                // A service account that someone else made is used as it is.
                Ok(()) | Err(write::Error::Foreign { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        caches.jobs.sync(&object.owner, children.and_then(|children| children.build_job.as_ref())).await?;
        Ok(Finding::no(Reason::Building, "its Job is starting"))
    }

    fn job_outcome(&self, job: &Child, pod: Option<&PodRecord>, source: &BuildSource) -> Result<Image, Finding> {
        let progress = pod.and_then(|pod| pod.build.as_deref());
        let name = &job.key.name;
        let message = pod.and_then(|pod| pod.termination_message.as_deref());
        let failed = |what: &str| Finding::no(Reason::BuildFailed, format!("Job {name} {what}"));
        match State::of(&job.value()) {
            State::Complete | State::Failed { .. } if pod.is_some_and(|pod| !pod.has_ended && !pod.is_terminating) => {
                Err(Finding::no(Reason::Building, format!("Job {name} is ending")))
            }
            State::Complete => {
                let image = message.and_then(|digest| source.push_to.at_digest(digest.trim()));
                image.ok_or_else(|| failed("left no digest; delete it to build again"))
            }
            state @ State::Failed { .. } => {
                let log = message.unwrap_or_default();
                let remedy = match pod.and_then(|pod| pod.problem.as_deref()).unwrap_or_default() {
                    problem if problem.contains("OOMKilled") => {
                        Some("it ran out of memory; raise spec.source.resources")
                    }
                    problem if problem.contains("ephemeral") => {
                        Some("it ran out of disk; raise ephemeral-storage in spec.source.resources")
                    }
                    _ => remedy(log),
                };
                let remedy = remedy.map(|remedy| format!("; {remedy}")).unwrap_or_default();
                Err(failed(&format!("{state}{remedy}; delete it to build again. {log}")))
            }
            _ if let Some(step) = progress.and_then(|progress| progress.step.as_ref()) => {
                Err(Finding::no(Reason::Building, format!("Job {name} is at its step {step}")))
            }
            state => {
                let hint = match pod {
                    Some(pod) => {
                        self.context.pod_problem(pod).map(|problem| format!("; its pod {problem}")).unwrap_or_default()
                    }
                    None => self.context.warnings.of(Subject::Job, &job.key, &job.uid).map_or_else(String::new, |why| {
                        format!("; its pod is refused, so check spec.source.resources against the namespace's quota and limits, and that it allows Pod Security baseline: {why}")
                    }),
                };
                Err(Finding::no(Reason::Building, format!("Job {name} is {state}{hint}")))
            }
        }
    }
}

fn job_key(object: &OwnObject, source: &BuildSource) -> Key {
    object.key.sibling(&job_name(&object.key.name, source))
}
