//! Empties the configuration of Envoy pods that outlive their Proxy.
//!
//! A finalizer or `--cascade=orphan` can keep the pods running, and no policy would then apply to their routes.

use std::sync::Arc;

use futures::FutureExt;
use serde_json::json;

use crate::{
    api::Kind,
    caches::{owner, registry},
    model::names::{digest, proxy_child},
    reconcile::Context,
    render::envoy,
    runtime::{
        Key,
        child::Child,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write::{self, Target},
    },
};

pub struct AbandonedController {
    pub(in crate::reconcile) context: Arc<Context>,
}

impl Reconciler for AbandonedController {
    const NAME: &str = "abandoned";
    const STEPS: &[Step<Self>] = &[("empty", |this, config_map| this.empty(config_map).boxed())];
    /// The Proxy's ConfigMap.
    type Pass = Arc<Child>;

    fn read(&self, proxy: &Key) -> Result<Self::Pass, Why> {
        let caches = &self.context.caches;
        if !self.context.settings().runtime.scope(Kind::Proxy).covers_name(&proxy.namespace, &proxy.name) {
            return Err("the Proxy is out of scope");
        }
        registry::check(&*caches.proxies, &proxy.namespace)
            .and(registry::check(&*caches.proxy_names, &proxy.namespace))
            .map_err(|_| "the cache of Proxies is not loaded")?;
        if caches.proxy_names.get(proxy).is_some_and(|proxy| !proxy.is_terminating)
            || caches.proxies.get(proxy).is_some_and(|proxy| !proxy.stored.is_terminating)
        {
            return Err("the Proxy exists");
        }
        let config_map = caches.config_maps.cache.get(&proxy.sibling(&proxy_child(&proxy.name)));
        config_map
            .filter(|found| owner(Kind::Proxy, proxy).is(found.owner.as_ref()))
            .ok_or("the Proxy left no ConfigMap")
    }

    async fn report(&self, _: Self::Pass, _: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        Ok(None)
    }
}

impl AbandonedController {
    /// The cache keeps no content of a child without an owner, so each version of the ConfigMap is patched once.
    /// A patch that changes nothing makes no new version.
    async fn empty(&self, config_map: &Child) -> Outcome {
        let Context { client, caches, .. } = &*self.context;
        let data = envoy::empty_files();
        let emptied = digest(data.to_string());
        if !config_map.is_known_to_match(emptied) {
            let patch = json!({"metadata": {"resourceVersion": config_map.version.to_string()}, "data": data});
            Target::new(client, &caches.config_maps.cache.resource, &config_map.key).merge(&patch).await?;
            config_map.note_match(emptied);
        }
        Ok(Flow::Continue)
    }
}
