//! The one controller that asks a Proxy's pods what they serve, and acts on the answer.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::join_all, stream};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use super::envoy_client::{self, PODS_AT_ONCE};
use crate::{
    api::{Kind, keys},
    caches::{owner, pods::PodRecord},
    delivery::{self, Answer, Changed, Delivery, Phase, PodFacts, Silence},
    model::{names::proxy_child, proxy::control_name, sign_in::LoginReports},
    reconcile::Context,
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write::{self, ApiObject},
    },
};

/// How often a pod that has left the cache is read.
const READ_INTERVAL: Duration = Duration::from_secs(1);

/// Each Proxy's `Delivery`.
#[derive(Default)]
pub struct Deliveries {
    by_proxy: Mutex<HashMap<Key, Delivery>>,
}

impl Deliveries {
    /// `new` makes it if it is not known yet.
    pub(super) fn start(&self, proxy: &Key, new: impl FnOnce() -> Delivery) {
        self.by_proxy.lock().entry(proxy.clone()).or_insert_with(new);
    }

    /// `None` until the Proxy has been reconciled, and once nothing is left of it.
    pub fn with<T>(&self, proxy: &Key, work: impl FnOnce(&mut Delivery) -> T) -> Option<T> {
        self.by_proxy.lock().get_mut(proxy).map(work)
    }

    /// Why another Proxy of the namespace may still serve a Tunnel that is now on `proxy`.
    pub fn objection_to_move(&self, tunnel: &str, proxy: &Key) -> Option<String> {
        let by_proxy = self.by_proxy.lock();
        let others = by_proxy.iter().filter(|(other, _)| other.namespace == proxy.namespace && *other != proxy);
        let why = |(other, delivery): (&Key, &Delivery)| {
            let why = delivery.objection_to_move(tunnel)?;
            Some(format!("it was on Proxy {}, and {why}", other.name))
        };
        others.filter_map(why).min()
    }

    /// Gives the Tunnels that may have waited for it.
    pub(super) fn forget(&self, proxy: &Key) -> Changed {
        let tunnels = self.by_proxy.lock().remove(proxy).map(Delivery::into_tunnels).unwrap_or_default();
        Changed { tunnels, ..Changed::default() }
    }
}

pub struct PodsController {
    context: Arc<Context>,
    /// When each pod that has left the cache was last read, by uid.
    last_read: Mutex<HashMap<Arc<str>, Instant>>,
}

impl Reconciler for PodsController {
    const NAME: &str = "delivery";
    const STEPS: &[Step<Self>] =
        &[("list", |this, proxy| this.list(proxy).boxed()), ("deliver", |this, proxy| this.deliver(proxy).boxed())];
    type Pass = Key;

    fn read(&self, proxy: &Key) -> Result<Key, Why> {
        self.context
            .deliveries
            .with(proxy, |_| proxy.clone())
            .ok_or("the Proxy is gone, or has not been reconciled yet")
    }

    async fn report(&self, proxy: Key, _: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let next = self.context.deliveries.with(&proxy, |delivery| delivery.next_poll(Instant::now()));
        Ok(next.flatten().map(|after| Requeue { after, why: "the pods are polled" }))
    }
}

impl PodsController {
    pub(in crate::reconcile) fn new(context: Arc<Context>) -> Self {
        Self { context, last_read: Mutex::default() }
    }

    /// Finds the pods that count: the Deployment's, and any that has counted before and has not ended.
    async fn list(&self, proxy: &Key) -> Outcome {
        let Context { caches, deliveries, .. } = &*self.context;
        let known = || deliveries.with(proxy, |delivery| Vec::from_iter(delivery.pods().cloned())).unwrap_or_default();
        let cached = |pod: &PodFacts| caches.pods.get(&proxy.sibling(&pod.name)).filter(|found| *found.uid == *pod.uid);
        let mut read = HashMap::new();
        for pod in known().into_iter().filter(|pod| cached(pod).is_none()) {
            read.insert(pod.uid.clone(), self.read_missing(proxy, pod).await);
        }
        // Under the lock, so that the list is no older than what was last published.
        deliveries.with(proxy, |delivery| {
            let mut pods = HashMap::new();
            for pod in delivery.pods() {
                let facts = match cached(pod) {
                    Some(found) => caches.pod_facts(&found),
                    None => read.remove(&pod.uid).unwrap_or_else(|| Some(pod.clone())),
                };
                pods.extend(facts.map(|facts| (facts.uid.clone(), facts)));
            }
            // A terminating pod's ReplicaSet may be gone, so its name must do.
            let is_ours = |pod: &&Arc<PodRecord>| {
                caches.owns_pod(pod)
                    || (pod.is_terminating && pod.controller.name.starts_with(&proxy_child(&proxy.name)))
            };
            let labelled = caches.pods.find(owner(Kind::Proxy, proxy).index());
            let ours = labelled.iter().filter(is_ours).filter_map(|pod| caches.pod_facts(pod));
            pods.extend(ours.map(|facts| (facts.uid.clone(), facts)));
            delivery.set_pods(
                pods.into_values().collect(),
                caches.check_pods(&proxy.namespace).is_ok(),
                Instant::now(),
            );
        });
        Ok(Flow::Continue)
    }

    /// A pod leaves the cache when it is deleted, but also when it loses its labels. `None` if it has stopped.
    async fn read_missing(&self, proxy: &Key, mut pod: PodFacts) -> Option<PodFacts> {
        let Context { client, caches, .. } = &*self.context;
        let is_due = {
            let mut last_read = self.last_read.lock();
            last_read.retain(|_, at| at.elapsed() < READ_INTERVAL);
            !last_read.contains_key(&pod.uid) && last_read.insert(pod.uid.clone(), Instant::now()).is_none()
        };
        if is_due && pod.phase != Phase::Deleted {
            let key = proxy.sibling(&pod.name);
            let target = ApiObject::new(client, &caches.pods.resource, &key);
            match target.get(|live| PodRecord::read_as(live, owner(Kind::Proxy, proxy), Default::default())).await {
                Ok(Some(live)) if *live.uid == *pod.uid => return caches.pod_facts(&live),
                Ok(_) => (pod.phase, pod.is_running) = (Phase::Deleted, true),
                Err(error) => tracing::warn!(%error, "cannot read a pod, so it counts as it was"),
            }
        }
        let has_lost_address =
            || caches.pods.all().iter().any(|other| other.address == pod.address && !other.has_ended);
        if pod.phase == Phase::Deleted && (pod.address.is_none() || has_lost_address()) {
            return None;
        }
        Some(PodFacts { node_state: caches.node_state(&pod.node), ..pod })
    }

    async fn deliver(&self, proxy: &Key) -> Outcome {
        let Context { caches, deliveries, wake, .. } = &*self.context;
        // The first call sends the nudges for a new version at once, and the second acts on the answers.
        let before = self.take_steps(proxy).await;
        let pods = deliveries.with(proxy, |delivery| delivery.pods_to_ask(Instant::now())).unwrap_or_default();
        let asks = Vec::from_iter(pods.iter().map(|(pod, is_hurried)| self.ask(pod, *is_hurried)));
        let answers: Vec<_> = stream::iter(asks).buffer_unordered(PODS_AT_ONCE).collect().await;
        let has_answered =
            |pod: &&PodFacts| answers.iter().any(|(uid, answer)| *uid == pod.uid && !matches!(answer, Answer::None(_)));
        let logins = self.ask_sidecars(proxy, pods.iter().map(|(pod, _)| pod).filter(has_answered).collect()).await;
        deliveries.with(proxy, |delivery| delivery.note_answers(answers, Instant::now()));
        let after = self.take_steps(proxy).await;
        self.mark(proxy).await;

        let ready = caches.pods_of(Kind::Proxy, proxy).iter().filter(|pod| pod.is_serving()).count() as i64;
        let is_taking_over = ready > 0 && caches.is_taking_over(proxy);
        // A ready pod of an older template that is not in the cache is ktunnels', as it lacks our label.
        let replicas = self.context.proxy_workload(proxy).map(|workload| workload.rollout.replicas);
        let has_foreign_pods =
            replicas.is_some_and(|replicas| replicas.current > replicas.updated && replicas.ready > ready);
        let unconfirmed_after = self.context.settings().envoy.unconfirmed_after.0;
        let changed = deliveries.with(proxy, |delivery| {
            let mut changed = delivery.update(has_foreign_pods, unconfirmed_after, Instant::now());
            changed.tunnels.extend(delivery.note_logins(logins));
            changed.all |= std::mem::replace(&mut delivery.is_taking_over, is_taking_over) != is_taking_over;
            changed
        });
        wake.delivery_changed(proxy, &changed.unwrap_or_default());
        before.and(after).map(|()| Flow::Continue)
    }

    async fn ask_sidecars(&self, proxy: &Key, mut pods: Vec<&PodFacts>) -> HashMap<Arc<str>, LoginReports> {
        let caches = &self.context.caches;
        if caches.proxies.get(proxy).is_none_or(|record| record.proxy.logins.is_empty()) {
            return HashMap::new();
        }
        let signing_in = caches.tunnels_of(proxy).into_iter().filter(|record| record.signs_in());
        let tunnels = &Vec::from_iter(signing_in.map(|record| record.stored.key.name.clone()));
        pods.retain(|pod| pod.phase == Phase::Ready);
        let ask = async |pod: &PodFacts| Some((pod.uid.clone(), envoy_client::logins(pod, tunnels).await?));
        let answers: Vec<_> =
            stream::iter(Vec::from_iter(pods.into_iter().map(ask))).buffer_unordered(PODS_AT_ONCE).collect().await;
        answers.into_iter().flatten().collect()
    }

    async fn ask(&self, pod: &PodFacts, is_hurried: bool) -> (Arc<str>, Answer) {
        let mut answer = envoy_client::ask(pod, is_hurried).await;
        if pod.phase == Phase::Deleted && matches!(answer, Answer::None(Silence::Unreachable)) {
            let node = self.context.caches.nodes.get(&Key::new("", &pod.node));
            if let Some(address) = node.and_then(|node| node.internal_address)
                && envoy_client::node_answers(address).await
            {
                answer = Answer::None(Silence::Absent);
            }
        }
        (pod.uid.clone(), answer)
    }

    /// Fails if a nudge is refused.
    async fn take_steps(&self, proxy: &Key) -> Result<(), write::Error> {
        let Context { deliveries, wake, .. } = &*self.context;
        let steps = deliveries.with(proxy, |delivery| delivery.take_steps(Instant::now())).unwrap_or_default();
        let (nudges, others): (Vec<_>, Vec<_>) = steps.iter().partition(|(_, step)| *step == delivery::Step::Nudge);
        // Any change of an annotation makes the kubelet update the pod's ConfigMap at once.
        let nudge = |pod| self.annotate(proxy, pod, keys::NUDGE, Some(Timestamp::now().to_string()));
        let (nudged, _) = tokio::join!(
            join_all(nudges.iter().map(|(pod, _)| nudge(pod))),
            join_all(others.iter().map(|(pod, step)| self.control(proxy, pod, *step)))
        );
        let refusal = nudged.into_iter().filter_map(Result::err).find(|error| !matches!(error, write::Error::Retry(_)));
        let text = refusal.as_ref().map(ToString::to_string);
        if !nudges.is_empty() && deliveries.with(proxy, |delivery| delivery.set_nudge_refusal(text)) == Some(true) {
            wake.all_routes_changed(proxy);
        }
        refusal.map_or(Ok(()), Err)
    }

    async fn control(&self, proxy: &Key, pod: &PodFacts, step: delivery::Step) {
        let Context { caches, deliveries, .. } = &*self.context;
        let path = if step == delivery::Step::Stop { "/quitquitquit" } else { "/drain_listeners?inboundonly" };
        let name = control_name(&proxy.namespace, &proxy.name);
        let error = envoy_client::control(pod, caches.session_keys().as_deref(), &name, path).await.err();
        match &error {
            None => tracing::info!(pod = &*pod.name, ?step, "a pod still served what is withdrawn"),
            Some(error) => {
                tracing::warn!(pod = &*pod.name, ?step, error, "cannot stop a pod that serves what is withdrawn")
            }
        }
        deliveries.with(proxy, |delivery| delivery.set_control_error(&pod.uid, error));
    }

    /// Nothing stops waiting for a silent pod until `connect` has been told to keep away from it.
    async fn mark(&self, proxy: &Key) {
        let deliveries = &self.context.deliveries;
        for (pod, why) in deliveries.with(proxy, |delivery| delivery.marks()).unwrap_or_default() {
            match self.annotate(proxy, &pod, keys::UNREACHABLE, why.clone()).await {
                Ok(()) => drop(deliveries.with(proxy, |delivery| delivery.note_mark(&pod.uid, why.is_some()))),
                Err(error) => tracing::debug!(%error, "cannot mark a pod, so it is still waited for"),
            }
        }
    }

    async fn annotate(
        &self,
        proxy: &Key,
        pod: &PodFacts,
        name: &str,
        value: Option<String>,
    ) -> Result<(), write::Error> {
        let Context { client, caches, .. } = &*self.context;
        let patch = json!({"metadata": {"annotations": {name: value}}});
        ApiObject::new(client, &caches.pods.resource, &proxy.sibling(&pod.name)).merge(&patch).await.map(drop)
    }
}
