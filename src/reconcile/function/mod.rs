//! A Function gets a Deployment, a Service, something to scale it and something to expose it.

mod build;
mod exposure;
mod report;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::json;

use self::{build::Build, exposure::Wanted};
use super::{
    Context,
    findings::{DECORATE, screen_workload},
    subject::Subject,
};
use crate::{
    api::{Kind, function::Deployer, keys},
    caches::{records::FunctionRecord, registry::Reader},
    model::{function::expose::Router, settings::Settings},
    render::{self, keda},
    runtime::{
        Key,
        cache::State,
        children::Children,
        controller::{Failure, Flow, Outcome, Reconciler, Step},
        write::{self, Target},
    },
    status::conditions::Finding,
};

pub struct Functions(pub Arc<Context>);

pub struct Pass {
    subject: Subject,
    record: Arc<FunctionRecord>,
    settings: Arc<Settings>,
    /// Why its children must not be made or changed.
    obstacle: Option<Finding>,
    warning: Option<Finding>,
    /// `None` if it is cluster-local, and an error if it may not be exposed as it asks.
    exposure: Option<Result<Wanted, Finding>>,
    build: Build,
}

pub const STEPS: &[Step<Functions>] = &[
    ("unexpose", |this, pass| this.unexpose(pass).boxed()),
    ("caches", |this, pass| pass.subject.check_caches(&this.0).boxed()),
    ("build", |this, pass| this.build(pass).boxed()),
    ("deployment", |this, pass| this.deployment(pass).boxed()),
    ("service", |this, pass| this.services(pass).boxed()),
    ("autoscaler", |this, pass| this.autoscaler(pass).boxed()),
    ("ingress", |this, pass| this.expose(Router::Ingress, pass).boxed()),
    ("http-route", |this, pass| this.expose(Router::HttpRoute, pass).boxed()),
    ("route", |this, pass| this.expose(Router::Route, pass).boxed()),
    ("scaled-object", |this, pass| this.scaled_object(pass).boxed()),
    (DECORATE, |this, pass| pass.subject.write_metadata(&this.0, &this.0.caches.functions).boxed()),
];

impl Reconciler for Functions {
    type Pass = Pass;

    fn read(&self, key: &Key) -> Option<Pass> {
        // In a namespace that is going, all that is left to do is to lift the finalizer.
        let is_workable = |record: &Arc<FunctionRecord>| {
            record.stored.is_terminating || !self.0.caches.is_terminating(&record.stored)
        };
        let Some(record) = self.0.caches.functions.get(key).filter(is_workable) else {
            self.0.events.forget(Kind::Function, key);
            return None;
        };
        let settings = self.0.settings();
        let subject = Subject::new(&self.0, Kind::Function, &record.stored);
        let (warning, obstacle) =
            screen_workload(&record.stored.faults, record.function.judge(&settings.policy, &key.namespace));
        let obstacle = obstacle.or_else(|| self.0.epoch(record.function.pod.node_pool.as_deref()).err());
        let exposure = self.wanted_exposure(&subject, &record, &settings);
        let pass =
            Pass { build: Build::recorded(subject.status()), subject, record, settings, obstacle, warning, exposure };
        (!self.awaits_caches(&pass)).then_some(pass)
    }

    async fn report(&self, pass: Pass, failure: Option<&Failure>) -> Result<Option<Duration>, write::Error> {
        // A terminating Function reports only what keeps its finalizer on.
        if pass.record.stored.is_terminating && failure.is_none() {
            return Ok(None);
        }
        let (status, ready) = self.status(&pass, failure);
        pass.subject.finish(&self.0, &self.0.caches.functions, status, Some(&ready)).await
    }
}

impl Functions {
    /// Whether a cache that this Function needs has yet to load. Its status would be a guess until then.
    fn awaits_caches(&self, pass: &Pass) -> bool {
        let caches = &self.0.caches;
        let function = &pass.record.function;
        let namespace = &pass.subject.key.namespace;
        let is_loading = |children: &Children, namespace: &str| children.cache.state(namespace) == State::Loading;
        caches.registry.is_loading(Reader::Controller(Kind::Function), namespace)
            || self.0.awaits_pools(function.pod.node_pool.as_deref())
            || (function.deployer == Deployer::Keda && is_loading(&caches.scaled_objects, namespace))
            || pass
                .wanted()
                .is_some_and(|wanted| is_loading(caches.routes_of(wanted.exposure.router()), &wanted.key.namespace))
    }

    async fn deployment(&self, Pass { subject, record, settings, build, .. }: &mut Pass) -> Outcome {
        let deployments = &self.0.caches.deployments;
        let function = &record.function;
        // Until the first build succeeds, whatever runs is left alone.
        let Some(image) = function.pod.image.as_ref().or(build.image.as_ref().map(|(_, image)| image)) else {
            return Ok(Flow::Continue);
        };
        // Dropping `replicas` from the manifest would reset it to 1 until the new autoscaler acts.
        // A second field manager that shares the field prevents that.
        if let (None, Some(live)) = (function.fixed_replicas(), deployments.owned(&subject.owner, &subject.key)) {
            let live = live.value();
            let annotations = &live["metadata"]["annotations"];
            let is_raw = function.deployer == Deployer::Raw;
            // It also wakes a Function that KEDA leaves at zero, which no other autoscaler would.
            let leaves_keda = is_raw && annotations[keys::FUNC_DEPLOYER] == json!(Deployer::Keda);
            if leaves_keda || (function.scale.is_some() && annotations[keys::FIXED_SCALE].is_string()) {
                let replicas = live["spec"]["replicas"]
                    .as_i64()
                    .unwrap_or(0)
                    .max(function.scale.map_or(1, |scale| scale.min.into()));
                let share = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": subject.key.name, "uid": live["metadata"]["uid"]}, "spec": {"replicas": replicas}});
                Target::new(&self.0.client, &deployments.cache.resource, &subject.key)
                    .apply_as("tollgate-handover", &share)
                    .await?;
            }
        }
        let manifest = render::function::deployment(&subject.parent(), function, image, settings);
        self.0.apply_deployment(subject, manifest, function.pod.node_pool.as_deref(), settings).await
    }

    async fn services(&self, pass: &mut Pass) -> Outcome {
        let Pass { subject, record, settings, .. } = &*pass;
        let parent = subject.parent();
        let admitted = self.admitted(pass).and_then(Result::ok);
        let route = admitted.as_ref().map(|(host, wanted)| (host.as_str(), &*wanted.key.namespace));
        let mut services = vec![render::function::service(&parent, &record.function, route)];
        services
            .extend((record.function.deployer == Deployer::Keda).then(|| keda::bridge(&parent, &settings.functions)));
        self.0.caches.services.sync(&subject.owner, services).await.map(|()| Flow::Continue)
    }

    async fn autoscaler(&self, Pass { subject, record, .. }: &mut Pass) -> Outcome {
        let caches = &self.0.caches;
        if record.function.deployer != Deployer::Keda {
            caches.scaled_objects.sync(&subject.owner, []).await?;
        }
        let wanted = record.function.cpu_scale().map(|scale| render::function::autoscaler(&subject.parent(), scale));
        caches.autoscalers.sync(&subject.owner, wanted).await.map(|()| Flow::Continue)
    }

    async fn scaled_object(&self, pass: &mut Pass) -> Outcome {
        let Pass { subject, record, settings, .. } = &*pass;
        let scaled_objects = &self.0.caches.scaled_objects;
        if let (Deployer::Keda, Some(scale), State::Loaded) =
            (record.function.deployer, record.function.scale, scaled_objects.cache.state(&subject.key.namespace))
        {
            // A Route without a host learns it from the router.
            let admitted = self.admitted(pass).and_then(Result::ok).map(|(host, _)| host);
            let host = pass.wanted().and_then(|wanted| wanted.exposure.host()).or(admitted.as_deref());
            scaled_objects
                .apply(&subject.owner, keda::scaled_object(&subject.parent(), scale, host, &settings.functions))
                .await?;
        }
        Ok(Flow::Continue)
    }
}
