//! A Function has a Deployment, a Service, and what builds, scales, exposes and calls them.

mod hand_over;
mod status;

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::{CronJob, Job},
    core::v1::{Service, ServiceAccount},
    policy::v1::PodDisruptionBudget,
};
use serde_json::Value;

pub use self::{
    hand_over::HandOver,
    status::{Applied, Scaling, status},
};
use super::{CurrentEpoch, Verdict};
use crate::{
    api::{
        Kind,
        function::{Deployer, Revision, Wake},
    },
    cloud::provider,
    model::{
        fault::Faults,
        function::{
            Function, Scale,
            built::Built,
            expose::{Exposure, claimed_by},
            revision,
        },
        node_pool::EpochId,
        settings::Settings,
    },
    render::{
        self, Parent,
        exposure::{Location, RouteObject},
        function::AdmittedRoute,
        keda,
    },
    status::{conditions::Finding, exposure, reason::Reason},
};

pub struct Snapshot {
    pub function: Arc<Function>,
    /// As it is stored.
    pub spec: Value,
    pub settings: Arc<Settings>,
    pub verdict: Verdict,
    pub epoch: CurrentEpoch,
    pub build: Build,
    pub route: Route,
    pub live: Live,
    pub wake: Option<Wake>,
    /// Whether that request still keeps a pod.
    pub is_woken: bool,
    /// Tollgate's, which makes the schedules' calls.
    pub own_image: Option<Arc<str>>,
}

/// What is in the cluster before the pass.
#[derive(Default)]
pub struct Live {
    pub has_deployment: bool,
    pub has_scaled_object: bool,
    pub has_single_node_volume: bool,
    /// Whether the Deployment's template has ever had a ready pod.
    pub is_tried: bool,
}

/// The build of the Function's current source.
#[derive(Clone)]
pub enum Build {
    /// The Function names an image.
    NotNeeded,
    NotStarted(render::build::Request),
    /// It is running or has failed. These are the Built condition, and the commit if that has been fetched.
    Unfinished(Finding, Option<String>),
    Done(Built),
}

/// How the Function is reached from outside the cluster.
pub enum Route {
    ClusterLocal,
    /// A terminating Function wants no route, but its status keeps the host until the route is gone.
    Terminating,
    Refused(Finding),
    Wanted(Box<WantedRoute>),
}

pub struct WantedRoute {
    pub exposure: Exposure,
    pub location: Location,
    /// The route as it is in the cluster, or why its kind cannot be used.
    pub live: Result<Option<Value>, Finding>,
}

impl Route {
    /// `holder` is another Function that has the host. Two replicas can admit the same host at once.
    pub fn new(parent: &Parent<'_>, function: &Function, settings: &Settings, holder: Option<String>) -> Self {
        let Some(expose) = &function.expose else { return Self::ClusterLocal };
        let mut faults = Faults::default();
        let Some(exposure) = expose.resolve(parent.namespace, parent.name, &settings.functions, &mut faults) else {
            return Self::Refused(Finding::no(Reason::Denied, faults.to_string()));
        };
        if let Some(holder) = holder {
            return Self::Refused(Finding::no(Reason::Conflict, claimed_by(Kind::Function, &holder).to_string()));
        }
        let location = Location::of(parent.namespace, parent.name, &exposure, function.deployer, &settings.functions);
        Self::Wanted(WantedRoute { exposure, location, live: Ok(None) }.into())
    }

    pub fn wanted(&self) -> Option<&WantedRoute> {
        if let Self::Wanted(wanted) = self { Some(wanted) } else { None }
    }
}

impl WantedRoute {
    /// The host, once a router has admitted it.
    fn admitted(&self, live: &Result<Option<Value>, Finding>) -> Result<String, Finding> {
        exposure::admitted(&self.exposure, live.as_ref().map_err(Finding::clone)?.as_ref().unwrap_or(&Value::Null))
    }
}

impl Snapshot {
    /// Why no child may be made or changed.
    pub fn refusal(&self) -> Option<&Finding> {
        self.verdict.refusal().or(self.epoch.as_ref().err())
    }
}

#[derive(Default)]
pub struct Children {
    pub build_account: Option<ServiceAccount>,
    /// Only for a build that has not started, as a Job cannot be changed.
    pub build_job: Option<Job>,
    /// `None` until the current source is built. The last revision runs meanwhile, as the new settings may not suit
    /// its image.
    pub deployment: Option<Deployment>,
    /// What that Deployment runs, with its spec. It has no number or time yet.
    pub revision: Option<(Revision, Value)>,
    pub cron_jobs: Vec<CronJob>,
    pub disruption_budget: Option<PodDisruptionBudget>,
    pub services: Vec<Service>,
    pub autoscaler: Option<HorizontalPodAutoscaler>,
    pub scaled_object: Option<Value>,
    pub route: Option<RouteObject>,
}

/// `None` if the Function is refused, and its children stay as they are.
pub fn children(parent: &Parent<'_>, snapshot: &Snapshot) -> Option<Children> {
    let Snapshot { function, settings, build, live, .. } = snapshot;
    let (None, Ok(number)) = (snapshot.verdict.refusal(), &snapshot.epoch) else { return None };
    let epoch = function.pod.node_pool.as_deref().zip(*number).map(|(pool, number)| EpochId { pool, number });
    let mut children = Children::default();
    if let (Some(source), Build::NotStarted(request)) = (&function.pod.source, build) {
        let cloud = provider(settings).build_pod(source);
        children.build_job = Some(render::build::job(parent, source, request, &cloud, epoch, settings));
        children.build_account =
            cloud.service_account.map(|annotations| render::build::service_account(parent.namespace, annotations));
    }

    let built = if let Build::Done(built) = build { Some(built) } else { None };
    if let Some(image) = function.pod.image.as_ref().or(built.map(|built| &built.image)) {
        let spec = revision::spec_of(&snapshot.spec, built);
        let revision = Revision {
            name: revision::name(parent.name, &spec),
            image: image.as_str().into(),
            commit: built.and_then(|built| built.commit.clone()),
            built_from: function.pod.source.as_ref().map(|source| source.fingerprints().image),
            ..Revision::default()
        };
        let is_exclusive = live.has_single_node_volume;
        children.deployment =
            Some(render::function::deployment(parent, function, image, &revision.name, epoch, is_exclusive, settings));
        children.revision = Some((revision, spec));
    }
    children.disruption_budget =
        function.scale.filter(|scale| scale.min > 1).map(|_| render::function::disruption_budget(parent));
    children.autoscaler = function.cpu_scale().map(|scale| render::function::autoscaler(parent, scale));

    let route = snapshot.route.wanted();
    children.route =
        route.map(|route| render::exposure::render(parent, &route.exposure, &route.location, function.deployer));
    let admitted_host = route.and_then(|route| route.admitted(&route.live).ok());
    let admitted = route.zip(admitted_host.as_deref());
    let admitted = admitted.map(|(route, host)| AdmittedRoute { host, namespace: &route.location.namespace });
    let is_keda = function.deployer == Deployer::Keda;
    let has_deployment = children.deployment.is_some() || live.has_deployment;
    if let Some(image) = snapshot.own_image.as_deref().filter(|_| has_deployment) {
        let cron_job = |schedule| render::function::schedule::cron_job(parent, function, schedule, image, settings);
        children.cron_jobs = function.schedules.iter().map(cron_job).collect();
    }
    let is_deployed = has_deployment && (!is_keda || live.has_scaled_object);
    children.services.push(render::function::service(parent, function, admitted, is_deployed));

    if is_keda {
        children.services.push(keda::bridge(parent, &settings.functions));
        // An OpenShift Route without a host gets one from the router.
        let host = route.and_then(|route| route.exposure.host()).or(admitted_host.as_deref());
        // KEDA would stop the first pod at once, and start none for a new template, so nothing would show that it works.
        let needs_a_pod = !live.is_tried || snapshot.is_woken;
        let scale = function.scale.map(|scale| Scale { min: scale.min.max(needs_a_pod.into()), ..scale });
        children.scaled_object =
            scale.filter(|_| has_deployment).map(|scale| keda::scaled_object(parent, scale, host, &settings.functions));
    }
    Some(children)
}
