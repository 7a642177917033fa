//! Gets a Proxy's ConfigMap into its pods at once, and asks them what they have loaded.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use futures::{FutureExt, StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use serde_json::json;

use super::envoy_client::{self, PODS_AT_ONCE};
use crate::{
    api::{Kind, keys},
    caches::pods::PodRecord,
    delivery::{Answer, Changed, Delivery, PodAnswers, RouteState, Stats},
    model::{session::SessionId, tunnel::Route},
    reconcile::Context,
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write::{self, Target},
    },
};

#[derive(Default)]
pub struct Deliveries {
    by_proxy: Mutex<HashMap<Key, Delivery>>,
}

impl Deliveries {
    pub(super) fn with<T>(&self, proxy: &Key, work: impl FnOnce(&mut Delivery) -> T) -> T {
        work(self.by_proxy.lock().entry(proxy.clone()).or_default())
    }

    pub(super) fn if_known<T>(&self, proxy: &Key, work: impl FnOnce(&mut Delivery) -> T) -> Option<T> {
        self.by_proxy.lock().get_mut(proxy).map(work)
    }

    pub fn state(&self, proxy: &Key, route: &Route) -> RouteState {
        self.if_known(proxy, |delivery| delivery.state(route)).unwrap_or(RouteState::Unknown)
    }

    pub fn session_state(&self, proxy: &Key, id: &SessionId) -> RouteState {
        self.if_known(proxy, |delivery| delivery.session_state(id)).unwrap_or(RouteState::Unknown)
    }

    pub fn is_taking_over(&self, proxy: &Key) -> bool {
        self.if_known(proxy, |delivery| delivery.is_taking_over) == Some(true)
    }

    pub(super) fn forget(&self, proxy: &Key) {
        self.by_proxy.lock().remove(proxy);
    }
}

pub struct DeliveryController {
    pub(in crate::reconcile) context: Arc<Context>,
}

pub struct Pass {
    proxy: Key,
    /// The Proxy's ready pods.
    pods: Vec<Arc<PodRecord>>,
}

impl Reconciler for DeliveryController {
    const NAME: &str = "delivery";
    const STEPS: &[Step<Self>] =
        &[("nudge", |this, pass| this.nudge(pass).boxed()), ("confirm", |this, pass| this.confirm(pass).boxed())];
    type Pass = Pass;

    fn read(&self, proxy: &Key) -> Result<Pass, Why> {
        self.context.deliveries.if_known(proxy, |_| ()).ok_or("the Proxy is gone, or has not been reconciled yet")?;
        let mut pods = self.context.caches.pods_of(Kind::Proxy, proxy);
        pods.retain(|pod| pod.is_serving());
        Ok(Pass { proxy: proxy.clone(), pods })
    }

    async fn report(&self, pass: Pass, _: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let next = self.context.deliveries.if_known(&pass.proxy, |delivery| delivery.next_poll(Instant::now()));
        Ok(next.filter(|_| !pass.pods.is_empty()).map(|after| Requeue { after, why: "the pods are polled" }))
    }
}

impl DeliveryController {
    /// Nudges each pod that is behind.
    async fn nudge(&self, Pass { proxy, pods }: &mut Pass) -> Outcome {
        let Context { deliveries, wake, .. } = &*self.context;
        let nudges = deliveries.if_known(proxy, |delivery| delivery.take_nudges(Instant::now())).unwrap_or_default();
        if nudges.is_empty() {
            return Ok(Flow::Continue);
        }
        let patches = nudges
            .iter()
            .filter_map(|(uid, value)| Some(nudge(&self.context, pods.iter().find(|pod| pod.uid == *uid)?, value)));
        let result = join_all(patches).await.into_iter().collect::<Result<(), _>>();
        let refusal = result.as_ref().err().filter(|error| !matches!(error, write::Error::Retry(_)));
        if deliveries.if_known(proxy, |delivery| delivery.set_nudge_refusal(refusal.map(ToString::to_string)))
            == Some(true)
        {
            wake.all_routes_changed(proxy);
        }
        result.map(|()| Flow::Continue)
    }

    async fn confirm(&self, Pass { proxy, pods }: &mut Pass) -> Outcome {
        let Context { caches, deliveries, wake, .. } = &*self.context;
        let answers = self.ask_all(proxy, pods).await;
        let is_taking_over = !pods.is_empty() && caches.is_taking_over(proxy);
        let was_taking_over =
            deliveries.if_known(proxy, |delivery| std::mem::replace(&mut delivery.is_taking_over, is_taking_over));
        if was_taking_over == Some(!is_taking_over) {
            wake.all_routes_changed(proxy);
        }
        let unconfirmed_after = self.context.settings().envoy.unconfirmed_after.0;
        match deliveries.if_known(proxy, |delivery| delivery.observe(answers, unconfirmed_after, Instant::now())) {
            Some(Changed::Some { tunnels, sessions }) => {
                wake.routes_changed(proxy, &tunnels);
                wake.sessions_changed(proxy, &sessions);
            }
            Some(Changed::All) => wake.all_routes_changed(proxy),
            None => {}
        }
        if deliveries.if_known(proxy, |delivery| delivery.has_refusal()) == Some(true) {
            wake.listener_refused(proxy);
        }
        Ok(Flow::Continue)
    }

    async fn ask_all(&self, proxy: &Key, pods: &[Arc<PodRecord>]) -> PodAnswers {
        let replicas = self.context.proxy_workload(proxy).map(|workload| workload.rollout.replicas);
        // A ready pod of an older template that is not in the cache is ktunnels', as it lacks our label.
        if replicas.is_some_and(|replicas| replicas.current > replicas.updated && replicas.ready > pods.len() as i64) {
            return PodAnswers::NotAsked;
        }
        if pods.is_empty() {
            return PodAnswers::NoReadyPod;
        }
        let Some(clusters) = self.context.deliveries.if_known(proxy, |delivery| delivery.clusters()).flatten() else {
            return PodAnswers::NotAsked;
        };
        let answers: Vec<_> = pods.iter().map(|pod| self.ask(pod, &clusters)).collect();
        PodAnswers::Asked(stream::iter(answers).buffer_unordered(PODS_AT_ONCE).collect().await)
    }

    /// The pod's uid, and its answer.
    async fn ask(&self, pod: &PodRecord, clusters: &HashSet<String>) -> (String, Answer) {
        let report = async {
            let first = self.stats(pod, Stats::PATH, clusters).await?;
            if first.is_whole() {
                return Some(first.into_report());
            }
            Some(self.stats(pod, Stats::PATH_WITH_LISTENERS, clusters).await?.into_report_after(&first))
        };
        let answer = report.await.map_or(Answer::Unreachable, |report| report.map_or(Answer::Loading, Answer::Report));
        (pod.uid.clone(), answer)
    }

    async fn stats(&self, pod: &PodRecord, path: &str, clusters: &HashSet<String>) -> Option<Stats> {
        Some(Stats::parse(&envoy_client::stats(pod, path).await.ok()?, clusters))
    }
}

/// Changes an annotation of the pod, which makes the kubelet update its ConfigMap at once.
pub(super) async fn nudge(context: &Context, pod: &PodRecord, value: &str) -> Result<(), write::Error> {
    let patch = json!({"metadata": {"annotations": {keys::NUDGE: value}}});
    Target::new(&context.client, &context.caches.pods.resource, &pod.key).merge(&patch).await.map(drop)
}
