//! What scales a Function: reads the autoscalers, and keeps the pods when another takes over.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{FunctionController, Pass};
use crate::{
    api::{
        function::{Deployer, FunctionStatus, Wake},
        keys,
    },
    model::{
        fault::clip,
        function::{Function, WAKE_TIME},
        names::hex_digest,
    },
    plan::function::{HandOver, Live, Scaling},
    reconcile::{failure, object::OwnObject},
    runtime::{
        cache::{Cache, State},
        child::Child,
        write::{self, ApiObject},
    },
    status::{rollout::Rollout, workload::AtZeroReplicas},
};

impl FunctionController {
    /// `None` while the volume claims are loading.
    pub(super) fn read_live(&self, object: &OwnObject, function: &Function) -> Option<Live> {
        let caches = &self.context.caches;
        Some(Live {
            has_deployment: caches.deployments.cache.get(&object.key).is_some(),
            has_scaled_object: caches.scaled_objects.cache.get(&object.key).is_some(),
            has_single_node_volume: caches.has_single_node_volume(&object.key, function)?,
            is_tried: matches!(self.at_zero(object, function).0, AtZeroReplicas::Idle),
        })
    }

    /// What having no pods would mean, and the last template that had a ready one.
    pub(super) fn at_zero(&self, object: &OwnObject, function: &Function) -> (AtZeroReplicas, Option<String>) {
        if function.deployer == Deployer::Raw {
            return (AtZeroReplicas::Stopped("spec.scale"), None);
        }
        let deployment = value(&self.context.caches.deployments.cache, object);
        let current = Some(hex_digest(deployment["spec"]["template"].to_string()));
        let recorded = object.status::<FunctionStatus>().ready_template;
        if recorded == current || Rollout::of(&deployment).has_ready_updated_pod() {
            return (AtZeroReplicas::Idle, current);
        }
        (AtZeroReplicas::Untried, recorded)
    }

    pub(super) fn read_scaling(&self, object: &OwnObject, function: &Function) -> Scaling {
        let caches = &self.context.caches;
        if function.deployer == Deployer::Raw {
            return function
                .cpu_scale()
                .map_or(Scaling::None, |_| Scaling::Cpu(value(&caches.autoscalers.cache, object)));
        }
        let check = |cache: &Cache<Child>, project| failure::check_usable(cache, &object.key.namespace, project);
        match check(&caches.scaled_objects.cache, "KEDA's HTTP add-on").and(check(&caches.keda_objects, "KEDA")) {
            Ok(()) => Scaling::Keda {
                http_scaled_object: value(&caches.scaled_objects.cache, object),
                scaled_object: value(&caches.keda_objects, object),
            },
            Err(why) => Scaling::KedaUnusable(why),
        }
    }

    pub(super) fn keda_is_loading(&self, namespace: &str) -> bool {
        self.keda_caches().iter().any(|cache| cache.state(namespace) == State::Loading)
    }

    fn keda_caches(&self) -> [&Cache<Child>; 2] {
        [&self.context.caches.scaled_objects.cache, &self.context.caches.keda_objects]
    }

    /// Dropping `replicas` from the applied Deployment would reset it to 1 until the new autoscaler acts. A second
    /// field manager that shares the field prevents that. It also starts a Function that KEDA finds or leaves at zero.
    pub(super) async fn hand_over(&self, pass: &mut Pass) -> Result<(), write::Error> {
        let Pass { object, record, is_scaled_by_keda, children: Some(_), .. } = pass else { return Ok(()) };
        let function = &record.function;
        let deployments = &self.context.caches.deployments.cache;
        let target = ApiObject::new(&self.context.client, &deployments.resource, &object.key);
        let live = value(deployments, object);
        let annotations = &live["metadata"]["annotations"];
        let leaves_keda = function.deployer == Deployer::Raw
            && (*is_scaled_by_keda || annotations[keys::FUNC_DEPLOYER] == json!(Deployer::Keda));
        // KEDA sets the count once more as its objects go, so the Deployment is read after them, and not from the cache.
        let keda_remains = self.keda_is_loading(&object.key.namespace)
            || self.keda_caches().iter().any(|cache| cache.get(&object.key).is_some());
        let mut replicas = live["spec"]["replicas"].as_i64();
        if leaves_keda && replicas.is_some() {
            replicas = target.get(|live| live.fields.map("spec").get("replicas")).await?.flatten();
        }
        let was_fixed = annotations[keys::FIXED_SCALE].is_string();
        let hand_over = replicas.map(|replicas| HandOver { replicas, was_fixed, leaves_keda, keda_remains });
        if let Some(replicas) = hand_over.and_then(|hand_over| hand_over.replicas_to_keep(function)) {
            let shared = json!({
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {"name": object.key.name, "uid": live["metadata"]["uid"]},
                "spec": {"replicas": replicas},
            });
            target.apply_as("tollgate-handover", &shared).await?;
        }
        if leaves_keda {
            *is_scaled_by_keda = keda_remains;
        }
        Ok(())
    }
}

/// The last request for a pod, and whether it still holds. Its time is Tollgate's, as a laptop's clock may be wrong.
pub(super) fn read_wake(object: &mut OwnObject, function: &Function) -> Option<(Wake, bool)> {
    let request = object.decorated.metadata.annotation(keys::WAKE).filter(|_| function.deployer == Deployer::Keda);
    let request = clip(request?, 64);
    let now = Timestamp::now();
    let known = object.status::<FunctionStatus>().wake.filter(|known| known.request == request);
    let wake = known.unwrap_or_else(|| Wake { request, until: format!("{:.0}", now + WAKE_TIME) });
    let left = wake.until.parse().ok().and_then(|until| now.duration_until(until).try_into().ok());
    left.into_iter().for_each(|left| object.requeue(left, "a request for a pod runs out"));
    Some((wake, left.is_some()))
}

/// The Function's object of the same name, or null.
fn value(cache: &Cache<Child>, object: &OwnObject) -> Value {
    cache
        .get(&object.key)
        .filter(|child| object.owner.is(child.owner.as_ref()))
        .map(|child| child.value())
        .unwrap_or_default()
}
