//! Applies a Proxy's ConfigMap, NetworkPolicy, Deployment and disruption budget, and writes its status.

mod abandoned;
mod delivery;
mod envoy_client;
mod takeover;
mod withdrawal;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;

pub use self::{
    abandoned::AbandonedController,
    delivery::{Deliveries, DeliveryController},
    withdrawal::{WithdrawalController, Withdrawals},
};
use super::{
    Context,
    failure::{self, DECORATE},
    object::OwnObject,
    session,
};
use crate::{
    api::Kind,
    caches::{owner, pods::PodRecord, records::ProxyRecord, registry::Reader},
    model::{proxy::IMAGE_FIELD, session::SessionId, tunnel::Route},
    plan::{
        Verdict, Wanted,
        proxy::{self as plan, Applied, Children, Routes, Snapshot},
    },
    runtime::{
        Key,
        children::ForeignFields,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write::{self, Retry},
    },
    status::reason::Reason,
};

pub struct ProxyController {
    pub(super) context: Arc<Context>,
}

pub struct Pass {
    object: OwnObject,
    record: Arc<ProxyRecord>,
    snapshot: Snapshot,
    /// Planned in the first step, which reads the routes.
    children: Children,
    /// The Sessions that had ended when the routes were read.
    ended: Vec<SessionId>,
}

impl Reconciler for ProxyController {
    const NAME: &str = "proxy";
    const STEPS: &[Step<Self>] = &[
        ("config-map", |this, pass| this.config_map(pass).boxed()),
        ("caches", |_, pass| pass.object.check_caches().boxed()),
        ("network-policy", |this, pass| this.network_policy(pass).boxed()),
        ("deployment", |this, pass| this.deployment(pass).boxed()),
        ("disruption-budget", |this, pass| {
            pass.object.sync(&this.context.caches.disruption_budgets, &pass.children.disruption_budget).boxed()
        }),
        (DECORATE, |this, pass| pass.object.write_metadata(&this.context.caches.proxies).boxed()),
    ];
    type Pass = Pass;

    fn read(&self, key: &Key) -> Result<Pass, Why> {
        let context = &self.context;
        let caches = &context.caches;
        let Some(record) = caches.proxies.get(key).filter(|record| !caches.is_terminating(&record.stored)) else {
            context.deliveries.forget(key);
            // If the Proxy is created again, its Services also select the old one's terminating pods.
            if caches.pods.count(owner(Kind::Proxy, key).index()) == 0 {
                context.grants.forget(key);
            }
            context.events.forget(Kind::Proxy, key);
            return Err("it is gone, terminating or out of scope");
        };
        let pool = record.proxy.node_pool.as_deref();
        if caches.registry.is_loading(Reader::Controller(Kind::Proxy), &key.namespace)
            || context.awaits_pools(pool)
            || caches.sessions_are_loading(&key.namespace)
        {
            return Err("a cache is loading");
        }
        if !caches.tunnels.is_installed() {
            return Err("the Tunnel CRD is missing, so its ConfigMap would be empty");
        }
        let settings = context.settings();
        let violation = record.proxy.image.as_ref().and_then(|image| settings.policy.judge_image(IMAGE_FIELD, image));
        let snapshot = Snapshot {
            proxy: record.proxy.clone(),
            verdict: Verdict::of_faults(&record.stored.faults).and(|| Verdict::of_violation(violation, Reason::Denied)),
            settings,
            epoch: context.current_epoch(pool),
            ipv6_cluster: context.ipv6,
            tollgate_namespace: context.own_namespace.clone(),
            routes: None,
            min_ready_seconds: takeover::min_ready_seconds(caches, key),
        };
        let object = OwnObject::new(context, Kind::Proxy, &record.stored);
        Ok(Pass { object, record, snapshot, children: Children::default(), ended: Vec::new() })
    }

    async fn report(&self, pass: Pass, failure: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let Pass { mut object, snapshot, .. } = pass;
        let context = &self.context;
        let applied = Applied { failure: failure::of_step(failure), workload: context.proxy_workload(&object.key) };
        let report = plan::status(&object.key.name, &snapshot, applied, object.status(), object.conditions());
        let problem = report.ready.as_ref().filter(|ready| !ready.is_true).map(|ready| ready.message.clone());
        context.deliveries.with(&object.key, |delivery| delivery.problem = problem);
        context.wake.proxy_reconciled(&object.key);
        object.write_status(&context.caches.proxies, report).await
    }
}

impl ProxyController {
    async fn config_map(&self, pass: &mut Pass) -> Outcome {
        let context = &self.context;
        pass.snapshot.routes = self.read_routes(pass).await?;
        pass.children = plan::children(&pass.object.parent(), &pass.snapshot);
        let Pass { object, snapshot, children, ended, .. } = pass;
        let (Some(config), Some(Routes { routes, accesses, .. })) = (children.config.take(), &snapshot.routes) else {
            return Ok(Flow::Continue);
        };
        // ktunnels' pods read their own keys of the ConfigMap until the last of them is replaced.
        let is_rolled_out = context.proxy_workload(&object.key).is_some_and(|workload| workload.rollout.is_complete());
        let foreign = if is_rolled_out { ForeignFields::Remove } else { ForeignFields::Keep };
        let written = context.caches.config_maps.apply_with(&object.owner, config.config_map, foreign).await?;

        let now = Instant::now();
        let (sessions_left_out, tunnels_left_out) = context.deliveries.with(&object.key, |delivery| {
            let sessions = delivery.sessions.publish(accesses, &config.sessions, ended, now);
            (sessions, delivery.publish(&config.version, routes, config.routes, now))
        });
        context.wake.routes_changed(&object.key, &tunnels_left_out);
        context.wake.sessions_changed(&object.key, &sessions_left_out);
        context.wake.proxy_reconciled(&object.key);
        // The pods are nudged meanwhile, and the pass goes on even if the cache lags.
        context.caches.config_maps.settle(written).await;
        // ktunnels' ConfigMap is first seen when it is adopted here.
        if context.caches.is_taking_over(&object.key) != snapshot.min_ready_seconds.is_some() {
            return Err(Retry::Outdated("a takeover from ktunnels has begun or ended").into());
        }
        Ok(Flow::Continue)
    }

    /// `None` if the ConfigMap must not change in this pass.
    async fn read_routes(
        &self,
        Pass { object, record: proxy, snapshot, ended, .. }: &mut Pass,
    ) -> Result<Option<Routes>, write::Error> {
        let context = &self.context;
        let key = object.key.clone();
        if proxy.stored.faults.touches("metadata.name") {
            return Ok(None);
        }
        context.caches.check_routes(&key.namespace)?;
        context.caches.load_port_history(&key).await?;
        if context.deliveries.with(&key, |delivery| delivery.is_busy(Instant::now())) {
            object.requeue(Duration::from_millis(20), "its pods are still loading the last ConfigMap");
            return Ok(None);
        }
        if context.would_lose_a_host(&key) {
            return Err(Retry::Outdated("a host that is served has not been looked up yet").into());
        }
        let (mut records, history) = context.grants.record(&key, &context.caches, Timestamp::now().as_second());
        // The oldest first, so that a new Tunnel never pushes another out of a full ConfigMap.
        records.sort_by(|a, b| a.stored.creation_order().cmp(&b.stored.creation_order()));
        let route = |record: &Arc<_>| context.route(record, Some(&proxy.proxy), &snapshot.settings);
        let routes: Vec<Route> = records.iter().filter_map(route).collect();

        if context.caches.sessions_may_yet_load(&key) {
            return Err(write::Retry::CacheLoading(context.caches.sessions.name()).into());
        }
        let keys = context.caches.session_keys();
        let mut sessions = context.sessions_to_serve(&key, keys.as_deref());
        sessions.active.retain(|access| routes.iter().any(|route| *route.name == access.session.request.tunnel));
        if let Some(expiry) = sessions.active.iter().filter_map(|access| access.session.expiry()).min() {
            object.requeue(session::until(expiry), "a Session expires");
        }
        *ended = sessions.ended;
        let is_marked_for_sessions = context.caches.is_marked_for_sessions(&key);
        Ok(Some(Routes { routes, history, keys, accesses: sessions.active, is_marked_for_sessions }))
    }

    /// The listeners open only once the policy exists, and it stays until no pod can have such a listener.
    async fn network_policy(&self, Pass { object, children, .. }: &mut Pass) -> Outcome {
        let Context { caches, deliveries, .. } = &*self.context;
        if matches!(children.network_policy, Wanted::Absent) && caches.has_network_policy(&object.key) {
            let is_behind = |pod: &PodRecord| !deliveries.with(&object.key, |delivery| delivery.is_loaded_by(&pod.uid));
            let pods = caches.pods.find(object.owner.index());
            if pods.iter().any(|pod| !pod.has_ended && (pod.is_terminating || (caches.owns_pod(pod) && is_behind(pod))))
            {
                object.requeue(Duration::from_secs(1), "a pod may still listen for the peers of allowFrom");
                return Ok(Flow::Continue);
            }
        }
        object.sync(&caches.network_policies, &children.network_policy).await
    }

    async fn deployment(&self, pass: &mut Pass) -> Outcome {
        match &pass.children.deployment {
            Some(deployment) => self.context.apply_deployment(&pass.object, deployment).await,
            None => Ok(Flow::Continue),
        }
    }
}
