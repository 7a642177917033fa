//! The first step of a Proxy's pass, and the only writer of its ConfigMap. It publishes what the pods may serve.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{ProxyController, Reconciled};
use crate::{
    api::Kind,
    caches::{
        owner,
        records::{ProxyRecord, TunnelRecord},
    },
    delivery::{Publication, SessionPlace},
    model::{
        names::{digest, proxy_child},
        proxy::Proxy,
        session::SessionId,
        settings::Settings,
        sign_in,
        tunnel::{
            Route,
            port_history::{Holder, PortHistory},
        },
    },
    plan::proxy::{self as plan, Files, Routes},
    reconcile::session,
    render::envoy::{self, CLUSTERS_FILE, LISTENERS_FILE},
    runtime::{
        Key,
        child::Owner,
        children::ForeignFields,
        controller::{Flow, Outcome},
        write::{self, ApiObject, Retry},
    },
};

/// What the pods may serve, as the caches have it.
struct Allowed {
    routes: Routes,
    /// The Sessions whose end is not confirmed yet, each with its name.
    ended: Vec<(SessionId, Arc<str>)>,
    /// `Delivery::withdrawals` before the caches were read.
    withdrawals: u64,
}

impl ProxyController {
    pub(super) async fn config_map(&self, pass: &mut Reconciled) -> Outcome {
        let context = &self.context;
        let Reconciled { object, record, snapshot, .. } = pass;
        let key = &object.key.clone();
        if !snapshot.has_valid_name {
            return Ok(Flow::Continue);
        }
        context.caches.check_routes(key)?;
        if context.deliveries.with(key, |delivery| delivery.is_busy(Instant::now())) == Some(true) {
            object.requeue(Duration::from_millis(20), "its pods are still loading the last ConfigMap");
            return Ok(Flow::Continue);
        }
        if context.would_lose_a_host(key) {
            return Err(Retry::Outdated("a host that is served has not been looked up yet").into());
        }
        if let Err(error) = context.caches.load_port_history(key).await {
            // Without its history the ConfigMap cannot be applied, and must still lose what is withdrawn.
            if !matches!(error, write::Error::Retry(_)) {
                self.update_files(key, &record.proxy, &snapshot.settings).await;
            }
            return Err(error);
        }
        let withdrawals = self.withdrawals(key);
        let (tunnels, history) = context.grants.record(key, &context.caches, Timestamp::now().as_second());
        let allowed = self.allowed(key, Some(&record.proxy), tunnels, history, withdrawals, &snapshot.settings);
        if let Some(expiry) = allowed.routes.accesses.iter().filter_map(|access| access.session.expiry()).min() {
            object.requeue(session::until(expiry), "a Session expires");
        }
        let files =
            plan::files(&key.namespace, &key.name, &record.proxy, &snapshot.settings, context.ipv6, &allowed.routes);
        let config_map = plan::config_map(&object.parent(), &files, &allowed.routes);

        // ktunnels' pods read their own keys of the ConfigMap until the last of them is replaced.
        let is_rolled_out = context.proxy_workload(key).is_some_and(|workload| workload.rollout.is_complete());
        let foreign = if is_rolled_out { ForeignFields::Remove } else { ForeignFields::Keep };
        let written = context.caches.config_maps.apply_with(&object.owner, config_map, foreign).await;
        match &written {
            Err(write::Error::Retry(_)) => {}
            Err(write::Error::Unwatched { .. }) => self.update_files(key, &record.proxy, &snapshot.settings).await,
            // If the write has failed, the pods that keep what is withdrawn are closed.
            _ => self.publish(key, &allowed, Some(&files)),
        }
        // The pods are nudged meanwhile, and the pass goes on even if the cache lags.
        context.caches.config_maps.settle(written?).await;
        // ktunnels' ConfigMap is first seen when it is adopted here.
        if context.caches.is_taking_over(key) != snapshot.min_ready_seconds.is_some() {
            return Err(Retry::Outdated("a takeover from ktunnels has begun or ended").into());
        }
        Ok(Flow::Continue)
    }

    /// For a Proxy that is gone or being deleted. Its terminating pods keep the Tunnels that are still allowed. A
    /// finalizer or `--cascade=orphan` can keep others running, and no policy would then apply to them, so they get none.
    pub(super) async fn empty_config_map(&self, proxy: &Key) -> Outcome {
        let Self { context } = self;
        let caches = &context.caches;
        caches.check_routes(proxy)?;
        let settings = context.settings();
        let record = caches.proxies.get(proxy);
        let allowed = self.allowed_without_history(proxy, record.as_ref().map(|record| &*record.proxy), &settings);
        let cached = caches.config_maps.cache.get(&proxy.sibling(&proxy_child(&proxy.name)));
        let cached = cached.filter(|found| owner(Kind::Proxy, proxy).is(found.owner.as_ref()));
        // In a terminating namespace the Proxy itself may not be deleted yet.
        let cached = cached.filter(|_| record.is_none_or(|record| record.stored.is_terminating));
        self.publish(proxy, &allowed, None);
        let empty = envoy::Config::empty();
        // The cache keeps no content of a child without an owner, so each version of the ConfigMap is patched once.
        // A patch that changes nothing makes no new version.
        if let Some(config_map) = cached.filter(|found| !found.is_known_to_match(digest(&empty.version))) {
            let target = ApiObject::new(&context.client, &caches.config_maps.cache.resource, &config_map.key);
            target.merge(&files_patch(config_map.version, &empty)).await?;
            config_map.note_match(digest(&empty.version));
        }
        Ok(Flow::Stop("the Proxy is gone or terminating"))
    }

    /// For a Proxy that has left the scope. It may be another Tollgate's now, so only our own Sessions cause a write.
    pub(super) async fn drop_sessions(&self, proxy: &Key) -> Outcome {
        let Self { context } = self;
        context.caches.check_routes(proxy)?;
        let settings = context.settings();
        let live =
            ApiObject::new(&context.client, &context.caches.proxies.resource, proxy).get(ProxyRecord::new).await?;
        let allowed = self.allowed_without_history(proxy, live.as_ref().map(|live| &*live.proxy), &settings);
        let config = live.map_or_else(envoy::Config::empty, |live| {
            plan::files(&proxy.namespace, &proxy.name, &live.proxy, &settings, context.ipv6, &allowed.routes).config
        });
        let has_ours = |listeners: &str| allowed.ended.iter().any(|(id, _)| listeners.contains(id.as_str()));
        let patched = self.patch_files(proxy, &config, has_ours).await;
        self.publish(proxy, &allowed, None);
        patched.map(|()| Flow::Stop("the Proxy is out of scope"))
    }

    /// Writes Envoy's files and nothing else, which needs no cache of ConfigMaps.
    async fn update_files(&self, key: &Key, proxy: &Proxy, settings: &Settings) {
        let allowed = self.allowed_without_history(key, Some(proxy), settings);
        let files = plan::files(&key.namespace, &key.name, proxy, settings, self.context.ipv6, &allowed.routes);
        if let Err(error) = self.patch_files(key, &files.config, |listeners| listeners != files.config.listeners).await
        {
            tracing::debug!(%error, "cannot update Envoy's files either");
        }
        self.publish(key, &allowed, Some(&files));
    }

    /// `is_due` is given the listeners that the ConfigMap has now.
    async fn patch_files(
        &self,
        proxy: &Key,
        config: &envoy::Config,
        is_due: impl Fn(&str) -> bool,
    ) -> Result<(), write::Error> {
        let Self { context } = self;
        let key = proxy.sibling(&proxy_child(&proxy.name));
        let target = ApiObject::new(&context.client, &context.caches.config_maps.cache.resource, &key);
        let version = target.get(|live| {
            let listeners = live.fields.map("data").get_within::<String>(LISTENERS_FILE, usize::MAX).ok()??;
            (owner(Kind::Proxy, proxy).is(Owner::of(live).as_ref()) && is_due(&listeners)).then_some(live.version)
        });
        match version.await?.flatten() {
            Some(version) => target.merge(&files_patch(version, config)).await.map(drop),
            None => Ok(()),
        }
    }

    fn withdrawals(&self, proxy: &Key) -> u64 {
        self.context.deliveries.with(proxy, |delivery| delivery.withdrawals).unwrap_or_default()
    }

    fn allowed_without_history(&self, key: &Key, proxy: Option<&Proxy>, settings: &Settings) -> Allowed {
        let withdrawals = self.withdrawals(key);
        self.allowed(key, proxy, self.context.caches.tunnels_of(key), Arc::default(), withdrawals, settings)
    }

    fn allowed(
        &self,
        key: &Key,
        proxy: Option<&Proxy>,
        mut tunnels: Vec<Arc<TunnelRecord>>,
        history: Arc<PortHistory>,
        withdrawals: u64,
        settings: &Settings,
    ) -> Allowed {
        let context = &self.context;
        // The oldest first, so that a new Tunnel never pushes another out of a full ConfigMap.
        tunnels.sort_by(|a, b| a.stored.creation_order().cmp(&b.stored.creation_order()));
        let routes: Vec<Route> = tunnels.iter().filter_map(|tunnel| context.route(tunnel, proxy, settings)).collect();
        let keys = context.caches.session_keys();
        let session::ToServe { active: mut accesses, ended } = context.sessions_to_serve(key, keys.as_deref());
        accesses.retain(|access| routes.iter().any(|route| *route.name == access.session.request.tunnel));
        let is_marked_for_sessions = context.caches.is_marked_for_sessions(key);
        Allowed { routes: Routes { routes, history, keys, accesses, is_marked_for_sessions }, ended, withdrawals }
    }

    /// `files` is `None` if the ConfigMap does not follow `allowed`.
    fn publish(&self, proxy: &Key, Allowed { routes, ended, withdrawals }: &Allowed, files: Option<&Files>) {
        let context = &self.context;
        let has_room = |id| files.is_none_or(|files| files.sessions.contains(id));
        let place = |id| if has_room(id) { SessionPlace::Served } else { SessionPlace::LeftOut };
        let active = routes.accesses.iter().map(|access| (access.id.clone(), access.name.clone(), place(&access.id)));
        let ended = ended.iter().map(|(id, name)| (id.clone(), name.clone(), SessionPlace::Ended));
        let now = Timestamp::now().as_second();
        let publication = Publication {
            version: files.map(|files| &*files.config.version),
            routes: context.caches.covers(proxy).then_some(&routes.routes),
            fitted: files.map_or(usize::MAX, |files| files.config.routes),
            was_redirected: &|route| {
                let holder = Holder { port: route.port, name: &route.name, tunnel: Some(&route.tunnel) };
                routes.history.redirected(holder, now).is_some()
            },
            sessions: active.chain(ended).collect(),
            withdrawals: *withdrawals,
        };
        let changed = context.deliveries.with(proxy, |delivery| delivery.publish(publication, Instant::now()));
        context.wake.delivery_changed(proxy, &changed.unwrap_or_default());
        context.wake.proxy_reconciled(proxy);
    }
}

fn files_patch(version: u64, config: &envoy::Config) -> Value {
    let data =
        json!({LISTENERS_FILE: config.listeners, CLUSTERS_FILE: config.clusters, sign_in::CONFIG_FILE: config.sign_in});
    json!({"metadata": {"resourceVersion": version.to_string()}, "data": data})
}
