//! A Function has a Deployment, a Service, and what builds, scales and exposes them.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::Job,
    core::v1::{Service, ServiceAccount},
};
use serde_json::Value;

use super::{CurrentEpoch, Report, Verdict};
use crate::{
    api::{
        Kind,
        function::{Deployer, FunctionStatus},
    },
    cloud::provider,
    model::{
        fault::Faults,
        function::{
            Function, Scale,
            expose::{Exposure, claimed_by},
        },
        node_pool::EpochId,
        pod::image::Image,
        settings::Settings,
    },
    render::{
        self, Parent,
        exposure::{Location, RouteObject},
        function::AdmittedRoute,
        keda,
    },
    status::{
        conditions::{BUILT, ConditionWriter, EXPOSED, Finding, POLICY_WARNING, READY, SCALING_ACTIVE},
        exposure, gitops,
        reason::Reason,
        scaling,
        workload::Workload,
    },
};

pub struct Snapshot {
    pub function: Arc<Function>,
    pub settings: Arc<Settings>,
    pub verdict: Verdict,
    pub epoch: CurrentEpoch,
    pub build: Build,
    pub route: Route,
    pub live: Live,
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
#[derive(Clone, Default)]
pub struct Build {
    pub state: BuildState,
    /// The newest image that was built, from this source or an earlier one.
    pub image: Option<BuiltImage>,
}

#[derive(Clone, Default)]
pub enum BuildState {
    /// The Function names an image.
    #[default]
    NotNeeded,
    NotStarted,
    /// This is the Built condition.
    Started(Finding),
}

#[derive(Clone)]
pub struct BuiltImage {
    pub source_fingerprint: String,
    pub image: Image,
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
    /// `None` until the first build succeeds. Whatever runs is then left alone.
    pub deployment: Option<Deployment>,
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
    if let (Some(source), BuildState::NotStarted) = (&function.pod.source, &build.state) {
        let cloud = provider(settings).build_pod(source);
        children.build_job = Some(render::build::job(parent, source, &cloud, epoch, settings));
        children.build_account =
            cloud.service_account.map(|annotations| render::build::service_account(parent.namespace, annotations));
    }

    let image = function.pod.image.as_ref().or(build.image.as_ref().map(|built| &built.image));
    children.deployment = image.map(|image| {
        render::function::deployment(parent, function, image, epoch, live.has_single_node_volume, settings)
    });
    children.autoscaler = function.cpu_scale().map(|scale| render::function::autoscaler(parent, scale));

    let route = snapshot.route.wanted();
    children.route =
        route.map(|route| render::exposure::render(parent, &route.exposure, &route.location, function.deployer));
    let admitted_host = route.and_then(|route| route.admitted(&route.live).ok());
    let admitted = route.zip(admitted_host.as_deref());
    let admitted = admitted.map(|(route, host)| AdmittedRoute { host, namespace: &route.location.namespace });
    let is_keda = function.deployer == Deployer::Keda;
    let has_deployment = children.deployment.is_some() || live.has_deployment;
    let is_deployed = has_deployment && (!is_keda || live.has_scaled_object);
    children.services.push(render::function::service(parent, function, admitted, is_deployed));

    if is_keda {
        children.services.push(keda::bridge(parent, &settings.functions));
        // An OpenShift Route without a host gets one from the router.
        let host = route.and_then(|route| route.exposure.host()).or(admitted_host.as_deref());
        // KEDA would stop the first pod at once, and start none for a new template, so nothing would show that it works.
        let scale = function.scale.map(|scale| Scale { min: scale.min.max((!live.is_tried).into()), ..scale });
        children.scaled_object =
            scale.filter(|_| has_deployment).map(|scale| keda::scaled_object(parent, scale, host, &settings.functions));
    }
    Some(children)
}

/// A Deployment that may be passing from one way of scaling to another.
pub struct HandOver {
    pub replicas: i64,
    pub was_fixed: bool,
    pub leaves_keda: bool,
    /// Whether KEDA's objects for it exist.
    pub keda_remains: bool,
}

impl HandOver {
    /// The count to hold until the new autoscaler acts, if one must be held.
    pub fn replicas_to_keep(&self, function: &Function) -> Option<i64> {
        let leaves_fixed_scale = function.scale.is_some() && self.was_fixed;
        // KEDA restores the count that it first saw, and can do so again after its objects are gone.
        let enters_keda = function.deployer == Deployer::Keda && !self.keda_remains;
        let needs_a_pod = (self.leaves_keda || enters_keda) && self.replicas == 0;
        (function.fixed_replicas().is_none() && (leaves_fixed_scale || needs_a_pod))
            .then(|| self.replicas.max(function.scale.map_or(0, |scale| scale.min.into())).max(1))
    }
}

pub struct Applied {
    /// Why a step failed.
    pub failure: Option<Finding>,
    /// `None` if the pass did not get as far as the build.
    pub build: Option<Build>,
    pub workload: Option<Workload>,
    /// The wanted route as it now is in the cluster, or why its kind cannot be used.
    pub route: Result<Option<Value>, Finding>,
    pub scaling: Scaling,
    /// For `status.readyTemplate` and `status.scaledByKeda`.
    pub ready_template: Option<String>,
    pub is_scaled_by_keda: bool,
}

/// The objects that scale the Function, as they now are in the cluster. One that is absent is null.
pub enum Scaling {
    None,
    Cpu(Value),
    Keda {
        http_scaled_object: Value,
        scaled_object: Value,
    },
    /// Why a `keda` Function can have no HTTPScaledObject.
    KedaUnusable(Finding),
}

impl Scaling {
    /// The ScalingActive condition, and whether the Function cannot be reached for the same reason. Without its CPU
    /// metrics a Function still serves.
    fn finding(&self) -> Option<(Finding, bool)> {
        Some(match self {
            Self::None => return None,
            Self::Cpu(autoscaler) => (scaling::of_autoscaler(autoscaler), false),
            Self::KedaUnusable(why) => (why.clone(), true),
            Self::Keda { http_scaled_object, scaled_object } => {
                match scaling::of_keda(http_scaled_object, scaled_object) {
                    wakes if wakes.is_true => (scaling::beyond_one_pod(scaled_object).unwrap_or(wakes), false),
                    failure => (failure, true),
                }
            }
        })
    }
}

pub fn status(
    parent: &Parent<'_>,
    snapshot: &Snapshot,
    applied: Applied,
    mut status: FunctionStatus,
    conditions: ConditionWriter<'_>,
) -> Report<FunctionStatus> {
    let Parent { namespace, name, .. } = parent;
    let workload = applied.workload.as_ref();
    let url = match &snapshot.route {
        Route::ClusterLocal | Route::Terminating => None,
        Route::Refused(refusal) => Some(Err(refusal.clone())),
        Route::Wanted(route) => Some(
            route
                .admitted(&applied.route)
                .map(|host| exposure::url(&route.exposure, &host, snapshot.settings.functions.https)),
        ),
    };
    // An invalid spec leaves the route as it is, so the host stays too.
    if !matches!(snapshot.verdict, Verdict::Invalid(_)) && !matches!(snapshot.route, Route::Terminating) {
        status.host = snapshot.route.wanted().and_then(|route| route.exposure.host()).map(String::from);
    }
    status.url = url.clone().and_then(Result::ok);
    let exposed =
        url.map(|url| url.map_or_else(|refusal| refusal, |url| Finding::yes(Reason::Admitted, format!("at {url}"))));

    let mut built = None;
    if let Some(Build { state, image }) = applied.build {
        status.built_image = image.as_ref().map(|built| built.image.as_str().into());
        status.built_source = image.map(|built| built.source_fingerprint);
        if let BuildState::Started(finding) = state {
            built = Some(finding);
        }
    }
    let ready = snapshot.refusal().cloned().or(applied.failure);
    let scaling = applied.scaling.finding();
    let unreachable = scaling.clone().filter(|(_, is_unreachable)| *is_unreachable).map(|(why, _)| why);
    let serving = Workload::serving(workload);
    // KEDA is briefly silent on every new Function, which must not hide a pod's trouble.
    let is_pending = unreachable.as_ref().is_some_and(|why| why.reason == Reason::AutoscalerPending);
    let findings = [
        built.clone(),
        unreachable.clone().filter(|_| !is_pending),
        Some(serving.clone()),
        unreachable,
        exposed.clone(),
    ];
    let ready = ready.or(findings.into_iter().flatten().find(|finding| !finding.is_true)).unwrap_or(serving);
    status.ready_template = applied.ready_template;
    status.scaled_by_keda = applied.is_scaled_by_keda.then_some(true);

    status.address = workload.map(|_| match snapshot.function.deployer {
        Deployer::Keda => format!("http://{}:{}", keda::bridge_host(namespace, name), keda::INTERCEPTOR_PORT),
        Deployer::Raw => format!("http://{name}.{namespace}.svc"),
    });
    status.replicas = workload.map(|workload| workload.rollout.replicas.current);
    status.ready_replicas = workload.map(|workload| workload.rollout.replicas.ready);
    status.observed_generation = Some(conditions.generation);
    conditions.set(&mut status.conditions, BUILT, built.as_ref());
    conditions.set(&mut status.conditions, READY, Some(&ready));
    Workload::set_conditions(workload, conditions, &mut status.conditions);
    conditions.set(&mut status.conditions, SCALING_ACTIVE, scaling.map(|(finding, _)| finding).as_ref());
    conditions.set(&mut status.conditions, EXPOSED, exposed.as_ref());
    conditions.set(&mut status.conditions, POLICY_WARNING, snapshot.verdict.warning());
    gitops::set(conditions, &mut status.conditions);
    Report { status, ready: Some(ready) }
}
