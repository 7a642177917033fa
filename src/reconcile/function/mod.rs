//! Builds, deploys, scales and exposes a Function, and writes its status.

mod build;
mod exposure;
mod scaling;

use std::sync::Arc;

use futures::FutureExt;

use super::{
    Context,
    failure::{self, DECORATE},
    object::OwnObject,
};
use crate::{
    api::{
        Kind,
        function::{Deployer, FunctionStatus},
    },
    caches::{
        records::FunctionRecord,
        registry::{self, Reader},
    },
    model::function::{Function, expose::Router},
    plan::{
        Verdict,
        function::{self as plan, Applied, Build, Children, Snapshot},
    },
    runtime::{
        Key,
        cache::State,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write,
    },
    status::reason::Reason,
};

pub struct FunctionController {
    pub(super) context: Arc<Context>,
}

pub struct Pass {
    object: OwnObject,
    record: Arc<FunctionRecord>,
    snapshot: Snapshot,
    /// `None` if the Function is refused, and its children stay as they are.
    children: Option<Children>,
    /// What came of the build step.
    build: Option<Build>,
    /// Whether KEDA may still set the number of pods.
    is_scaled_by_keda: bool,
}

impl Reconciler for FunctionController {
    const NAME: &str = "function";
    const STEPS: &[Step<Self>] = &[
        ("unexpose", |this, pass| this.unexpose(pass).boxed()),
        ("caches", |_, pass| pass.object.check_caches().boxed()),
        ("build", |this, pass| this.build(pass).boxed()),
        ("deployment", |this, pass| this.deployment(pass).boxed()),
        ("service", |this, pass| this.services(pass).boxed()),
        ("autoscaler", |this, pass| this.autoscaler(pass).boxed()),
        ("ingress", |this, pass| this.expose(Router::Ingress, pass).boxed()),
        ("http-route", |this, pass| this.expose(Router::HttpRoute, pass).boxed()),
        ("route", |this, pass| this.expose(Router::Route, pass).boxed()),
        ("scaled-object", |this, pass| this.scaled_object(pass).boxed()),
        (DECORATE, |this, pass| pass.object.write_metadata(&this.context.caches.functions).boxed()),
    ];
    type Pass = Pass;

    fn read(&self, key: &Key) -> Result<Pass, Why> {
        let context = &self.context;
        // In a terminating namespace, only a terminating Function needs a pass, to remove its finalizer.
        let needs_pass = |record: &Arc<FunctionRecord>| {
            record.stored.is_terminating || !context.caches.is_terminating(&record.stored)
        };
        let Some(record) = context.caches.functions.get(key).filter(needs_pass) else {
            context.events.forget(Kind::Function, key);
            return Err("it is gone or out of scope, or its namespace is terminating");
        };
        if self.awaits_caches(&key.namespace, &record.function) {
            return Err("a cache is loading");
        }
        let settings = context.settings();
        let object = OwnObject::new(context, Kind::Function, &record.stored);
        let violation = record.function.judge(&settings.policy, &key.namespace);
        let snapshot = Snapshot {
            function: record.function.clone(),
            verdict: Verdict::of_faults(&record.stored.faults).and(|| Verdict::of_violation(violation, Reason::Denied)),
            epoch: context.current_epoch(record.function.pod.node_pool.as_deref()),
            build: self.read_build(&object, &record.function),
            route: self.read_route(&object, &record, &settings)?,
            live: self.read_live(&object, &record.function).ok_or("the volume claims are loading")?,
            settings,
        };
        let children = plan::children(&object.parent(), &snapshot);
        let is_scaled_by_keda = record.function.deployer == Deployer::Keda
            || object.status::<FunctionStatus>().scaled_by_keda == Some(true);
        Ok(Pass { object, record, snapshot, children, build: None, is_scaled_by_keda })
    }

    async fn report(&self, pass: Pass, failure: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let Pass { mut object, record, snapshot, build, is_scaled_by_keda, .. } = pass;
        // A terminating Function reports only a failure, which keeps its finalizer on.
        if record.stored.is_terminating && failure.is_none() {
            return Ok(None);
        }
        let caches = &self.context.caches;
        let (at_zero, ready_template) = self.at_zero(&object, &record.function);
        let applied = Applied {
            failure: failure::of_step(failure),
            build,
            workload: self.context.workload(Kind::Function, &object.key, &object.key, at_zero),
            route: snapshot.route.wanted().map_or(Ok(None), |route| self.live_route(&object, route)),
            scaling: self.read_scaling(&object, &record.function),
            ready_template,
            is_scaled_by_keda,
        };
        let report = plan::status(&object.parent(), &snapshot, applied, object.status(), object.conditions());
        object.write_status(&caches.functions, report).await
    }
}

impl FunctionController {
    /// Whether a cache that this Function needs has yet to load. Its status would be a guess until then.
    fn awaits_caches(&self, namespace: &str, function: &Function) -> bool {
        let caches = &self.context.caches;
        caches.registry.is_loading(Reader::Controller(Kind::Function), namespace)
            || self.context.awaits_pools(function.pod.node_pool.as_deref())
            || (function.deployer == Deployer::Keda && self.keda_is_loading(namespace))
            || (function.cpu_scale().is_some() && caches.autoscalers.cache.state(namespace) == State::Loading)
    }

    async fn deployment(&self, pass: &mut Pass) -> Outcome {
        // Without the claims, a shared volume would count as one node's, and the rollout would stop every pod.
        if pass.children.is_some() && pass.snapshot.live.has_single_node_volume {
            registry::check(&*self.context.caches.shared_claims, &pass.object.key.namespace)?;
        }
        self.hand_over(pass).await?;
        let Some(Children { deployment: Some(deployment), .. }) = &pass.children else { return Ok(Flow::Continue) };
        self.context.apply_deployment(&pass.object, deployment).await
    }

    async fn services(&self, Pass { object, children, .. }: &mut Pass) -> Outcome {
        let Some(children) = children else { return Ok(Flow::Continue) };
        self.context.caches.services.sync(&object.owner, &children.services).await.map(|()| Flow::Continue)
    }

    async fn autoscaler(&self, Pass { object, children, .. }: &mut Pass) -> Outcome {
        let Some(children) = children else { return Ok(Flow::Continue) };
        let caches = &self.context.caches;
        if children.scaled_object.is_none() {
            caches.scaled_objects.remove_all(&object.owner).await?;
        }
        caches.autoscalers.sync(&object.owner, &children.autoscaler).await.map(|()| Flow::Continue)
    }

    /// If KEDA's CRD cannot be used, the status says so.
    async fn scaled_object(&self, Pass { object, children, .. }: &mut Pass) -> Outcome {
        let scaled_objects = &self.context.caches.scaled_objects;
        if let Some(Children { scaled_object: Some(wanted), .. }) = children
            && scaled_objects.cache.state(&object.key.namespace) == State::Loaded
        {
            scaled_objects.apply(&object.owner, wanted).await?;
        }
        Ok(Flow::Continue)
    }
}
