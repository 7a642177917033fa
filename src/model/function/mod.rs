pub mod built;
pub mod container;
mod cron;
mod env;
pub mod expose;
mod probes;
pub mod revision;
pub mod schedule;
mod source;

use std::time::Duration;

use serde_json::Value;

pub use self::{
    container::{Container, VolumeSource},
    probes::Probes,
    source::{BuildSource, is_commit},
};
use self::{expose::ExposeRequest, schedule::Schedule};
use super::{
    fault::{Cause, Faults},
    input::decode::decode,
    names,
    pod::{
        image::Image,
        resources::{Resources, check_pod_metadata, pull_secrets},
    },
    policy::{Policy, Violation},
    proxy::POOL_FIELD,
};
use crate::api::{
    self, Map,
    function::{Deployer, FunctionSpec},
};

pub const DEFAULT_PORT: u16 = 8080;
pub const CONTAINER: &str = "user-container";
/// The container of a build whose termination message is the commit.
pub const COMMIT_STEP: &str = "commit";
/// How long one request of `tollgate invoke` keeps a pod of a `keda` Function.
pub const WAKE_TIME: Duration = Duration::from_secs(300);
const DEFAULT_KEDA_MAX: i32 = 10;

/// What a Function asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub pod: FunctionPod,
    pub resources: Resources,
    pub runtime: Option<String>,
    pub deployer: Deployer,
    /// `None` leaves the number of pods to others.
    pub scale: Option<Scale>,
    pub expose: Option<ExposeRequest>,
    pub schedules: Vec<Schedule>,
}

/// What the pods run, run as, and can read.
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionPod {
    pub image: Option<Image>,
    pub source: Option<BuildSource>,
    pub node_pool: Option<String>,
    pub container: Container,
    pub service_account: Option<String>,
    pub image_pull_secrets: Vec<String>,
    pub labels: Map,
    pub annotations: Map,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    pub min: i32,
    pub max: i32,
}

impl Function {
    /// Records every fault. Children may be made from the value only if there was none.
    pub fn check(name: &str, spec: &Value, faults: &mut Faults) -> Self {
        faults.check("metadata.name", names::service_name(name));
        let mut spec: FunctionSpec = decode("spec", spec, faults);
        let container = Container::check(&mut spec, faults);
        let deployer = spec.deployer.unwrap_or_default();

        match (&spec.image, &spec.source) {
            (None, None) if !faults.touches("spec.source") => {
                faults.add(Cause::Required, "spec.image", "is required; name an image, or a source to build")
            }
            (Some(_), Some(_)) => faults.add(Cause::Invalid, "spec.image", "cannot go with source; remove one"),
            _ => {}
        }
        let labels = spec.labels.unwrap_or_default();
        let annotations = spec.annotations.unwrap_or_default();
        check_pod_metadata("spec.labels", &labels, "spec.annotations", &annotations, faults);
        let runtime = spec.runtime.filter(|runtime| !runtime.is_empty());
        runtime.as_deref().map(|runtime| faults.check("spec.runtime", names::label_value(runtime)));
        Self {
            pod: FunctionPod {
                source: spec.source.and_then(|given| BuildSource::check(given, faults)),
                node_pool: names::optional(POOL_FIELD, spec.node_pool, faults),
                image: spec.image.and_then(|image| faults.check("spec.image", image.try_into())),
                container,
                service_account: names::optional("spec.serviceAccountName", spec.service_account_name, faults),
                image_pull_secrets: pull_secrets("spec.imagePullSecrets", spec.image_pull_secrets, faults),
                labels,
                annotations,
            },
            resources: Resources::check("spec.resources", spec.resources.unwrap_or_default(), faults),
            runtime,
            deployer,
            scale: Scale::check(spec.scale.unwrap_or_default(), deployer, faults),
            expose: spec.expose.and_then(|given| ExposeRequest::check(given, deployer, faults)),
            schedules: Schedule::check_all(spec.schedules.unwrap_or_default(), faults),
        }
    }

    /// The first rule that its image or its source breaks.
    pub fn judge(&self, policy: &Policy, namespace: &str) -> Option<Violation> {
        let of_image = self.pod.image.as_ref().and_then(|image| policy.judge_image("spec.image", image));
        of_image.or_else(|| self.pod.source.as_ref()?.judge(policy, namespace, None))
    }

    /// The bounds of a HorizontalPodAutoscaler, if it needs one.
    pub fn cpu_scale(&self) -> Option<Scale> {
        self.scale.filter(|scale| self.deployer == Deployer::Raw && scale.max > scale.min)
    }

    /// Whether it is held at zero pods, so that nothing can call it.
    pub fn is_stopped(&self) -> bool {
        self.fixed_replicas() == Some(0)
    }

    /// The number of pods, if nothing scales them.
    pub fn fixed_replicas(&self) -> Option<i32> {
        self.scale.filter(|scale| self.deployer == Deployer::Raw && scale.max == scale.min).map(|scale| scale.min)
    }
}

impl Scale {
    fn check(given: api::function::Scale, deployer: Deployer, faults: &mut Faults) -> Option<Self> {
        let (min, max) = match (deployer, given.min, given.max) {
            (Deployer::Raw, None, None) => return None,
            (Deployer::Raw, min, max) => (min.unwrap_or(1), max.or(min).unwrap_or(1)),
            (Deployer::Keda, min, max) => (min.unwrap_or(0), max.unwrap_or(DEFAULT_KEDA_MAX.max(min.unwrap_or(0)))),
        };
        let problem = match deployer {
            _ if min < 0 => Some(("spec.scale.min", format!("{min} is negative; use 0 or more"))),
            _ if max < min => {
                Some(("spec.scale.max", format!("{max} is less than the min of {min}; raise it or lower min")))
            }
            Deployer::Raw if min == 0 && max > 0 => {
                Some(("spec.scale.min", "nothing would wake a raw Function from 0; use 1, or deployer: keda".into()))
            }
            Deployer::Keda if max == 0 => Some(("spec.scale.max", "KEDA needs room for a pod; use 1 or more".into())),
            _ => None,
        };
        problem.into_iter().for_each(|(field, message)| faults.add(Cause::Invalid, field, message));
        Some(Self { min, max })
    }
}
