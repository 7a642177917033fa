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

use super::Context;
use crate::{
    api::{Kind, keys},
    caches::pods::PodRecord,
    model::tunnel::Route,
    render::envoy::ADMIN_PORT,
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Step},
        write::{self, Target},
    },
    status::delivery::{Answer, Changed, Delivery, PodAnswers, RouteState, Stats},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Envoy answers from the thread that also loads the configuration.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A full Proxy answers with a fifth of this. Users choose the image, so the answer could be anything.
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// With `MAX_ANSWER_BYTES`, this bounds the memory that one Proxy's answers take.
const PODS_AT_ONCE: usize = 8;

/// The state of delivery, by Proxy.
#[derive(Default)]
pub struct Deliveries(Mutex<HashMap<Key, Delivery>>);

impl Deliveries {
    pub fn with<T>(&self, proxy: &Key, work: impl FnOnce(&mut Delivery) -> T) -> T {
        work(self.0.lock().entry(proxy.clone()).or_default())
    }

    fn if_known<T>(&self, proxy: &Key, work: impl FnOnce(&mut Delivery) -> T) -> Option<T> {
        self.0.lock().get_mut(proxy).map(work)
    }

    pub fn state(&self, proxy: &Key, route: &Route) -> RouteState {
        self.if_known(proxy, |delivery| delivery.state(route)).unwrap_or(RouteState::Unknown)
    }

    pub fn is_handing_over(&self, proxy: &Key) -> bool {
        self.if_known(proxy, |delivery| delivery.handover) == Some(true)
    }

    pub fn forget(&self, proxy: &Key) {
        self.0.lock().remove(proxy);
    }
}

pub struct Courier {
    context: Arc<Context>,
    http: Client<HttpConnector, Empty<Bytes>>,
}

pub struct Pass {
    proxy: Key,
    pods: Vec<Arc<PodRecord>>,
}

pub const STEPS: &[Step<Courier>] =
    &[("nudge", |this, pass| this.nudge(pass).boxed()), ("confirm", |this, pass| this.confirm(pass).boxed())];

impl Reconciler for Courier {
    type Pass = Pass;

    fn read(&self, proxy: &Key) -> Option<Pass> {
        self.context.deliveries.if_known(proxy, |_| ())?;
        let mut pods = self.context.caches.pods_of(Kind::Proxy, proxy);
        pods.retain(|pod| pod.ready && !pod.is_terminating);
        Some(Pass { proxy: proxy.clone(), pods })
    }

    async fn report(&self, pass: Pass, _: Option<&Failure>) -> Result<Option<Duration>, write::Error> {
        let next = self.context.deliveries.if_known(&pass.proxy, |delivery| delivery.next_poll(Instant::now()));
        Ok(next.filter(|_| !pass.pods.is_empty()))
    }
}

impl Courier {
    pub fn new(context: Arc<Context>) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_nodelay(true);
        // A pod's address is reused, and a kept connection would outlive a new NetworkPolicy.
        Self { context, http: Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector) }
    }

    async fn nudge(&self, Pass { proxy, pods }: &mut Pass) -> Outcome {
        let Context { client, caches, deliveries, .. } = &*self.context;
        let nudges = deliveries.if_known(proxy, |delivery| delivery.take_nudges(Instant::now())).unwrap_or_default();
        let patches = nudges.iter().filter_map(|(uid, value)| {
            let pod = pods.iter().find(|pod| pod.uid == *uid)?;
            let patch = json!({"metadata": {"annotations": {keys::NUDGE: value}}});
            Some(async move { Target::new(client, &caches.pods.resource, &pod.key).merge(&patch).await })
        });
        join_all(patches).await.into_iter().try_for_each(|result| result.map(drop))?;
        Ok(Flow::Continue)
    }

    async fn confirm(&self, Pass { proxy, pods }: &mut Pass) -> Outcome {
        let context = &self.context;
        let replicas = context.proxy_workload(proxy).map(|workload| workload.rollout.replicas);
        // Ready pods of an older template that we cannot see are ktunnels', which lack our label.
        let has_foreign =
            replicas.is_some_and(|replicas| replicas.current > replicas.updated && replicas.ready > pods.len() as i64);
        let answers = match context.deliveries.if_known(proxy, |delivery| delivery.clusters()).flatten() {
            _ if has_foreign => PodAnswers::Foreign,
            _ if pods.is_empty() => PodAnswers::None,
            None => PodAnswers::Foreign,
            Some(clusters) => {
                let answers: Vec<_> = pods.iter().map(|pod| self.ask(pod, &clusters)).collect();
                PodAnswers::Asked(stream::iter(answers).buffer_unordered(PODS_AT_ONCE).collect().await)
            }
        };
        let handover = !pods.is_empty() && context.is_taking_over(proxy);
        if context.deliveries.if_known(proxy, |delivery| std::mem::replace(&mut delivery.handover, handover))
            == Some(!handover)
        {
            context.wake_tunnels_on(proxy);
        }
        let patience = context.settings().envoy.unconfirmed_after.0;
        match context.deliveries.if_known(proxy, |delivery| delivery.observe(answers, patience, Instant::now())) {
            Some(Changed::Routes(names)) => context.queues.tunnel.add_all(names.iter().map(|name| proxy.sibling(name))),
            Some(Changed::All) => context.wake_tunnels_on(proxy),
            None => {}
        }
        Ok(Flow::Continue)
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
