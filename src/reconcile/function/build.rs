//! One build for each change of a Function's source.

use super::{Functions, Pass};
use crate::{
    api::{function::FunctionStatus, keys},
    model::{destination::Host, function::BuildSource, image::Image},
    reconcile::findings::enforce,
    render::{self, build::POD_OWNER},
    runtime::{
        Key,
        child::{Child, Owner},
        controller::{Flow, Outcome},
        write,
    },
    status::{conditions::Finding, job::State, reason::Reason},
};

/// The last image that was built, and how the build of the current source is going.
#[derive(Default)]
pub struct Build {
    /// With the fingerprint of its source.
    pub image: Option<(String, Image)>,
    pub finding: Option<Finding>,
}

impl Build {
    pub fn recorded(status: FunctionStatus) -> Self {
        Self {
            image: status.built_source.zip(status.built_image.and_then(|image| image.try_into().ok())),
            finding: None,
        }
    }
}

impl Functions {
    pub(super) async fn build(&self, pass: &mut Pass) -> Outcome {
        let jobs = &self.0.caches.jobs;
        let record = pass.record.clone();
        let Some(source) = &record.function.pod.source else {
            pass.build = Build::default();
            return jobs.sync(&pass.subject.owner, []).await.map(|()| Flow::Continue);
        };
        let key = pass.subject.key.sibling(&render::build::job_name(&pass.subject.key.name, source));
        jobs.prune_unless(&pass.subject.owner, |job| *job == key).await?;

        let fingerprint = source.fingerprint();
        let outcome = match (&pass.build.image, jobs.owned(&pass.subject.owner, &key)) {
            (Some((built, image)), _) if *built == fingerprint => Ok(image.clone()),
            (_, Some(job)) => self.outcome(&pass.subject.key, &job, source),
            // A Job cannot be changed, so one that exists is never applied again.
            (_, None) => Err(self.start(pass, source).await?),
        };
        pass.build.finding = Some(match outcome {
            Ok(image) => Finding::yes(Reason::BuildSucceeded, pass.build.image.insert((fingerprint, image)).1.as_str()),
            Err(finding) => finding,
        });
        Ok(Flow::Continue)
    }

    async fn start(
        &self,
        Pass { subject, settings, .. }: &mut Pass,
        source: &BuildSource,
    ) -> Result<Finding, write::Error> {
        let namespace = subject.key.namespace.clone();
        if let Host::Name(host) = &source.server.host {
            let resolution = self.0.resolver.resolve(&namespace, host, settings).await;
            if let Err(denied) =
                enforce(source.judge(&settings.policy, &namespace, resolution.as_ref()), Reason::ResolvesToDenied)
            {
                subject.again_after(crate::reconcile::lookup::INTERVAL);
                return Ok(denied);
            }
        }
        if let Some(mut account) = render::cloud::provider(settings).build_account() {
            // It belongs to the namespace, as all of its Functions share it. One that someone else made is used as it is.
            let owner = Owner { group: None, kind: "Namespace".into(), key: subject.key.sibling(&namespace) };
            account["metadata"]["namespace"] = (*namespace).into();
            account["metadata"]["labels"] =
                serde_json::json!({keys::OWNER_KIND: owner.kind, keys::OWNER_NAME: namespace});
            match self.0.caches.service_accounts.apply(&owner, account).await {
                Ok(()) | Err(write::Error::Foreign { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        self.0.caches.jobs.apply(&subject.owner, render::build::job(&subject.parent(), source, settings)).await?;
        Ok(Finding::no(Reason::Building, "its Job is starting"))
    }

    fn outcome(&self, function: &Key, job: &Child, source: &BuildSource) -> Result<Image, Finding> {
        let pods =
            self.0.caches.pods.find(Owner { group: None, kind: POD_OWNER.into(), key: function.clone() }.index());
        let pod = pods.iter().find(|pod| pod.controller.uid == job.uid);
        let name = &job.key.name;
        let termination_message = pod.and_then(|pod| pod.termination_message.as_deref());
        let failed = |what: &str| Finding::no(Reason::BuildFailed, format!("Job {name} {what}"));
        match State::of(&job.value()) {
            State::Complete => termination_message
                .and_then(|digest| source.push_to.at_digest(digest.trim()))
                .ok_or_else(|| failed("left no digest; delete it to build again")),
            state @ State::Failed { .. } => {
                Err(failed(&format!("{state}; delete it to build again. {}", termination_message.unwrap_or_default())))
            }
            state => {
                let hint = match pod {
                    Some(pod) => self.0.problem(pod).map(|problem| format!("; its pod {problem}")).unwrap_or_default(),
                    None => "; if no pod appears, check that the namespace allows Pod Security baseline".into(),
                };
                Err(Finding::no(Reason::Building, format!("Job {name} is {state}{hint}")))
            }
        }
    }
}
