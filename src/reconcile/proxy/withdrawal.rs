//! Makes sure that no pod goes on serving a withdrawn Tunnel or an ended Session, and confirms each Session's end.
//!
//! It compares what each pod says it serves with what the caches allow, so it needs no memory of an earlier
//! leader's, and it works for the pods of a Proxy that is gone.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use super::{
    delivery::nudge,
    envoy_client::{self, PODS_AT_ONCE},
};
use crate::{
    api::{Kind, session::SessionState},
    caches::{owner, pods::PodRecord, registry::Reader, sessions::SessionRecord},
    delivery::withdrawal::{self, Action, Allowed, Leftovers, Situation},
    model::{names::proxy_child, proxy::control_name, session::SessionId},
    reconcile::Context,
    render::envoy::{self, LISTENERS_FILE},
    runtime::{
        Key,
        child::Owner,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write::{self, Target},
    },
};

/// How often pods are asked while one is terminating.
const POLL: Duration = Duration::from_secs(2);
/// The same, while connections are being closed.
const QUICK_POLL: Duration = Duration::from_millis(500);
/// An end that is not confirmed after this many seconds waits for something slow.
const QUICK_SECONDS: i64 = 20;
/// A pod that has yet to start may have the old files. It is nudged for this many seconds after an end.
const REMOUNT_SECONDS: i64 = 6;

/// For each Proxy's ending Sessions, what has not confirmed the end.
#[derive(Default)]
pub struct Withdrawals {
    unconfirmed: Mutex<HashMap<Key, HashMap<SessionId, Vec<String>>>>,
    /// Each Proxy's pods, by uid.
    pods: Mutex<HashMap<Key, HashMap<String, withdrawal::Pod>>>,
}

impl Withdrawals {
    /// `None` until the pods have been asked.
    pub fn unconfirmed(&self, proxy: &Key, id: &SessionId) -> Option<Vec<String>> {
        self.unconfirmed.lock().get(proxy)?.get(id).cloned()
    }
}

pub struct WithdrawalController {
    pub(in crate::reconcile) context: Arc<Context>,
}

pub struct Pass {
    proxy: Key,
    /// Whether the Proxy's own controllers keep its ConfigMap and its ready pods current.
    is_reconciled: bool,
    pods: Vec<Arc<PodRecord>>,
    ending: Vec<Arc<SessionRecord>>,
    is_closing: bool,
}

/// One pod after it was asked, with why it could not be asked or stopped.
type Visit = (Arc<PodRecord>, withdrawal::Pod, Option<envoy_client::Error>);

impl Reconciler for WithdrawalController {
    const NAME: &str = "withdrawal";
    const STEPS: &[Step<Self>] =
        &[("config-map", |this, pass| this.config_map(pass).boxed()), ("pods", |this, pass| this.pods(pass).boxed())];
    type Pass = Pass;

    fn read(&self, proxy: &Key) -> Result<Pass, Why> {
        let Context { caches, deliveries, withdrawals, .. } = &*self.context;
        let is_loading = caches.registry.is_loading(Reader::Controller(Kind::Tunnel), &proxy.namespace);
        let lacks_sessions = caches.sessions_are_loading(&proxy.namespace) || caches.sessions_may_yet_load(proxy);
        if is_loading
            || lacks_sessions
            || caches.check_routes(&proxy.namespace).and(caches.check_pods(&proxy.namespace)).is_err()
        {
            return Err("the caches cannot tell what is allowed");
        }
        let mut ending = caches.sessions_of(proxy);
        ending.retain(|record| record.state == Some(SessionState::Ending));
        let asks_all =
            !ending.is_empty() || deliveries.if_known(proxy, |delivery| delivery.has_refusal()) == Some(true);
        // A terminating pod's ReplicaSet may be gone, so its name must do.
        let is_ours = |pod: &PodRecord| match pod.is_terminating {
            true => pod.controller.name.starts_with(&proxy_child(&proxy.name)),
            false => caches.owns_pod(pod),
        };
        let is_due = |pod: &PodRecord| asks_all || (pod.is_terminating && caches.covers(proxy));
        let mut pods = caches.pods.find(owner(Kind::Proxy, proxy).index());
        pods.retain(|pod| pod.node.is_some() && !pod.has_ended && is_due(pod) && is_ours(pod));
        if pods.is_empty() && ending.is_empty() {
            withdrawals.unconfirmed.lock().remove(proxy);
            withdrawals.pods.lock().remove(proxy);
            return Err("no pod is terminating, and no Session is ending");
        }
        let is_reconciled = caches.proxies.get(proxy).is_some_and(|record| !caches.is_terminating(&record.stored));
        Ok(Pass { proxy: proxy.clone(), is_reconciled, pods, ending, is_closing: false })
    }

    async fn report(&self, pass: Pass, _: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let recently = Some(Timestamp::now().as_second() - QUICK_SECONDS);
        let is_urgent = pass.is_closing || pass.ending.iter().any(|record| record.ended_at > recently);
        Ok(Some(Requeue { after: if is_urgent { QUICK_POLL } else { POLL }, why: "the pods are polled" }))
    }
}

impl WithdrawalController {
    /// Takes the Sessions out of the ConfigMap of a Proxy that has left the scope, and leaves its other Tunnels.
    async fn config_map(&self, Pass { proxy, is_reconciled, ending, .. }: &mut Pass) -> Outcome {
        let Context { client, caches, .. } = &*self.context;
        if *is_reconciled || ending.is_empty() {
            return Ok(Flow::Continue);
        }
        let key = proxy.sibling(&proxy_child(&proxy.name));
        let target = Target::new(client, &caches.config_maps.cache.resource, &key);
        let live = target.get(|live| {
            let listeners = live.fields.map("data").get_within::<String>(LISTENERS_FILE, usize::MAX).ok()??;
            let is_ours = owner(Kind::Proxy, proxy).is(Owner::of(live).as_ref())
                && ending.iter().any(|record| listeners.contains(record.id.as_str()));
            Some((live.version, envoy::without_sessions(&listeners).filter(|_| is_ours)?))
        });
        if let Some((version, listeners)) = live.await?.flatten() {
            let metadata = json!({"resourceVersion": version.to_string()});
            target.merge(&json!({"metadata": metadata, "data": {LISTENERS_FILE: listeners}})).await?;
        }
        Ok(Flow::Continue)
    }

    async fn pods(&self, pass: &mut Pass) -> Outcome {
        let withdrawals = &self.context.withdrawals;
        let allowed = self.allowed(pass);
        let asked = Instant::now();
        // Read before the pods are asked, so that their answers are the newer.
        let dropped: Vec<bool> = pass.ending.iter().map(|record| self.is_dropped(pass, &record.id)).collect();
        let mut known = withdrawals.pods.lock().remove(&pass.proxy).unwrap_or_default();
        let visits = pass
            .pods
            .iter()
            .map(|pod| self.visit(pass, pod.clone(), known.remove(&pod.uid).unwrap_or_default(), &allowed));
        let visits: Vec<Visit> = stream::iter(Vec::from_iter(visits)).buffered(PODS_AT_ONCE).collect().await;

        let unconfirmed = pass.ending.iter().zip(dropped).map(|(record, is_dropped)| {
            let mut pending: Vec<String> = visits.iter().filter_map(|visit| objection(visit, record, asked)).collect();
            pending.sort();
            if pending.is_empty() && !is_dropped {
                pending.push(format!("Proxy {} has not loaded a configuration without it", pass.proxy.name));
            }
            (record.id.clone(), pending)
        });
        let unconfirmed: HashMap<_, _> = unconfirmed.collect();
        let before = withdrawals.unconfirmed.lock().insert(pass.proxy.clone(), unconfirmed.clone()).unwrap_or_default();
        let changed = pass.ending.iter().filter(|record| before.get(&record.id) != unconfirmed.get(&record.id));
        self.context
            .wake
            .sessions_changed(&pass.proxy, &Vec::from_iter(changed.map(|record| record.stored.key.name.clone())));

        pass.is_closing = visits.iter().any(|(_, state, error)| state.is_closing() && error.is_none());
        let states = visits.into_iter().map(|(pod, state, _)| (pod.uid.clone(), state));
        withdrawals.pods.lock().insert(pass.proxy.clone(), states.collect());
        Ok(Flow::Continue)
    }

    fn allowed(&self, Pass { proxy, .. }: &Pass) -> Allowed {
        let context = &self.context;
        let caches = &context.caches;
        let record = caches.proxies.get(proxy);
        let settings = context.settings();
        let route = |tunnel: &Arc<_>| context.route(tunnel, record.as_ref().map(|record| &*record.proxy), &settings);
        let clusters = || caches.tunnels_of(proxy).iter().filter_map(route).map(|route| route.cluster()).collect();
        let sessions = context.sessions_to_serve(proxy, caches.session_keys().as_deref()).active;
        Allowed {
            // The Tunnels of a Proxy that is out of scope are left alone.
            clusters: caches.covers(proxy).then(clusters),
            sessions: sessions.iter().map(|access| access.id.as_str().into()).collect(),
        }
    }

    fn is_dropped(&self, Pass { proxy, is_reconciled, .. }: &Pass, id: &SessionId) -> bool {
        !is_reconciled
            || self.context.deliveries.if_known(proxy, |delivery| delivery.sessions.is_dropped(id)) == Some(true)
    }

    async fn visit(&self, pass: &Pass, pod: Arc<PodRecord>, mut state: withdrawal::Pod, allowed: &Allowed) -> Visit {
        if !pod.is_running {
            if pass.ending.iter().any(|record| may_start_with(&pod, record)) {
                let _ = self.act(Action::Nudge, &pass.proxy, &pod, &mut state).await;
            }
            return (pod, withdrawal::Pod::default(), None);
        }
        let error = match envoy_client::stats(&pod, Leftovers::PATH).await {
            Ok(stats) => {
                let leftovers = Leftovers::parse(&stats, allowed);
                match state.observe(self.situation(pass, &pod, &leftovers), leftovers, Instant::now()) {
                    Some(action) => self.act(action, &pass.proxy, &pod, &mut state).await.err(),
                    None => None,
                }
            }
            // A terminating pod's status shows the exit only after its preStop sleep. A firewall can refuse too.
            Err(envoy_client::Error::Refused(_)) if state.was_told_to_quit() => {
                state.note_exited();
                None
            }
            Err(error) => Some(error),
        };
        (pod, state, error)
    }

    fn situation(&self, pass: &Pass, pod: &PodRecord, leftovers: &Leftovers) -> Situation {
        let published = self.context.deliveries.if_known(&pass.proxy, |delivery| delivery.version().map(String::from));
        match pod {
            PodRecord { is_terminating: true, .. } => Situation::Terminating,
            _ if leftovers.refused_version.is_some() && leftovers.refused_version == published.flatten() => {
                Situation::Refusing
            }
            PodRecord { ready: true, .. } if pass.is_reconciled => Situation::Delivered,
            _ => Situation::Unattended,
        }
    }

    async fn act(
        &self,
        action: Action,
        proxy: &Key,
        pod: &PodRecord,
        state: &mut withdrawal::Pod,
    ) -> Result<(), envoy_client::Error> {
        let path = match action {
            Action::CloseListeners => "/drain_listeners?inboundonly",
            Action::Quit => "/quitquitquit",
            Action::Nudge => {
                if let Err(error) = nudge(&self.context, pod, &Timestamp::now().as_second().to_string()).await {
                    tracing::debug!(%error, "cannot nudge a pod, so it waits for the kubelet's sync");
                }
                return Ok(());
            }
        };
        let result = match self.context.caches.session_keys() {
            Some(keys) => {
                envoy_client::control(pod, &keys.control, &control_name(&proxy.namespace, &proxy.name), path).await
            }
            None => Err(envoy_client::Error::NoKey),
        };
        match &result {
            Ok(()) => tracing::info!(pod = %pod.key, ?action, "a pod still served what is withdrawn"),
            Err(error) => {
                tracing::warn!(pod = %pod.key, ?action, %error, "cannot stop a pod that serves what is withdrawn")
            }
        }
        state.note_sent(action, result.is_ok(), Instant::now());
        result
    }
}

fn may_start_with(pod: &PodRecord, ended: &SessionRecord) -> bool {
    !pod.is_running && !pod.is_terminating && ended.ended_at > Some(Timestamp::now().as_second() - REMOUNT_SECONDS)
}

/// Why the pod may still serve the Session, if it may.
fn objection((pod, state, error): &Visit, record: &SessionRecord, asked: Instant) -> Option<String> {
    match error {
        _ if may_start_with(pod, record) => Some(format!("pod {} is starting", pod.key.name)),
        Some(error) => Some(format!("pod {} {error}", pod.key.name)),
        None => (!state.has_closed(&record.id, asked)).then(|| format!("pod {} has not closed it yet", pod.key.name)),
    }
}
