//! A Function's status.

use serde_json::Value;

use super::{Build, Route, Snapshot};
use crate::{
    api::function::{Fetched, FunctionStatus, Revision, ScheduleStatus},
    plan::{Report, Verdict},
    render::{self, Parent},
    status::{
        conditions::{BUILT, ConditionWriter, EXPOSED, Finding, POLICY_WARNING, READY, SCALING_ACTIVE, SCHEDULED},
        exposure, gitops,
        reason::Reason,
        scaling, schedule,
        workload::Workload,
    },
};

pub struct Applied {
    /// Why a step failed.
    pub failure: Option<Finding>,
    /// `None` if the pass did not get as far as the build.
    pub build: Option<Build>,
    /// The new history, if the pass began another revision.
    pub revisions: Option<Vec<Revision>>,
    pub schedules: Vec<ScheduleStatus>,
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

    let built = applied.build.and_then(|build| record_build(build, snapshot, &mut status));
    status.revisions = applied.revisions.or(status.revisions);
    let scheduled = schedule::finding(&applied.schedules, snapshot.function.is_stopped());
    status.schedules = Some(applied.schedules).filter(|schedules| !schedules.is_empty());
    status.wake = snapshot.wake.clone();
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

    status.address = workload.map(|_| render::function::address(parent, &snapshot.function));
    status.replicas = workload.map(|workload| workload.rollout.replicas.current);
    status.ready_replicas = workload.map(|workload| workload.rollout.replicas.ready);
    status.observed_generation = Some(conditions.generation);
    conditions.set(&mut status.conditions, BUILT, built.as_ref());
    conditions.set(&mut status.conditions, READY, Some(&ready));
    Workload::set_conditions(workload, conditions, &mut status.conditions);
    conditions.set(&mut status.conditions, SCALING_ACTIVE, scaling.map(|(finding, _)| finding).as_ref());
    conditions.set(&mut status.conditions, SCHEDULED, scheduled.as_ref());
    conditions.set(&mut status.conditions, EXPOSED, exposed.as_ref());
    conditions.set(&mut status.conditions, POLICY_WARNING, snapshot.verdict.warning());
    gitops::set(conditions, &mut status.conditions);
    Report { status, ready: Some(ready) }
}

/// Gives the Built condition. The last build stays on record until another succeeds.
fn record_build(build: Build, snapshot: &Snapshot, status: &mut FunctionStatus) -> Option<Finding> {
    let source = snapshot.function.pod.source.as_ref();
    let built = match build {
        Build::NotStarted(_) => return None,
        Build::Unfinished(why, commit) => {
            let fetched =
                commit.zip(source).map(|(commit, source)| Fetched { commit, from: source.fingerprints().commit });
            status.fetched = fetched.or(status.fetched.take());
            return Some(why);
        }
        Build::NotNeeded => None,
        Build::Done(built) => Some(built),
    };
    status.fetched = None;
    status.built_source = source.map(|source| source.fingerprint());
    status.built_from = source.map(|source| source.fingerprints());
    status.built_image = built.as_ref().map(|built| built.image.as_str().into());
    status.built_commit = built.and_then(|built| built.commit);
    status.built_image.as_ref().map(|image| Finding::yes(Reason::BuildSucceeded, image))
}
