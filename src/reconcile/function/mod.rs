//! Builds, deploys, scales, exposes and schedules a Function, and writes its status.

mod build;
mod exposure;
mod revisions;
mod scaling;
mod schedules;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;

use super::{
    Context,
    failure::{self, DECORATE},
    object::OwnObject,
};
use crate::{
    api::{
        Kind,
        function::{Deployer, FunctionStatus, Revision},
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
    /// The new history, if the pass has begun another revision.
    revisions: Option<Vec<Revision>>,
    /// Whether KEDA may still set the number of pods.
    is_scaled_by_keda: bool,
}

impl Reconciler for FunctionController {
    const NAME: &str = "function";
    const STEPS: &[Step<Self>] = &[
        ("unexpose", |this, pass| this.unexpose(pass).boxed()),
        ("caches", |_, pass| pass.object.check_caches().boxed()),
        ("build", |this, pass| this.build(pass).boxed()),
        ("last-revision", |this, pass| this.keep_last_revision(pass).boxed()),
        ("deployment", |this, pass| this.deployment(pass).boxed()),
        ("revision", |this, pass| this.record_revision(pass).boxed()),
        ("service", |this, pass| this.services(pass).boxed()),
        ("autoscaler", |this, pass| this.autoscaler(pass).boxed()),
        ("ingress", |this, pass| this.expose(Router::Ingress, pass).boxed()),
        ("http-route", |this, pass| this.expose(Router::HttpRoute, pass).boxed()),
        ("route", |this, pass| this.expose(Router::Route, pass).boxed()),
        ("scaled-object", |this, pass| this.scaled_object(pass).boxed()),
        ("disruption-budget", |this, pass| this.disruption_budget(pass).boxed()),
        ("cron-jobs", |this, pass| this.cron_jobs(pass).boxed()),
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
        let mut object = OwnObject::new(context, Kind::Function, &record.stored);
        let violation = record.function.judge(&settings.policy, &key.namespace);
        let (wake, is_woken) = scaling::read_wake(&mut object, &record.function).unzip();
        let snapshot = Snapshot {
            spec: object.decorated.spec.clone(),
            wake,
            is_woken: is_woken == Some(true),
            own_image: context.caches.own_image(),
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
        Ok(Pass { object, record, snapshot, children, build: None, revisions: None, is_scaled_by_keda })
    }

    async fn report(&self, pass: Pass, failure: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let Pass { mut object, record, snapshot, build, revisions, is_scaled_by_keda, .. } = pass;
        // A terminating Function reports only a failure, which keeps its finalizer on.
        if record.stored.is_terminating && failure.is_none() {
            return Ok(None);
        }
        let caches = &self.context.caches;
        let (at_zero, ready_template) = self.at_zero(&object, &record.function);
        let now = Timestamp::now().as_second();
        for due in caches
            .pods_of(Kind::Function, &object.key)
            .iter()
            .filter_map(|pod| pod.problem_is_due)
            .filter(|due| *due > now)
        {
            object.requeue(
                Duration::from_secs(due.abs_diff(now)),
                "a pod is late if it has not passed its probe by then",
            );
        }
        let applied = Applied {
            revisions,
            schedules: self.read_schedules(&object, &record.function),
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
            || (function.pod.source.is_some() && caches.jobs.cache.state(namespace) == State::Loading)
            || (!function.schedules.is_empty() && caches.replicas.is_loading())
    }

    async fn deployment(&self, pass: &mut Pass) -> Outcome {
        // Without the claims, a shared volume would count as one node's, and the rollout would stop every pod.
        if pass.children.is_some() && pass.snapshot.live.has_single_node_volume {
            registry::check(&*self.context.caches.shared_claims, &pass.object.key.namespace)?;
        }
        self.hand_over(pass).await?;
        let Some(Children { deployment: Some(deployment), revision: Some((revision, _)), .. }) = &pass.children else {
            return Ok(Flow::Continue);
        };
        self.warn_of_undo(&pass.object, revision).await;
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

    async fn disruption_budget(&self, Pass { object, children, .. }: &mut Pass) -> Outcome {
        let Some(children) = children else { return Ok(Flow::Continue) };
        self.context
            .caches
            .disruption_budgets
            .sync(&object.owner, &children.disruption_budget)
            .await
            .map(|()| Flow::Continue)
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
