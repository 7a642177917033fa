//! Which change wakes which reconciler.

use std::sync::Arc;

use futures::{FutureExt, future::select_all};

use super::Context;
use crate::{
    api::Kind,
    caches::{owner, pods::PodRecord, records::TunnelRecord},
    render::build,
    runtime::{
        Key,
        cache::{Cache, Record, Subscription},
        child::{Child, Owner},
    },
};

/// Queues what changes, and everything whenever the settings or the state of a cache do.
pub async fn run(context: Arc<Context>) {
    let _subscriptions = subscribe(&context);
    let mut settings = context.settings.clone();
    context.queues.lookup.add_all(context.caches.tunnels.keys(None));
    context.queues.mounts.add_all(context.caches.pods.keys(None));
    let mut states: Vec<_> = context.caches.registry.all().map(|cache| cache.state_changes()).collect();
    loop {
        context.wake_namespace(None);
        context.wake_pools();
        let config_maps = context.caches.config_maps.cache.all();
        config_maps.iter().for_each(|config_map| context.wake_owner(config_map.owner.as_ref()));
        let any_state = select_all(states.iter_mut().map(|state| state.changed().boxed()));
        let changed = tokio::select! { changed = settings.changed() => changed, (changed, ..) = any_state => changed };
        if changed.is_err() {
            return;
        }
        states.iter_mut().for_each(|state| state.mark_unchanged());
    }
}

fn subscribe(context: &Arc<Context>) -> Vec<Subscription> {
    let caches = &context.caches;
    let mut subscriptions = vec![
        on(context, &caches.tunnels, Context::tunnel_changed),
        on(context, &caches.proxies, |context, key, old, new| {
            context.wake_owner(Some(&owner(Kind::Proxy, key)));
            let [old, new] = [old, new]
                .map(|proxy| proxy.map(|proxy| (&proxy.proxy.allowed_destinations, proxy.stored.is_terminating)));
            if old != new {
                context.wake_tunnels_on(key);
            }
        }),
        on(context, &caches.proxy_names, |context, key, old, new| {
            if old != new {
                context.wake_tunnels_on(key);
                context.queues.abandoned.add(key.clone());
                let tunnels = context.caches.tunnels.find(TunnelRecord::on_proxy(&key.namespace, &key.name));
                tunnels.iter().for_each(|tunnel| context.wake_namesakes(tunnel));
            }
        }),
        on(context, &caches.functions, |context, key, old, _| {
            context.queues.function.add(key.clone());
            // A host that is given up goes to the next in line.
            let rivals = old.and_then(|old| old.claim.as_ref()).map(|claim| context.caches.host_claimants(claim));
            context.queues.function.add_all(rivals.iter().flatten().map(|claimant| claimant.stored.key.clone()));
        }),
        on(context, &caches.replica_sets, |context, _, old, new| {
            if old != new {
                [old, new].into_iter().flatten().for_each(|set| context.wake_owner(Some(&set.claimed_owner)));
            }
        }),
        on(context, &caches.node_pools, |context, key, old, new| {
            context.queues.pool.add(key.clone());
            let [old, new] = [old, new].map(|pool| pool.and_then(|pool| pool.epochs.last()).map(|epoch| epoch.number));
            if old != new {
                context.queues.proxy.add_all(context.caches.proxies.keys(None));
                context.queues.function.add_all(context.caches.functions.keys(None));
            }
        }),
        on(context, &caches.nodes, |context, _, old, new| {
            if old != new {
                context.wake_pools();
                let exposed = context.caches.tunnels.find(TunnelRecord::exposed());
                context.queues.tunnel.add_all(exposed.iter().map(|tunnel| tunnel.stored.key.clone()));
            }
        }),
        on(context, &caches.namespaces, |context, key, old, new| {
            if old != new {
                context.wake_namespace(Some(&key.name));
            }
        }),
        on(context, &caches.pods, |context, key, old, new| {
            if old == new {
                return;
            }
            [old, new].into_iter().flatten().for_each(|pod| context.wake_owner(Some(&pod.claimed_owner)));
            if old.is_some_and(PodRecord::may_lack_a_volume) != new.is_some_and(PodRecord::may_lack_a_volume) {
                context.queues.mounts.add(key.clone());
            }
            if old.is_some_and(|old| old.epoch.is_some()) {
                context.wake_pools();
            }
        }),
        // A name that is freed ends a conflict.
        on(context, &caches.service_names, |context, key, _, new| {
            if new.is_none() {
                context.queues.tunnel.add(key.clone());
                context.queues.function.add(key.clone());
            }
        }),
    ];
    subscriptions.extend(caches.children().map(|cache| on(context, cache, Context::child_changed)));
    subscriptions
}

fn on<T: Record>(
    context: &Arc<Context>,
    cache: &Cache<T>,
    wake: fn(&Context, &Key, Option<&T>, Option<&T>),
) -> Subscription {
    let context = context.clone();
    cache.subscribe(move |key, old, new| wake(&context, key, old, new))
}

impl Context {
    fn tunnel_changed(&self, key: &Key, old: Option<&TunnelRecord>, new: Option<&TunnelRecord>) {
        self.queues.tunnel.add(key.clone());
        let both = [old, new];
        let [was, is] = both.map(|record| record.map(|record| (&record.tunnel, &record.proxy)));
        if was != is {
            self.queues.lookup.add(key.clone());
        }
        let [held, holds] =
            both.map(|record| record.map(|record| (record.holds_hostname, record.stored.is_terminating)));
        if was != is || held != holds {
            both.into_iter().flatten().for_each(|record| self.wake_namesakes(record));
        }
        // A Tunnel that moves wakes the Proxy that it left too.
        let [had, has] =
            both.map(|record| record.map(|record| (&record.grant, &record.withdrawn, record.stored.is_terminating)));
        if was != is || had != has {
            // The first lookup of a new host wakes the Proxy, which then changes the route in one step.
            let woken_later =
                new.filter(|new| new.stored.status_is_stale && self.lookups.is_pending(new)).map(|new| &new.proxy);
            let granted = both.into_iter().flatten().filter(|record| record.current_grant().is_some());
            self.queues
                .proxy
                .add_all(granted.map(|record| &record.proxy).filter(|proxy| Some(*proxy) != woken_later).cloned());
        }
    }

    /// A DNS name that is given up goes to the next in line.
    fn wake_namesakes(&self, tunnel: &TunnelRecord) {
        let rivals = tunnel.hostname().into_iter().flat_map(|hostname| self.caches.hostname_claimants(hostname));
        self.queues.tunnel.add_all(rivals.map(|claimant| claimant.stored.key.clone()));
    }

    fn child_changed(&self, _: &Key, old: Option<&Child>, new: Option<&Child>) {
        [old, new].into_iter().flatten().for_each(|child| self.wake_owner(child.owner.as_ref()));
    }

    pub(super) fn wake_owner(&self, owner: Option<&Owner>) {
        let Some(Owner { kind, key, .. }) = owner else { return };
        match Kind::ALL.into_iter().find(|ours| ours.name() == &**kind) {
            Some(Kind::Tunnel) => self.queues.tunnel.add(key.clone()),
            Some(Kind::Function) => self.queues.function.add(key.clone()),
            Some(Kind::Proxy) => {
                self.queues.proxy.add(key.clone());
                self.queues.delivery.add(key.clone());
                self.queues.abandoned.add(key.clone());
            }
            Some(Kind::NodePool) => self.queues.pool.add(key.clone()),
            None if &**kind == build::POD_OWNER => self.queues.function.add(key.clone()),
            None => {}
        }
    }

    pub(super) fn wake_tunnels_on(&self, proxy: &Key) {
        let tunnels = self.caches.tunnels.find(TunnelRecord::on_proxy(&proxy.namespace, &proxy.name));
        self.queues.tunnel.add_all(tunnels.iter().map(|tunnel| tunnel.stored.key.clone()));
    }

    fn wake_pools(&self) {
        self.queues.pool.add_all(self.caches.node_pools.keys(None));
    }

    fn wake_namespace(&self, namespace: Option<&str>) {
        self.queues.proxy.add_all(self.caches.proxies.keys(namespace));
        self.queues.function.add_all(self.caches.functions.keys(namespace));
        self.queues.tunnel.add_all(self.caches.tunnels.keys(namespace));
    }
}
