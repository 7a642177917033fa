//! Gets a Proxy's ConfigMap into its pods at once, and asks them what they have loaded.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::join_all, stream};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use parking_lot::Mutex;
use serde_json::json;

use super::takeover;
use crate::{
    api::{Kind, keys},
    caches::pods::PodRecord,
    delivery::{Answer, Changed, Delivery, PodAnswers, RouteState, Stats},
    model::{proxy::ADMIN_PORT, tunnel::Route},
    reconcile::Context,
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write::{self, Target},
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Envoy answers from the thread that also loads the configuration.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A full Proxy answers with a fifth of this. Users choose the image, so the answer could be anything.
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// With `MAX_ANSWER_BYTES`, this bounds the memory that one Proxy's answers take.
const PODS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Deliveries {
    by_proxy: Mutex<HashMap<Key, Delivery>>,
}

impl Deliveries {
    pub(super) fn with<T>(&self, proxy: &Key, work: impl FnOnce(&mut Delivery) -> T) -> T {
        work(self.by_proxy.lock().entry(proxy.clone()).or_default())
    }

    fn if_known<T>(&self, proxy: &Key, work: impl FnOnce(&mut Delivery) -> T) -> Option<T> {
        self.by_proxy.lock().get_mut(proxy).map(work)
    }

    pub fn state(&self, proxy: &Key, route: &Route) -> RouteState {
        self.if_known(proxy, |delivery| delivery.state(route)).unwrap_or(RouteState::Unknown)
    }

    pub fn is_taking_over(&self, proxy: &Key) -> bool {
        self.if_known(proxy, |delivery| delivery.is_taking_over) == Some(true)
    }

    pub(super) fn forget(&self, proxy: &Key) {
        self.by_proxy.lock().remove(proxy);
    }
}

pub struct DeliveryController {
    context: Arc<Context>,
    http: Client<HttpConnector, Empty<Bytes>>,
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
        pods.retain(|pod| pod.ready && !pod.is_terminating);
        Ok(Pass { proxy: proxy.clone(), pods })
    }

    async fn report(&self, pass: Pass, _: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let next = self.context.deliveries.if_known(&pass.proxy, |delivery| delivery.next_poll(Instant::now()));
        Ok(next.filter(|_| !pass.pods.is_empty()).map(|after| Requeue { after, why: "the pods are polled" }))
    }
}

impl DeliveryController {
    pub(in crate::reconcile) fn new(context: Arc<Context>) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_nodelay(true);
        // No connection is kept: a pod's address is reused, and a kept connection would outlive a new NetworkPolicy.
        Self { context, http: Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector) }
    }

    /// Changes an annotation of each pod that is behind, which makes the kubelet update its ConfigMap at once.
    async fn nudge(&self, Pass { proxy, pods }: &mut Pass) -> Outcome {
        let Context { client, caches, deliveries, wake, .. } = &*self.context;
        let nudges = deliveries.if_known(proxy, |delivery| delivery.take_nudges(Instant::now())).unwrap_or_default();
        if nudges.is_empty() {
            return Ok(Flow::Continue);
        }
        let patches = nudges.iter().filter_map(|(uid, value)| {
            let pod = pods.iter().find(|pod| pod.uid == *uid)?;
            let patch = json!({"metadata": {"annotations": {keys::NUDGE: value}}});
            Some(async move { Target::new(client, &caches.pods.resource, &pod.key).merge(&patch).await })
        });
        let result = join_all(patches).await.into_iter().try_for_each(|result| result.map(drop));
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
        let is_taking_over = !pods.is_empty() && takeover::is_under_way(caches, proxy);
        let was_taking_over =
            deliveries.if_known(proxy, |delivery| std::mem::replace(&mut delivery.is_taking_over, is_taking_over));
        if was_taking_over == Some(!is_taking_over) {
            wake.all_routes_changed(proxy);
        }
        let unconfirmed_after = self.context.settings().envoy.unconfirmed_after.0;
        match deliveries.if_known(proxy, |delivery| delivery.observe(answers, unconfirmed_after, Instant::now())) {
            Some(Changed::Routes(names)) => wake.routes_changed(proxy, &names),
            Some(Changed::All) => wake.all_routes_changed(proxy),
            None => {}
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
        let request = async {
            let uri = format!("http://{}{path}", SocketAddr::new(pod.address?, ADMIN_PORT)).parse().ok()?;
            let response = self.http.get(uri).await.ok().filter(|response| response.status().is_success())?;
            Some(Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await.ok()?.to_bytes())
        };
        let text = tokio::time::timeout(ANSWER_TIMEOUT, request).await.ok()??;
        Some(Stats::parse(&String::from_utf8_lossy(&text), clusters))
    }
}
