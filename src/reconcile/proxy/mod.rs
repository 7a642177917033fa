//! Applies a Proxy's ConfigMap, NetworkPolicy, Deployment and disruption budget, and writes its status.

mod config_map;
mod envoy_client;
mod pods;
mod takeover;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::jiff::Timestamp;

pub use self::pods::{Deliveries, PodsController};
use super::{
    Context,
    failure::{self, DECORATE},
    object::OwnObject,
    session,
};
use crate::{
    api::{Kind, proxy::ProxyStatus},
    caches::{owner, records::ProxyRecord, registry, registry::Reader},
    delivery::Delivery,
    model::{names::proxy_child, proxy::IMAGE_FIELD},
    plan::{
        Verdict, Wanted,
        proxy::{self as plan, Applied, Children, Snapshot},
    },
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write,
    },
    status::{conditions::Finding, reason::Reason},
};

pub struct ProxyController {
    pub(super) context: Arc<Context>,
}

/// Pods and Sessions can outlast their Proxy, so each of these has a pass.
pub enum Pass {
    Reconciled(Box<Reconciled>),
    Gone(Key),
    OutOfScope(Key),
}

pub struct Reconciled {
    object: OwnObject,
    record: Arc<ProxyRecord>,
    snapshot: Snapshot,
    children: Children,
}

impl Pass {
    fn if_reconciled<'a>(
        &'a mut self,
        step: impl FnOnce(&'a mut Reconciled) -> BoxFuture<'a, Outcome>,
    ) -> BoxFuture<'a, Outcome> {
        match self {
            Self::Reconciled(pass) => step(pass),
            Self::Gone(_) | Self::OutOfScope(_) => async { Ok(Flow::Continue) }.boxed(),
        }
    }
}

impl Reconciler for ProxyController {
    const NAME: &str = "proxy";
    const STEPS: &[Step<Self>] = &[
        ("config-map", |this, pass| match pass {
            Pass::Reconciled(pass) => this.config_map(pass).boxed(),
            Pass::Gone(proxy) => this.empty_config_map(proxy).boxed(),
            Pass::OutOfScope(proxy) => this.drop_sessions(proxy).boxed(),
        }),
        ("caches", |_, pass| pass.if_reconciled(|pass| pass.object.check_caches().boxed())),
        ("network-policy", |this, pass| pass.if_reconciled(|pass| this.network_policy(pass).boxed())),
        ("deployment", |this, pass| pass.if_reconciled(|pass| this.deployment(pass).boxed())),
        ("disruption-budget", |this, pass| {
            let budgets = &this.context.caches.disruption_budgets;
            pass.if_reconciled(|pass| pass.object.sync(budgets, &pass.children.disruption_budget).boxed())
        }),
        (DECORATE, |this, pass| {
            pass.if_reconciled(|pass| pass.object.write_metadata(&this.context.caches.proxies).boxed())
        }),
    ];
    type Pass = Pass;

    fn read(&self, key: &Key) -> Result<Pass, Why> {
        let context = &self.context;
        let caches = &context.caches;
        let record = caches.proxies.get(key);
        let pool = record.as_ref().and_then(|record| record.proxy.node_pool.as_deref());
        if caches.registry.is_loading(Reader::Controller(Kind::Proxy), &key.namespace)
            || context.awaits_pools(pool)
            || caches.sessions_are_loading(&key.namespace)
            || caches.replicas.is_loading()
        {
            return Err("a cache is loading");
        }
        if !caches.tunnels.is_installed() {
            return Err("the Tunnel CRD is missing, so its ConfigMap would be empty");
        }
        let Some(record) = record.clone().filter(|record| !caches.is_terminating(&record.stored)) else {
            return self.read_remains(key, record.as_deref());
        };
        self.start_delivery(key, Some(&record));
        let settings = context.settings();
        let violation = record.proxy.image.as_ref().and_then(|image| settings.policy.judge_image(IMAGE_FIELD, image));
        let needs_sidecar = !record.proxy.logins.is_empty();
        let sidecar_image = caches.own_image().filter(|_| needs_sidecar);
        let lacks_image = || match needs_sidecar && sidecar_image.is_none() {
            true => Verdict::Refused(Finding::no(
                Reason::StepFailed,
                "spec.logins needs Tollgate's own image, and no pod of Tollgate is found",
            )),
            false => Verdict::Allowed,
        };
        let snapshot = Snapshot {
            proxy: record.proxy.clone(),
            verdict: Verdict::of_faults(&record.stored.faults)
                .and(|| Verdict::of_violation(violation, Reason::Denied))
                .and(lacks_image),
            sidecar_image,
            settings,
            epoch: context.current_epoch(record.proxy.node_pool.as_deref()),
            ipv6_cluster: context.ipv6,
            tollgate_namespace: (!caches.uses_host_network()).then(|| context.own_namespace.clone()),
            min_ready_seconds: takeover::min_ready_seconds(caches, key),
            has_valid_name: !record.stored.faults.touches("metadata.name"),
        };
        let object = OwnObject::new(context, Kind::Proxy, &record.stored);
        let children = plan::children(&object.parent(), &snapshot);
        Ok(Pass::Reconciled(Reconciled { object, record, snapshot, children }.into()))
    }

    async fn report(&self, pass: Pass, failure: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let context = &self.context;
        let Reconciled { mut object, snapshot, .. } = match pass {
            Pass::Reconciled(pass) => *pass,
            Pass::Gone(proxy) => {
                let sessions = context.caches.sessions_of(&proxy);
                let expiries = sessions.iter().filter_map(|record| record.session.as_ref()?.expiry());
                let next = expiries.filter(|expiry| *expiry > Timestamp::now().as_second()).min();
                return Ok(next.map(|expiry| Requeue { after: session::until(expiry), why: "a Session expires" }));
            }
            Pass::OutOfScope(_) => return Ok(None),
        };
        let key = &object.key.clone();
        let of_pods =
            |delivery: &mut Delivery| (delivery.pods().cloned().collect(), delivery.silent_pods(Instant::now()));
        let (pods, silent_pods) = context.deliveries.with(key, of_pods).unwrap_or_default();
        let applied =
            Applied { failure: failure::of_step(failure), workload: context.proxy_workload(key), pods, silent_pods };
        let report = plan::status(&key.name, &snapshot, applied, object.status(), object.conditions());
        let problem = report.ready.as_ref().filter(|ready| !ready.is_true).map(|ready| ready.message.clone());
        context.deliveries.with(key, |delivery| delivery.problem = problem);
        context.wake.proxy_reconciled(key);
        object.write_status(&context.caches.proxies, report).await
    }
}

impl ProxyController {
    /// The pass for a Proxy that is gone, terminating or out of scope, if anything is left of it.
    fn read_remains(&self, key: &Key, record: Option<&ProxyRecord>) -> Result<Pass, Why> {
        let Context { caches, deliveries, grants, events, .. } = &*self.context;
        events.forget(Kind::Proxy, key);
        registry::check(&*caches.proxy_names, &key.namespace).map_err(|_| "the cache of Proxies is not loaded")?;
        let is_in_scope = caches.covers(key);
        if is_in_scope && record.is_none() && caches.proxy_names.get(key).is_some_and(|proxy| !proxy.is_terminating) {
            return Err("the cache does not show the Proxy yet");
        }
        // If the Proxy is created again, its Services also select the old one's terminating pods.
        let has_pods = caches.pods.count(owner(Kind::Proxy, key).index()) > 0
            || deliveries.with(key, |delivery| delivery.pods().next().is_some()) == Some(true);
        if !has_pods {
            grants.forget(key);
        }
        let has_config_map = caches.config_maps.cache.get(&key.sibling(&proxy_child(&key.name))).is_some();
        let sessions = caches.sessions_of(key);
        let has_remains = match is_in_scope {
            true => has_pods || has_config_map || sessions.iter().any(|session| session.has_ended()),
            false => sessions.iter().any(|session| self.context.is_signed(session)),
        };
        if !has_remains && self.context.ends.deleted_of(key).is_empty() {
            self.context.wake.delivery_changed(key, &deliveries.forget(key));
            return Err("nothing is left of the Proxy, or it is out of scope");
        }
        self.start_delivery(key, record);
        deliveries.with(key, |delivery| delivery.problem = None);
        Ok(if is_in_scope { Pass::Gone(key.clone()) } else { Pass::OutOfScope(key.clone()) })
    }

    /// A new leader starts from the pods in the Proxy's status, as some may be in no cache.
    fn start_delivery(&self, key: &Key, record: Option<&ProxyRecord>) {
        self.context.deliveries.start(key, || {
            let mut delivery = Delivery::default();
            let status = record.map(|record| record.stored.object().status).unwrap_or_default();
            let recorded = serde_json::from_value::<ProxyStatus>(status).ok().and_then(|status| status.pods);
            recorded.iter().flatten().for_each(|pod| delivery.recall(plan::recalled(pod), Instant::now()));
            delivery
        });
    }

    /// The listeners open only once the policy exists, and it stays until no pod can have such a listener.
    async fn network_policy(&self, Reconciled { object, children, .. }: &mut Reconciled) -> Outcome {
        let Context { caches, deliveries, .. } = &*self.context;
        if matches!(children.network_policy, Wanted::Absent)
            && caches.has_network_policy(&object.key)
            && deliveries.with(&object.key, |delivery| delivery.is_closed_everywhere()) != Some(true)
        {
            object.requeue(Duration::from_secs(1), "a pod may still listen for the peers of allowFrom");
            return Ok(Flow::Continue);
        }
        object.sync(&caches.network_policies, &children.network_policy).await
    }

    async fn deployment(&self, pass: &mut Reconciled) -> Outcome {
        match &pass.children.deployment {
            Some(deployment) => self.context.apply_deployment(&pass.object, deployment).await,
            None => Ok(Flow::Continue),
        }
    }
}
