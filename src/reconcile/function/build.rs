//! Runs one build for each change of a Function's source.

use super::{FunctionController, Pass};
use crate::{
    api::function::FunctionStatus,
    model::{
        function::{BuildSource, Function},
        pod::image::Image,
    },
    plan::{
        Verdict,
        function::{Build, BuildState, BuiltImage},
    },
    reconcile::{object::OwnObject, resolver::LOOKUP_INTERVAL, warnings::Subject},
    render::build::{ACCOUNT_OWNER, POD_OWNER, job_name},
    runtime::{
        Key,
        child::{Child, Owner},
        controller::{Flow, Outcome},
        write,
    },
    status::{build::remedy, conditions::Finding, job::State, reason::Reason},
};

impl FunctionController {
    pub(super) fn read_build(&self, object: &OwnObject, function: &Function) -> Build {
        let Some(source) = &function.pod.source else { return Build::default() };
        let FunctionStatus { built_source, built_image, .. } = object.status();
        let recorded = built_source.zip(built_image.and_then(|image| image.try_into().ok()));
        let mut image = recorded.map(|(source_fingerprint, image)| BuiltImage { source_fingerprint, image });

        let source_fingerprint = source.fingerprint();
        let job = self.context.caches.jobs.owned(&object.owner, &job_key(object, source));
        let outcome = match (&image, job) {
            (Some(built), _) if built.source_fingerprint == source_fingerprint => Ok(built.image.clone()),
            (_, Some(job)) => self.job_outcome(&object.key, &job, source),
            (_, None) => return Build { state: BuildState::NotStarted, image },
        };
        let built = outcome.map_or_else(
            |finding| finding,
            |new| {
                Finding::yes(
                    Reason::BuildSucceeded,
                    image.insert(BuiltImage { source_fingerprint, image: new }).image.as_str(),
                )
            },
        );
        Build { state: BuildState::Started(built), image }
    }

    pub(super) async fn build(&self, pass: &mut Pass) -> Outcome {
        let function = pass.record.function.clone();
        let wanted_job = function.pod.source.as_ref().map(|source| job_key(&pass.object, source));
        self.context.caches.jobs.prune_unless(&pass.object.owner, |job| Some(job) == wanted_job.as_ref()).await?;
        let mut build = pass.snapshot.build.clone();
        if let (Some(source), BuildState::NotStarted) = (&function.pod.source, &build.state) {
            build.state = BuildState::Started(self.start(pass, source).await?);
        }
        pass.build = Some(build);
        Ok(Flow::Continue)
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

    fn job_outcome(&self, function: &Key, job: &Child, source: &BuildSource) -> Result<Image, Finding> {
        let pods =
            self.context.caches.pods.find(Owner { group: None, kind: POD_OWNER.into(), key: function.clone() }.index());
        let pod = pods.iter().find(|pod| pod.controller.uid == job.uid);
        let name = &job.key.name;
        let message = pod.and_then(|pod| pod.termination_message.as_deref());
        let failed = |what: &str| Finding::no(Reason::BuildFailed, format!("Job {name} {what}"));
        match State::of(&job.value()) {
            State::Complete => message
                .and_then(|digest| source.push_to.at_digest(digest.trim()))
                .ok_or_else(|| failed("left no digest; delete it to build again")),
            state @ State::Failed { .. } => {
                let log = message.unwrap_or_default();
                let is_out_of_memory =
                    pod.and_then(|pod| pod.problem.as_ref()).is_some_and(|problem| problem.contains("OOMKilled"));
                let remedy = if is_out_of_memory {
                    Some("it ran out of memory; raise spec.source.resources")
                } else {
                    remedy(log)
                };
                let remedy = remedy.map(|remedy| format!("; {remedy}")).unwrap_or_default();
                Err(failed(&format!("{state}{remedy}; delete it to build again. {log}")))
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
