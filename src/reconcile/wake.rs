//! Which event wakes which controller. Nothing else can reach the controllers' queues.

use std::{collections::HashMap, sync::Arc};

use futures::{
    FutureExt,
    future::{BoxFuture, select_all},
};
use parking_lot::RwLock;

use super::{
    proxy::{Deliveries, PodsController},
    session::{Ends, KeysController, NoticeController},
    tunnel::{LookupController, Lookups},
    warnings::WarningController,
};
use crate::{
    api::Kind,
    caches::{
        Caches,
        pods::PodRecord,
        records::{FunctionRecord, PoolRecord, ProxyRecord, TunnelRecord},
        sessions::SessionRecord,
    },
    config,
    delivery::Changed,
    model::settings::runtime::{Runtime, Tuning},
    render::{build, function::schedule},
    runtime::{
        Key,
        cache::{Cache, Record, Subscription},
        child::{Child, Owner},
        controller::{Controller, ControllerMetrics, Reconciler},
        queue::Queue,
    },
};

/// A controller.
#[derive(Debug, PartialEq, Eq, Hash)]
enum To {
    /// The one that writes this kind's status.
    Kind(Kind),
    Named(&'static str),
}

const TUNNEL: To = To::Kind(Kind::Tunnel);
const PROXY: To = To::Kind(Kind::Proxy);
const FUNCTION: To = To::Kind(Kind::Function);
const NODE_POOL: To = To::Kind(Kind::NodePool);
const SESSION: To = To::Kind(Kind::Session);
const KEYS: To = To::Named(KeysController::NAME);
const NOTICES: To = To::Named(NoticeController::NAME);
const LOOKUP: To = To::Named(LookupController::NAME);
const DELIVERY: To = To::Named(PodsController::NAME);
const WARNINGS: To = To::Named(WarningController::NAME);

#[derive(Clone)]
pub struct Wake {
    caches: Arc<Caches>,
    lookups: Arc<Lookups>,
    deliveries: Arc<Deliveries>,
    queues: Arc<RwLock<HashMap<To, Arc<Queue>>>>,
    ends: Arc<Ends>,
}

/// The events that controllers raise.
impl Wake {
    /// The host has had its first lookup, or resolves to something else.
    pub fn lookup_changed(&self, host: &Key) {
        for tunnel in self.caches.tunnels_to(host) {
            self.queue(TUNNEL, [tunnel.stored.key.clone()]);
            self.queue(PROXY, tunnel.current_grant().map(|_| tunnel.proxy.clone()));
            self.all_sessions_changed(&tunnel.proxy);
        }
    }

    /// The Proxy's ConfigMap or its readiness may have changed.
    pub fn proxy_reconciled(&self, proxy: &Key) {
        self.queue(DELIVERY, [proxy.clone()]);
    }

    /// What the Proxy's pods have loaded or dropped has changed.
    pub fn delivery_changed(&self, proxy: &Key, changed: &Changed) {
        if changed.all {
            self.all_routes_changed(proxy);
        }
        if changed.proxy {
            self.queue(PROXY, [proxy.clone()]);
            // They record the pods.
            self.all_sessions_changed(proxy);
        }
        self.queue(TUNNEL, changed.tunnels.iter().map(|name| proxy.sibling(name)));
        self.queue(SESSION, changed.sessions.iter().map(|name| proxy.sibling(name)));
    }

    /// Something has changed that each of the Proxy's Tunnels and Sessions shows.
    pub fn all_routes_changed(&self, proxy: &Key) {
        self.queue(TUNNEL, self.caches.tunnels_of(proxy).iter().map(|tunnel| tunnel.stored.key.clone()));
        self.all_sessions_changed(proxy);
    }

    fn all_sessions_changed(&self, proxy: &Key) {
        self.queue(SESSION, self.caches.sessions_of(proxy).iter().map(|session| session.stored.key.clone()));
    }

    /// Each is an endpoint and a Session's uid.
    pub fn notices_queued(&self, queues: Vec<Key>) {
        self.queue(NOTICES, queues);
    }

    pub fn notice_settled(&self, session: Key) {
        self.queue(SESSION, [session]);
    }

    /// The Session's controller has decided an end that the caches do not show.
    pub fn session_ended(&self, proxy: &Key) {
        self.queue(PROXY, [proxy.clone()]);
    }

    pub fn warning_changed(&self, owner: &Owner) {
        self.child_changed(owner);
    }
}

/// The events that the caches raise.
impl Wake {
    fn subscribe(&self) -> Vec<Subscription> {
        let caches = &self.caches;
        let mut subscriptions = vec![
            self.on(&caches.tunnels, Self::tunnel_changed),
            self.on(&caches.sessions, Self::session_changed),
            self.on(&caches.keys, |wake, key, _, _| {
                wake.queue(KEYS, [key.clone()]);
                wake.all_objects(None);
            }),
            self.on(&caches.webhook_configuration, |wake, _, _, new| {
                if new.is_none() {
                    wake.queue(SESSION, wake.caches.sessions.keys(None));
                }
            }),
            self.on(&caches.replicas, |wake, _, old, new| {
                if old.is_some_and(|old| old.uses_host_network) != new.is_some_and(|new| new.uses_host_network) {
                    wake.queue(PROXY, wake.caches.proxies.keys(None));
                }
                let with_sidecars =
                    wake.caches.proxies.all().into_iter().filter(|record| !record.proxy.logins.is_empty());
                wake.queue(PROXY, with_sidecars.map(|record| record.stored.key.clone()));
                let with_schedules =
                    wake.caches.functions.all().into_iter().filter(|record| !record.function.schedules.is_empty());
                wake.queue(FUNCTION, with_schedules.map(|record| record.stored.key.clone()));
            }),
            self.on(&caches.proxies, Self::proxy_changed),
            self.on(&caches.functions, Self::function_changed),
            self.on(&caches.node_pools, Self::node_pool_changed),
            self.on(&caches.pods, Self::pod_changed),
            self.on_difference(&caches.proxy_names, Self::proxy_scope_changed),
            self.on_difference(&caches.nodes, |wake, _| wake.node_changed()),
            self.on_difference(&caches.namespaces, |wake, key| wake.all_objects(Some(&key.name))),
            self.on(&caches.replica_sets, |wake, _, old, new| {
                old.into_iter()
                    .chain(new)
                    .filter(|_| old != new)
                    .for_each(|set| wake.child_changed(&set.claimed_owner));
            }),
            self.on_difference(&caches.shared_claims, |wake, key| {
                wake.queue(FUNCTION, wake.caches.functions.keys(Some(&key.namespace)))
            }),
            self.on(&caches.jobs.cache, |wake, key, _, _| wake.queue(WARNINGS, [key.clone()])),
            self.on(&caches.services.cache, |wake, key, old, new| {
                wake.queue(WARNINGS, old.or(new).filter(|service| is_external(service)).map(|_| key.clone()))
            }),
            // A Service name that is freed ends a conflict.
            self.on(&caches.service_names, |wake, key, _, new| {
                [TUNNEL, FUNCTION].into_iter().for_each(|to| wake.queue(to, new.is_none().then(|| key.clone())));
            }),
        ];
        subscriptions.extend(caches.registry.children().map(|cache| {
            self.on(cache, |wake, _, old, new| {
                old.into_iter().chain(new).flat_map(|child| &child.owner).for_each(|owner| wake.child_changed(owner));
            })
        }));
        subscriptions
    }

    fn tunnel_changed(&self, key: &Key, old: Option<&TunnelRecord>, new: Option<&TunnelRecord>) {
        self.queue(TUNNEL, [key.clone()]);
        let spec_changed = differ(old, new, |record| (&record.tunnel, &record.proxy, record.sessions_revision));
        if spec_changed {
            self.queue(LOOKUP, old.into_iter().chain(new).filter_map(TunnelRecord::lookup_key));
        }
        if spec_changed || differ(old, new, |record| (&record.stored.uid, record.stored.is_terminating)) {
            old.into_iter().for_each(|old| self.all_sessions_changed(&old.proxy));
            old.filter(|old| old.current_grant().is_some()).iter().for_each(|old| self.note_withdrawal(&old.proxy));
        }
        if spec_changed || differ(old, new, |record| (record.holds_hostname, record.stored.is_terminating)) {
            old.into_iter().chain(new).for_each(|record| self.hostname_claim_changed(record));
        }
        if spec_changed || differ(old, new, |record| (&record.grant, &record.withdrawn, record.stored.is_terminating)) {
            // The first lookup of a new host wakes the Proxy, which then changes the route in one step.
            let awaits_lookup = new.filter(|new| new.stored.status_is_stale && self.lookups.is_pending(new));
            // A Tunnel that moves also wakes the Proxy that it left.
            let granted = old.into_iter().chain(new).filter(|record| record.current_grant().is_some());
            let proxies = granted.map(|record| record.proxy.clone());
            self.queue(PROXY, proxies.filter(|proxy| awaits_lookup.is_none_or(|new| new.proxy != *proxy)));
        }
    }

    fn session_changed(&self, key: &Key, old: Option<&SessionRecord>, new: Option<&SessionRecord>) {
        if let Some(deleted) = old.filter(|old| new.is_none_or(|new| new.id != old.id)) {
            self.ends.note_deleted(deleted);
        }
        self.queue(SESSION, [key.clone()]);
        // A request that is seen late can put a later one past its user's limit.
        if let Some(new) = new.filter(|_| old.is_none()) {
            let others = new.proxy.iter().flat_map(|proxy| self.caches.sessions_of(proxy));
            self.queue(
                SESSION,
                others.filter(|other| other.username == new.username).map(|other| other.stored.key.clone()),
            );
        }
        if differ(old, new, |record| (&record.id, &record.session, record.has_ended(), record.stored.is_terminating)) {
            old.filter(|old| !old.has_ended())
                .iter()
                .flat_map(|old| &old.proxy)
                .for_each(|proxy| self.note_withdrawal(proxy));
            self.queue(PROXY, old.into_iter().chain(new).filter_map(|record| record.proxy.clone()));
        }
    }

    fn note_withdrawal(&self, proxy: &Key) {
        self.deliveries.with(proxy, |delivery| delivery.withdrawals += 1);
    }

    /// A DNS name that is given up goes to another Tunnel that claims it.
    fn hostname_claim_changed(&self, tunnel: &TunnelRecord) {
        let claimants = tunnel.hostname().into_iter().flat_map(|hostname| self.caches.hostname_claimants(hostname));
        self.queue(TUNNEL, claimants.map(|claimant| claimant.stored.key.clone()));
    }

    fn proxy_changed(&self, key: &Key, old: Option<&ProxyRecord>, new: Option<&ProxyRecord>) {
        self.proxy_or_its_child_changed(key);
        if differ(old, new, |record| {
            (
                &record.proxy.allowed_destinations,
                &record.proxy.image,
                &record.proxy.logins,
                record.stored.is_terminating,
            )
        }) {
            self.all_routes_changed(key);
        }
    }

    fn proxy_or_its_child_changed(&self, proxy: &Key) {
        [PROXY, DELIVERY].into_iter().for_each(|to| self.queue(to, [proxy.clone()]));
    }

    /// The Proxy has come into scope or left it, and its Tunnels with it.
    fn proxy_scope_changed(&self, proxy: &Key) {
        self.all_routes_changed(proxy);
        self.queue(PROXY, [proxy.clone()]);
        self.caches.tunnels_of(proxy).iter().for_each(|tunnel| self.hostname_claim_changed(tunnel));
    }

    fn function_changed(&self, key: &Key, old: Option<&FunctionRecord>, _: Option<&FunctionRecord>) {
        self.queue(FUNCTION, [key.clone()]);
        // A host that is given up goes to another Function that claims it.
        let claimants = old.map(|old| self.caches.rivals_of(old));
        self.queue(FUNCTION, claimants.iter().flatten().map(|claimant| claimant.stored.key.clone()));
    }

    fn node_pool_changed(&self, key: &Key, old: Option<&PoolRecord>, new: Option<&PoolRecord>) {
        self.queue(NODE_POOL, [key.clone()]);
        if old.and_then(PoolRecord::current_epoch) != new.and_then(PoolRecord::current_epoch) {
            self.queue(PROXY, self.caches.proxies.keys(None));
            self.queue(FUNCTION, self.caches.functions.keys(None));
        }
    }

    fn node_changed(&self) {
        self.queue(NODE_POOL, self.caches.node_pools.keys(None));
        self.endpoints_changed(|_| true);
    }

    /// A node port's addresses follow the nodes, and where the Proxy's pods are.
    fn endpoints_changed(&self, of_proxy: impl Fn(&Key) -> bool) {
        let exposed = self.caches.tunnels.find(TunnelRecord::exposed());
        self.queue(
            TUNNEL,
            exposed.iter().filter(|tunnel| of_proxy(&tunnel.proxy)).map(|tunnel| tunnel.stored.key.clone()),
        );
    }

    fn pod_changed(&self, key: &Key, old: Option<&PodRecord>, new: Option<&PodRecord>) {
        if old == new {
            return;
        }
        // Its object can be gone before a pass has read this.
        if let Some(pod) = new.filter(|pod| pod.has_ended) {
            self.deliveries.with(&pod.claimed_owner.key, |delivery| delivery.forget_pod(&pod.uid));
        }
        old.into_iter().chain(new).for_each(|pod| self.child_changed(&pod.claimed_owner));
        if old.is_some_and(PodRecord::is_serving) != new.is_some_and(PodRecord::is_serving) {
            self.endpoints_changed(|proxy| old.or(new).is_some_and(|pod| pod.claimed_owner.key == *proxy));
        }
        if old.is_some_and(PodRecord::may_lack_a_volume) != new.is_some_and(PodRecord::may_lack_a_volume) {
            self.queue(WARNINGS, [key.clone()]);
        }
        if old.is_some_and(|old| old.epoch.is_some()) {
            self.queue(NODE_POOL, self.caches.node_pools.keys(None));
        }
    }

    fn child_changed(&self, Owner { kind, key, .. }: &Owner) {
        match Kind::ALL.into_iter().find(|ours| ours.name() == &**kind) {
            Some(Kind::Proxy) => self.proxy_or_its_child_changed(key),
            Some(kind) => self.queue(To::Kind(kind), [key.clone()]),
            None if [build::POD_OWNER, schedule::OWNER].contains(&&**kind) => self.queue(FUNCTION, [key.clone()]),
            None => {}
        }
    }

    /// Every object of our kinds in `namespace`, or in the cluster.
    fn all_objects(&self, namespace: Option<&str>) {
        for (kind, cache) in self.caches.registry.kinds() {
            self.queue(To::Kind(kind), cache.keys(namespace));
        }
    }
}

impl Wake {
    pub fn new(caches: Arc<Caches>, lookups: Arc<Lookups>, deliveries: Arc<Deliveries>, ends: Arc<Ends>) -> Self {
        Self { caches, lookups, deliveries, queues: Arc::default(), ends }
    }

    /// Adds the controller of one of our kinds, and gives the task that runs it.
    pub fn add_for_kind<R: Reconciler>(
        &self,
        kind: Kind,
        reconciler: R,
        runtime: &Runtime,
        metrics: &ControllerMetrics,
    ) -> BoxFuture<'static, ()> {
        self.register(To::Kind(kind), Controller::new(reconciler, runtime.tuning(kind).clone(), metrics))
    }

    /// Adds any other controller.
    pub fn add<R: Reconciler>(
        &self,
        reconciler: R,
        tuning: Tuning,
        metrics: &ControllerMetrics,
    ) -> BoxFuture<'static, ()> {
        self.register(To::Named(R::NAME), Controller::new(reconciler, tuning, metrics))
    }

    fn register<R: Reconciler>(&self, to: To, controller: Arc<Controller<R>>) -> BoxFuture<'static, ()> {
        self.queues.write().insert(to, controller.queue.clone());
        controller.run().boxed()
    }

    /// Queues each change, and every object whenever the settings or the state of a cache change.
    pub async fn run(&self, mut settings: config::Current) {
        let _subscriptions = self.subscribe();
        self.queue(LOOKUP, self.caches.tunnels.all().iter().filter_map(|tunnel| tunnel.lookup_key()));
        self.queue(WARNINGS, self.caches.pods.keys(None).into_iter().chain(self.caches.jobs.cache.keys(None)));
        self.queue(
            WARNINGS,
            self.caches
                .services
                .cache
                .all()
                .iter()
                .filter(|service| is_external(service))
                .map(|service| service.key.clone()),
        );
        let mut states: Vec<_> = self.caches.registry.all().map(|cache| cache.state_changes()).collect();
        loop {
            self.all_objects(None);
            self.queue(KEYS, [self.caches.keys_secret.clone()]);
            // A pod or a Session can outlive its Proxy.
            let pods = self.caches.pods.all().into_iter().filter(|pod| pod.is_terminating);
            pods.for_each(|pod| self.child_changed(&pod.claimed_owner));
            self.queue(PROXY, self.caches.sessions.all().iter().filter_map(|session| session.proxy.clone()));
            let config_maps = self.caches.config_maps.cache.all();
            config_maps.iter().flat_map(|config_map| &config_map.owner).for_each(|owner| self.child_changed(owner));
            let any_state = select_all(states.iter_mut().map(|state| state.changed().boxed()));
            let changed =
                tokio::select! { changed = settings.changed() => changed, (changed, ..) = any_state => changed };
            if changed.is_err() {
                return;
            }
            states.iter_mut().for_each(|state| state.mark_unchanged());
        }
    }

    fn queue(&self, to: To, keys: impl IntoIterator<Item = Key>) {
        let queue = self.queues.read().get(&to).cloned();
        debug_assert!(queue.is_some(), "a controller was not added");
        if let Some(queue) = queue {
            queue.add_all(keys.into_iter().inspect(|key| tracing::debug!(controller = ?to, object = %key, "woken")));
        }
    }

    fn on<T: Record>(&self, cache: &Cache<T>, handle: fn(&Self, &Key, Option<&T>, Option<&T>)) -> Subscription {
        let wake = self.clone();
        let name = cache.name();
        cache.subscribe(move |key, old, new| because_of(&name, key).in_scope(|| handle(&wake, key, old, new)))
    }

    /// Calls `handle` if the new record differs from the old one.
    fn on_difference<T: Record + PartialEq>(&self, cache: &Cache<T>, handle: fn(&Self, &Key)) -> Subscription {
        let wake = self.clone();
        let name = cache.name();
        cache.subscribe(move |key, old, new| {
            if old != new {
                because_of(&name, key).in_scope(|| handle(&wake, key));
            }
        })
    }
}

/// Makes the debug log say which change woke a controller.
fn because_of(resource: &str, object: &Key) -> tracing::Span {
    tracing::debug_span!("change", resource, %object)
}

/// Whether the Service is a Tunnel's second one.
fn is_external(service: &Child) -> bool {
    service.owner.as_ref().is_some_and(|owner| *owner.kind == *Kind::Tunnel.name() && owner.key != service.key)
}

/// Whether `part` differs between two versions of a record. An absent record differs from any other.
fn differ<'a, T, P: PartialEq>(old: Option<&'a T>, new: Option<&'a T>, part: impl Fn(&'a T) -> P) -> bool {
    old.map(&part) != new.map(&part)
}
